//! A topic's stream: making it, its settings, sending and reading.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_nats::Subject;
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{Config, Info, RawMessageErrorKind, Stream};

use super::connection::Connection;
use super::format::{self, Envelope, Settings};
use super::member::Member;
use super::{nats_error, retention};
use crate::engine::{GroupEngine, Room, TopicEngine};
use crate::error::{Error, ErrorKind, Result};
use crate::message::{Message, Receipt, Record};
use crate::options::{Access, GroupOptions, TopicOptions};
use crate::pending::Pending;

/// How long a pull relies on the access that it last saw.
const ACCESS_LIFETIME: Duration = Duration::from_secs(1);

pub(super) struct NatsTopic {
    pub connection: Connection,
    pub token: String,
    pub stream: Stream,
    /// One for each queue.
    pub subjects: Vec<Subject>,
    known_access: Mutex<(Instant, Access)>,
}

impl NatsTopic {
    pub async fn open(
        connection: Connection,
        token: String,
        options: Option<TopicOptions>,
    ) -> Result<Arc<Self>> {
        let jetstream = &connection.jetstream;
        let is_cluster = jetstream.client().server_info().cluster.is_some();
        let mut config = Config {
            name: format::stream_name(&token),
            subjects: vec![format::subject(&token, '*')],
            num_replicas: if is_cluster { 3 } else { 1 },
            ..Config::default()
        };
        configure(&mut config, options.unwrap_or_default(), Access::ReadWrite);
        let stream = jetstream.get_or_create_stream(config).await.map_err(nats_error)?;

        let existing = &stream.cached_info().config;
        let Settings { queues, access, .. } = Settings::of(existing)?;
        if let Some(options) = options {
            options.check_queues(queues)?;
            let mut wanted = existing.clone();
            configure(&mut wanted, options, access);
            if wanted != *existing {
                jetstream.update_stream(wanted).await.map_err(nats_error)?;
            }
        }
        let subjects = (0..queues).map(|queue| format::subject(&token, queue).into()).collect();
        let known_access = Mutex::new((Instant::now(), access));
        Ok(Arc::new(Self { connection, token, stream, subjects, known_access }))
    }

    /// Asks the server for the stream's state and settings.
    pub async fn describe(&self) -> Result<(Info, Settings)> {
        let asked = Instant::now();
        let info = self.stream.get_info().await.map_err(nats_error)?;
        let settings = Settings::of(&info.config)?;
        self.learn(asked, settings.access);
        Ok((info, settings))
    }

    fn learn(&self, as_of: Instant, access: Access) {
        let mut known = self.known_access.lock().unwrap();
        if as_of >= known.0 {
            *known = (as_of, access);
        }
    }

    /// The server has no write-only streams, so each reader checks for itself.
    pub async fn check_read(&self) -> Result<()> {
        let (as_of, access) = *self.known_access.lock().unwrap();
        if as_of.elapsed() < ACCESS_LIFETIME && access.check_read().is_ok() {
            return Ok(());
        }
        self.describe().await?.1.access.check_read()
    }

    /// The first message in any queue at or after an offset.
    pub async fn first_from(&self, offset: u64) -> Result<Option<StreamMessage>> {
        first_on(&self.stream, &format::subject(&self.token, '*'), offset).await
    }

    async fn records(&self, mut from: u64, max: usize) -> Result<Vec<Record>> {
        self.check_read().await?;
        let mut records = Vec::new();
        while records.len() < max
            && let Some(found) = self.first_from(from).await?
        {
            from = found.sequence + 1;
            if found.headers.get(format::ONLY_GROUP).is_none() {
                records.push(Record {
                    message: format::message(&found.headers, &found.payload),
                    offset: found.sequence,
                    queue: format::queue_of(&found.subject).unwrap_or_default(),
                    stored_at: found.time.into(),
                });
            }
        }
        Ok(records)
    }
}

fn configure(config: &mut Config, options: TopicOptions, access: Access) {
    let (keep, drops_unacknowledged) = options.retention.parts();
    Settings { queues: options.queues, access, keep }.apply_to(config);
    config.max_age = if drops_unacknowledged { keep } else { Duration::ZERO };
    config.duplicate_window = options.window();
    config.num_replicas = options.replicas.unwrap_or(config.num_replicas);
}

/// The first message on a subject at or after a sequence number.
pub(super) async fn first_on<I>(
    stream: &Stream<I>,
    subject: &str,
    from: u64,
) -> Result<Option<StreamMessage>> {
    match stream.raw_message_builder().sequence(from).next_by_subject(subject).send().await {
        Ok(message) => Ok(Some(message)),
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        Err(error) => Err(nats_error(error)),
    }
}

impl TopicEngine for Arc<NatsTopic> {
    fn queues(&self) -> u32 {
        self.subjects.len() as u32
    }

    fn send(&self, message: Message, queue: u32, room: Room) -> Pending<Receipt> {
        if message.urgent {
            let text = "NATS delivers a queue strictly in order; urgent messages need SQLite";
            return Pending::ready(Err(Error::new(ErrorKind::Unsupported, text)));
        }
        let subject = self.subjects[queue as usize].clone();
        self.connection.send(subject, Envelope::new(message).sealed(), room)
    }

    fn read(&self, from: u64, max: usize) -> Pending<Vec<Record>> {
        let topic = self.clone();
        self.connection.run(async move { topic.records(from, max).await })
    }

    fn access(&self) -> Pending<Access> {
        let topic = self.clone();
        self.connection.run(async move { Ok(topic.describe().await?.1.access) })
    }

    fn set_access(&self, access: Access) -> Pending<()> {
        let topic = self.clone();
        self.connection.run(async move {
            let (Info { mut config, .. }, settings) = topic.describe().await?;
            Settings { access, ..settings }.apply_to(&mut config);
            topic.connection.jetstream.update_stream(config).await.map_err(nats_error)?;
            topic.learn(Instant::now(), access);
            Ok(())
        })
    }

    fn trim(&self) -> Pending<()> {
        let topic = self.clone();
        self.connection.run(async move { retention::trim(&topic).await })
    }

    fn group(&self, name: &str, options: GroupOptions) -> Pending<Arc<dyn GroupEngine>> {
        let joining = Member::join(self.clone(), format::token(name), options);
        self.connection.run(joining).map(|member| Arc::new(member) as _)
    }
}
