//! The record of what a program did, which is what the loop and the model are compared by.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;

use crate::program::TaskId;

pub type RunId = usize;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Posted(TaskId, Outcome),
    Sent(TaskId, Result<Sent, TaskId>),
    Began(TaskId),
    Called(TaskId),
    Polled(TaskId),
    Replied(TaskId, Fate),
    Dropped { task: TaskId, on_loop_thread: bool },
    Cancelled(TaskId, Outcome),
    IsPending(TaskId, bool),
    Contains(bool),
    Removed(usize),
    TookBack(Option<TaskId>),
    IsRunning(bool),
    Joined(TaskId, Option<Fate>),
    Flushed(bool),
    Slept(RunId),
    RunEnded(RunId, Outcome),
    ModalEnded,
    TeardownBegan,
    TeardownPanicked,
    TeardownEnded,
}

/// A channel's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sent {
    Accepted,
    Full,
    Closed,
}

/// What a reply or a join handle is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Finished,
    Panicked,
    Dropped,
}

/// The answer of a call, or the task whose panic came out of it.
pub type Outcome = Result<bool, TaskId>;

pub fn catch<T>(call: impl FnOnce() -> T) -> Result<T, TaskId> {
    panic::catch_unwind(AssertUnwindSafe(call))
        .map_err(|payload| *payload.downcast().unwrap_or_else(|other| panic::resume_unwind(other)))
}

pub fn panic_as(task: TaskId) -> ! {
    // This skips the panic hook, which would print.
    panic::resume_unwind(Box::new(task))
}

#[derive(Default)]
pub struct Trace {
    events: Mutex<Vec<Event>>,
    for_teardown: Mutex<Vec<Event>>,
}

impl Trace {
    pub fn log(&self, event: Event) {
        self.events.lock().unwrap().push(event);
    }

    /// Records the event as part of the teardown, even if that has not begun.
    pub fn log_in_teardown(&self, event: Event) {
        self.for_teardown.lock().unwrap().push(event);
    }

    pub fn position(&self) -> usize {
        self.events.lock().unwrap().len()
    }

    /// Sorts what `call` logs, for a call that drops several things in an unspecified order.
    pub fn in_any_order<T>(&self, call: impl FnOnce() -> T) -> T {
        let start = self.position();
        let result = call();
        self.events.lock().unwrap()[start..].sort();
        result
    }

    /// A teardown drops things in any order, so its events are sorted too.
    pub fn end_teardown(&self) {
        let mut events = self.events.lock().unwrap();
        events.append(&mut self.for_teardown.lock().unwrap());
        let start = events.iter().position(|event| *event == Event::TeardownBegan).unwrap();
        events[start + 1..].sort();
        events.push(Event::TeardownEnded);
    }

    pub fn take(&self) -> Vec<Event> {
        std::mem::take(&mut self.events.lock().unwrap())
    }
}
