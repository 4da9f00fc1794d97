//! A group's place in one queue: its consumer, and the mark that keeps the consumer honest.
//!
//! The server writes a consumer's state later than it confirms an acknowledgement, and apart from
//! the stream. So after a crash a consumer can be behind, and repeat messages, or ahead, and skip
//! some. A mark is a message in a stream, and as safe as a send. It is written before the consumer
//! is told, and only if nobody else has changed it. Where the two disagree, the mark is right.
//!
//! A server that is full stores no mark, yet must be drained. The consumer's description then
//! says that it alone knows the place, as in format 1, until a mark can be stored again.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::Subject;
use async_nats::jetstream::consumer::{Config, DeliverPolicy, Info};
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::stream::State as StreamState;

use super::error::{nats_error, optional};
use super::format::{self, HAS_MARK};
use super::log::Log;
use super::mark::{Mark, State};
use super::streams::partition_point;
use crate::attempts::History;
use crate::error::{Error, ErrorKind, Result};

/// How long a consumer may be missing because another member is making it anew.
const RESTART_TIME: Duration = Duration::from_millis(500);

/// A queue's mark, if it has one, and the sequence number that the next write must replace.
#[derive(Clone, Default)]
pub(super) struct Stored {
    pub revision: u64,
    pub mark: Option<Mark>,
    /// A full server refused this mark, and still has the one before.
    is_refused: bool,
}

pub(super) struct Cursor {
    log: Arc<Log>,
    pub name: String,
    /// The subjects of the queue's messages, and of its mark.
    queue: Subject,
    subject: Subject,
    /// What this process last read or wrote.
    latest: Mutex<Stored>,
    /// The log's epoch when the consumer was last found right.
    verified_in: Mutex<Option<u64>>,
    /// The consumer that a failed restart may have deleted, and did not make.
    unmade: Mutex<Option<Config>>,
}

impl Cursor {
    pub fn new(log: &Arc<Log>, group: &str, queue: u32) -> Self {
        Self {
            log: log.clone(),
            name: format::consumer_name(group, queue),
            queue: log.subjects[queue as usize].clone(),
            subject: format::progress_subject(&log.token, group, queue).into(),
            latest: Mutex::default(),
            verified_in: Mutex::new(None),
            unmade: Mutex::new(None),
        }
    }

    pub async fn consumer(&self) -> Result<Info> {
        let ask = async || self.log.stream.api.consumer_info(&self.name).await.map_err(nats_error);
        match ask().await {
            // A restart writes the mark first, and a deletion removes it.
            Err(error)
                if error.kind() == ErrorKind::NotFound && self.read().await?.mark.is_some() =>
            {
                tokio::time::sleep(RESTART_TIME).await;
                match ask().await {
                    Err(error) if error.kind() == ErrorKind::NotFound => {
                        self.finish_restart().await?;
                        ask().await
                    }
                    info => info,
                }
            }
            info => info,
        }
        .inspect(|_| *self.unmade.lock().unwrap() = None)
    }

    /// Makes the consumer that a failed restart left missing, unless the group has been deleted.
    async fn finish_restart(&self) -> Result<()> {
        let unmade = self.unmade.lock().unwrap().clone();
        if let Some(config) = unmade
            && self.read().await?.mark.is_some()
        {
            self.log.stream.api.create_consumer(config).await.map_err(nats_error)?;
        }
        Ok(())
    }

    pub fn latest(&self) -> Stored {
        self.latest.lock().unwrap().clone()
    }

    pub async fn read(&self) -> Result<Stored> {
        // A topic of format 1 has no progress stream until a member joins.
        let found = optional(self.log.progress.last_on(&self.subject).await)?.flatten();
        let revision = found.as_ref().map_or(0, |found| found.sequence);
        let mut latest = self.latest.lock().unwrap();
        if !(latest.is_refused && latest.revision == revision) {
            let parse = |text: &[u8]| {
                let mark = str::from_utf8(text).ok().and_then(Mark::parse);
                let text = format!("{} holds a message that is not ours", self.subject);
                mark.ok_or_else(|| Error::new(ErrorKind::Foreign, text))
            };
            *latest = Stored {
                revision,
                mark: found.map(|found| parse(&found.payload)).transpose()?,
                is_refused: false,
            };
        }
        Ok(latest.clone())
    }

