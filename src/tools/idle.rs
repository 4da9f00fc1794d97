//! Android's idle handlers.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::rc::Rc;

use crate::{LocalRunner, Subscription};

impl LocalRunner {
    /// Calls `handler` when the loop is next idle, and then each time it goes from busy to idle,
    /// until the handler returns `Break` or the subscription is dropped.
    ///
    /// Staying registered never keeps the loop awake. A loop with a barrier up is not idle.
    ///
    /// ```
    /// use std::ops::ControlFlow;
    /// use message_loop::{MessageLoop, RunLoop};
    ///
    /// let main = MessageLoop::new();
    /// let run = RunLoop::new();
    /// let quit = run.quit_handle();
    /// let _idle = main.local_runner().on_idle(move || {
    ///     quit.quit();
    ///     ControlFlow::Break(())
    /// });
    /// run.run()?;
    /// # Ok::<(), message_loop::RunError>(())
    /// ```
    #[track_caller]
    pub fn on_idle(&self, mut handler: impl FnMut() -> ControlFlow<()> + 'static) -> Subscription {
        self.core.add_idle_handler(Rc::new(RefCell::new(move || handler().is_continue())))
    }
}
