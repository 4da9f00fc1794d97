//! Purges what every group has acknowledged.
//!
//! No policy of JetStream's fits: interest retention drops what is sent before a group exists and
//! keeps nothing to replay, and limits drop messages that are unacknowledged.

use std::collections::HashMap;
use std::time::SystemTime;

use async_nats::jetstream::consumer::{DeliverPolicy, Info};
use futures_util::TryStreamExt;

use super::topic::{NatsTopic, first_on};
use super::{format, nats_error};
use crate::error::Result;

pub(super) async fn trim(topic: &NatsTopic) -> Result<()> {
    let (info, settings) = topic.describe().await?;
    let is_old = |stored_at: SystemTime| stored_at.elapsed().unwrap_or_default() >= settings.keep;
    let state = info.state;
    if state.messages == 0 || !is_old(state.first_timestamp.into()) {
        return Ok(());
    }
    let mut old = state.first_sequence;
    let mut young = first_unfinished(topic, state.last_sequence + 1).await?;
    while old < young {
        let middle = old.midpoint(young);
        match topic.first_from(middle).await? {
            Some(message) if is_old(message.time.into()) => old = middle + 1,
            _ => young = middle,
        }
    }
    // A purge up to 0 or 1 would mean everything, and `first_sequence` is at least 1.
    if young > state.first_sequence.max(1) {
        topic.stream.purge().sequence(young).await.map_err(nats_error)?;
    }
    Ok(())
}

/// The lowest offset before `end` that some group has not finished, or else `end`.
async fn first_unfinished(topic: &NatsTopic, mut end: u64) -> Result<u64> {
    let mut groups = HashMap::<String, HashMap<String, u64>>::new();
    let mut consumers = topic.stream.consumers();
    while let Some(consumer) = consumers.try_next().await.map_err(nats_error)? {
        if let Some(group) = format::group_of(&consumer.name) {
            let next = next_offset(&consumer);
            groups
                .entry(group.to_owned())
                .or_default()
                .insert(consumer.config.filter_subject, next);
        }
    }
    // With no group, or with one that is half made, everything is still needed. So it is when
    // the list is incomplete, as in a cluster where some consumer has no leader.
    let listed = topic.stream.consumer_names().try_fold(0, async |count, name| {
        Ok(count + usize::from(format::group_of(&name).is_some()))
    });
    let listed = listed.await.map_err(nats_error)?;
    let is_whole = |queues: &HashMap<_, _>| queues.len() == topic.subjects.len();
    if listed == 0
        || listed != groups.len() * topic.subjects.len()
        || !groups.values().all(is_whole)
    {
        return Ok(0);
    }
    for (subject, next) in groups.into_values().flatten() {
        if next < end
            && let Some(message) = first_on(&topic.stream, &subject, next).await?
        {
            end = end.min(message.sequence);
        }
    }
    Ok(end)
}

/// The offset from which a consumer has acknowledged nothing.
fn next_offset(consumer: &Info) -> u64 {
    let after_floor = consumer.ack_floor.stream_sequence + 1;
    match consumer.config.deliver_policy {
        DeliverPolicy::ByStartSequence { start_sequence } => after_floor.max(start_sequence),
        _ => after_floor,
    }
}