    /// Replaces a revision of the mark, and returns the new one. If somebody else has replaced it
    /// first, the error is [`ErrorKind::LeaseLost`].
    pub async fn write(&self, revision: u64, mark: Mark) -> Result<u64> {
        let message = PublishMessage::build().payload(mark.to_text().into());
        let message = message.expected_last_subject_sequence(revision);
        let revision = self.log.connection.publish(self.subject.clone(), message).await?;
        *self.latest.lock().unwrap() = Stored { revision, mark: Some(mark), is_refused: false };
        Ok(revision)
    }

    /// Like [`write`](Self::write), but on a full server leaves the place to the consumer.
    pub async fn write_if_room(&self, revision: u64, mark: Mark) -> Result<u64> {
        match self.write(revision, mark.clone()).await {
            Err(error) if error.kind() == ErrorKind::StorageFull => {
                self.describe_consumer(self.consumer().await?.config, None).await?;
                *self.latest.lock().unwrap() =
                    Stored { revision, mark: Some(mark), is_refused: true };
                Ok(revision)
            }
            written => written,
        }
    }

    async fn describe_consumer(&self, config: Config, description: Option<&str>) -> Result<()> {
        if config.description.as_deref() != description {
            let config = Config { description: description.map(str::to_owned), ..config };
            self.log.stream.api.create_consumer(config).await.map_err(nats_error)?;
        }
        Ok(())
    }

    /// The group's true place in the queue, and whether the stream was rolled back past it.
    async fn place(
        &self,
        consumer: &Info,
        stored: &Stored,
        log: &StreamState,
    ) -> Result<(Mark, bool)> {
        let start = match consumer.config.deliver_policy {
            DeliverPolicy::ByStartSequence { start_sequence } => start_sequence.max(1),
            _ => 1,
        };
        let floor = consumer.ack_floor.stream_sequence.max(start - 1);
        let newest = log.last_timestamp.unix_timestamp_nanos();
        let mark = match &stored.mark {
            Some(mark) if has_mark(consumer) || mark.first_needed() > floor => mark.clone(),
            None if has_mark(consumer) => {
                Mark::finished(start - 1, consumer.created.unix_timestamp_nanos())
            }
            _ if consumer.num_ack_pending == 0 => Mark::finished(floor, newest),
            _ => {
                let attempts = consumer
                    .delivered
                    .consumer_sequence
                    .saturating_sub(consumer.ack_floor.consumer_sequence);
                let attempts = attempts.try_into().unwrap_or(u32::MAX);
                let history = History { attempts, back_offs: attempts, ..History::default() };
                let pending = Mark::finished(consumer.delivered.stream_sequence, newest);
                Mark { state: State::BackingOff, history, ..pending }
            }
        };
        let is_rolled_back = mark.offset > log.last_sequence
            || mark.offset >= log.first_sequence.max(1)
                && (self.log.stream.at(mark.offset).await?)
                    .is_some_and(|found| found.time.unix_timestamp_nanos() > mark.stamp);
        if !is_rolled_back {
            return Ok((mark, false));
        }
        let kept = log.first_sequence.max(1)..log.last_sequence + 1;
        let stamp_from = |offset| self.log.stamp_from(offset);
        let first_new = partition_point(kept, stamp_from, |stamp| stamp <= mark.stamp).await?;
        Ok((Mark::finished(first_new - 1, mark.stamp), true))
    }

    /// The group's true place, and the first message of the queue that it has yet to finish.
    pub async fn first_unfinished(&self, consumer: &Info) -> Result<(Mark, Option<StreamMessage>)> {
        let stored = self.read().await?;
        let (mark, _) = self.place(consumer, &stored, &self.log.describe().await?.0.state).await?;
        let first = self.log.stream.first_on(&self.queue, mark.first_needed()).await?;
        Ok((mark, first))
    }

