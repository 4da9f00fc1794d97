//! The pump for any toolkit that can be asked to call a closure on its thread.

use std::cell::Cell;
use std::time::Instant;
use std::{fmt, io};

use super::{Driver, NextWork, Pacer, Pump, PumpWaker, SLICE, Wait};
use crate::unwind::ignore_panic;
use crate::{TaskPanic, TypedLocalRunner};

thread_local! {
    /// This thread is inside a dispatch function.
    static DISPATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Runs a loop's tasks in any toolkit that has a function for calling a closure on its thread.
///
/// That function is all that it needs. Timers work, and endless tasks let input and painting
/// through. With Slint:
///
/// ```
/// # mod slint { pub fn invoke_from_event_loop(_: impl FnOnce() + Send + 'static) -> Result<(), String> { Ok(()) } }
/// use message_loop::{DispatcherPump, MessageLoop};
///
/// let main = MessageLoop::with_pump(DispatcherPump::new(slint::invoke_from_event_loop));
/// main.task_runner().post_task(|| println!("on Slint's thread"))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// The toolkit owns the thread, so a [`RunLoop`](crate::RunLoop) returns
/// [`RunError::HostOwned`](crate::RunError::HostOwned).
#[derive(Debug)]
pub struct DispatcherPump {
    pacer: Pacer,
}

impl DispatcherPump {
    /// Makes a pump for [`MessageLoop::with_pump`](crate::MessageLoop::with_pump).
    ///
    /// `dispatch` is called on any thread. It must not block, and must have the closure called on
    /// the loop's thread. If it is on that thread already, it may call the closure at once.
    pub fn new<E: fmt::Display>(
        dispatch: impl Fn(Box<dyn FnOnce() + Send>) -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        let waker = PumpWaker::new(move || {
            let outer = DISPATCHING.replace(true);
            let result = ignore_panic(|| dispatch(Box::new(Self::on_wake)));
            DISPATCHING.set(outer);
            let result =
                result.ok_or_else(|| io::Error::other("the dispatch function panicked"))?;
            result.map_err(|error| io::Error::other(error.to_string()))
        });
        Self { pacer: Pacer::new(waker) }
    }

    /// Takes the first panic of a task.
    ///
    /// No panic crosses the toolkit, so the loop keeps it and goes on. If it is not taken,
    /// dropping the [`MessageLoop`](crate::MessageLoop) resumes it.
    pub fn take_panic(&self) -> Option<TaskPanic> {
        self.pacer.take_panic()
    }

    fn on_wake() {
        // The toolkit may call after the loop is gone.
        let Some(local) = TypedLocalRunner::<Self>::current() else { return };
        let pacer = &local.pump().pacer;
        if DISPATCHING.get() {
            // This is inside a post, which must not run tasks. Come again from the timer's thread.
            pacer.take_wake();
            pacer.wake_for(NextWork::At(Instant::now()));
        } else {
            pacer.wake_for(pacer.run_slice_ahead(SLICE));
        }
    }
}

impl Pump for DispatcherPump {
    fn waker(&self) -> PumpWaker {
        self.pacer.waker()
    }

    fn as_wait(&self) -> Option<&dyn Wait> {
        None
    }

    fn attach(&self, driver: Driver) {
        self.pacer.attach(driver);
    }

    fn detach(&self) {
        self.pacer.detach();
    }
}
