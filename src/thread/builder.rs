//! Starting a loop's thread, and that thread's life.

use std::panic::Location;
use std::sync::Arc;
use std::{fmt, io};

use crossbeam_channel::Sender;

use super::{Thread, ThreadPriority, ThreadSettings};
use crate::pump::{DefaultPump, Pump};
use crate::queue::{IncomingQueue, Shutdown};
use crate::task::Origin;
use crate::unwind::ignore_panic;
use crate::{
    LocalRunner, LoopOptions, MessageLoop, RunError, RunLoop, StopError, TaskPanic, TypedRunner,
};

type Hook = Box<dyn FnOnce(&LocalRunner) + Send>;

/// Makes a pool around the new loop, and returns what ends that pool once the loop has closed.
type Service = Box<dyn FnOnce(Arc<IncomingQueue>) -> Box<dyn FnOnce()> + Send>;

/// The settings of a [`Thread`], from [`Thread::builder`].
///
/// ```
/// use message_loop::Thread;
///
/// let decoder = Thread::builder("decoder")
///     .stack_size(8 << 20)
///     .on_start(|_| println!("before any task"))
///     .on_exit(|_| println!("after the last task"))
///     .spawn()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[must_use = "it does nothing until it is spawned"]
pub struct ThreadBuilder {
    settings: ThreadSettings,
    options: LoopOptions,
    on_start: Option<Hook>,
    on_exit: Option<Hook>,
    service: Option<Service>,
}

impl ThreadBuilder {
    pub(super) fn new(name: String) -> Self {
        let (settings, options) = (ThreadSettings::new(name), LoopOptions::new());
        Self { settings, options, on_start: None, on_exit: None, service: None }
    }

    /// Makes it a pool's service thread.
    pub(crate) fn serve(
        mut self,
        service: impl FnOnce(Arc<IncomingQueue>) -> Box<dyn FnOnce()> + Send + 'static,
    ) -> Self {
        self.service = Some(Box::new(service));
        self
    }

    /// Sets the priority that the system gives the thread.
    pub fn priority(mut self, priority: ThreadPriority) -> Self {
        self.settings.priority = Some(priority);
        self
    }

    /// Sets the size of the thread's stack.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.settings.stack_size = Some(bytes);
        self
    }

    /// Sets the options of the thread's loop.
    pub fn options(mut self, options: LoopOptions) -> Self {
        self.options = options;
        self
    }

    /// Runs `hook` on the new thread, before any task and before `spawn` returns.
    pub fn on_start(mut self, hook: impl FnOnce(&LocalRunner) + Send + 'static) -> Self {
        self.on_start = Some(Box::new(hook));
        self
    }

    /// Runs `hook` on the thread after its last task, before its loop is destroyed.
    pub fn on_exit(mut self, hook: impl FnOnce(&LocalRunner) + Send + 'static) -> Self {
        self.on_exit = Some(Box::new(hook));
        self
    }

    /// Starts the thread with the default pump.
    ///
    /// # Errors
    /// As for [`spawn_with_pump`](Self::spawn_with_pump).
    #[track_caller]
    pub fn spawn(self) -> io::Result<Thread> {
        self.spawn_with_pump(|| Ok(DefaultPump::new()))
    }

    /// Starts the thread with the pump that `make_pump` makes on it. Posting works at once.
    ///
    /// # Errors
    /// The error of `make_pump`. Also if the system refuses the thread or its priority, the name contains a
    /// NUL, the pump needs a host, or `make_pump` or the start hook panics.
    #[track_caller]
    pub fn spawn_with_pump<P: Pump>(
        self,
        make_pump: impl FnOnce() -> io::Result<P> + Send + 'static,
    ) -> io::Result<Thread<P>> {
        let origin = Location::caller();
        let (report, started) = crossbeam_channel::bounded(1);
        let (alive, ended) = crossbeam_channel::bounded(0);
        let thread = self.settings.clone().spawn(move |has_priority| {
            let _alive = alive;
            self.thread_main(origin, || has_priority.and_then(|()| make_pump()), report)
        })?;
        match started.recv() {
            Ok(Ok(runner)) => Ok(Thread { runner, thread: Some(thread), ended }),
            Ok(Err(error)) => {
                drop(thread.join());
                Err(error)
            }
            Err(_) => {
                let panic = thread.join().err().map(|payload| TaskPanic::new(origin, payload));
                let message = panic.as_ref().map_or("", TaskPanic::message);
                Err(io::Error::other(format!("the thread panicked as it started: {message}")))
            }
        }
    }

    /// Returns what `stop` reports. A panic before the start is reported unwinds instead.
    fn thread_main<P: Pump>(
        self,
        origin: Origin,
        make_pump: impl FnOnce() -> io::Result<P>,
        report: Sender<io::Result<TypedRunner<P>>>,
    ) -> Option<StopError> {
        let pump = make_pump().and_then(|pump| match pump.as_wait() {
            Some(_) => Ok(pump),
            None => Err(io::Error::new(io::ErrorKind::Unsupported, NEEDS_HOST)),
        });
        let pump = pump.map_err(|error| report.send(Err(error))).ok()?;
        let message_loop = MessageLoop::with_options(pump, self.options);
        let local = message_loop.local_runner();
        let core = &local.core;
        let run_hook = |hook: Option<Hook>| {
            if let Some(hook) = hook {
                core.run_callback(origin, || hook(&local));
            }
        };
        run_hook(self.on_start);
        if let Some(panic) = core.panics.take() {
            panic.resume();
        }
        let end_pool = self.service.map(|make_pool| make_pool(Arc::clone(&core.incoming)));
        drop(report.send(Ok(local.typed_runner())));

        let mut failure = None;
        if let Err(RunError::Pump(error)) = RunLoop::new().run_past_panics() {
            ignore_panic(|| tracing::error!(%origin, %error, "a thread's pump ended its loop"));
            core.incoming.close(Shutdown::RunAccepted);
            failure = Some(StopError::Pump(error));
        }
        core.drain();
        end_pool.into_iter().for_each(|end_pool| end_pool());
        run_hook(self.on_exit);
        core.destroy();
        core.panics.take().map(StopError::Panicked).or(failure)
    }
}

const NEEDS_HOST: &str =
    "this pump needs a host to own the thread: use MessageLoop::with_pump on the host's thread";

impl fmt::Debug for ThreadBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadBuilder")
            .field("settings", &self.settings)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
