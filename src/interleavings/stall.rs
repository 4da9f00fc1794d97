//! Holding a thread at one of its steps, for as long as a model likes.
//!
//! loom always lets a pre-empted thread go on, so by itself it cannot show that nobody waits for one.

use std::cell::Cell;
use std::sync::Arc;

use loom::thread::JoinHandle;

use super::spawn;
use crate::sync::{AFTER_STEPS, Parker, current_thread, park};

thread_local! {
    /// The stalled thread had fewer steps than it was allowed.
    static RAN_TO_THE_END: Cell<bool> = const { Cell::new(false) };
}

/// How many atomic operations a thread makes before it is held.
#[derive(Clone, Copy)]
pub(super) struct Step(usize);

/// Calls `model` with each step, up to the first that its stalled thread does not reach.
pub(super) fn for_each_step(model: impl Fn(Step)) {
    RAN_TO_THE_END.set(false);
    for step in (0..).take_while(|_| !RAN_TO_THE_END.get()) {
        assert!(step < 200, "the model stalls no thread, or one that never ends");
        model(Step(step));
    }
}

pub(super) struct Stalled<T> {
    thread: JoinHandle<T>,
    parker: Arc<Parker>,
}

impl Step {
    /// Runs `body` on a new thread, up to this step. No other thread may be running meanwhile.
    pub(super) fn stall<T: Send + 'static>(
        self,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> Stalled<T> {
        let (arrived, arrival) = loom::sync::mpsc::channel();
        let thread = spawn(move || {
            let hold = move || {
                arrived.send(current_thread()).unwrap();
                park();
            };
            AFTER_STEPS.set(Some((self.0, Box::new(hold))));
            let result = body();
            if let Some((_, hold)) = AFTER_STEPS.take() {
                RAN_TO_THE_END.set(true);
                hold();
            }
            result
        });
        Stalled { thread, parker: arrival.recv().unwrap() }
    }
}

impl<T> Stalled<T> {
    /// Lets it go on, beside the caller.
    pub(super) fn resume(self) -> JoinHandle<T> {
        self.parker.unpark();
        self.thread
    }

    pub(super) fn finish(self) -> T {
        self.resume().join().unwrap()
    }
}
