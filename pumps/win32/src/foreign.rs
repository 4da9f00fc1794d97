//! Running tasks inside a loop that is not ours: a menu, a drag, a message box or a host.
//!
//! Such a loop dispatches the wake to our window. Deadlines use a timer of Windows' thread pool,
//! which posts that same wake, since a busy queue never gets round to `WM_TIMER`.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use message_loop::{Driver, NextWork};

use crate::doorbell::Doorbell;
use crate::sys::{self, OnWake, PoolTimer};

/// How long the wake stays out of the queue to let input and painting through.
const YIELD: Duration = Duration::from_millis(1);

thread_local! {
    static CURRENT: RefCell<Weak<Guest>> = const { RefCell::new(Weak::new()) };
}

/// This thread's loop, as the guest of a foreign one.
pub(crate) struct Guest {
    pub(crate) driver: Driver,
    doorbell: Arc<Doorbell>,
    timer: Rc<PoolTimer>,
    /// The last slice ran ahead of a message that ranks below the wake.
    jumped_the_queue: Cell<bool>,
}

impl Guest {
    pub(crate) fn bind(driver: Driver, doorbell: Arc<Doorbell>, timer: Rc<PoolTimer>) -> Rc<Self> {
        let guest = Rc::new(Self { driver, doorbell, timer, jumped_the_queue: Cell::new(false) });
        CURRENT.set(Rc::downgrade(&guest));
        guest
    }

    fn take_turn(&self) {
        // Wake after wake would starve input and painting, so step aside for them. Only the
        // foreign loop may take them, as a drag must see the mouse.
        let others_wait = sys::has_low_ranking_message();
        if self.jumped_the_queue.take() && others_wait {
            self.doorbell.hold();
            return self.timer.start(YIELD);
        }
        self.jumped_the_queue.set(others_wait);
        self.doorbell.answer();
        self.timer.stop();
        match self.driver.do_work() {
            NextWork::Now if self.doorbell.ring().is_ok() => {}
            NextWork::Now => self.timer.start(YIELD),
            // A modal loop inside the slice may have left the wake held, with the timer to end it.
            _ if self.doorbell.has_rung() => {}
            NextWork::At(due) => self.timer.start(due.saturating_duration_since(Instant::now())),
            NextWork::WhenWoken => {}
        }
    }
}

impl OnWake for Guest {
    fn on_wake() {
        if let Ok(Some(guest)) = CURRENT.try_with(|current| current.borrow().upgrade()) {
            guest.take_turn();
        }
    }
}
