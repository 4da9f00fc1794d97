//! A topic's groups, seen from outside: listing, purging and deleting them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use async_nats::jetstream::consumer::Info;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::cursor::Cursor;
use super::dead_letters::DeadLetters;
use super::error::{nats_error, optional};
use super::format::{self, LAST_ERROR};
use super::log::Log;
use super::mark::State;
use crate::error::{Error, Result};
use crate::status::{GroupStatus, TopicStatus};

/// How many of a group's consumers are made, asked about or deleted at once.
pub(super) const CONCURRENCY: usize = 64;

/// Runs an operation for each of a group's queues, a few at a time.
pub(super) async fn for_each<T, U, F: Future<Output = Result<U>>>(
    queues: impl IntoIterator<Item = T>,
    operation: impl FnMut(T) -> F,
) -> Result<Vec<U>> {
    let operations: Vec<_> = queues.into_iter().map(operation).collect();
    stream::iter(operations).buffered(CONCURRENCY).try_collect().await
}

/// Each group's token, and the queues that it has a consumer for.
pub(super) async fn list(log: &Log) -> Result<BTreeMap<String, Vec<u32>>> {
    let (mut groups, mut names) = (BTreeMap::<_, Vec<_>>::new(), log.stream.api.consumer_names());
    while let Some(name) = names.try_next().await.map_err(nats_error)? {
        if let Some((group, queue)) = format::consumer_parts(&name)
            && (queue as usize) < log.subjects.len()
        {
            groups.entry(group.to_owned()).or_default().push(queue);
        }
    }
    Ok(groups)
}

/// What a group has left to do in one queue.
pub(super) struct Remainder {
    consumer: Info,
    is_held: bool,
    /// The offset of the first unfinished message, and when it was stored.
    pub first: Option<(u64, SystemTime)>,
}

pub(super) async fn remainders(
    log: &Arc<Log>,
    group: &str,
    queues: Vec<u32>,
) -> Result<Vec<Remainder>> {
    for_each(queues, |queue| async move {
        let cursor = Cursor::new(log, group, queue);
        let consumer = cursor.consumer().await?;
        let (mark, first) = cursor.first_unfinished(&consumer).await?;
        let first = first.map(|first| (first.sequence, first.time.into()));
        Ok(Remainder { consumer, is_held: mark.state == State::Held, first })
    })
    .await
}

pub(super) async fn status(log: &Arc<Log>) -> Result<TopicStatus> {
    let mut groups = Vec::new();
    for (group, queues) in list(log).await? {
        // A group that is deleted meanwhile is left out.
        let Some(left) = optional(remainders(log, &group, queues).await)? else { continue };
        let error_subject = format::progress_subject(&log.token, &group, LAST_ERROR);
        let error = optional(log.progress.last_on(&error_subject).await)?.flatten();
        let oldest = left.iter().filter_map(|left| left.first).min();
        groups.push(GroupStatus {
            name: format::name_of(&group),
            backlog: left.iter().map(|left| backlog_of(&left.consumer)).sum(),
            in_flight: left.iter().filter(|left| left.is_held).count() as u64,
            dead_letters: DeadLetters::of(log, &group).count().await?,
            oldest_age: oldest.map(|(_, stored_at)| stored_at.elapsed().unwrap_or_default()),
            last_error: error.map(|error| String::from_utf8_lossy(&error.payload).into_owned()),
        });
    }
    let (info, format::Settings { queues, access, .. }) = log.describe().await?;
    let (name, messages) = (format::name_of(&log.token), info.state.messages);
    Ok(TopicStatus { name, queues, access, messages, delayed: 0, groups })
}

pub(super) fn backlog_of(consumer: &Info) -> u64 {
    consumer.num_ack_pending as u64 + consumer.num_pending
}

/// Drops all the topic's messages.
pub(super) async fn purge_all(log: &Arc<Log>) -> Result<()> {
    let state = &log.describe().await?.0.state;
    // The server would leave a consumer waiting for a dropped message's lease or back-off.
    for (group, queues) in &list(log).await? {
        let skip = |&queue| async move { Cursor::new(log, group, queue).skip_to_end(state).await };
        for_each(queues, skip).await?;
    }
    if state.messages > 0 {
        log.stream.api.purge().sequence(state.last_sequence + 1).await.map_err(nats_error)?;
    }
    Ok(())
}

/// Deletes a group, whole or half made.
pub(super) async fn delete(log: &Arc<Log>, group: &str) -> Result<()> {
    let mut queues = list(log).await?.remove(group).ok_or_else(Error::no_group)?;
    let delete = |queue| async move {
        let deleted = log.stream.api.delete_consumer(&format::consumer_name(group, queue)).await;
        optional(deleted.map_err(nats_error))
    };
    let marks = || log.progress.purge(format::progress_subject(&log.token, group, '*'));
    // One consumer stays to the end, so that a deletion that is cut short shows, and a new group
    // of this name does not start from the old one's marks.
    let last = queues.pop();
    for_each(queues, delete).await?;
    DeadLetters::of(log, group).clear().await?;
    marks().await?;
    for_each(last, delete).await?;
    marks().await
}
