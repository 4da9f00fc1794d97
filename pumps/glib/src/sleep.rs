//! What the loop does just before GLib sleeps, and just after.

use std::cell::RefCell;
use std::rc::Rc;

use crate::ffi::{Behaviour, PolledDescriptor, Readiness};
use crate::schedule::Schedule;

/// A source that is never ready. It has the highest priority, so GLib prepares and checks it in
/// every iteration, and checks it before it dispatches any other.
pub(crate) struct Sleep {
    pub(crate) schedule: Rc<Schedule>,
    /// Each wakes the loop when it is readable.
    pub(crate) descriptors: RefCell<Vec<Rc<PolledDescriptor>>>,
}

impl Behaviour for Sleep {
    fn prepare(&self) -> Readiness {
        let pacer = &self.schedule.pacer;
        pacer.driver().before_sleep();
        // A modal loop that may run no task leaves the wake unanswered, and must still sleep.
        self.descriptors.borrow().iter().for_each(|it| it.listen(!pacer.has_wake()));
        Readiness::Sleep(None)
    }

    fn check(&self) -> bool {
        let pacer = &self.schedule.pacer;
        if self.descriptors.borrow().iter().any(|it| it.is_readable()) {
            // Waking a GLib context cannot fail.
            _ = pacer.waker().wake();
        }
        pacer.driver().after_sleep();
        false
    }

    fn dispatch(&self) {}
}
