//! The settings of topics and groups.

use std::time::Duration;

use crate::error::{ErrorKind, Result, ensure};

/// Stands for "never". Both engines can still add it to a clock.
pub(crate) const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
/// The shortest period that the engines' timers keep reliably.
const SHORTEST: Duration = Duration::from_millis(100);
const MAX_NAME: usize = 64;
const MAX_QUEUES: u32 = 65_536;

pub(crate) fn check_name(name: &str) -> Result<()> {
    ensure(
        (1..=MAX_NAME).contains(&name.len()),
        ErrorKind::Invalid,
        format_args!("a name has 1 to {MAX_NAME} bytes, not {}", name.len()),
    )
}

fn check_period(what: &str, period: Duration) -> Result<()> {
    ensure(
        period >= SHORTEST,
        ErrorKind::Invalid,
        format_args!("{what} must be at least {SHORTEST:?}, not {period:?}"),
    )
}

/// What a topic allows. It is stored with the topic, and binds every process.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Access {
    /// Sending and receiving. A new topic starts so.
    ReadWrite,
    /// Receiving only, so that the topic drains.
    ReadOnly,
    /// Sending only, so that the topic fills.
    WriteOnly,
    /// Neither. Deliveries that are already out can still be settled.
    Closed,
}

impl Access {
    /// The name under which both stores keep it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::ReadWrite => "read-write",
            Self::ReadOnly => "read-only",
            Self::WriteOnly => "write-only",
            Self::Closed => "closed",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        let all = [Self::ReadWrite, Self::ReadOnly, Self::WriteOnly, Self::Closed];
        all.into_iter().find(|access| access.name() == name)
    }

    pub(crate) fn check_read(self) -> Result<()> {
        self.check(Self::ReadOnly, "receive from")
    }

    pub(crate) fn check_write(self) -> Result<()> {
        self.check(Self::WriteOnly, "send to")
    }

    fn check(self, needed: Self, action: &str) -> Result<()> {
        ensure(
            self == Self::ReadWrite || self == needed,
            ErrorKind::Denied,
            format_args!("cannot {action} a topic that is {}", self.name()),
        )
    }
}

/// When a topic drops messages. Ages count from the send, or from the end of its delay.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Retention {
    /// Drops a message once it is this old *and* every group has acknowledged it. A topic with no
    /// group drops nothing. `Duration::MAX` keeps everything.
    Acknowledged(Duration),
    /// Drops a message once it is this old, even if nobody has received it.
    MaxAge(Duration),
}

impl Retention {
    /// The age, and whether unacknowledged messages are dropped too.
    pub(crate) fn parts(self) -> (Duration, bool) {
        match self {
            Self::Acknowledged(age) => (age.min(CENTURY), false),
            Self::MaxAge(age) => (age.min(CENTURY), true),
        }
    }
}

/// How often a topic that keeps messages for this long applies its retention.
pub(crate) fn trim_interval(keep: Duration) -> Duration {
    keep.clamp(Duration::from_secs(1), Duration::from_secs(10))
}

/// Which of a group's messages wait for each other.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub enum Order {
    /// A message waits for the earlier ones of its queue, and so of its key. At most one message
    /// of each queue is in flight.
    #[default]
    PerQueue,
    /// A message waits only for the earlier ones of its key, and one without a key for none. NATS
    /// refuses it.
    PerKey,
    /// No message waits for another. NATS refuses it.
    Unordered,
}

/// The settings of a topic, for [`Store::topic_with`](crate::Store::topic_with).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct TopicOptions {
    pub(crate) queues: u32,
    pub(crate) retention: Retention,
    duplicate_window: Duration,
    pub(crate) replicas: Option<usize>,
}

impl Default for TopicOptions {
    fn default() -> Self {
        Self {
            queues: 1,
            retention: Retention::Acknowledged(Duration::from_secs(24 * 3600)),
            duplicate_window: Duration::from_secs(10 * 60),
            replicas: None,
        }
    }
}

