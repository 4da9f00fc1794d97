//! A group's dead letters: one subject in a second stream of its topic.

use std::sync::Arc;

use async_nats::jetstream::message::{PublishMessage, StreamMessage};

use super::error::nats_error;
use super::format::{self, BODY_PARTS, Envelope, OFFSET, ONLY_GROUP, QUEUE, REASON};
use super::log::Log;
use crate::error::{Error, Result};
use crate::message::{DeadLetter, Message, Record};

pub(super) struct DeadLetters {
    log: Arc<Log>,
    group: String,
    subject: String,
}

impl DeadLetters {
    pub fn of(log: &Arc<Log>, group: &str) -> Self {
        Self {
            log: log.clone(),
            group: group.to_owned(),
            subject: format::dead_subject(&log.token, group),
        }
    }

    fn parts_subject(&self) -> String {
        format!("{}-body", self.subject)
    }

    /// Stores a letter once for each `identity`, however often it is called.
    pub async fn add(&self, record: &Record, mut reason: &str, identity: &str) -> Result<()> {
        let (connection, identity) = (&self.log.connection, format!("{}:{identity}", self.group));
        let seal = |message: Message, parts: Option<&str>, reason: &str| {
            Envelope::copy(message, &identity)
                .with(OFFSET, Some(record.offset.to_string()))
                .with(QUEUE, Some(record.queue.to_string()))
                .with(BODY_PARTS, parts)
                .with(REASON, Some(reason))
        };
        let limit = connection.client.max_payload();
        let mut letter = seal(record.message.clone(), None, reason);
        if letter.size() > limit {
            // The body that fitted the topic does not fit beside the reason, so it goes ahead.
            let mut parts = String::new();
            for (n, part) in record.message.body.chunks(limit.div_ceil(2)).enumerate() {
                let part = PublishMessage::build().payload(part.to_vec().into());
                let part = part.message_id(format!("part:{identity}:{n}"));
                parts +=
                    &format!("{} ", connection.publish(self.parts_subject().into(), part).await?);
            }
            loop {
                letter = seal(
                    Message { body: Vec::new(), ..record.message.clone() },
                    Some(&parts),
                    reason,
                );
                if letter.size() <= limit || reason.is_empty() {
                    break;
                }
                reason = &reason[..reason.floor_char_boundary(reason.len() / 2)];
            }
        }
        connection.publish(self.subject.as_str().into(), letter.sealed()).await.map(drop)
    }

    async fn letter_in(&self, found: &StreamMessage) -> Result<DeadLetter> {
        let text = |name| format::header(&found.headers, name).unwrap_or_default();
        let mut message = format::message(&found.headers, &found.payload);
        for part in parts_of(found) {
            let part = self.log.dead_letters.at(part).await?;
            message.body.extend(part.ok_or_else(|| Error::no_dead_letter(found.sequence))?.payload);
        }
        let offset = text(OFFSET).parse().unwrap_or_default();
        Ok(DeadLetter { number: found.sequence, message, offset, reason: text(REASON) })
    }

    pub async fn read(&self, mut from: u64, max: usize) -> Result<Vec<DeadLetter>> {
        let mut letters = Vec::new();
        while letters.len() < max
            && let Some(found) = self.log.dead_letters.first_on(&self.subject, from).await?
        {
            from = found.sequence + 1;
            letters.push(self.letter_in(&found).await?);
        }
        Ok(letters)
    }

    pub async fn remove(&self, number: u64, replay: bool) -> Result<()> {
        let Log { connection, dead_letters, subjects, .. } = &*self.log;
        let found = dead_letters.first_on(&self.subject, number).await?;
        let found = found.filter(|found| found.sequence == number);
        let found = found.ok_or_else(|| Error::no_dead_letter(number))?;
        if replay {
            let queue = format::header(&found.headers, QUEUE).and_then(|queue| queue.parse().ok());
            let subject = subjects[queue.unwrap_or(0) % subjects.len()].clone();
            let identity = format!("{}:{number}", found.time.unix_timestamp_nanos());
            let copy = Envelope::copy(self.letter_in(&found).await?.message, &identity);
            connection.publish(subject, copy.with(ONLY_GROUP, Some(&self.group)).sealed()).await?;
        }
        for sequence in [number].into_iter().chain(parts_of(&found)) {
            dead_letters.api.delete_message(sequence).await.map_err(nats_error)?;
        }
        Ok(())
    }

    pub async fn count(&self) -> Result<u64> {
        self.log.dead_letters.count(&self.subject).await
    }

    pub async fn clear(&self) -> Result<()> {
        self.log.dead_letters.purge(self.subject.clone()).await?;
        self.log.dead_letters.purge(self.parts_subject()).await
    }
}

/// The sequence numbers of the messages that hold a letter's body, if it is stored apart.
fn parts_of(letter: &StreamMessage) -> Vec<u64> {
    let parts = format::header(&letter.headers, BODY_PARTS).unwrap_or_default();
    parts.split(' ').filter_map(|part| part.parse().ok()).collect()
}
