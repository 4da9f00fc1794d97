//! Running tasks inside a loop that is not ours: a menu, a drag, a message box or a host.
//!
//! Such a loop dispatches the wake message to our window, whose procedure runs a slice of tasks.
//! For a deadline, the pacer's timer posts that same message. `WM_TIMER` would not do, because
//! Windows delivers it only when no other message is waiting.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use message_loop::Pacer;

use crate::pump::SLICE;
use crate::sys::OnWake;

thread_local! {
    static CURRENT: RefCell<Weak<Pacer>> = const { RefCell::new(Weak::new()) };
}

/// Runs this thread's tasks whenever a foreign loop dispatches the wake message.
pub(crate) struct ForeignLoop;

impl ForeignLoop {
    pub(crate) fn bind(pacer: &Rc<Pacer>) {
        // This fails only in a thread-local's destructor, where a panic would abort the process.
        _ = CURRENT.try_with(|current| current.replace(Rc::downgrade(pacer)));
    }
}

impl OnWake for ForeignLoop {
    fn on_wake() {
        if let Ok(Some(pacer)) = CURRENT.try_with(|current| current.borrow().upgrade()) {
            // Windows delivers posted messages ahead of input, painting and `WM_QUIT`. We cannot
            // dispatch those ourselves: a drag's loop, say, must see the mouse.
            pacer.wake_for(pacer.run_slice_ahead(SLICE));
        }
    }
}
