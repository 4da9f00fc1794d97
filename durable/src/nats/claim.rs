//! Taking one message from the server, holding it, and settling it.

use std::sync::Arc;
use std::time::Duration;

use async_nats::Subject;
use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::message::{AckKind, PublishMessage};
use futures_util::TryStreamExt;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::cursor::{Cursor, Stored};
use super::error::{nats_error, no_sql};
use super::format::{self, LAST_ERROR};
use super::mark::{Mark, State};
use super::membership::Member;
use super::schedule::Sight;
use super::streams::Stamp;
use crate::attempts::{History, Next, Outcome, Start};
use crate::engine::{Claimed, Lease, Sql};
use crate::error::{Error, ErrorKind, Result};
use crate::isolation::Permit;
use crate::message::Record;
use crate::pending::Pending;

/// Takes a queue's next message, if it is available and is one to hand over.
pub(super) async fn claim(
    member: &Arc<Member>,
    queue: u32,
    wait: Duration,
) -> Result<Option<Claimed>> {
    match fetch(member, queue, wait).await {
        Ok(Some(fetched)) => fetched.claim().await,
        nothing => {
            member.schedule().saw(queue, Sight::Nothing);
            nothing.map(|_| None)
        }
    }
}

async fn fetch(member: &Arc<Member>, queue: u32, wait: Duration) -> Result<Option<Fetched>> {
    let consumer = &member.queues[queue as usize].consumer;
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
    let reply_to = fetched.reply.clone().expect("`info` has parsed the reply subject");
    let only_group = format::header(&headers, format::ONLY_GROUP);
    Ok(Some(Fetched {
        member: member.clone(),
        record: Record {
            message: format::message(&headers, &fetched.payload),
            offset: info.stream_sequence,
            queue,
            stored_at: info.published.into(),
        },
        is_for_another_group: only_group.is_some_and(|group| group != member.group),
        stamp: info.published.unix_timestamp_nanos(),
        deliveries: info.delivered,
        history: History::default(),
        revision: 0,
        renewing: tokio::spawn(renew(member.clone(), reply_to.clone())).abort_handle(),
        reply_to,
        successor: if info.pending > 0 { Sight::Available } else { Sight::Nothing },
        afterwards: Afterwards::Look,
    }))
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

async fn renew(member: Arc<Member>, reply_to: Subject) {
    loop {
        sleep(member.options.lease / 3).await;
        let _ =
            member.log.connection.client.publish(reply_to.clone(), AckKind::Progress.into()).await;
    }
}

/// A message that the server has delivered to this member. Dropping it ends the renewals, and
/// gives the queue back to the schedule.
struct Fetched {
    member: Arc<Member>,
    record: Record,
    /// It is another group's replayed dead letter.
    is_for_another_group: bool,
    stamp: Stamp,
    deliveries: i64,
    history: History,
    /// The revision of the queue's mark that the next write replaces.
    revision: u64,
    reply_to: Subject,
    renewing: AbortHandle,
    successor: Sight,
    afterwards: Afterwards,
}

/// What the schedule is told about the queue.
enum Afterwards {
    Look,
    Finished,
    Retry(Duration),
    /// Its message is due, and must run alone.
    Suspect,
}

impl Drop for Fetched {
    fn drop(&mut self) {
        self.renewing.abort();
        let (mut schedule, queue) = (self.member.schedule(), self.record.queue);
        match self.afterwards {
            Afterwards::Look => schedule.saw(queue, Sight::Nothing),
            Afterwards::Finished => schedule.finished(queue, self.successor),
            Afterwards::Retry(delay) => schedule.retry(queue, delay),
            Afterwards::Suspect => schedule.suspect(queue),
        }
        self.member.rescheduled.notify_waiters();
    }
}

impl Fetched {
    fn cursor(&self) -> &Cursor {
        &self.member.queues[self.record.queue as usize].cursor
    }

    async fn claim(mut self) -> Result<Option<Claimed>> {
        let (offset, mut stored) = (self.record.offset, self.cursor().latest());
        // Usually the mark is still as this member left it, and the write will tell if not.
        let follows = |mark: &Mark| mark.state == State::Finished && mark.offset < offset;
        let mut is_usual = stored.mark.as_ref().is_none_or(follows);
        loop {
            if !is_usual {
                stored = self.cursor().read().await?;
            }
            let is_odd = stored.mark.as_ref().is_some_and(|mark| {
                if mark.offset < offset { !follows(mark) } else { mark.stamp < self.stamp }
            });
            if is_odd || !self.cursor().is_verified() {
                // Another member may have put the consumer right since it delivered this message.
                if self.cursor().verify().await? || self.cursor().needs_one_before(offset).await? {
                    self.afterwards = Afterwards::Retry(Duration::ZERO);
                    return Ok(None);
                }
                stored = self.cursor().latest();
            }
            match self.start(&stored).await {
                Err(error) if error.kind() == ErrorKind::LeaseLost => is_usual = false,
                Err(error) => return Err(error),
                Ok(None) => return Ok(None),
                Ok(Some((attempt, permit))) => {
                    let record = self.record.clone();
                    let lease = permit.map(|permit| (Box::new(self) as _, permit));
                    return Ok(Some(Claimed { record, attempt, lease }));
                }
            }
        }
    }

    /// Does what the mark calls for. If that is an attempt, returns its number, and a permit
    /// unless the message is finished already.
    async fn start(&mut self, stored: &Stored) -> Result<Option<(u32, Option<Permit>)>> {
        let (member, offset) = (self.member.clone(), self.record.offset);
        if stored.mark.as_ref().is_some_and(|mark| mark.first_needed() > offset) {
            // The server has forgotten an acknowledgement.
            return self.tell_server(None).await.map(|()| None);
        }
        let mark = stored.mark.as_ref().filter(|mark| mark.offset == offset);
        (self.revision, self.history) =
            (stored.revision, mark.map(|mark| mark.history).unwrap_or_default());
        if let Some(held) = mark.filter(|mark| mark.state == State::Held) {
            // A count that has not gone up means that the server forgot the delivery, and not
            // that the lease ran out. A holder that lives renews it from here on.
            let waited_for = &member.queues[self.record.queue as usize].waited_for;
            if self.deliveries <= held.deliveries
                && waited_for.lock().unwrap().replace(stored.revision) != Some(stored.revision)
            {
                return self.tell_server(Some(member.options.lease)).await.map(|()| None);
            }
            tracing::warn!(offset, "a message's consumer has died, or is cut off");
            return self.conclude(&Outcome::Crash).await.map(|()| None);
        }
        if self.is_for_another_group {
            return self.conclude(&Outcome::Ack).await.map(|()| None);
        }
        let Some(permit) = member.isolation.admit(self.history.is_suspect) else {
            return self.tell_server(Some(Duration::ZERO)).await.map(|()| None);
        };
        let attempt = self.history.next_attempt();
        match self.history.start(&member.options) {
            Start::Finish => {
                self.cursor().write(self.revision, Mark::finished(offset, self.stamp)).await?;
                // The mark has decided, so the message is delivered whatever the consumer says.
                let _ = self.tell_server(None).await;
                Ok(Some((attempt, None)))
            }
            Start::Hold(history) => {
                // The request of `retry_now` may still be on its way, and cause one more delivery.
                let spare = i64::from(mark.is_some_and(|mark| mark.state == State::Woken));
                self.history = history;
                let held = Mark { deliveries: self.deliveries + spare, ..self.mark(State::Held) };
                self.revision = self.cursor().write_if_room(self.revision, held).await?;
                Ok(Some((attempt, Some(permit))))
            }
        }
    }

    fn mark(&self, state: State) -> Mark {
        let (history, reply_to) = (self.history, self.reply_to.to_string());
        Mark { state, history, reply_to, ..Mark::finished(self.record.offset, self.stamp) }
    }

    async fn conclude(&mut self, outcome: &Outcome) -> Result<()> {
        let (member, offset) = (self.member.clone(), self.record.offset);
        let (mark, delay) = match self.history.after(outcome, &member.options) {
            Next::Finish => (Mark::finished(offset, self.stamp), None),
            Next::Retry(history, delay) => {
                self.history = history;
                (self.mark(State::BackingOff), Some(delay))
            }
            Next::DeadLetter(reason) => {
                if self.cursor().read().await?.revision != self.revision {
                    return Err(Error::lease_lost());
                }
                let identity = format!("{}:{offset}:{}", member.group_created, self.stamp);
                member.dead_letters.add(&self.record, reason, &identity).await?;
                tracing::error!(offset, reason, "a message became a dead letter");
                (Mark::finished(offset, self.stamp), None)
            }
        };
        self.cursor().write_if_room(self.revision, mark).await?;
        let told = self.tell_server(delay).await;
        if let Some(reason) = outcome.reason() {
            // It is only for `Store::status`, so a failure to store it fails nothing.
            let subject = format::progress_subject(&member.log.token, &member.group, LAST_ERROR);
            let reason = PublishMessage::build().payload(reason.to_owned().into());
            let _ = member.log.connection.publish(subject.into(), reason).await;
        }
        told
    }

    /// Has the consumer deliver the message again after a delay, or with none acknowledges it.
    async fn tell_server(&mut self, delay: Option<Duration>) -> Result<()> {
        // A renewal after a refusal would put the lease in the place of the back-off.
        self.renewing.abort();
        self.afterwards = match delay {
            None => Afterwards::Finished,
            Some(Duration::ZERO) if self.history.is_suspect => Afterwards::Suspect,
            Some(delay) => Afterwards::Retry(delay),
        };
        let answer = delay.map_or(AckKind::Ack, |delay| AckKind::Nak(Some(delay)));
        // Unlike `double_ack`, a request does not take "no responders" for success.
        let told = self.member.log.connection.client.request(self.reply_to.clone(), answer.into());
        told.await.map(drop).map_err(nats_error)
    }
}

impl Lease for Fetched {
    fn settle(
        mut self: Box<Self>,
        outcome: Outcome,
        writes: Vec<Sql>,
        permit: Permit,
    ) -> Pending<()> {
        let connection = &self.member.clone().log.connection;
        let conclude = |outcome: Outcome| async move {
            let concluded = self.conclude(&outcome).await;
            drop(permit);
            concluded
        };
        if matches!(outcome, Outcome::Release) {
            connection.release(async move { drop(conclude(outcome).await) });
            Pending::ready(Ok(()))
        } else if writes.is_empty() {
            connection.run(conclude(outcome))
        } else {
            let refusal = Outcome::Fail(no_sql().to_string());
            connection.run(async move { conclude(refusal).await.and(Err(no_sql())) })
        }
    }
}
