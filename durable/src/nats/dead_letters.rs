//! A group's dead letters: one subject in a second stream of its topic.

use async_nats::jetstream::stream::{Config, Stream};

use super::format::{self, Envelope, OFFSET, ONLY_GROUP, QUEUE, REASON};
use super::nats_error;
use super::topic::{NatsTopic, first_on};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::message::{DeadLetter, Record};

pub(super) struct DeadLetters {
    stream: Stream,
    subject: String,
    group: String,
    /// Tells this group from an earlier one of the same name.
    group_created: i128,
}

impl DeadLetters {
    pub async fn open(topic: &NatsTopic, group: &str, group_created: i128) -> Result<Self> {
        let config = Config {
            name: format::dead_stream_name(&topic.token),
            subjects: vec![format::dead_subject(&topic.token, "*")],
            num_replicas: topic.describe().await?.0.config.num_replicas,
            ..Config::default()
        };
        let stream = topic.connection.jetstream.get_or_create_stream(config.clone()).await;
        let stream = stream.map_err(nats_error)?;
        ensure(
            stream.cached_info().config.subjects == config.subjects,
            ErrorKind::Foreign,
            format_args!("the stream {} does not hold dead letters", config.name),
        )?;
        let subject = format::dead_subject(&topic.token, group);
        Ok(Self { stream, subject, group: group.to_owned(), group_created })
    }

    pub async fn add(&self, topic: &NatsTopic, record: Record, reason: &str) -> Result<()> {
        let identity = format!("{}:{}:{}", self.group, self.group_created, record.offset);
        let letter = Envelope::copy(record.message, &identity)
            .with(OFFSET, Some(record.offset.to_string()))
            .with(QUEUE, Some(record.queue.to_string()))
            .with(REASON, Some(reason));
        topic.connection.publish(self.subject.as_str().into(), letter.sealed()).await
    }

    /// The first letter at or after a number, and its queue.
    async fn first_from(&self, number: u64) -> Result<Option<(DeadLetter, usize)>> {
        Ok(first_on(&self.stream, &self.subject, number).await?.map(|found| {
            let text = |name| format::header(&found.headers, name).unwrap_or_default();
            let letter = DeadLetter {
                number: found.sequence,
                message: format::message(&found.headers, &found.payload),
                offset: text(OFFSET).parse().unwrap_or_default(),
                reason: text(REASON),
            };
            (letter, text(QUEUE).parse().unwrap_or_default())
        }))
    }

    pub async fn read(&self, mut from: u64, max: usize) -> Result<Vec<DeadLetter>> {
        let mut letters = Vec::new();
        while letters.len() < max
            && let Some((letter, _)) = self.first_from(from).await?
        {
            from = letter.number + 1;
            letters.push(letter);
        }
        Ok(letters)
    }

    pub async fn remove(&self, topic: &NatsTopic, number: u64, replay: bool) -> Result<()> {
        let found = self.first_from(number).await?.filter(|(letter, _)| letter.number == number);
        let (letter, queue) = found.ok_or_else(|| Error::no_dead_letter(number))?;
        if replay {
            let subject = topic.subjects[queue % topic.subjects.len()].clone();
            let copy = Envelope::copy(letter.message, &format!("{}:{number}", self.group_created));
            topic
                .connection
                .publish(subject, copy.with(ONLY_GROUP, Some(&self.group)).sealed())
                .await?;
        }
        self.stream.delete_message(number).await.map(drop).map_err(nats_error)
    }

    pub async fn clear(&self) -> Result<()> {
        self.stream.purge().filter(&self.subject).await.map(drop).map_err(nats_error)
    }
}
