//! The stored format on NATS: names, subjects, headers and a stream's description.

use std::fmt::Write;
use std::str::FromStr;
use std::time::Duration;

use async_nats::header::{HeaderMap, HeaderName, NATS_MESSAGE_ID};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy, StorageType};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

use crate::error::{Error, ErrorKind, Result, ensure};
use crate::message::Message;
use crate::options::Access;

const FORMAT: u32 = 2;

/// The description of a consumer whose place is kept by a mark.
pub(super) const HAS_MARK: &str = "message-loop marked";
/// In a progress subject, in the place of a queue: why the group's latest failed attempt failed.
pub(super) const LAST_ERROR: &str = "error";

const KEY: HeaderName = HeaderName::from_static("Ml-Key");
const LABEL: HeaderName = HeaderName::from_static("Ml-Label");
/// On a replayed dead letter: the only group that it is for.
pub(super) const ONLY_GROUP: HeaderName = HeaderName::from_static("Ml-Only-Group");
/// On a dead letter: where it came from, and why.
pub(super) const OFFSET: HeaderName = HeaderName::from_static("Ml-Offset");
pub(super) const QUEUE: HeaderName = HeaderName::from_static("Ml-Queue");
pub(super) const REASON: HeaderName = HeaderName::from_static("Ml-Reason");
/// On a dead letter whose body is stored apart: the sequence numbers of its parts.
pub(super) const BODY_PARTS: HeaderName = HeaderName::from_static("Ml-Body-Parts");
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

/// The name that a token stands for.
pub(super) fn name_of(token: &str) -> String {
    percent_decode_str(&token.replace('_', "%")).decode_utf8_lossy().into_owned()
}