impl TopicOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of queues, from 1 (the default) to 65,536. It is fixed when the topic is made.
    ///
    /// Under the default [`Order`], a group works on one message of each queue at a time.
    pub fn queues(self, queues: u32) -> Self {
        Self { queues, ..self }
    }

    /// When messages are dropped. The default keeps acknowledged messages for a day.
    pub fn retention(self, retention: Retention) -> Self {
        Self { retention, ..self }
    }

    /// For how long a message's id is remembered: ten minutes by default, at least 100 ms, and
    /// never longer than a [`Retention::MaxAge`].
    pub fn duplicate_window(self, duplicate_window: Duration) -> Self {
        Self { duplicate_window, ..self }
    }

    /// How many NATS servers hold each message. The default is three on a cluster, and otherwise
    /// one. SQLite refuses more than one.
    pub fn replicas(self, replicas: usize) -> Self {
        Self { replicas: Some(replicas), ..self }
    }

    /// The duplicate window that is in force.
    pub(crate) fn window(&self) -> Duration {
        let (age, drops_unacknowledged) = self.retention.parts();
        self.duplicate_window.min(if drops_unacknowledged { age } else { CENTURY })
    }

    pub(crate) fn check(&self) -> Result<()> {
        ensure(
            (1..=MAX_QUEUES).contains(&self.queues),
            ErrorKind::Invalid,
            format_args!("a topic has 1 to {MAX_QUEUES} queues, not {}", self.queues),
        )?;
        ensure(self.replicas != Some(0), ErrorKind::Invalid, "a topic needs at least one replica")?;
        check_period("the duplicate window and the maximum age", self.window())
    }

    /// Refuses to change the queues of a topic that exists, since keys would move among them.
    pub(crate) fn check_queues(&self, existing: u32) -> Result<()> {
        ensure(
            self.queues == existing,
            ErrorKind::Invalid,
            format_args!("the topic was made with {existing} queues, not {}", self.queues),
        )
    }
}

/// The settings of a group's member, for [`Topic::group_with`](crate::Topic::group_with).
///
/// The start, the lease and the order are stored when the group is made. A later start or lease is
/// ignored, and a different order is refused. The others apply to the deliveries of this member.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct GroupOptions {
    pub(crate) start: u64,
    pub(crate) lease: Duration,
    pub(crate) order: Option<Order>,
    pub(crate) attempts: Option<u32>,
    pub(crate) time_limit: Option<Duration>,
    first_delay: Duration,
    longest_delay: Duration,
    pub(crate) at_most_once: bool,
}

impl Default for GroupOptions {
    fn default() -> Self {
        Self {
            start: 1,
            lease: Duration::from_secs(10),
            order: None,
            attempts: None,
            time_limit: None,
            first_delay: Duration::from_secs(1),
            longest_delay: Duration::from_secs(5 * 60),
            at_most_once: false,
        }
    }
}

impl GroupOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The offset where a new group begins. The default is the oldest message kept, and any
    /// offset past the end means the next message sent.
    pub fn start_at(self, offset: u64) -> Self {
        Self { start: offset.max(1), ..self }
    }

    /// Which messages wait for each other. A new group has [`Order::PerQueue`] by default, and a
    /// member that does not say takes the group's.
    pub fn order(self, order: Order) -> Self {
        Self { order: Some(order), ..self }
    }

    /// How long a dead member's messages may wait before another gets them: ten seconds by default,
    /// and at least 100 ms. A live member keeps its messages, however long a handler takes.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease: lease.min(CENTURY), ..self }
    }

    /// How often a message is tried before it becomes a dead letter, however the attempts fail. A
    /// message whose consumer dies is always tried once more, alone, before it is blamed.
    ///
    /// By default, errors are retried until their back-offs add up to a week, and a message is
    /// given up sooner only after five panics or crashes in a row.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts: Some(attempts), ..self }
    }

    /// How long a [`consume`](crate::Group::consume) handler may take. Its future is then dropped,
    /// and the attempt fails as with an error. By default there is no limit.
    pub fn time_limit(self, limit: Duration) -> Self {
        Self { time_limit: Some(limit), ..self }
    }

    /// The wait after a first failure, which doubles with each further one up to `longest`. The
    /// defaults are a second and five minutes.
    pub fn back_off(self, first: Duration, longest: Duration) -> Self {
        Self { first_delay: first, longest_delay: longest.min(CENTURY), ..self }
    }

    /// Acknowledges each message before handing it over. None is ever repeated, and one whose
    /// handler fails or dies is gone. So is one that a pull has taken just as it is abandoned.
    pub fn at_most_once(self) -> Self {
        Self { at_most_once: true, ..self }
    }

    /// The wait after this attempt has failed.
    pub(crate) fn delay_after(&self, attempt: u32) -> Duration {
        let factor = 2_u32.saturating_pow(attempt.saturating_sub(1));
        self.first_delay.saturating_mul(factor).min(self.longest_delay)
    }

    pub(crate) fn check(&self) -> Result<()> {
        ensure(
            self.attempts != Some(0),
            ErrorKind::Invalid,
            "a message needs at least one attempt",
        )?;
        let has_time = self.time_limit != Some(Duration::ZERO);
        ensure(has_time, ErrorKind::Invalid, "a handler's time limit cannot be zero")?;
        check_period("a lease", self.lease)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn back_off_doubles_up_to_its_limit() {
        let seconds = Duration::from_secs;
        let options = GroupOptions::new().back_off(seconds(2), seconds(9));
        let delays = [1, 2, 3, 4, 99].map(|attempt| options.delay_after(attempt));
        assert_eq!(delays, [2, 4, 8, 9, 9].map(seconds));
    }
}
