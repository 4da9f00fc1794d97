//! Nesting: how deep the loop is, and whether tasks may run there.

use super::Core;
use crate::queue::PendingTasks;
use crate::task::Origin;

/// Saved and restored on the stack as callbacks are entered and left.
#[derive(Clone, Copy)]
pub(super) struct NestingState {
    /// A task or another callback is on the stack.
    in_callback: bool,
    /// The pump's native depth up to which `do_work` may run tasks, if it may at all.
    tasks_allowed_to: Option<usize>,
    /// Directly inside `Wait::wait`, which returns to a run that will look at the queues.
    in_wait: bool,
    /// The run that last entered `Wait::wait` runs tasks.
    waiter_runs_tasks: bool,
    /// Nested runs and foreign modal loops on the stack.
    depth: usize,
}

impl NestingState {
    pub(super) const OUTERMOST: Self = Self {
        in_callback: false,
        tasks_allowed_to: Some(0),
        in_wait: false,
        waiter_runs_tasks: false,
        depth: 0,
    };
}

pub(super) const MAX_NESTING: usize = 128;

/// Restores the outer state when dropped.
pub(super) struct NestingGuard<'a> {
    core: &'a Core,
    outer: NestingState,
}

impl Drop for NestingGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.core.nesting.set(self.outer);
    }
}

impl Core {
    #[inline]
    fn enter(&self, state: NestingState) -> NestingGuard<'_> {
        NestingGuard { core: self, outer: self.nesting.replace(state) }
    }

    /// Until the guard is dropped, a run is nested, and `do_work` runs nothing.
    #[inline]
    pub(super) fn enter_callback(&self) -> NestingGuard<'_> {
        self.enter(NestingState {
            in_callback: true,
            tasks_allowed_to: None,
            in_wait: false,
            ..self.nesting.get()
        })
    }

    #[inline]
    pub(super) fn enter_wait(&self, waiter_runs_tasks: bool) -> NestingGuard<'_> {
        self.enter(NestingState {
            in_callback: true,
            tasks_allowed_to: None,
            in_wait: true,
            waiter_runs_tasks,
            ..self.nesting.get()
        })
    }

    pub(crate) fn is_nested(&self) -> bool {
        self.nesting.get().in_callback || self.pump.native_depth() > 0
    }

    pub(super) fn nesting_depth(&self) -> usize {
        self.nesting.get().depth
    }

    pub(crate) fn pending(&self) -> PendingTasks {
        self.work.borrow_mut().pending(self.nesting.get().depth > 0)
    }

    pub(super) fn can_nest(&self) -> bool {
        self.nesting.get().depth < MAX_NESTING
    }

    pub(super) fn tasks_allowed(&self) -> bool {
        self.nesting.get().tasks_allowed_to.is_some_and(|depth| self.pump.native_depth() <= depth)
    }

    /// Runs `inner` one nesting deeper, and tells the observers.
    pub(super) fn nest<R>(&self, tasks_allowed_to: Option<usize>, inner: impl FnOnce() -> R) -> R {
        struct Nesting<'a>(&'a Core);

        impl Drop for Nesting<'_> {
            fn drop(&mut self) {
                // A foreign modal loop may have been told to sleep, and have ended instead.
                self.0.after_sleep();
                self.0.notify(|observer| observer.nesting_ended());
                // Deferred tasks may be ready now, and the inner loop may have used up a wake.
                self.0.owes_wake.set(true);
            }
        }

        self.after_sleep();
        let depth = self.nesting.get().depth + 1;
        let result = {
            let _state = self.enter(NestingState {
                in_callback: true,
                tasks_allowed_to,
                in_wait: false,
                depth,
                ..self.nesting.get()
            });
            self.notify(|observer| observer.nesting_began());
            let _nesting = Nesting(self);
            match &self.monitor {
                Some(monitor) => monitor.nest(inner),
                None => inner(),
            }
        };
        self.wake_if_owed();
        result
    }

    /// Lets a foreign modal loop inside `modal` run tasks through `do_work`.
    pub(crate) fn allow_nested_tasks<R>(&self, modal: impl FnOnce() -> R) -> R {
        self.nest(self.can_nest().then(|| self.pump.native_depth()), || {
            self.incoming.wake_state.force_wake();
            modal()
        })
    }

    /// Calls user code that is not a task.
    pub(crate) fn run_callback(&self, origin: Origin, callback: impl FnOnce()) {
        if self.nesting.get().in_wait {
            // The run looks at its queues when the wait returns, so posts need not wake it.
            self.incoming.wake_state.mark_awake();
        }
        self.after_sleep();
        self.busy_count.set(self.busy_count.get() + 1);
        let state = self.enter_callback();
        self.observe_callback(origin, callback);
        drop(state);
        if !self.idle_handlers.is_empty() || !self.sleep_hooks.is_empty() {
            // These are due again, and a host must be told to come back for them.
            self.owes_wake.set(true);
        }
        self.wake_if_owed();
    }

    /// Calls user code whose foreign modal loop stands in for the run that is waiting.
    pub(super) fn run_modal_callback(&self, origin: Origin, callback: impl FnOnce()) {
        let NestingState { in_wait, waiter_runs_tasks, depth, .. } = self.nesting.get();
        if !(in_wait && waiter_runs_tasks && self.can_nest()) {
            return self.run_callback(origin, callback);
        }
        self.run_callback(origin, || {
            let tasks_allowed_to = Some(self.pump.native_depth());
            let _state = self.enter(NestingState {
                tasks_allowed_to,
                depth: depth + 1,
                ..self.nesting.get()
            });
            self.incoming.wake_state.force_wake();
            callback();
            self.after_sleep();
        });
    }

    /// Wakes a host that was refused work, now that tasks may run again. If a slice or a run is on
    /// the stack instead, that looks at the queues by itself.
    fn wake_if_owed(&self) {
        if self.nesting.get().tasks_allowed_to.is_some() && self.owes_wake.take() {
            self.incoming.wake_state.force_wake();
        }
    }
}
