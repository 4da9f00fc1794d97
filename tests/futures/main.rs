//! Futures on a loop, and the bounded channel.

mod block_on;
mod channel;
mod channel_order;
#[path = "../common/mod.rs"]
mod common;
mod options;
mod shutdown;
mod spawn;
mod time;

use std::future::poll_fn;
use std::sync::mpsc;
use std::task::{Poll, Waker};

/// Wakes itself once, which sends it to the back of the line.
async fn yield_now() {
    let mut yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Owns `held`, gives its waker away at each poll, and never completes.
async fn stuck<T>(held: T, wakers: mpsc::Sender<Waker>) {
    let _held = held;
    poll_fn(move |context| {
        _ = wakers.send(context.waker().clone());
        Poll::Pending
    })
    .await
}
