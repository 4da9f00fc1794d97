//! Android's idle handlers.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem;
use std::ops::ControlFlow;
use std::panic::Location;

use super::{Core, NonReentrant};
use crate::task::Origin;
use crate::{LocalRunner, Subscription};

impl LocalRunner {
    /// Calls `handler` when the loop is next idle, and then each time it goes from busy to idle,
    /// until the handler returns `Break` or the subscription is dropped.
    ///
    /// Handlers take turns in the order of registration, and each is called only while no task is
    /// ready. Staying registered never keeps the loop awake. A loop with a barrier up is not idle.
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
    pub fn on_idle(&self, handler: impl FnMut() -> ControlFlow<()> + 'static) -> Subscription {
        let origin = Location::caller();
        let handler: Handler = NonReentrant::new(origin, Box::new(handler));
        let subscription = self.core.subscribe(|id| {
            self.core.idle_handlers.0.borrow_mut().due.insert(id, (origin, handler));
        });
        self.core.incoming.wake_state.wake();
        subscription
    }
}

type Handler = NonReentrant<Box<dyn FnMut() -> ControlFlow<()>>>;

#[derive(Default)]
pub(super) struct IdleHandlers(RefCell<State>);

/// Handlers are found by the id of their subscription.
#[derive(Default)]
struct State {
    due: BTreeMap<u64, (Origin, Handler)>,
    /// These have been called since the loop was last busy.
    called: BTreeMap<u64, (Origin, Handler)>,
    /// The loop's count of tasks and callbacks as of the last call.
    busy_count: u64,
    /// The turn goes to the first due handler from this id on, so that none starves the later ones.
    next_id: u64,
}

impl IdleHandlers {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        let state = self.0.borrow();
        state.due.is_empty() && state.called.is_empty()
    }

    #[inline]
    pub(super) fn any_is_due(&self, busy_count: u64) -> bool {
        let state = self.0.borrow();
        !state.due.is_empty() || !state.called.is_empty() && state.busy_count != busy_count
    }

    pub(super) fn remove(&self, id: u64, busy_count: u64) {
        let mut state = self.0.borrow_mut();
        let removed = state.due.remove(&id).or_else(|| state.called.remove(&id));
        // Removing the last one that was due ends the round, as calling it would have.
        if state.due.is_empty() && state.busy_count == busy_count {
            state.next_id = 0;
        }
        drop((state, removed));
    }

    pub(super) fn drop_all(&self) {
        drop(self.0.take());
    }
}

impl Core {
    /// Calls the handler whose turn it is.
    pub(super) fn run_idle_handler(&self) {
        let mut state = self.idle_handlers.0.borrow_mut();
        if state.busy_count != self.busy_count.get() {
            let called = mem::take(&mut state.called);
            state.due.extend(called);
        }
        let turn = state.due.range(state.next_id..).next().or(state.due.first_key_value());
        let Some((id, (origin, handler))) = turn.map(|(id, entry)| (*id, entry.clone())) else {
            return;
        };
        let entry = state.due.remove_entry(&id);
        state.called.extend(entry);
        state.next_id = if state.due.is_empty() { 0 } else { id + 1 };
        // The call itself does not make the handlers due again.
        self.busy_count.set(self.busy_count.get() + 1);
        state.busy_count = self.busy_count.get();
        drop(state);
        self.observe_callback(origin, move || {
            if handler.call_or_skip(|handler| handler()).is_some_and(|flow| flow.is_break()) {
                self.idle_handlers.remove(id, self.busy_count.get());
            }
        });
    }
}
