//! A loop on a thread of its own.

use std::panic::Location;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, io};

use crossbeam_channel::Sender;

use crate::pump::{DefaultPump, Pump};
use crate::queue::Shutdown;
use crate::runtime::{resume_in_destructor, watch_for_thread_exit};
use crate::task::Origin;
use crate::unwind::ignore_panic;
use crate::{
    LocalRunner, LoopOptions, MessageLoop, RunError, RunLoop, StopError, TaskPanic, TaskRunner,
    TypedRunner,
};

/// A thread that runs a loop with a pump of type `P`.
///
/// A task that panics is logged through `tracing`, and the thread goes on. Dropping the `Thread`
/// [stops](Self::stop) it, and resumes the first such panic unless already unwinding.
///
/// ```
/// use message_loop::Thread;
///
/// let worker = Thread::spawn("worker")?;
/// worker.task_runner().post_task(|| println!("working"))?;
/// worker.stop()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping it stops the thread"]
pub struct Thread<P: Pump = DefaultPump> {
    runner: TypedRunner<P>,
    thread: Option<JoinHandle<Option<StopError>>>,
}

impl Thread {
    /// Starts a thread with the default pump.
    ///
    /// # Errors
    /// If the system cannot start a thread, or `name` contains a NUL.
    #[track_caller]
    pub fn spawn(name: impl Into<String>) -> io::Result<Self> {
        Self::builder(name).spawn()
    }

    /// Prepares a thread with other settings.
    pub fn builder(name: impl Into<String>) -> ThreadBuilder {
        ThreadBuilder {
            name: name.into(),
            stack_size: None,
            options: LoopOptions::new(),
            on_start: None,
            on_exit: None,
        }
    }
}

impl<P: Pump> Thread<P> {
    /// Starts a thread whose pump `make_pump` makes, on that thread.
    ///
    /// # Errors
    /// As for [`ThreadBuilder::spawn_with_pump`].
    #[track_caller]
    pub fn spawn_with_pump(
        name: impl Into<String>,
        make_pump: impl FnOnce() -> io::Result<P> + Send + 'static,
    ) -> io::Result<Self> {
        Thread::builder(name).spawn_with_pump(make_pump)
    }

    /// Posts to this thread.
    pub fn task_runner(&self) -> TaskRunner {
        watch_for_thread_exit();
        self.runner.task_runner()
    }

    /// Posts tasks that are given this thread's pump.
    pub fn typed_runner(&self) -> TypedRunner<P> {
        watch_for_thread_exit();
        self.runner.clone()
    }

    /// Closes the queue, runs every accepted task that is due, drops the rest, and joins.
    ///
    /// Held and idle tasks run too. Later posts get [`PostError::Closed`](crate::PostError::Closed),
    /// and nested runs return [`RunError::Stopped`]. A thread that stops itself does not join.
    ///
    /// An unfinished future is dropped at its next suspension, so await it first. The caller's own
    /// loop does not run meanwhile: a task that is blocking on a call to it would never end.
    ///
    /// # Errors
    /// The first panic that the thread caught in its life, or else the failure of its pump.
    pub fn stop(mut self) -> Result<(), StopError> {
        self.shut_down(Shutdown::RunAccepted)
    }

    /// Like [`stop`](Self::stop), but drops the waiting tasks instead of running them.
    ///
    /// # Errors
    /// As for `stop`.
    pub fn stop_now(mut self) -> Result<(), StopError> {
        self.shut_down(Shutdown::DropAccepted)
    }

    fn shut_down(&mut self, shutdown: Shutdown) -> Result<(), StopError> {
        let Some(thread) = self.thread.take() else { return Ok(()) };
        self.runner.incoming.close(shutdown);
        if thread.thread().id() == thread::current().id() {
            return Ok(());
        }
        if !self.wake_to_join(&thread) {
            return Err(StopError::CannotWake);
        }
        let panicked = |payload| StopError::Panicked(TaskPanic::new(Location::caller(), payload));
        thread.join().map_err(panicked)?.map_or(Ok(()), Err)
    }

    /// No later post will make up for a wake that fails now, so this tries for a second.
    fn wake_to_join(&self, thread: &JoinHandle<Option<StopError>>) -> bool {
        (0..20).any(|_| {
            self.runner.incoming.wake_state.force_wake() || {
                thread::sleep(Duration::from_millis(50));
                thread.is_finished()
            }
        })
    }
}

impl<P: Pump> Drop for Thread<P> {
    fn drop(&mut self) {
        match self.shut_down(Shutdown::RunAccepted) {
            Ok(()) => {}
            Err(StopError::Panicked(panic)) => resume_in_destructor(panic),
            Err(error) => _ = ignore_panic(|| tracing::error!("{error}")),
        }
    }
}

impl<P: Pump> fmt::Debug for Thread<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.thread.as_ref().and_then(|thread| thread.thread().name());
        f.debug_struct("Thread").field("name", &name).field("runner", &self.runner).finish()
    }
}

type Hook = Box<dyn FnOnce(&LocalRunner) + Send>;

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
    name: String,
    stack_size: Option<usize>,
    options: LoopOptions,
    on_start: Option<Hook>,
    on_exit: Option<Hook>,
}

impl ThreadBuilder {
    /// Sets the size of the thread's stack.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.stack_size = Some(bytes);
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
    /// The error of `make_pump`. Also if the system cannot start a thread, the name contains a
    /// NUL, the pump needs a host, or `make_pump` or the start hook panics.
    #[track_caller]
    pub fn spawn_with_pump<P: Pump>(
        self,
        make_pump: impl FnOnce() -> io::Result<P> + Send + 'static,
    ) -> io::Result<Thread<P>> {
        if self.name.contains('\0') {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "a thread's name cannot contain NUL",
            ));
        }
        let mut builder = thread::Builder::new().name(self.name.clone());
        if let Some(bytes) = self.stack_size {
            builder = builder.stack_size(bytes);
        }
        let origin = Location::caller();
        let (report, started) = crossbeam_channel::bounded(1);
        let thread = builder.spawn(move || self.thread_main(origin, make_pump, report))?;
        match started.recv() {
            Ok(Ok(runner)) => Ok(Thread { runner, thread: Some(thread) }),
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
        drop(report.send(Ok(local.typed_runner())));

        let mut failure = None;
        if let Err(RunError::Pump(error)) = RunLoop::new().run_past_panics() {
            ignore_panic(|| tracing::error!(%origin, %error, "a thread's pump ended its loop"));
            core.incoming.close(Shutdown::RunAccepted);
            failure = Some(StopError::Pump(error));
        }
        core.drain();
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
            .field("name", &self.name)
            .field("stack_size", &self.stack_size)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
