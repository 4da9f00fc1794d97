//! The one wake message that a loop may have in Windows' queue, which holds only 10,000.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::sys::Address;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Quiet,
    Posted,
    /// A wake is owed, but kept out of the queue so that input gets through.
    Held,
    /// Windows may give the window's handle to another.
    Closed,
}

pub(crate) struct Doorbell {
    address: Address,
    state: Mutex<State>,
}

impl Doorbell {
    pub(crate) fn new(address: Address) -> Self {
        Self { address, state: Mutex::new(State::Quiet) }
    }

    pub(crate) fn address(&self) -> Address {
        self.address
    }

    pub(crate) fn ring(&self) -> io::Result<()> {
        self.post_if(|state| state == State::Quiet)
    }

    pub(crate) fn ring_even_if_held(&self) -> io::Result<()> {
        self.post_if(|state| matches!(state, State::Quiet | State::Held))
    }

    pub(crate) fn has_rung(&self) -> bool {
        *self.lock() != State::Quiet
    }

    /// The wake has been seen, so the next must be posted anew.
    pub(crate) fn answer(&self) {
        self.set(State::Quiet);
    }

    pub(crate) fn hold(&self) {
        self.set(State::Held);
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
            self.address.post_wake()?;
            *state = State::Posted;
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
