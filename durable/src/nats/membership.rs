//! What a member keeps of its group, and joining the group.

use std::sync::{Arc, Mutex, MutexGuard};

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use futures_util::FutureExt;
use tokio::sync::Notify;

use super::cursor::Cursor;
use super::dead_letters::DeadLetters;
use super::error::{nats_error, needs_sqlite, optional};
use super::format::{self, HAS_MARK};
use super::groups::{self, for_each};
use super::log::Log;
use super::schedule::Schedule;
use crate::error::{ErrorKind, Result};
use crate::isolation::Isolation;
use crate::options::{GroupOptions, Order};

pub(super) struct Member {
    pub log: Arc<Log>,
    /// The group's token.
    pub group: String,
    /// Tells this group from an earlier one of the same name.
    pub group_created: i128,
    pub options: GroupOptions,
    pub isolation: Isolation,
    pub queues: Vec<Queue>,
    pub dead_letters: DeadLetters,
    schedule: Mutex<Schedule>,
    /// Tells waiting pulls that the schedule has changed.
    pub rescheduled: Notify,
    /// Held while a pull asks the server, so that another does not mistake its queues for empty.
    pub asking: tokio::sync::Mutex<()>,
}

pub(super) struct Queue {
    pub consumer: PullConsumer,
    pub cursor: Cursor,
    /// The revision of a mark whose holder this member has already given a lease's time to show.
    pub waited_for: Mutex<Option<u64>>,
}

impl Member {
    pub async fn join(
        log: Arc<Log>,
        group: String,
        options: GroupOptions,
        isolation: Isolation,
    ) -> Result<Self> {
        if options.order.is_some_and(|order| order != Order::PerQueue) {
            return Err(needs_sqlite("an order other than per queue"));
        }
        log.ensure_side_streams().await?;
        let queues = match open_queues(&log, &group, &options).await {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                // A group that lacks consumers would hold back retention, and never deliver.
                if has_never_delivered(&log, &group).await? {
                    optional(groups::delete(&log, &group).await)?;
                }
                return Err(error);
            }
            queues => queues?,
        };
        for_each(&queues, |queue| queue.cursor.verify()).await?;
        let first = queues[0].consumer.cached_info();
        Ok(Self {
            group_created: first.created.unix_timestamp_nanos(),
            options: options.lease(first.config.ack_wait),
            schedule: Mutex::new(Schedule::new(queues.len() as u32, first.config.ack_wait)),
            dead_letters: DeadLetters::of(&log, &group),
            log,
            group,
            isolation,
            queues,
            rescheduled: Notify::new(),
            asking: tokio::sync::Mutex::new(()),
        })
    }

    pub fn schedule(&self) -> MutexGuard<'_, Schedule> {
        self.schedule.lock().unwrap()
    }
}

/// Finds or makes the group's consumer for each queue.
async fn open_queues(log: &Arc<Log>, group: &str, options: &GroupOptions) -> Result<Vec<Queue>> {
    let open = |queue: u32, mut config: pull::Config| async move {
        let cursor = Cursor::new(log, group, queue);
        config.name = Some(cursor.name.clone());
        config.durable_name = Some(cursor.name.clone());
        config.filter_subject = log.subjects[queue as usize].to_string();
        // A consumer that was lost in a restart starts where its mark says.
        if let Some(mark) = cursor.read().await?.mark {
            config.deliver_policy =
                DeliverPolicy::ByStartSequence { start_sequence: mark.first_needed() };
        }
        let consumer = log.stream.api.get_or_create_consumer(&cursor.name, config).await;
        Ok(Queue { consumer: consumer.map_err(nats_error)?, cursor, waited_for: Mutex::new(None) })
    };
    let end = log.describe().await?.0.state.last_sequence + 1;
    let mut config = pull::Config {
        description: Some(HAS_MARK.to_owned()),
        deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: options.start.min(end) },
        ack_policy: AckPolicy::Explicit,
        ack_wait: options.lease,
        max_ack_pending: 1,
        ..pull::Config::default()
    };
    // The first consumer decides for the rest, even if another process began the group.
    let first: Queue = open(0, config.clone()).await?;
    let stored = &first.consumer.cached_info().config;
    config.ack_wait = stored.ack_wait;
    // One that has a mark may have been made anew there, past what the other queues still need.
    if first.cursor.latest().mark.is_none() {
        config.deliver_policy = stored.deliver_policy;
    }

    // Every request is seen through, so that none makes a consumer after a refusal was cleaned up.
    let rest = 1..log.subjects.len() as u32;
    let rest = for_each(rest, |queue| open(queue, config.clone()).map(Ok)).await?;
    [Ok(first)].into_iter().chain(rest).collect()
}

async fn has_never_delivered(log: &Arc<Log>, group: &str) -> Result<bool> {
    let queues = groups::list(log).await?.remove(group).unwrap_or_default();
    let is_unused = |queue| async move {
        let consumer = log.stream.api.consumer_info(format::consumer_name(group, queue)).await;
        Ok(consumer.map_err(nats_error)?.delivered.consumer_sequence == 0)
    };
    Ok(for_each(queues, is_unused).await?.into_iter().all(|is_unused| is_unused))
}
