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

/// When a topic drops messages. Ages count from the send, and the oldest messages go first.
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
    /// A group works on one message of each queue at a time, so this bounds its concurrency.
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
/// The start and the lease are stored when the group is made, and later values are ignored. The
/// others apply to the deliveries of this member.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct GroupOptions {
    pub(crate) start: u64,
    pub(crate) lease: Duration,
    pub(crate) attempts: u32,
    first_delay: Duration,
    longest_delay: Duration,
    pub(crate) at_most_once: bool,
}

impl Default for GroupOptions {
    fn default() -> Self {
        Self {
            start: 1,
            lease: Duration::from_secs(10),
            attempts: 16,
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

    /// How long a dead member's messages wait before another gets them: ten seconds by default,
    /// and at least 100 ms. A live member renews its leases, so a handler may take any time.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease: lease.min(CENTURY), ..self }
    }

    /// How often a message is tried before it becomes a dead letter. The default is 16.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts, ..self }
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

    /// The wait after this attempt has failed, or `None` if it was the last.
    pub(crate) fn delay_after(&self, attempt: u32) -> Option<Duration> {
        let factor = 2_u32.saturating_pow(attempt.saturating_sub(1));
        let delay = self.first_delay.saturating_mul(factor).min(self.longest_delay);
        (attempt < self.attempts).then_some(delay)
    }

    pub(crate) fn check(&self) -> Result<()> {
        ensure(self.attempts > 0, ErrorKind::Invalid, "a message needs at least one attempt")?;
        check_period("a lease", self.lease)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn back_off_doubles_up_to_its_limit_and_ends_with_the_attempts() {
        let seconds = Duration::from_secs;
        let options = GroupOptions::new().attempts(100).back_off(seconds(2), seconds(9));
        let delays = [1, 2, 3, 4, 99, 100].map(|attempt| options.delay_after(attempt));
        let expected = [Some(2), Some(4), Some(8), Some(9), Some(9), None];
        assert_eq!(delays, expected.map(|delay| delay.map(seconds)));
    }
}
