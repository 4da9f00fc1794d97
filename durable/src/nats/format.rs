//! The stored format on NATS: names, subjects, headers and a stream's description.

use std::fmt::Write;
use std::time::Duration;

use async_nats::header::{HeaderMap, HeaderName, NATS_MESSAGE_ID};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::Config;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::error::{Error, ErrorKind, Result};
use crate::message::Message;
use crate::options::Access;

const FORMAT: u32 = 1;

const KEY: HeaderName = HeaderName::from_static("Ml-Key");
const LABEL: HeaderName = HeaderName::from_static("Ml-Label");
/// On a replayed dead letter: the only group that it is for.
pub(super) const ONLY_GROUP: HeaderName = HeaderName::from_static("Ml-Only-Group");
/// On a dead letter: where it came from, and why.
pub(super) const OFFSET: HeaderName = HeaderName::from_static("Ml-Offset");
pub(super) const QUEUE: HeaderName = HeaderName::from_static("Ml-Queue");
pub(super) const REASON: HeaderName = HeaderName::from_static("Ml-Reason");
/// On a copy: the producer's id, since the copy is deduplicated by an id of its own.
const ORIGINAL_ID: HeaderName = HeaderName::from_static("Ml-Id");
/// Takes a message of under two bytes past the limit that makes a stream read-only.
const PADDING: HeaderName = HeaderName::from_static("Ml-Padding");

/// A name as one token of a subject. Capitals are escaped too, as it also names a directory.
pub(super) fn token(name: &str) -> String {
    name.bytes().fold(String::new(), |mut token, byte| {
        let _ = match byte {
            b'a'..=b'z' | b'0'..=b'9' => token.write_char(byte.into()),
            _ => write!(token, "_{byte:02x}"),
        };
        token
    })
}

pub(super) fn stream_name(topic: &str) -> String {
    format!("ml-{topic}")
}

pub(super) fn subject(topic: &str, queue: impl std::fmt::Display) -> String {
    format!("ml.{topic}.{queue}")
}

pub(super) fn queue_of(subject: &str) -> Option<u32> {
    subject.rsplit_once('.')?.1.parse().ok()
}

pub(super) fn dead_stream_name(topic: &str) -> String {
    format!("ml-dead-{topic}")
}

pub(super) fn dead_subject(topic: &str, group: &str) -> String {
    format!("ml-dead.{topic}.{group}")
}

pub(super) fn consumer_name(group: &str, queue: u32) -> String {
    format!("ml-{group}-{queue}")
}

/// The group that a consumer belongs to, if it is one of ours.
pub(super) fn group_of(consumer: &str) -> Option<&str> {
    Some(consumer.strip_prefix("ml-")?.rsplit_once('-')?.0)
}

/// What a topic's stream says about itself, in its description.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Settings {
    pub queues: u32,
    pub access: Access,
    /// How long an acknowledged message is kept.
    pub keep: Duration,
}

impl Settings {
    pub fn of(config: &Config) -> Result<Self> {
        let description = config.description.as_deref().unwrap_or_default();
        let fields = description.strip_prefix("message-loop ").unwrap_or_default();
        let field = |name| fields.split(' ').find_map(|f| f.strip_prefix(name)?.strip_prefix('='));
        let format = field("format").and_then(|format| format.parse::<u32>().ok());
        let settings = || {
            Some(Self {
                queues: field("queues")?.parse().ok().filter(|queues| *queues > 0)?,
                access: Access::named(field("access")?)?,
                keep: Duration::from_millis(field("keep-ms")?.parse().ok()?),
            })
        };
        match (format, settings()) {
            (Some(FORMAT), Some(settings)) => Ok(settings),
            (Some(format), _) if format > FORMAT => Err(Error::newer_format(format)),
            _ => Err(Error::new(
                ErrorKind::Foreign,
                format_args!("the stream {} is not a message-loop topic", config.name),
            )),
        }
    }

    pub fn apply_to(self, config: &mut Config) {
        let (queues, access, keep) = (self.queues, self.access.name(), self.keep.as_millis());
        config.description = Some(format!(
            "message-loop format={FORMAT} queues={queues} access={access} keep-ms={keep}"
        ));
        // Sealing a stream cannot be undone. A limit that no message meets can, and the server
        // enforces it on every producer.
        config.max_message_size = if self.access.check_write().is_ok() { -1 } else { 1 };
    }
}

/// A message on its way to the server.
pub(super) struct Envelope(PublishMessage);

impl Envelope {
    pub fn new(Message { body, key, label, id, urgent: _ }: Message) -> Self {
        let padding = (body.len() < 2).then_some("1");
        Self(PublishMessage::build().payload(body.into()))
            .with(KEY, key)
            .with(LABEL, label)
            .with(NATS_MESSAGE_ID, id)
            .with(PADDING, padding)
    }

    /// A copy that the server stores once, however often it is published under this `identity`.
    pub fn copy(mut message: Message, identity: &str) -> Self {
        let id = message.id.take();
        // No producer's id looks like this, as theirs have their colons escaped.
        Self(Self::new(message).with(ORIGINAL_ID, id).0.message_id(format!("copy:{identity}")))
    }

    pub fn with(self, name: HeaderName, text: Option<impl AsRef<str>>) -> Self {
        let Some(text) = text else { return self };
        Self(self.0.header(name, utf8_percent_encode(text.as_ref(), NON_ALPHANUMERIC).to_string()))
    }

    pub fn sealed(self) -> PublishMessage {
        self.0
    }
}

pub(super) fn header(headers: &HeaderMap, name: HeaderName) -> Option<String> {
    Some(percent_decode_str(headers.get(name)?.as_str()).decode_utf8_lossy().into_owned())
}

pub(super) fn message(headers: &HeaderMap, body: &[u8]) -> Message {
    let is_copy = headers.get(NATS_MESSAGE_ID).is_some_and(|id| id.as_str().starts_with("copy:"));
    Message {
        body: body.to_vec(),
        key: header(headers, KEY),
        label: header(headers, LABEL),
        id: header(headers, if is_copy { ORIGINAL_ID } else { NATS_MESSAGE_ID }),
        urgent: false,
    }
}