/// The topic whose log a stream is, judging by its name.
pub(super) fn topic_of(stream: &str) -> Option<&str> {
    stream.strip_prefix("ml-").filter(|topic| !topic.contains('-'))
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

pub(super) fn progress_stream_name(topic: &str) -> String {
    format!("ml-progress-{topic}")
}

pub(super) fn progress_subject(topic: &str, group: &str, queue: impl std::fmt::Display) -> String {
    format!("ml-progress.{topic}.{group}.{queue}")
}

pub(super) fn consumer_name(group: &str, queue: u32) -> String {
    format!("ml-{group}-{queue}")
}

/// The group and the queue of a consumer, if it is one of ours.
pub(super) fn consumer_parts(consumer: &str) -> Option<(&str, u32)> {
    let (group, queue) = consumer.strip_prefix("ml-")?.rsplit_once('-')?;
    Some((group, queue.parse().ok()?))
}

/// One value from a text of the form `name=value name=value`.
pub(super) fn field<T: FromStr>(text: &str, name: &str) -> Option<T> {
    text.split(' ').find_map(|field| field.strip_prefix(name)?.strip_prefix('='))?.parse().ok()
}

/// The limit on a message's size that stands for "nobody may send".
const NO_SENDS: i64 = 1;

/// What a topic's stream says about itself, in its description.
#[derive(Clone, Copy)]
pub(super) struct Settings {
    format: u32,
    pub queues: u32,
    pub access: Access,
    /// How long an acknowledged message is kept.
    pub keep: Duration,
    /// The operator's limit on the size of a message.
    pub size_limit: Option<usize>,
}

impl Settings {
    pub fn new(queues: u32, access: Access) -> Self {
        Self { format: FORMAT, queues, access, keep: Duration::ZERO, size_limit: None }
    }

    pub fn of(stream: &str, description: Option<&str>, max_msg_size: i64) -> Result<Self> {
        let text = description.and_then(|text| text.strip_prefix("message-loop ")).unwrap_or("");
        let settings = |format| {
            Some(Self {
                format,
                queues: field(text, "queues").filter(|queues| *queues > 0)?,
                access: Access::named(&field::<String>(text, "access")?)?,
                keep: Duration::from_millis(field(text, "keep-ms")?),
                size_limit: match max_msg_size {
                    NO_SENDS => field(text, "max-msg-size"),
                    limit => limit.try_into().ok().filter(|limit| *limit > 0),
                },
            })
        };
        match field(text, "format") {
            Some(format) if format > FORMAT => Err(Error::newer_format(format)),
            format => format.filter(|format| *format > 0).and_then(settings).ok_or_else(|| {
                let text = format!("the stream {stream} is not a message-loop topic");
                Error::new(ErrorKind::Foreign, text)
            }),
        }
    }

    /// Writes the settings into a stream's, in the current format.
    pub fn apply_to(self, config: &mut Value) {
        let (queues, access, keep) = (self.queues, self.access.name(), self.keep.as_millis());
        let mut description =
            format!("message-loop format={FORMAT} queues={queues} access={access} keep-ms={keep}");
        // Sealing a stream cannot be undone. A limit that no message meets can, and the server
        // enforces it on every producer. The operator's own limit waits in the description.
        config["max_msg_size"] = if self.access.check_write().is_ok() {
            self.size_limit.map_or(-1, |limit| limit as i64)
        } else {
            description.extend(self.size_limit.map(|limit| format!(" max-msg-size={limit}")));
            NO_SENDS
        }
        .into();
        config["description"] = description.into();
        if self.format == 1 {
            config["discard"] = "new".into();
        }
    }

    /// Refuses if an operator has set the stream to drop messages that it has confirmed.
    pub fn check_lossless(self, config: &Config) -> Result<()> {
        let has_limit = config.max_messages > 0 || config.max_bytes > 0;
        let has_other_age = ![0, self.keep.as_millis()].contains(&config.max_age.as_millis());
        let hazards = [
            (has_limit && config.discard == DiscardPolicy::Old, "set `discard` to `new`"),
            (
                config.max_messages_per_subject > 0 && !config.discard_new_per_subject,
                "remove `max_msgs_per_subject`, or set `discard_new_per_subject`",
            ),
            (has_other_age, "remove `max_age`, and use `Retention::MaxAge`"),
            (config.retention != RetentionPolicy::Limits, "it needs `retention` by `limits`"),
            (config.storage != StorageType::File, "it needs `storage` in files"),
        ];
        hazards.into_iter().try_for_each(|(is_present, remedy)| {
            ensure(
                !is_present,
                ErrorKind::Unsupported,
                format_args!("the stream {} would drop confirmed messages; {remedy}", config.name),
            )
        })
    }
}

/// A message on its way to the server.
pub(super) struct Envelope {
    message: PublishMessage,
    body_size: usize,
    headers_size: usize,
}

impl Envelope {
    pub fn new(Message { body, key, label, id, .. }: Message) -> Self {
        let (body_size, padding) = (body.len(), (body.len() < 2).then_some("1"));
        Self { message: PublishMessage::build().payload(body.into()), body_size, headers_size: 0 }
            .with(KEY, key)
            .with(LABEL, label)
            .with(NATS_MESSAGE_ID, id)
            .with(PADDING, padding)
    }

    /// A copy that the server stores once, however often it is published under this `identity`.
    pub fn copy(mut message: Message, identity: &str) -> Self {
        let id = message.id.take();
        // No producer's id looks like this, as theirs have their colons escaped.
        Self::new(message)
            .with(ORIGINAL_ID, id)
            .with_raw(NATS_MESSAGE_ID, format!("copy:{identity}"))
    }

    pub fn with(self, name: HeaderName, text: Option<impl AsRef<str>>) -> Self {
        let Some(text) = text else { return self };
        self.with_raw(name, utf8_percent_encode(text.as_ref(), NON_ALPHANUMERIC).to_string())
    }

    fn with_raw(self, name: HeaderName, value: String) -> Self {
        let line = AsRef::<str>::as_ref(&name).len() + ": ".len() + value.len() + "\r\n".len();
        Self {
            message: self.message.header(name, value),
            headers_size: self.headers_size + line,
            ..self
        }
    }

    /// The bytes that the server counts against its limits.
    pub fn size(&self) -> usize {
        let frame = if self.headers_size > 0 { "NATS/1.0\r\n\r\n".len() } else { 0 };
        frame + self.headers_size + self.body_size
    }

    pub fn sealed(self) -> PublishMessage {
        self.message
    }
}

pub(super) fn header(headers: &HeaderMap, name: HeaderName) -> Option<String> {
    Some(percent_decode_str(headers.get(name)?.as_str()).decode_utf8_lossy().into_owned())
}

pub(super) fn message(headers: &HeaderMap, body: &[u8]) -> Message {
    let is_copy = headers.get(NATS_MESSAGE_ID).is_some_and(|id| id.as_str().starts_with("copy:"));
    Message {
        key: header(headers, KEY),
        label: header(headers, LABEL),
        id: header(headers, if is_copy { ORIGINAL_ID } else { NATS_MESSAGE_ID }),
        ..Message::new(body)
    }
}
