//! Pushing a group's messages to a handler on a loop.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::iter::successors;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_lite::future::{or, yield_now};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use message_loop::{LocalRunner, sleep, timeout};

use crate::attempts::Outcome;
use crate::delivery::{Delivery, Verdict};
use crate::engine::short_reason;
use crate::error::{Error, ErrorKind, HandlerError, panic_text};
use crate::group::Group;

/// The wait before asking a store again after an error that may pass.
const PAUSE: Duration = Duration::from_secs(1);

impl Group {
    /// Hands messages to `handler`, at most `max_in_flight` at a time. Run the future on a
    /// loop, with `spawn_local` or `block_on`. The handler need not be `Send`.
    ///
    /// If the handler returns `Ok`, the message is acknowledged. If it returns an error or panics,
    /// the attempt [fails](Delivery::fail), unless the error is a [`Verdict`]. If the future is
    /// dropped, as it is when its loop closes, the attempts that were under way fail too.
    ///
    /// It logs and outlasts an outage, a full disk or a topic's being closed. It ends only with an
    /// error that cannot pass, which it also logs: the store is closed, damaged or moved, or the
    /// group was deleted.
    ///
    /// # Panics
    ///
    /// When polled on a thread that has no loop.
    pub fn consume<H>(
        &self,
        max_in_flight: usize,
        handler: H,
    ) -> impl Future<Output = Result<(), Error>> + use<H>
    where
        H: AsyncFn(&mut Delivery) -> Result<(), HandlerError>,
    {
        self.consume_until(pending::<()>(), max_in_flight, handler)
    }

    /// Like [`consume`](Self::consume), until `stop` completes. It then takes no more messages,
    /// lets the attempts under way finish, and returns `Ok`.
    ///
    /// # Panics
    ///
    /// When polled on a thread that has no loop.
    pub fn consume_until<S: Future, H>(
        &self,
        stop: S,
        max_in_flight: usize,
        handler: H,
    ) -> impl Future<Output = Result<(), Error>> + use<S, H>
    where
        H: AsyncFn(&mut Delivery) -> Result<(), HandlerError>,
    {
        let group = self.clone();
        async move {
            assert!(
                LocalRunner::current().is_some(),
                "`consume` runs on a loop; elsewhere, `pull`"
            );
            let mut stop = pin!(stop.map(|_| None));
            // An attempt gives up its place once its settlement has begun, so that the next pull
            // can share that sync.
            let handling = Cell::new(0);
            let mut running = FuturesUnordered::new();
            let mut failure = None::<Error>;
            let ending = loop {
                // It needs no waker of its own: only the attempts, polled just before, make room.
                let has_room = |_: &mut Context<'_>| match handling.get() < max_in_flight.max(1) {
                    true => Poll::Ready(max_in_flight - handling.get()),
                    false => Poll::Pending,
                };
                let room = alongside(&mut running, poll_fn(has_room)).await;
                let pull = async {
                    if failure.is_some() {
                        sleep(PAUSE).await;
                    }
                    Some(group.claim(room, Duration::MAX).await)
                };
                match alongside(&mut running, or(&mut stop, pull)).await {
                    None => break Ok(()),
                    Some(Ok(claims)) => {
                        failure = None;
                        for claimed in claims {
                            handling.update(|count| count + 1);
                            let delivery = Delivery::new(claimed);
                            running.push(attempt(&handler, group.time_limit, &handling, delivery));
                            // The loop's other work gets a turn between one message and the next.
                            alongside(&mut running, yield_now()).await;
                        }
                    }
                    Some(Err(error)) if may_pass(&error) => {
                        if failure.is_none_or(|before| before.kind() != error.kind()) {
                            tracing::warn!(?group, %error, "cannot receive for now");
                        }
                        failure = Some(error);
                    }
                    Some(Err(error)) => {
                        // A future that was spawned and detached has nobody to return it to.
                        if error.kind() == ErrorKind::Closed {
                            tracing::warn!(?group, %error, "stopped consuming");
                        } else {
                            tracing::error!(?group, %error, "stopped consuming");
                        }
                        break Err(error);
                    }
                }
            };
            while running.next().await.is_some() {}
            ending
        }
    }
}

fn may_pass(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Denied | ErrorKind::StorageFull | ErrorKind::Engine)
}

/// Awaits `future`, while the running attempts go on.
async fn alongside<T>(
    running: &mut FuturesUnordered<impl Future<Output = ()>>,
    future: impl Future<Output = T>,
) -> T {
    let mut future = pin!(future);
    poll_fn(|context| {
        while let Poll::Ready(Some(())) = running.poll_next_unpin(context) {}
        future.as_mut().poll(context)
    })
    .await
}

async fn attempt(
    handler: &impl AsyncFn(&mut Delivery) -> Result<(), HandlerError>,
    time_limit: Option<Duration>,
    handling: &Cell<usize>,
    mut delivery: Delivery,
) {
    let (offset, attempt) = (delivery.offset, delivery.attempt());
    let handled = async {
        match time_limit {
            None => handler(&mut delivery).await,
            Some(limit) => timeout(limit, handler(&mut delivery))
                .await
                .unwrap_or_else(|_| Err(format!("the handler took more than {limit:?}").into())),
        }
    };
    let settled = match AssertUnwindSafe(handled).catch_unwind().await {
        Ok(Ok(())) => delivery.ack(),
        Ok(Err(error)) => match verdict_in(&*error) {
            Some(Verdict::DeadLetter(reason)) => delivery.dead_letter(reason),
            Some(Verdict::RetryAfter(delay)) => delivery.retry_after(*delay),
            None => delivery.fail(error),
        },
        Err(panic) => delivery.end(Outcome::Panic(short_reason(panic_text(&*panic)))),
    };
    handling.update(|count| count - 1);
    if let Err(error) = settled.await {
        tracing::warn!(offset, attempt, %error, "could not settle a message");
    }
}

/// The verdict that an error is, or was caused by.
fn verdict_in<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a Verdict> {
    successors(Some(error), |error| error.source()).find_map(|cause| cause.downcast_ref())
}
