//! What a store holds, for people and for monitoring.

use std::time::Duration;

use crate::options::Access;

/// A topic, as [`Store::status`](crate::Store::status) found it.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct TopicStatus {
    /// The topic's name.
    pub name: String,
    /// How many queues it has.
    pub queues: u32,
    /// What it allows.
    pub access: Access,
    /// How many messages it keeps, acknowledged or not.
    pub messages: u64,
    /// How many more are delayed, and not yet due.
    pub delayed: u64,
    /// Its groups, by name.
    pub groups: Vec<GroupStatus>,
}

/// A consumer group, as [`Store::status`](crate::Store::status) found it.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct GroupStatus {
    /// The group's name.
    pub name: String,
    /// How many messages it has yet to finish: waiting, in flight or backing off.
    pub backlog: u64,
    /// How many of those are held by a member, or by a dead one that nobody has taken over from.
    pub in_flight: u64,
    /// How many dead letters it has.
    pub dead_letters: u64,
    /// How long ago the first message of the backlog was stored.
    pub oldest_age: Option<Duration>,
    /// Why the group's latest failed attempt failed. A later success does not clear it.
    pub last_error: Option<String>,
}
