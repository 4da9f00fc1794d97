//! Making, changing and searching any of a topic's three streams.
//!
//! Settings are changed as JSON. The client's own type has no room for those that it does not
//! know, so writing one back would erase them.

use std::ops::Range;

use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::{Info, RawMessageError, RawMessageErrorKind};
use async_nats::jetstream::{self, Context};
use serde_json::{Value, json};

use super::error::{nats_error, optional};
use crate::error::{ErrorKind, Result, ensure};

/// A stream's name, which need not exist yet.
pub(super) struct Stream {
    jetstream: Context,
    pub name: String,
    pub api: jetstream::stream::Stream<()>,
}

impl Stream {
    pub async fn named(jetstream: &Context, name: String) -> Result<Self> {
        let api = jetstream.get_stream_no_info(&name).await.map_err(nats_error)?;
        Ok(Self { jetstream: jetstream.clone(), name, api })
    }

    async fn request(&self, verb: &str, body: &Value) -> Result<Value> {
        let subject = format!("STREAM.{verb}.{}", self.name);
        match self.jetstream.request(subject, body).await.map_err(nats_error)? {
            Response::Ok(answer) => Ok(answer),
            Response::Err { error } => Err(nats_error(error)),
        }
    }

    pub async fn info(&self) -> Result<Info> {
        serde_json::from_value(self.request("INFO", &json!({})).await?).map_err(nats_error)
    }

    /// Makes the stream. At any limit it refuses new messages, rather than drop old ones.
    pub async fn create(&self, subjects: String, mut config: Value) -> Result<()> {
        config["name"] = self.name.as_str().into();
        config["subjects"] = json!([subjects]);
        config["discard"] = "new".into();
        self.request("CREATE", &config).await.map(drop)
    }

    /// Changes some of the settings, and leaves the others as the operator made them.
    pub async fn update(&self, change: impl FnOnce(&mut Value) -> Result<()>) -> Result<()> {
        let before = self.request("INFO", &json!({})).await?["config"].take();
        let mut config = before.clone();
        change(&mut config)?;
        if config != before {
            self.request("UPDATE", &config).await?;
        }
        Ok(())
    }

    /// Makes one of a topic's side streams, or checks that the one of this name is ours.
    pub async fn ensure(&self, subjects: String, config: Value) -> Result<()> {
        let adopt = |config: &mut Value| {
            config["discard"] = "new".into();
            let text = format!("the stream {} does not belong to message-loop", self.name);
            ensure(config["subjects"] == json!([subjects]), ErrorKind::Foreign, text)
        };
        match optional(self.update(adopt).await)? {
            Some(()) => Ok(()),
            None => self.create(subjects, config).await,
        }
    }

    pub async fn delete(&self) -> Result<()> {
        optional(self.request("DELETE", &json!({})).await).map(drop)
    }

    pub async fn purge(&self, subjects: String) -> Result<()> {
        optional(self.api.purge().filter(subjects).await.map_err(nats_error)).map(drop)
    }

    pub async fn count(&self, subject: &str) -> Result<u64> {
        let info = optional(self.request("INFO", &json!({ "subjects_filter": subject })).await)?;
        Ok(info.and_then(|info| info["state"]["subjects"][subject].as_u64()).unwrap_or(0))
    }

    pub async fn at(&self, sequence: u64) -> Result<Option<StreamMessage>> {
        found(self.api.get_raw_message(sequence).await)
    }

    /// The first message on a subject at or after a sequence number.
    pub async fn first_on(&self, subject: &str, from: u64) -> Result<Option<StreamMessage>> {
        found(self.api.raw_message_builder().sequence(from).next_by_subject(subject).send().await)
    }

    pub async fn last_on(&self, subject: &str) -> Result<Option<StreamMessage>> {
        found(self.api.get_last_raw_message_by_subject(subject).await)
    }
}

fn found(
    result: std::result::Result<StreamMessage, RawMessageError>,
) -> Result<Option<StreamMessage>> {
    match result {
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        result => result.map(Some).map_err(nats_error),
    }
}

/// A server's stamp, in nanoseconds since 1970.
pub(super) type Stamp = i128;

/// Finds, by halving, the first offset whose stamp is not `is_before`.
pub(super) async fn partition_point<F: Future<Output = Result<Option<Stamp>>>>(
    mut offsets: Range<u64>,
    stamp_from: impl Fn(u64) -> F,
    is_before: impl Fn(Stamp) -> bool,
) -> Result<u64> {
    while !offsets.is_empty() {
        let middle = offsets.start.midpoint(offsets.end);
        match stamp_from(middle).await? {
            Some(stamp) if is_before(stamp) => offsets.start = middle + 1,
            _ => offsets.end = middle,
        }
    }
    Ok(offsets.start)
}
