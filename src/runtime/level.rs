//! Nesting: how deep the loop is, and whether tasks may run there.

use super::Core;
use crate::queue::PendingTasks;
use crate::task::Origin;

/// Saved and restored on the stack as callbacks are entered and left.
#[derive(Clone, Copy)]
pub(super) struct Level {
    /// A task or another callback is on the stack.
    in_callback: bool,
    /// The pump's native depth up to which `do_work` may run tasks, if it may at all.
    tasks_allowed_to: Option<usize>,
    /// Directly inside `Wait::wait`, which returns to a run that will look at the queues.
    in_wait: bool,
    /// The run that last entered `Wait::wait` runs tasks.
    waiter_runs_tasks: bool,
    /// Nested runs and foreign modal loops on the stack.
    nesting: usize,
}

impl Level {
    pub(super) const OUTERMOST: Self = Self {
        in_callback: false,
        tasks_allowed_to: Some(0),
        in_wait: false,
        waiter_runs_tasks: false,
        nesting: 0,
    };
}

pub(super) const MAX_NESTING: usize = 128;

/// Restores the level that was left.
pub(super) struct LevelGuard<'a> {
    core: &'a Core,
    outer: Level,
}

impl Drop for LevelGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.core.level.set(self.outer);
    }
}

impl Core {
    #[inline]
    fn enter(&self, level: Level) -> LevelGuard<'_> {
        LevelGuard { core: self, outer: self.level.replace(level) }
    }

    /// Until the guard is dropped, a run is nested, and `do_work` runs nothing.
    #[inline]
    pub(super) fn enter_callback(&self) -> LevelGuard<'_> {
        self.enter(Level {
            in_callback: true,
            tasks_allowed_to: None,
            in_wait: false,
            ..self.level.get()
        })
    }

    #[inline]
    pub(super) fn enter_wait(&self, waiter_runs_tasks: bool) -> LevelGuard<'_> {
        self.enter(Level {
            in_callback: true,
            tasks_allowed_to: None,
            in_wait: true,
            waiter_runs_tasks,
            ..self.level.get()
        })
    }

    pub(super) fn is_nested(&self) -> bool {
        self.level.get().in_callback || self.pump.native_depth() > 0
    }

    pub(crate) fn pending(&self) -> PendingTasks {
        self.work.borrow_mut().pending(self.level.get().nesting > 0)
    }

    pub(super) fn can_nest(&self) -> bool {
        self.level.get().nesting < MAX_NESTING
    }

    pub(super) fn tasks_allowed(&self) -> bool {
        self.level.get().tasks_allowed_to.is_some_and(|depth| self.pump.native_depth() <= depth)
    }

    /// Runs `inner` one nesting deeper, and tells the observers.
    pub(super) fn nest<R>(&self, tasks_allowed_to: Option<usize>, inner: impl FnOnce() -> R) -> R {
        struct Nesting<'a>(&'a Core);

        impl Drop for Nesting<'_> {
            fn drop(&mut self) {
                self.0.notify(|observer| observer.nesting_ended());
                // Deferred tasks may be ready now, and the inner loop may have used up a wake.
                self.0.owes_wake.set(true);
            }
        }

        let nesting = self.level.get().nesting + 1;
        let result = {
            let _level = self.enter(Level {
                in_callback: true,
                tasks_allowed_to,
                in_wait: false,
                nesting,
                ..self.level.get()
            });
            self.notify(|observer| observer.nesting_began());
            let _nesting = Nesting(self);
            match &self.monitor {
                Some(monitor) => monitor.nest(inner),
                None => inner(),
            }
        };
        self.pay_wake();
        result
    }

    /// Lets a foreign modal loop inside `modal` run tasks through `do_work`.
    pub(crate) fn allow_nested_tasks<R>(&self, modal: impl FnOnce() -> R) -> R {
        self.nest(self.can_nest().then(|| self.pump.native_depth()), || {
            self.incoming.attention.wake_pump();
            modal()
        })
    }

    /// Calls user code that is not a task.
    pub(crate) fn run_callback(&self, origin: Origin, callback: impl FnOnce()) {
        if self.level.get().in_wait {
            // Its posts need no wake.
            self.incoming.attention.mark_awake();
        }
        self.was_busy.set(true);
        let level = self.enter_callback();
        self.observe_callback(origin, callback);
        drop(level);
        if self.observers.want_idle() {
            self.owes_wake.set(true);
        }
        self.pay_wake();
    }

    /// Calls user code whose foreign modal loop stands in for the run that is waiting.
    pub(super) fn run_modal_callback(&self, origin: Origin, callback: impl FnOnce()) {
        let Level { in_wait, waiter_runs_tasks, nesting, .. } = self.level.get();
        if !(in_wait && waiter_runs_tasks && self.can_nest()) {
            return self.run_callback(origin, callback);
        }
        self.run_callback(origin, || {
            let tasks_allowed_to = Some(self.pump.native_depth());
            let _level =
                self.enter(Level { tasks_allowed_to, nesting: nesting + 1, ..self.level.get() });
            self.incoming.attention.wake_pump();
            callback();
        });
    }

    /// Wakes a host that is owed a wake, once it can use it. A slice or a run that is on the
    /// stack looks at the queues by itself.
    fn pay_wake(&self) {
        if self.level.get().tasks_allowed_to.is_some() && self.owes_wake.take() {
            self.incoming.attention.wake_pump();
        }
    }
}
