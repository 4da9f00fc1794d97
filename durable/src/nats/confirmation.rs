//! The answer to a send. Unlike a oneshot channel, it can be filled in without waking anybody.
//!
//! A sender that is woken by the first answer of a batch catches up with the store's thread, and
//! the two then wake each other for every message. So a batch is filled in before any wake.

use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use futures_util::task::AtomicWaker;

use crate::error::{Error, Result};
use crate::message::Receipt;
use crate::pending::Pending;

/// Dropping it wakes the sender, and answers that the store is closed if it was never filled in.
pub(super) struct Confirmation(Arc<(OnceLock<Result<Receipt>>, AtomicWaker)>);

impl Confirmation {
    pub fn new() -> (Self, Pending<Receipt>) {
        let shared = Arc::default();
        let confirmation = Self(Arc::clone(&shared));
        let answer = poll_fn(move |context| {
            let (answer, waker) = &*shared;
            if answer.get().is_none() {
                waker.register(context.waker());
            }
            answer.get().cloned().map_or(Poll::Pending, Poll::Ready)
        });
        (confirmation, Pending::new(answer))
    }

    pub fn fill(&self, answer: Result<Receipt>) {
        let _ = self.0.0.set(answer);
    }
}

impl Drop for Confirmation {
    fn drop(&mut self) {
        let (answer, waker) = &*self.0;
        answer.get_or_init(|| Err(Error::closed()));
        waker.wake();
    }
}
