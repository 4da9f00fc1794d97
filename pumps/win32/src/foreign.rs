//! Running tasks inside a loop that is not ours: a menu, a drag, a message box or a host.
//!
//! Such a loop dispatches the wake message to our window, whose procedure runs a slice of tasks.
//! For a deadline, a timer on Windows' thread pool posts that same message. `WM_TIMER` would not do,
//! because Windows delivers it only when no other message is waiting.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use message_loop::{Driver, NextWork};

use crate::sys::{self, OnWake, PoolTimer};
use crate::wake::WakeMessage;

/// How long the wake stays out of the queue to let input and painting through.
const YIELD: Duration = Duration::from_millis(1);

thread_local! {
    static CURRENT: RefCell<Weak<ForeignLoopDriver>> = const { RefCell::new(Weak::new()) };
}

/// Runs this thread's tasks whenever a foreign loop dispatches the wake message.
pub(crate) struct ForeignLoopDriver {
    pub(crate) driver: Driver,
    wake: Arc<WakeMessage>,
    timer: Rc<PoolTimer>,
    /// The last slice ran while input, painting, a timer or `WM_QUIT` was waiting.
    ran_ahead_of_input: Cell<bool>,
}

impl ForeignLoopDriver {
    pub(crate) fn bind(driver: Driver, wake: Arc<WakeMessage>, timer: Rc<PoolTimer>) -> Rc<Self> {
        let foreign = Rc::new(Self { driver, wake, timer, ran_ahead_of_input: Cell::new(false) });
        // This fails only in a thread-local's destructor, where a panic would abort the process.
        _ = CURRENT.try_with(|current| current.replace(Rc::downgrade(&foreign)));
        foreign
    }

    fn run_slice(&self) {
        // Windows delivers posted messages first, so one wake after another would starve input and
        // painting. We cannot dispatch those ourselves: a drag's loop, say, must see the mouse.
        // So after one slice ahead of them, keep the wake out of the queue for a moment.
        let others_wait = sys::has_low_priority_message();
        if self.ran_ahead_of_input.take() && others_wait {
            self.wake.defer();
            return self.timer.start(YIELD);
        }
        self.ran_ahead_of_input.set(others_wait);
        self.wake.acknowledge();
        self.timer.stop();
        match self.driver.do_work() {
            NextWork::Now if self.wake.post().is_ok() => {}
            NextWork::Now => self.timer.start(YIELD),
            // Another slice is coming. If a modal loop inside this one deferred the wake, the timer
            // is already set to post it, and must not be moved.
            _ if self.wake.is_pending() => {}
            NextWork::At(due) => self.timer.start(due.saturating_duration_since(Instant::now())),
            NextWork::WhenWoken => {}
        }
    }
}

impl OnWake for ForeignLoopDriver {
    fn on_wake() {
        if let Ok(Some(foreign)) = CURRENT.try_with(|current| current.borrow().upgrade()) {
            foreign.run_slice();
        }
    }
}
