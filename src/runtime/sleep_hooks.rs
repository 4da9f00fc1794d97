//! User code on either side of the loop's sleep.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::panic::Location;
use std::rc::Rc;

use super::{CatchOnDrop, Core, catch};
use crate::task::Origin;
use crate::{LocalRunner, Subscription};

impl LocalRunner {
    /// Calls `before` just before each sleep of the loop, and `after` just after it, with what
    /// `before` returned. This is for a library that buffers its output, or that must announce its
    /// sleep to other threads, as a Wayland client does.
    ///
    /// - Between the two calls the loop runs nothing but other such hooks. Each `before` is called
    ///   in the order of registration, and each `after` in the reverse.
    /// - A loop that is too busy to sleep calls both, back to back, after about 1 ms of tasks.
    /// - Either may post or quit. One that posts every time keeps the loop awake.
    /// - A host sleeps where the loop cannot see. So there `before` ends a call of
    ///   [`HostLoop::run_for`](crate::HostLoop::run_for), and `after` begins the next.
    /// - A panic in either ends the subscription. If it ends between the two calls, the value is
    ///   dropped, and `after` is not called.
    ///
    /// ```
    /// use std::io::{BufWriter, Write};
    /// use std::{cell::RefCell, rc::Rc};
    /// use message_loop::{MessageLoop, RunLoop};
    ///
    /// let main = MessageLoop::new();
    /// let output = Rc::new(RefCell::new(BufWriter::new(Vec::new())));
    /// let (flushed, written) = (output.clone(), output.clone());
    /// let _hooks = main.local_runner().around_sleep(move || flushed.borrow_mut().flush(), drop);
    ///
    /// main.local_runner().post_task(move || write!(written.borrow_mut(), "hello").unwrap())?;
    /// RunLoop::new().run_until_idle()?;
    /// assert_eq!(output.borrow().get_ref(), b"hello");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn around_sleep<T: 'static>(
        &self,
        before: impl FnMut() -> T + 'static,
        after: impl FnMut(T) + 'static,
    ) -> Subscription {
        let origin = Location::caller();
        let (before, after) = (CatchOnDrop::new(origin, before), CatchOnDrop::new(origin, after));
        let hook = Rc::new(RefCell::new(Pair { origin, value: None, before, after }));
        let hooks = &self.core.sleep_hooks;
        let subscription = self.core.subscribe(|id| _ = hooks.by_id.borrow_mut().insert(id, hook));
        // A host that is asleep already must come back for `before`.
        self.core.incoming.wake_state.wake();
        subscription
    }
}

/// Each method returns `None` if user code panicked.
trait Hook {
    fn before(&mut self) -> Option<()>;
    fn after(&mut self) -> Option<()>;
}

struct Pair<T, B, A> {
    origin: Origin,
    /// Present between the two calls.
    value: Option<CatchOnDrop<T>>,
    before: CatchOnDrop<B>,
    after: CatchOnDrop<A>,
}

impl<T, B: FnMut() -> T, A: FnMut(T)> Hook for Pair<T, B, A> {
    fn before(&mut self) -> Option<()> {
        if self.value.is_none() {
            self.value =
                Some(CatchOnDrop::new(self.origin, catch(self.origin, &mut *self.before)?));
        }
        Some(())
    }

    fn after(&mut self) -> Option<()> {
        let Some(value) = self.value.take() else { return Some(()) };
        catch(self.origin, || (self.after)(value.into_inner()))
    }
}

#[derive(Default)]
pub(super) struct SleepHooks {
    /// A hook is borrowed while it runs, so a run that it opens passes over it.
    by_id: RefCell<BTreeMap<u64, Rc<RefCell<dyn Hook>>>>,
    /// The hooks that await their `after`, oldest first.
    begun: RefCell<Vec<u64>>,
    /// How many times a sleep that had begun was ended.
    ends: Cell<u64>,
}

impl SleepHooks {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.by_id.borrow().is_empty()
    }

    pub(super) fn remove(&self, id: u64) {
        let hook = self.by_id.borrow_mut().remove(&id);
        drop(hook);
    }

    pub(super) fn drop_all(&self) {
        drop(self.by_id.take());
    }
}

impl Core {
    /// Calls each `before`. A sleep that had begun is ended first, since the thread has been awake.
    #[inline]
    pub(super) fn before_sleep(&self) {
        if !self.sleep_hooks.is_empty() {
            self.call_before_hooks();
        }
    }

    /// Calls each `after` that is owed. It must come before any other user code.
    #[inline]
    pub(super) fn after_sleep(&self) {
        if !self.sleep_hooks.begun.borrow().is_empty() {
            self.call_after_hooks();
        }
    }

    #[inline(never)]
    fn call_before_hooks(&self) {
        self.after_sleep();
        let (hooks, _nesting) = (&self.sleep_hooks, self.enter_callback());
        let first_from = |id| hooks.by_id.borrow().range(id..).next().map(|(&id, _)| id);
        let (ends, mut next_id) = (hooks.ends.get(), 0);
        while let Some(id) = first_from(next_id) {
            next_id = id + 1;
            if self.call_hook(id, |hook| hook.before()) {
                hooks.begun.borrow_mut().push(id);
            }
        }
        if hooks.ends.get() != ends {
            // One hook ran the loop, which ended the sleep of those before it. Go round again.
            self.incoming.wake_state.force_wake();
        }
    }

    #[inline(never)]
    fn call_after_hooks(&self) {
        let (hooks, _nesting) = (&self.sleep_hooks, self.enter_callback());
        hooks.ends.set(hooks.ends.get() + 1);
        let newest = || hooks.begun.borrow_mut().pop();
        while let Some(id) = newest() {
            self.call_hook(id, |hook| hook.after());
        }
    }

    /// Returns whether the hook is there, was free to be called, and did not panic.
    fn call_hook(&self, id: u64, method: fn(&mut dyn Hook) -> Option<()>) -> bool {
        let Some(hook) = self.sleep_hooks.by_id.borrow().get(&id).cloned() else { return false };
        let Ok(mut hook) = hook.try_borrow_mut() else { return false };
        let has_returned = method(&mut *hook).is_some();
        if !has_returned {
            self.sleep_hooks.remove(id);
            // The panic must be reported, even if a pump called the hook on its way to sleep.
            self.incoming.wake_state.wake();
        }
        has_returned
    }
}
