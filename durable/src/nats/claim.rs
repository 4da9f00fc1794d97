//! Taking one message from the server, holding it, and settling it.

use std::sync::Arc;
use std::time::Duration;

use async_nats::Subject;
use async_nats::jetstream::{self, consumer::PullConsumer, message::AckKind};
use futures_util::TryStreamExt;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::member::Member;
use super::schedule::Sight;
use super::{format, nats_error, no_sql};
use crate::engine::{Claimed, LEASE_RAN_OUT, Lease, Outcome};
use crate::error::Result;
use crate::message::Record;
use crate::pending::Pending;

impl Member {
    /// Takes a queue's next message, if it is available and is one to hand over.
    pub async fn claim(self: &Arc<Self>, queue: u32, wait: Duration) -> Result<Option<Claimed>> {
        let fetched = self.fetch(queue, wait).await;
        if !matches!(fetched, Ok(Some(_))) {
            self.schedule().saw(queue, Sight::Nothing);
        }
        let Some((held, only_group)) = fetched? else { return Ok(None) };
        let (record, attempt) = (held.record.clone(), held.attempt);
        if only_group.is_some_and(|group| group != self.group) {
            held.conclude(Outcome::Ack(Vec::new())).await.map(|()| None)
        } else if attempt > self.options.attempts {
            held.conclude(Outcome::Fail(LEASE_RAN_OUT.to_owned())).await.map(|()| None)
        } else if self.options.at_most_once {
            held.conclude(Outcome::Ack(Vec::new())).await?;
            Ok(Some(Claimed { record, attempt, lease: None }))
        } else {
            Ok(Some(Claimed { record, attempt, lease: Some(Box::new(held)) }))
        }
    }

    /// Returns the message, and the only group that it is for, if it is a replayed dead letter.
    async fn fetch(
        self: &Arc<Self>,
        queue: u32,
        wait: Duration,
    ) -> Result<Option<(Held, Option<String>)>> {
        let consumer = &self.consumers[queue as usize];
        let request = consumer.batch().max_messages(1).expires(wait);
        let mut batch = request.messages().await.map_err(nats_error)?;
        let fetched = tokio::select! {
            biased;
            fetched = batch.try_next() => fetched.map_err(nats_error)?,
            () = was_dropped(consumer, 2 * wait) => None,
        };
        let Some(fetched) = fetched else { return Ok(None) };
        let info = fetched.info().map_err(nats_error)?;
        let headers = fetched.headers.clone().unwrap_or_default();
        let record = Record {
            message: format::message(&headers, &fetched.payload),
            offset: info.stream_sequence,
            queue,
            stored_at: info.published.into(),
        };
        let held = Held {
            member: self.clone(),
            record,
            attempt: info.delivered.try_into().unwrap_or(u32::MAX),
            successor: if info.pending > 0 { Sight::Available } else { Sight::Nothing },
            reply_to: fetched.reply.clone().expect("`info` has parsed the reply subject"),
            renewing: tokio::spawn(renew(fetched, self.options.lease)).abort_handle(),
        };
        Ok(Some((held, format::header(&headers, format::ONLY_GROUP))))
    }
}

/// Completes if a fetch has ended with nothing delivered. When one expires while the server is
/// reading its message, version 2.9 sends no answer, and async-nats would wait five seconds more.
async fn was_dropped(consumer: &PullConsumer, after: Duration) {
    loop {
        sleep(after).await;
        if consumer.get_info().await.is_ok_and(|info| info.num_waiting + info.num_ack_pending == 0)
        {
            return;
        }
    }
}

async fn renew(message: jetstream::Message, lease: Duration) {
    let (_, acker) = message.split();
    loop {
        sleep(lease / 3).await;
        let _ = acker.ack_with(AckKind::Progress).await;
    }
}

/// A message that the server has delivered to this member.
struct Held {
    member: Arc<Member>,
    record: Record,
    attempt: u32,
    successor: Sight,
    reply_to: Subject,
    renewing: AbortHandle,
}

impl Held {
    /// Tells the server, and gives the queue back to the schedule whatever it answers.
    async fn conclude(self, outcome: Outcome) -> Result<()> {
        let (member, queue) = (&self.member, self.record.queue);
        let is_unsupported = matches!(&outcome, Outcome::Ack(writes) if !writes.is_empty());
        let retry_after = member.options.delay_after(self.attempt);
        let (failure, delay) = match outcome {
            Outcome::Ack(_) if is_unsupported => (Some(no_sql().to_string()), retry_after),
            Outcome::Ack(_) => (None, None),
            Outcome::Fail(reason) => (Some(reason), retry_after),
            Outcome::Release => (None, Some(Duration::ZERO)),
        };
        let told = async {
            if let (Some(reason), None) = (failure, delay) {
                member.dead_letters.add(&member.topic, self.record, &reason).await?;
            }
            // A renewal after a refusal would put the lease in the place of the back-off.
            self.renewing.abort();
            let answer = delay.map_or(AckKind::Ack, |delay| AckKind::Nak(Some(delay)));
            // Unlike `double_ack`, a request does not take "no responders" for success.
            let client = member.topic.connection.jetstream.client();
            client.request(self.reply_to, answer.into()).await.map_err(nats_error)
        };
        let told = told.await;
        self.renewing.abort();
        match delay {
            None => member.schedule().finished(queue, self.successor),
            Some(delay) => member.schedule().retry(queue, delay),
        }
        member.rescheduled.notify_waiters();
        told.and(if is_unsupported { Err(no_sql()) } else { Ok(()) })
    }
}

impl Lease for Held {
    fn settle(self: Box<Self>, outcome: Outcome) -> Pending<()> {
        let member = self.member.clone();
        let connection = &member.topic.connection;
        if matches!(outcome, Outcome::Release) {
            connection.release(async { drop(self.conclude(outcome).await) });
            return Pending::ready(Ok(()));
        }
        connection.run(self.conclude(outcome))
    }
}
