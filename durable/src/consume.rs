//! Pushing a group's messages to a handler on a loop.

use std::future::{pending, poll_fn};
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_lite::future::{or, yield_now};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use message_loop::{LocalRunner, sleep};

use crate::delivery::Delivery;
use crate::error::{Error, ErrorKind, HandlerError, panic_text};
use crate::group::Group;

/// The wait before asking a store again after an error that may pass.
const PAUSE: Duration = Duration::from_secs(1);

impl Group {
    /// Hands messages to `handler`, with at most `max_in_flight` unsettled. Run the future on a
    /// loop, with `spawn_local` or `block_on`. The handler need not be `Send`.
    ///
    /// If the handler returns `Ok`, the message is acknowledged. If it returns an error or panics,
    /// the attempt [fails](Delivery::fail). If the future is dropped, as it is when its loop
    /// closes, so do the attempts that were under way.
    ///
    /// It logs and outlasts an outage, a full disk or a topic's being closed. It ends only with an
    /// error that cannot pass: the store is closed or damaged, or the group was deleted.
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
            let mut running = FuturesUnordered::new();
            let mut failure = None::<Error>;
            let ending = loop {
                if running.len() == max_in_flight {
                    running.next().await;
                }
                let room = max_in_flight - running.len();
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
                            running.push(attempt(&handler, Delivery::new(claimed)));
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
                    Some(Err(error)) => break Err(error),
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
    mut delivery: Delivery,
) {
    let (offset, attempt) = (delivery.offset, delivery.attempt());
    let handled = AssertUnwindSafe(async { handler(&mut delivery).await }).catch_unwind().await;
    let settled = match handled.unwrap_or_else(|panic| Err(panic_text(&*panic).into())) {
        Ok(()) => delivery.ack(),
        Err(error) => {
            tracing::warn!(offset, attempt, %error, "a handler failed");
            delivery.fail(error)
        }
    };
    if let Err(error) = settled.await {
        tracing::warn!(offset, attempt, %error, "could not settle a message");
    }
}