    /// Whether, by the latest mark, the queue has an unfinished message before this offset.
    pub async fn needs_one_before(&self, offset: u64) -> Result<bool> {
        let Some(mark) = self.latest().mark else { return Ok(false) };
        let first = self.log.stream.first_on(&self.queue, mark.first_needed()).await?;
        Ok(first.is_some_and(|first| first.sequence < offset))
    }

    /// Whether the server cannot have restarted since the consumer was found right.
    pub fn is_verified(&self) -> bool {
        self.verified_in.lock().unwrap().is_some_and(|epoch| Some(epoch) == self.log.epoch())
    }

    /// Makes the consumer anew if it would skip a message, and returns whether it had to.
    pub async fn verify(&self) -> Result<bool> {
        loop {
            let epoch = self.log.epoch();
            match self.try_verify().await {
                // Another member moved the mark while we looked.
                Err(error) if error.kind() == ErrorKind::LeaseLost => {}
                result => return result.inspect(|_| *self.verified_in.lock().unwrap() = epoch),
            }
        }
    }

    async fn try_verify(&self) -> Result<bool> {
        // Each of these runs ahead of the one before, so they are read in this order.
        let consumer = self.consumer().await?;
        let stored = self.read().await?;
        let log = self.log.describe().await?.0.state;

        let (mark, is_rolled_back) = self.place(&consumer, &stored, &log).await?;
        let delivered = consumer.delivered.stream_sequence;
        let passed = delivered.saturating_sub(consumer.num_ack_pending as u64);
        let is_wrong = is_rolled_back
            || delivered > log.last_sequence
            || passed >= mark.first_needed()
                && (self.log.stream.first_on(&self.queue, mark.first_needed()).await?)
                    .is_some_and(|first| first.sequence <= passed);
        if is_wrong {
            tracing::warn!(consumer = self.name, "the server lost data; putting a consumer right");
            self.restart(consumer.config, stored.revision, mark).await?;
        } else if !has_mark(&consumer) && mark.state != State::Held {
            // A held mark is left for later, as writing it would take it from its holder.
            let is_stored = self.write_if_room(stored.revision, mark).await? != stored.revision;
            self.describe_consumer(consumer.config, is_stored.then_some(HAS_MARK)).await?;
        }
        Ok(is_wrong)
    }

    /// Finishes all that the queue holds.
    pub async fn skip_to_end(&self, log: &StreamState) -> Result<()> {
        let end = Mark::finished(log.last_sequence, log.last_timestamp.unix_timestamp_nanos());
        loop {
            let (consumer, stored) = (self.consumer().await?, self.read().await?);
            let is_done = consumer.num_pending == 0 && consumer.num_ack_pending == 0;
            if is_done || stored.mark.is_some_and(|mark| mark.offset > end.offset) {
                return Ok(());
            }
            match self.restart(consumer.config, stored.revision, end.clone()).await {
                Err(error) if error.kind() == ErrorKind::LeaseLost => {}
                restarted => return restarted,
            }
        }
    }

    /// Stores a mark, and makes the consumer anew there. The server cannot move one.
    async fn restart(&self, config: Config, revision: u64, mark: Mark) -> Result<()> {
        let deliver_policy = DeliverPolicy::ByStartSequence { start_sequence: mark.first_needed() };
        let is_stored = self.write_if_room(revision, mark).await? != revision;
        let description = is_stored.then(|| HAS_MARK.to_owned());
        let api = &self.log.stream.api;
        let config = Config { deliver_policy, description, ..config };
        let restarted = async {
            api.delete_consumer(&self.name).await.map_err(nats_error)?;
            api.create_consumer(config.clone()).await.map(drop).map_err(nats_error)
        };
        let restarted = restarted.await;
        // A deletion that gave an error may have taken effect too.
        let is_unmade = restarted.as_ref().is_err_and(|error| error.kind() != ErrorKind::NotFound);
        *self.unmade.lock().unwrap() = is_unmade.then_some(config);
        restarted
    }
}

fn has_mark(consumer: &Info) -> bool {
    consumer.config.description.as_deref() == Some(HAS_MARK)
}
