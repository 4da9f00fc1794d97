//! A loop on a thread that the user owns.

use std::fmt;
use std::rc::Rc;

use crate::pump::{DefaultPump, Pump};
use crate::runtime::{Core, LoopOptions, resume_in_destructor};
use crate::{TaskRunner, TypedLocalRunner, TypedRunner};

/// Owns the current thread's loop. Run it with a [`RunLoop`](crate::RunLoop).
///
/// Dropping it closes the queue, drops the pending tasks and the values that the loop owns, and
/// then tells the observers. If a panic that the loop caught was never collected, the drop
/// resumes it.
///
/// ```
/// use message_loop::{MessageLoop, RunLoop};
///
/// let main = MessageLoop::new();
/// main.task_runner().post_task(|| println!("on the main thread"))?;
/// RunLoop::new().run_until_idle()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping it destroys the loop"]
pub struct MessageLoop<P: Pump = DefaultPump> {
    runner: TypedLocalRunner<P>,
}

impl MessageLoop {
    /// Binds a loop with the default pump to this thread.
    ///
    /// # Panics
    /// If the thread already has a loop.
    #[track_caller]
    #[allow(clippy::new_without_default)] // A default should not claim the thread.
    pub fn new() -> Self {
        Self::with_pump(DefaultPump::new())
    }
}

impl<P: Pump> MessageLoop<P> {
    /// Binds a loop with `pump` to this thread.
    ///
    /// # Panics
    /// If the thread already has a loop.
    #[track_caller]
    pub fn with_pump(pump: P) -> Self {
        Self::with_options(pump, LoopOptions::new())
    }

    /// Binds a loop with `pump` and `options` to this thread.
    ///
    /// # Panics
    /// If the thread already has a loop.
    #[track_caller]
    pub fn with_options(pump: P, options: LoopOptions) -> Self {
        let core = Core::bind(Rc::new(pump), options);
        let this = Self { runner: TypedLocalRunner::current().expect("it was just bound") };
        core.attach_pump();
        this
    }

    /// Posts to this loop from any thread.
    pub fn task_runner(&self) -> TaskRunner {
        self.runner.task_runner()
    }

    /// Posts tasks that are given the pump, from any thread.
    pub fn typed_runner(&self) -> TypedRunner<P> {
        self.runner.typed_runner()
    }

    /// Posts tasks that need not be `Send`, from this thread.
    pub fn local_runner(&self) -> TypedLocalRunner<P> {
        self.runner.clone()
    }

    /// The loop's pump.
    pub fn pump(&self) -> &P {
        self.runner.pump()
    }
}

impl<P: Pump> Drop for MessageLoop<P> {
    fn drop(&mut self) {
        self.runner.core.destroy();
        self.runner.core.panics.take().into_iter().for_each(resume_in_destructor);
    }
}

impl<P: Pump> fmt::Debug for MessageLoop<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MessageLoop").field(&self.runner).finish()
    }
}
