//! Work that nobody waits for any more is not done.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use message_loop::JoinHandle;

/// The result of a call or a future, which is cancelled if this is dropped first.
#[derive(Debug)]
pub(crate) struct CancelOnDrop<T>(Option<JoinHandle<T>>);

impl<T> CancelOnDrop<T> {
    pub(crate) fn new(handle: JoinHandle<T>) -> Self {
        Self(Some(handle))
    }
}

impl<T> Future for CancelOnDrop<T> {
    type Output = io::Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<T>> {
        let handle = self.0.as_mut().expect("only the drop takes it");
        Pin::new(handle).poll(context).map_err(io::Error::other)
    }
}

impl<T> Drop for CancelOnDrop<T> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(JoinHandle::cancel);
    }
}
