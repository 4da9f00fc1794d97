//! A member's operations, and chiefly finding the queues that have a message.

use std::sync::Arc;
use std::time::Duration;

use async_nats::Subscriber;
use async_nats::jetstream::consumer::Info;
use async_nats::jetstream::message::AckKind;
use futures_util::StreamExt;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, sleep_until};

use super::claim::claim;
use super::error::nats_error;
use super::format;
use super::groups::{self, CONCURRENCY, backlog_of, for_each};
use super::mark::{Mark, State};
use super::membership::Member;
use super::schedule::Sight;
use crate::engine::{Claimed, GroupEngine};
use crate::error::{Error, ErrorKind, Result};
use crate::message::DeadLetter;
use crate::pending::{Pending, Reply};

/// A subscription for hints ends by itself after this many messages. So a member that has stopped
/// is sent no more, and cannot make the server slow the producers down.
const HINTS: u64 = 8;
const PAUSE_BETWEEN_HINTS: Duration = Duration::from_millis(25);
/// How often a pull that waits for a suspect to be alone looks again.
const ISOLATION_POLL: Duration = Duration::from_millis(25);

impl Member {
    async fn pull_until(
        self: &Arc<Self>,
        max: usize,
        deadline: Instant,
        reply: &mut Reply<Vec<Claimed>>,
    ) -> Result<Vec<Claimed>> {
        let mut hints = None;
        let mut last_sweep = None;
        loop {
            self.log.check_read().await?;
            let asking = self.asking.lock().await;
            if reply.is_canceled() {
                return Ok(Vec::new());
            }
            // "There is nothing" is said only after asking every queue.
            if last_sweep.is_none() && Instant::now() >= deadline {
                self.schedule().sweep(*last_sweep.insert(Instant::now()));
            }
            let has_suspect = self.schedule().has_suspect();
            let may_take = self.isolation.admit(has_suspect).is_some();
            let claimed = if may_take { self.ask(max).await? } else { Vec::new() };
            if !claimed.is_empty()
                || last_sweep.is_some_and(|at| !may_take || self.schedule().is_past(at))
            {
                return Ok(claimed);
            }
            drop(asking);
            let next = if may_take {
                self.schedule().next()
            } else {
                Some(Instant::now() + ISOLATION_POLL)
            };
            let wake = next.map_or(deadline, |next| next.min(deadline));
            tokio::select! {
                biased;
                () = reply.cancellation() => return Ok(claimed),
                () = self.log.connection.closing() => return Err(Error::closed()),
                () = std::future::ready(()), if wake <= Instant::now() => {}
                () = self.rescheduled.notified() => {}
                () = sleep_until(wake) => {}
                hinted = self.take_hints(&mut hints) => hinted?,
            }
        }
    }

    /// Waits until somebody publishes to the topic, and has the queues concerned asked at once.
    async fn take_hints(&self, hints: &mut Option<(Subscriber, u64)>) -> Result<()> {
        if let Some((_, 0)) = hints {
            sleep(PAUSE_BETWEEN_HINTS).await;
            *hints = None;
        }
        let (subscriber, left) = match hints {
            Some(hints) => hints,
            None => {
                let all_queues = format::subject(&self.log.token, '*');
                let subscribing = self.log.connection.client.subscribe(all_queues);
                let mut subscriber = subscribing.await.map_err(nats_error)?;
                subscriber.unsubscribe_after(HINTS).await.map_err(nats_error)?;
                hints.insert((subscriber, HINTS))
            }
        };
        let published = subscriber.ready_chunks(HINTS as usize).next().await;
        *left = published.as_ref().map_or(0, |some| left.saturating_sub(some.len() as u64));
        let queues =
            published.iter().flatten().filter_map(|message| format::queue_of(&message.subject));
        queues.for_each(|queue| self.schedule().hint(queue));
        Ok(())
    }

    /// Looks at some of the queues that are due, then fetches from at most `max` queues.
    async fn ask(self: &Arc<Self>, max: usize) -> Result<Vec<Claimed>> {
        let mut failure = None;
        let due = self.schedule().take_due(CONCURRENCY);
        let sights = join_all(due.iter().map(|&queue| self.look(queue))).await;
        for (queue, sight) in due.into_iter().zip(sights) {
            self.schedule().saw(queue, *sight.as_ref().unwrap_or(&Sight::Nothing));
            failure = failure.or(sight.err());
        }
        let line = self.schedule().take_line(max);
        let mut claimed = Vec::new();
        for fetched in
            join_all(line.into_iter().map(|(queue, wait)| claim(self, queue, wait))).await
        {
            match fetched {
                Ok(fetched) => claimed.extend(fetched),
                Err(error) => failure = Some(error),
            }
        }
        match failure {
            Some(error) if claimed.is_empty() => Err(error),
            _ => Ok(claimed),
        }
    }

