//! The window message that wakes the loop's thread.
//!
//! Windows' queue holds only 10,000 messages, so a loop has at most one of these in it.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::sys::WakeTarget;

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The next wake must post a message.
    Idle,
    /// The message was posted, and the loop's thread has not acknowledged it.
    Posted,
    /// The loop has work, but its message stays out of the queue so that input gets through.
    /// The pump's timer posts it later.
    Deferred,
    /// The window is destroyed. Windows may reuse its handle, so nothing may be posted to it.
    Closed,
}

pub(crate) struct WakeMessage {
    target: WakeTarget,
    state: Mutex<State>,
}

impl WakeMessage {
    pub(crate) fn new(target: WakeTarget) -> Self {
        Self { target, state: Mutex::new(State::Idle) }
    }

    pub(crate) fn target(&self) -> WakeTarget {
        self.target
    }

    pub(crate) fn post(&self) -> io::Result<()> {
        self.post_if(|state| state == State::Idle)
    }

    pub(crate) fn post_even_if_deferred(&self) -> io::Result<()> {
        self.post_if(|state| matches!(state, State::Idle | State::Deferred))
    }

    pub(crate) fn is_pending(&self) -> bool {
        *self.lock() != State::Idle
    }

    /// Called on the loop's thread before it looks for tasks, so that a later wake posts again.
    pub(crate) fn acknowledge(&self) {
        self.set(State::Idle);
    }

    pub(crate) fn defer(&self) {
        self.set(State::Deferred);
    }

    pub(crate) fn close(&self) {
        self.set(State::Closed);
    }

    fn set(&self, new: State) {
        let mut state = self.lock();
        if *state != State::Closed {
            *state = new;
        }
    }

    fn post_if(&self, is_needed: impl FnOnce(State) -> bool) -> io::Result<()> {
        let mut state = self.lock();
        if is_needed(*state) {
            self.target.post_wake()?;
            *state = State::Posted;
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
