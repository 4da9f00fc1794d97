//! Messages, as they are sent and as they are kept.

use std::time::{Duration, SystemTime};

use crate::error::{ErrorKind, Result, ensure};

/// What a producer sends.
///
/// ```
/// # use message_loop_durable::Message;
/// let message = Message::new("photo.jpg").key("album 7").label("upload").id("upload 1041");
/// assert_eq!(message.body, b"photo.jpg");
/// ```
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Message {
    /// The content, at most [`MAX_BODY`](Self::MAX_BODY) bytes.
    pub body: Vec<u8>,
    /// Picks the queue. Messages with the same key are delivered in the order they were sent.
    pub key: Option<String>,
    /// Says what the message is, for its consumers. The store does not interpret it.
    pub label: Option<String>,
    /// A second message with the same id, within the topic's duplicate window, is not stored.
    pub id: Option<String>,
    /// Whether the message goes ahead of ordinary ones.
    pub urgent: bool,
    /// How long the message waits before it joins its topic. Zero in a message that has joined.
    pub delay: Duration,
    /// For how long, from joining its topic, the message may be delivered.
    pub time_to_live: Option<Duration>,
}

impl Message {
    /// The most bytes in a body. With the other fields, this fits a default NATS server's limit.
    pub const MAX_BODY: usize = 1_000_000;
    /// The most bytes in a key, a label or an id.
    pub const MAX_TEXT: usize = 1024;

    /// An ordinary message with no key, label or id.
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        Self {
            body: body.into(),
            key: None,
            label: None,
            id: None,
            urgent: false,
            delay: Duration::ZERO,
            time_to_live: None,
        }
    }

    /// Sets the key. Messages without one are dealt to the queues in turn.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Sets the label.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.label = Some(label.into());
        self
    }

    /// Sets the id, which makes it safe to send the message again after an error or a crash.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// Lets the message go ahead of ordinary ones. Earlier messages with its key go ahead with
    /// it, so the key's order holds. NATS refuses urgent messages.
    pub fn urgent(mut self) -> Self {
        self.urgent = true;
        self
    }

    /// Stores the message now, and has it join the back of its queue once `delay` has passed on
    /// the wall clock. It holds up no other message meanwhile. NATS refuses delayed messages.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    /// Drops the message, acknowledged or not, this long after it has joined its topic. An attempt
    /// that is under way then may finish. NATS refuses a time to live.
    pub fn time_to_live(mut self, time_to_live: Duration) -> Self {
        self.time_to_live = Some(time_to_live);
        self
    }

    /// The bytes of memory that the message holds, if it is within the limits.
    pub(crate) fn checked_size(&self) -> Result<usize> {
        let text = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        let parts = [
            ("body", self.body.len(), Self::MAX_BODY),
            ("key", text(&self.key), Self::MAX_TEXT),
            ("label", text(&self.label), Self::MAX_TEXT),
            ("id", text(&self.id), Self::MAX_TEXT),
        ];
        for (part, size, limit) in parts {
            ensure(
                size <= limit,
                ErrorKind::TooLarge,
                format_args!("the message's {part} has {size} bytes, and the limit is {limit}"),
            )?;
        }
        let has_empty_id = self.id.as_deref() == Some("");
        ensure(!has_empty_id, ErrorKind::Invalid, "a message's id cannot be empty")?;
        Ok(parts.iter().map(|(_, size, _)| size).sum())
    }
}

/// A key's 64-bit FNV-1a hash. It is part of the stored format.
pub(crate) fn wide_key_hash(key: &str) -> u64 {
    key.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

/// The wide hash with its halves folded together. It picks a key's queue.
pub(crate) fn key_hash(key: &str) -> u32 {
    let hash = wide_key_hash(key);
    (hash ^ (hash >> 32)) as u32
}

/// The confirmation of a send.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Receipt {
    /// Where the message stands in its topic. Offsets start at 1 and are never reused. A
    /// [delayed](Message::delay) message gets one only when it is due, and has 0 here.
    pub offset: u64,
    /// Whether a message with this id was stored before. The offset is then that message's.
    pub duplicate: bool,
}

/// A message as its topic keeps it.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Record {
    /// What was sent.
    pub message: Message,
    /// Where the message stands in its topic.
    pub offset: u64,
    /// Which of the topic's queues it is in, counted from 0.
    pub queue: u32,
    /// When it was stored, or fell due if it was delayed, by the engine's clock.
    pub stored_at: SystemTime,
}

/// A message that a group has given up on.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// Identifies the letter to its group. Later letters have higher numbers.
    pub number: u64,
    /// What was sent.
    pub message: Message,
    /// The offset that it had in its topic.
    pub offset: u64,
    /// Why its last attempt failed.
    pub reason: String,
}

#[cfg(test)]
mod tests {
    #[test]
    fn keys_hash_as_fnv_1a_specifies() {
        assert_eq!(super::key_hash("foobar"), 0x8594_4171 ^ 0xf739_67e8);
    }
}
