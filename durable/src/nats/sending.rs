//! Publishes sends in order, without waiting for one's confirmation before the next.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_nats::Subject;
use async_nats::jetstream;
use async_nats::jetstream::context::{
    ContextBuilder, PublishAckFuture, PublishError, PublishErrorKind,
};
use async_nats::jetstream::message::PublishMessage;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::unconstrained;
use tokio::time::{Instant, timeout_at};

use super::confirmation::Confirmation;
use super::error::publish_error;
use crate::message::Receipt;
use crate::room::Room;

/// How long the server may take to confirm a send. It is async-nats's default for any request.
const TIMEOUT: Duration = Duration::from_secs(5);
/// The most sends that share a deadline, and a wake of their sender's thread.
const BATCH: usize = 512;
/// The most sends that await confirmation.
const WINDOW: usize = 5_000;

pub(super) fn sending_context(client: async_nats::Client) -> jetstream::Context {
    // By default, a send that has timed out keeps its place in the window for 30 s more.
    ContextBuilder::new().max_ack_inflight(WINDOW).ack_timeout(Duration::ZERO).build(client)
}

pub(super) struct Outgoing {
    pub subject: Subject,
    pub message: PublishMessage,
    pub room: Room,
    pub reply: Confirmation,
}

/// A batch that awaits confirmation.
struct Published {
    acks: Vec<Result<PublishAckFuture, PublishError>>,
    replies: Vec<(Room, Confirmation)>,
    deadline: Instant,
}

pub(super) async fn send_all(
    jetstream: jetstream::Context,
    mut outbox: mpsc::UnboundedReceiver<Outgoing>,
    mut is_closing: watch::Receiver<bool>,
) {
    let (published, mut unconfirmed) = mpsc::unbounded_channel::<Published>();
    let silence = Arc::new(Notify::new());
    let on_silence = Arc::clone(&silence);
    let confirming = tokio::spawn(async move {
        let mut unanswered = 0;
        while let Some(batch) = unconfirmed.recv().await {
            let sends = batch.acks.len();
            unanswered = if unconstrained(confirm(batch)).await { 0 } else { unanswered + sends };
            if unanswered >= WINDOW {
                on_silence.notify_waiters();
            }
        }
    });
    let mut batch = Vec::new();
    loop {
        tokio::select! {
            count = outbox.recv_many(&mut batch, BATCH) => if count == 0 { break },
            _ = is_closing.changed(), if !outbox.is_closed() => outbox.close(),
        }
        // A batch is bounded. Tokio's own yields would only cut it into smaller writes.
        let publishing = publish(&jetstream, &mut batch, &mut outbox, &silence);
        let _ = published.send(unconstrained(publishing).await);
    }
    drop(published);
    let _ = confirming.await;
}

async fn publish(
    jetstream: &jetstream::Context,
    batch: &mut Vec<Outgoing>,
    outbox: &mut mpsc::UnboundedReceiver<Outgoing>,
    silence: &Notify,
) -> Published {
    let (mut acks, mut replies) =
        (Vec::with_capacity(batch.len()), Vec::with_capacity(batch.len()));
    let (mut batch, mut silence) = (batch.drain(..), pin!(silence.notified()));
    while let Some(Outgoing { subject, message, room, reply }) = batch.next() {
        let ack = tokio::select! {
            biased;
            ack = jetstream.send_publish(subject, message) => ack,
            () = &mut silence => Err(PublishErrorKind::TimedOut.into()),
        };
        let is_outage = ack.as_ref().is_err_and(|error| error.kind() == PublishErrorKind::TimedOut);
        acks.push(ack);
        replies.push((room, reply));
        // The sends behind one that has timed out do not each wait as long again.
        if is_outage {
            let behind = batch.by_ref().chain(std::iter::from_fn(|| outbox.try_recv().ok()));
            replies.extend(behind.map(|outgoing| (outgoing.room, outgoing.reply)));
        }
    }
    Published { acks, replies, deadline: Instant::now() + TIMEOUT }
}

/// Returns whether the server answered in time.
async fn confirm(Published { acks, replies, deadline }: Published) -> bool {
    let mut receipts = Vec::with_capacity(acks.len());
    let collect = async {
        for ack in acks {
            let ack = async { ack?.await }.await.map_err(publish_error);
            receipts
                .push(ack.map(|ack| Receipt { offset: ack.sequence, duplicate: ack.duplicate }));
        }
    };
    let answered = timeout_at(deadline, collect).await.is_ok();
    // Whoever started the sends may have dropped their results.
    match receipts.iter().find_map(|receipt| receipt.as_ref().err()) {
        Some(error) => tracing::warn!(%error, "a send failed"),
        None if !answered => tracing::warn!("the server did not confirm a send in time"),
        None => {}
    }
    let timed_out = || Err(publish_error(PublishErrorKind::TimedOut.into()));
    let receipts = receipts.into_iter().chain(std::iter::repeat_with(timed_out));
    let (rooms, replies): (Vec<_>, Vec<_>) = replies.into_iter().unzip();
    drop(rooms);
    replies.iter().zip(receipts).for_each(|(reply, receipt)| reply.fill(receipt));
    drop(replies);
    answered
}
