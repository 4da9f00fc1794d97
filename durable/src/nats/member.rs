//! A member of a group: its consumers, and finding the queues that have a message.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_nats::Subscriber;
use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, Info, PullConsumer, pull};
use async_nats::jetstream::context::ConsumerInfoErrorKind;
use async_nats::jetstream::stream::ConsumerErrorKind;
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::dead_letters::DeadLetters;
use super::schedule::{Schedule, Sight};
use super::topic::NatsTopic;
use super::{format, nats_error};
use crate::engine::{Claimed, GroupEngine};
use crate::error::{Error, Result};
use crate::message::DeadLetter;
use crate::options::GroupOptions;
use crate::pending::{Pending, Reply};

/// How many of a group's consumers are made, asked about or deleted at once.
const CONCURRENCY: usize = 64;

pub(super) struct Member {
    pub topic: Arc<NatsTopic>,
    pub group: String,
    pub options: GroupOptions,
    /// One for each queue.
    pub consumers: Vec<PullConsumer>,
    pub dead_letters: DeadLetters,
    schedule: Mutex<Schedule>,
    /// Tells waiting pulls that the schedule has changed.
    pub rescheduled: Notify,
    /// Held while a pull asks the server, so that another does not mistake its queues for empty.
    asking: tokio::sync::Mutex<()>,
}

impl Member {
    pub async fn join(
        topic: Arc<NatsTopic>,
        group: String,
        mut options: GroupOptions,
    ) -> Result<Self> {
        let consumer = |queue: u32, mut config: pull::Config| {
            let (topic, name) = (&topic, format::consumer_name(&group, queue));
            config.name = Some(name.clone());
            config.durable_name = Some(name.clone());
            config.filter_subject = topic.subjects[queue as usize].to_string();
            async move { topic.stream.get_or_create_consumer(&name, config).await.map_err(nats_error) }
        };
        let end = topic.describe().await?.0.state.last_sequence + 1;
        let mut config = pull::Config {
            deliver_policy: DeliverPolicy::ByStartSequence {
                start_sequence: options.start.min(end),
            },
            ack_policy: AckPolicy::Explicit,
            ack_wait: options.lease,
            max_ack_pending: 1,
            ..pull::Config::default()
        };
        // The first consumer decides for the rest, even if another process began the group.
        let first = consumer(0, config.clone()).await?;
        let Info { config: stored, created, .. } = first.cached_info();
        (config.deliver_policy, config.ack_wait) = (stored.deliver_policy, stored.ack_wait);
        options.lease = stored.ack_wait;
        let dead_letters =
            DeadLetters::open(&topic, &group, created.unix_timestamp_nanos()).await?;

        let queues = topic.subjects.len() as u32;
        let rest = stream::iter(1..queues).map(|queue| consumer(queue, config.clone()));
        let mut consumers = vec![first];
        consumers.extend(rest.buffered(CONCURRENCY).try_collect::<Vec<_>>().await?);
        Ok(Self {
            topic,
            group,
            options,
            consumers,
            dead_letters,
            schedule: Mutex::new(Schedule::new(queues, options.lease)),
            rescheduled: Notify::new(),
            asking: tokio::sync::Mutex::new(()),
        })
    }

