//! A tokio runtime that is its thread's current one for as long as it lives.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::Arc;

use message_loop::Driver;
use tokio::runtime::{Builder, EnterGuard, Handle};

use crate::probe::{Probe, TASKS_PER_ROUND};

thread_local! {
    /// The loop whose sleep tokio's parking is, during [`Runtime::block_on`].
    static SLEEPER: RefCell<Option<Driver>> = const { RefCell::new(None) };
    static IS_RUNNING: Cell<bool> = const { Cell::new(false) };
}

self_cell::self_cell! {
    struct Entered {
        owner: tokio::runtime::Runtime,
        #[covariant]
        dependent: EnterGuard,
    }
}

pub(crate) struct Runtime {
    /// First, because they are registered with the runtime.
    #[cfg(unix)]
    pub(crate) descriptors: RefCell<Vec<tokio::io::unix::AsyncFd<std::os::fd::OwnedFd>>>,
    probe: Arc<Probe>,
    entered: Entered,
}

impl Runtime {
    pub(crate) fn new() -> io::Result<Self> {
        if Handle::try_current().is_ok() {
            return Err(io::Error::new(
                io::ErrorKind::ResourceBusy,
                "this thread has a tokio runtime already: give the TokioPump a Thread of its own",
            ));
        }
        let tell_loop = |event: fn(&Driver)| {
            move || _ = SLEEPER.try_with(|it| it.borrow().clone().as_ref().map(event))
        };
        let runtime = Builder::new_current_thread()
            .enable_all()
            .event_interval(TASKS_PER_ROUND)
            // Wakes from the loop's own tasks come through the queue for other threads.
            .global_queue_interval(2)
            .on_thread_park(tell_loop(Driver::before_sleep))
            .on_thread_unpark(tell_loop(Driver::after_sleep))
            .build()?;
        Ok(Self {
            #[cfg(unix)]
            descriptors: RefCell::default(),
            probe: Probe::spawn(runtime.handle()),
            entered: Entered::new(runtime, |runtime| runtime.enter()),
        })
    }

    #[cfg(unix)]
    pub(crate) fn enter(&self) -> EnterGuard<'_> {
        self.entered.borrow_owner().enter()
    }

    /// Whether this thread is inside [`block_on`](Self::block_on).
    pub(crate) fn is_running() -> bool {
        IS_RUNNING.get()
    }

    /// Runs tokio's tasks until `future` is ready. None of them runs between the loop's sleep hooks.
    pub(crate) fn block_on<T>(
        &self,
        driver: &Driver,
        future: impl Future<Output = T>,
    ) -> io::Result<T> {
        struct Running;

        impl Drop for Running {
            fn drop(&mut self) {
                IS_RUNNING.set(false);
                _ = SLEEPER.try_with(RefCell::take);
            }
        }

        if Self::is_running() {
            return Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "tokio cannot nest a run inside one of its own tasks: await instead, or start the \
                 future with the loop's spawn",
            ));
        }
        driver.after_sleep();
        IS_RUNNING.set(true);
        let _running = Running;
        _ = SLEEPER.try_with(|sleeper| sleeper.replace(Some(driver.clone())));
        Ok(self.entered.borrow_owner().block_on(future))
    }

    /// See [`Probe::round`].
    pub(crate) async fn round(&self) -> bool {
        self.probe.round(self.entered.borrow_owner().handle()).await
    }
}
