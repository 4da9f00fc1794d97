//! The pump.

use std::cell::{OnceCell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{fmt, io};

use atomic_waker::AtomicWaker;
use message_loop::{Driver, Pump, PumpWaker, Wait};

use crate::runtime::Runtime;

/// How long tokio's tasks run before a busy loop's get a turn.
const SLICE: Duration = Duration::from_millis(1);

/// Runs a tokio `current_thread` runtime between a loop's tasks.
///
/// The runtime is the thread's current one, so the loop's tasks and futures can use tokio's
/// sockets, timers and `spawn`. Destroying the loop shuts the runtime down, as dropping one does:
/// that drops tokio's tasks, and waits for those of `spawn_blocking`.
///
/// tokio's tasks count as native events. A run nested in one of the loop's tasks serves them. A run
/// nested in one of tokio's cannot, and returns [`RunError::Pump`](message_loop::RunError::Pump).
///
/// ```
/// use message_loop::MessageLoop;
/// use message_loop_tokio::TokioPump;
///
/// let main = MessageLoop::with_pump(TokioPump::new()?);
/// let answer = main.local_runner().block_on(tokio::spawn(async { 42 }))??;
/// assert_eq!(answer, 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct TokioPump {
    /// Taken by `detach`. A wait holds it too, since tokio cannot be dropped from its own task.
    runtime: RefCell<Option<Rc<Runtime>>>,
    wake: Arc<Wake>,
    driver: OnceCell<Driver>,
}

#[derive(Default)]
struct Wake {
    /// Who has woken the loop since its last wait.
    causes: AtomicU8,
    wait: AtomicWaker,
}

const POST: u8 = 1;
const EVENT: u8 = 2;

impl TokioPump {
    /// Makes a pump for a loop on this thread, with all of tokio's drivers that the program has.
    ///
    /// # Errors
    /// If the thread has a current tokio runtime already, or the system refuses another.
    pub fn new() -> io::Result<Self> {
        let runtime = RefCell::new(Some(Rc::new(Runtime::new()?)));
        Ok(Self { runtime, wake: Arc::default(), driver: OnceCell::new() })
    }

    fn parts(&self) -> io::Result<(Rc<Runtime>, &Driver)> {
        let parts = self.runtime.borrow().clone().zip(self.driver.get());
        parts.ok_or_else(|| io::Error::other("the pump has no loop"))
    }
}

impl Pump for TokioPump {
    fn waker(&self) -> PumpWaker {
        let wake = Arc::clone(&self.wake);
        PumpWaker::new(move || {
            wake.causes.fetch_or(if Runtime::is_running() { EVENT } else { POST }, SeqCst);
            wake.wait.wake();
            Ok(())
        })
    }

    fn as_wait(&self) -> Option<&dyn Wait> {
        Some(self)
    }

    fn attach(&self, driver: Driver) {
        self.driver.get_or_init(|| driver);
    }

    fn detach(&self) {
        drop(self.runtime.take());
    }

    #[cfg(unix)]
    fn watch_descriptor(&self, descriptor: std::os::fd::BorrowedFd<'_>) -> io::Result<bool> {
        use tokio::io::{Interest, unix::AsyncFd};

        let (runtime, _) = self.parts()?;
        let _entered = runtime.enter();
        let owned = descriptor.try_clone_to_owned()?;
        // SAFETY: An `OwnedFd` keeps its descriptor open, and nothing replaces it in the `AsyncFd`.
        #[allow(unsafe_code)]
        let watch = unsafe { AsyncFd::register_with_interest(owned, Interest::READABLE) }?;
        runtime.descriptors.borrow_mut().push(watch);
        Ok(true)
    }
}

impl Wait for TokioPump {
    /// tokio's tasks go on inside this for as long as they give the loop nothing to do.
    fn wait(&self, deadline: Option<Instant>) -> io::Result<bool> {
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return self.poll();
        }
        let (runtime, driver) = self.parts()?;
        let dispatched = runtime.block_on(driver, async {
            let mut timer = pin!(deadline.map(|at| tokio::time::sleep_until(at.into())));
            poll_fn(|context| {
                self.wake.wait.register(context.waker());
                let causes = self.wake.causes.swap(0, SeqCst);
                let is_over = causes != 0
                    || a_descriptor_is_readable(&runtime, context)
                    || timer.as_mut().as_pin_mut().is_some_and(|it| it.poll(context).is_ready());
                if is_over { Poll::Ready(causes & EVENT != 0) } else { Poll::Pending }
            })
            .await
        })?;
        // It would keep the runtime's descriptors open for as long as any runner lives.
        self.wake.wait.take();
        Ok(dispatched)
    }

    fn poll(&self) -> io::Result<bool> {
        let (runtime, driver) = self.parts()?;
        let start = Instant::now();
        runtime.block_on(driver, async {
            // A round fetches events at its end, so only a later one can show that none is left.
            let mut dispatched = runtime.round().await;
            while !(dispatched && start.elapsed() >= SLICE) && runtime.round().await {
                dispatched = true;
            }
            dispatched
        })
    }
}

#[cfg(unix)]
fn a_descriptor_is_readable(runtime: &Runtime, context: &mut Context<'_>) -> bool {
    runtime.descriptors.borrow().iter().any(|descriptor| {
        descriptor.poll_read_ready(context).map_ok(|mut ready| ready.clear_ready()).is_ready()
    })
}

#[cfg(not(unix))]
fn a_descriptor_is_readable(_: &Runtime, _: &mut Context<'_>) -> bool {
    false
}

impl fmt::Debug for TokioPump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokioPump").finish_non_exhaustive()
    }
}