    pub fn schedule(&self) -> MutexGuard<'_, Schedule> {
        self.schedule.lock().unwrap()
    }

    /// Counts a queue's messages: those that are out, and those not yet delivered.
    async fn unfinished(&self, queue: u32) -> Result<(u64, u64)> {
        match self.consumers[queue as usize].get_info().await {
            Ok(info) => Ok((info.num_ack_pending as u64, info.num_pending)),
            Err(error) if error.kind() == ConsumerInfoErrorKind::NotFound => Err(Error::no_group()),
            Err(error) => Err(nats_error(error)),
        }
    }

    async fn pull_until(
        self: &Arc<Self>,
        max: usize,
        deadline: Instant,
        reply: &mut Reply<Vec<Claimed>>,
    ) -> Result<Vec<Claimed>> {
        let mut hints = None;
        let mut last_sweep = None;
        loop {
            self.topic.check_read().await?;
            let asking = self.asking.lock().await;
            if reply.is_canceled() {
                return Ok(Vec::new());
            }
            // "There is nothing" is said only after asking every queue.
            if last_sweep.is_none() && Instant::now() >= deadline {
                self.schedule().sweep(*last_sweep.insert(Instant::now()));
            }
            let claimed = self.ask(max).await?;
            if !claimed.is_empty() || last_sweep.is_some_and(|at| self.schedule().is_past(at)) {
                return Ok(claimed);
            }
            drop(asking);
            let wake = self.schedule().next().map_or(deadline, |next| next.min(deadline));
            tokio::select! {
                biased;
                () = reply.cancellation() => return Ok(claimed),
                () = self.topic.connection.closing() => return Err(Error::closed()),
                () = std::future::ready(()), if wake <= Instant::now() => {}
                () = self.rescheduled.notified() => {}
                () = sleep_until(wake) => {}
                hinted = self.take_hints(&mut hints) => hinted?,
            }
        }
    }

    /// Waits until somebody publishes to the topic, and has the queues concerned asked at once.
    async fn take_hints(&self, hints: &mut Option<Subscriber>) -> Result<()> {
        let hints = match hints {
            Some(hints) => hints,
            None => {
                let client = self.topic.connection.jetstream.client();
                let all_queues = format::subject(&self.topic.token, '*');
                hints.insert(client.subscribe(all_queues).await.map_err(nats_error)?)
            }
        };
        let published = hints.ready_chunks(1024).next().await;
        let published = published.ok_or_else(|| nats_error("the connection was closed"))?;
        let queues = published.iter().filter_map(|message| format::queue_of(&message.subject));
        queues.for_each(|queue| self.schedule().hint(queue));
        Ok(())
    }

    /// Looks at some of the queues that are due, then fetches from at most `max` queues.
    async fn ask(self: &Arc<Self>, max: usize) -> Result<Vec<Claimed>> {
        let mut failure = None;
        let due = self.schedule().take_due(CONCURRENCY);
        let counts = join_all(due.iter().map(|&queue| self.unfinished(queue))).await;
        for (queue, count) in due.into_iter().zip(counts) {
            let sight = match count {
                Ok((1.., _)) => Sight::Out,
                Ok((0, 1..)) => Sight::Available,
                Ok((0, 0)) | Err(_) => Sight::Nothing,
            };
            self.schedule().saw(queue, sight);
            failure = failure.or(count.err());
        }
        let line = self.schedule().take_line(max);
        let mut claimed = Vec::new();
        for fetched in join_all(line.into_iter().map(|(queue, wait)| self.claim(queue, wait))).await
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

    async fn delete_consumer(&self, queue: u32) -> Result<()> {
        let deleted =
            self.topic.stream.delete_consumer(&format::consumer_name(&self.group, queue)).await;
        match deleted {
            Err(error)
                if !matches!(error.kind(), ConsumerErrorKind::JetStream(refusal)
                    if refusal.error_code() == ErrorCode::CONSUMER_NOT_FOUND) =>
            {
                Err(nats_error(error))
            }
            _ => Ok(()),
        }
    }

    fn queues(&self) -> stream::Iter<std::ops::Range<u32>> {
        stream::iter(0..self.consumers.len() as u32)
    }
}

impl GroupEngine for Member {
    fn pull(self: Arc<Self>, max: usize, wait: Duration) -> Pending<Vec<Claimed>> {
        let (member, deadline) = (self.clone(), Instant::now() + wait);
        let (mut reply, pending) = Pending::channel();
        self.topic.connection.spawn(async move {
            let claimed = member.pull_until(max, deadline, &mut reply).await;
            drop(reply.send(claimed));
        });
        pending
    }

    fn backlog(self: Arc<Self>) -> Pending<u64> {
        self.clone().topic.connection.run(async move {
            let counts = self.queues().map(|queue| self.unfinished(queue));
            let counts: Vec<_> = counts.buffered(CONCURRENCY).try_collect().await?;
            Ok(counts.into_iter().map(|(out, undelivered)| out + undelivered).sum())
        })
    }

    fn dead_letters(self: Arc<Self>, from: u64, max: usize) -> Pending<Vec<DeadLetter>> {
        self.clone().topic.connection.run(async move {
            self.topic.check_read().await?;
            self.dead_letters.read(from, max).await
        })
    }

    fn remove_dead_letter(self: Arc<Self>, number: u64, replay: bool) -> Pending<()> {
        let connection = &self.clone().topic.connection;
        connection.run(async move { self.dead_letters.remove(&self.topic, number, replay).await })
    }

    fn delete(self: Arc<Self>) -> Pending<()> {
        self.clone().topic.connection.run(async move {
            let deletions = self.queues().map(|queue| self.delete_consumer(queue));
            deletions.buffered(CONCURRENCY).try_collect::<()>().await?;
            self.dead_letters.clear().await
        })
    }
}