    async fn look(&self, queue: u32) -> Result<Sight> {
        let consumer = self.consumer_info(queue).await?;
        Ok(match (consumer.num_ack_pending, consumer.num_pending) {
            (1.., _) => Sight::Out,
            (0, 1..) => Sight::Available,
            (0, 0) => Sight::Nothing,
        })
    }

    async fn consumer_info(&self, queue: u32) -> Result<Info> {
        let cursor = &self.queues[queue as usize].cursor;
        if !cursor.is_verified() {
            cursor.verify().await?;
        }
        cursor.consumer().await
    }

    /// Ends a queue's back-off.
    async fn wake(&self, queue: u32) -> Result<()> {
        let cursor = &self.queues[queue as usize].cursor;
        let stored = cursor.read().await?;
        let is_waiting = |mark: &Mark| matches!(mark.state, State::BackingOff | State::Woken);
        // A back-off from format 1 has no known delivery to refuse, and runs its course.
        let Some(mut mark) =
            stored.mark.filter(|mark| is_waiting(mark) && !mark.reply_to.is_empty())
        else {
            return Ok(());
        };
        if mark.state == State::BackingOff {
            (mark.state, mark.history.back_offs) =
                (State::Woken, mark.history.back_offs.saturating_sub(1));
        }
        let reply_to = mark.reply_to.clone();
        match cursor.write_if_room(stored.revision, mark).await {
            // A member has just taken it.
            Err(error) if error.kind() == ErrorKind::LeaseLost => return Ok(()),
            written => written?,
        };
        let told = self.log.connection.client.request(reply_to, AckKind::Nak(None).into());
        told.await.map_err(nats_error)?;
        self.schedule().wake(queue);
        self.rescheduled.notify_waiters();
        Ok(())
    }

    fn queue_numbers(&self) -> std::ops::Range<u32> {
        0..self.queues.len() as u32
    }

    /// Runs an operation on the store's thread.
    fn run<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        self: Arc<Self>,
        operation: impl FnOnce(Arc<Self>) -> F,
    ) -> Pending<T> {
        self.log.connection.run(operation(self.clone()))
    }
}

impl GroupEngine for Member {
    fn pull(self: Arc<Self>, max: usize, wait: Duration) -> Pending<Vec<Claimed>> {
        let (member, deadline) = (self.clone(), Instant::now() + wait);
        let (mut reply, pending) = Pending::channel();
        self.log.connection.spawn(async move {
            let claimed = member.pull_until(max, deadline, &mut reply).await;
            drop(reply.send(claimed));
        });
        pending
    }

    fn backlog(self: Arc<Self>) -> Pending<u64> {
        self.run(async |member| {
            let consumers =
                for_each(member.queue_numbers(), |queue| member.consumer_info(queue)).await?;
            Ok(consumers.iter().map(backlog_of).sum())
        })
    }

    fn retry_now(self: Arc<Self>) -> Pending<()> {
        self.run(async |member| {
            for_each(member.queue_numbers(), |queue| member.wake(queue)).await.map(drop)
        })
    }

    fn purge(self: Arc<Self>) -> Pending<()> {
        self.run(async |member| {
            let log = member.log.describe().await?.0.state;
            for_each(&member.queues, |queue| queue.cursor.skip_to_end(&log)).await.map(drop)
        })
    }

    fn dead_letters(self: Arc<Self>, from: u64, max: usize) -> Pending<Vec<DeadLetter>> {
        self.run(async move |member| {
            member.log.check_read().await?;
            member.dead_letters.read(from, max).await
        })
    }

    fn remove_dead_letter(self: Arc<Self>, number: u64, replay: bool) -> Pending<()> {
        self.run(async move |member| member.dead_letters.remove(number, replay).await)
    }

    fn delete(self: Arc<Self>) -> Pending<()> {
        self.run(async |member| groups::delete(&member.log, &member.group).await)
    }
}
