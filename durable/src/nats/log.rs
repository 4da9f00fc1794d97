//! A topic's streams: making them, their settings, and reading the log.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use async_nats::Subject;
use async_nats::jetstream::stream::Info;
use serde_json::{Value, json};

use super::connection::Connection;
use super::error::optional;
use super::format::{self, Settings};
use super::streams::{Stamp, Stream};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::message::Record;
use crate::options::{Access, TopicOptions};

/// How long a pull relies on the access that it last saw.
const ACCESS_LIFETIME: Duration = Duration::from_secs(1);
/// A machine that has lost data takes longer than this to answer again.
const SHORTEST_REBOOT: Duration = Duration::from_secs(5);
/// What a message leaves of the server's `max_payload`, for the headers that a replay adds.
const HEADROOM: usize = 512;

pub(super) struct Log {
    pub connection: Connection,
    pub token: String,
    pub stream: Stream,
    pub dead_letters: Stream,
    pub progress: Stream,
    /// One for each queue.
    pub subjects: Vec<Subject>,
    known: Mutex<Known>,
}

/// The stream's settings, as the server last gave them.
struct Known {
    as_of: Instant,
    /// How often the server has gone unheard for long enough to have rebooted.
    silences: u64,
    settings: Settings,
    /// Why nothing may be sent, if the server would confirm messages and then drop them.
    hazard: Option<Error>,
}

impl Known {
    async fn ask(stream: &Stream) -> Result<(Info, Self)> {
        let as_of = Instant::now();
        let info = stream.info().await?;
        let settings = Settings::of(
            &stream.name,
            info.config.description.as_deref(),
            info.config.max_message_size.into(),
        )?;
        let hazard = settings.check_lossless(&info.config).err();
        Ok((info, Self { as_of, silences: 0, settings, hazard }))
    }
}

impl Log {
    /// Looks at a topic that exists, and changes nothing.
    pub async fn find(connection: &Connection, token: String) -> Result<Self> {
        let named = |name| Stream::named(&connection.jetstream, name);
        let stream = named(format::stream_name(&token)).await?;
        let (_, known) = Known::ask(&stream).await?;
        Ok(Self {
            connection: connection.clone(),
            stream,
            dead_letters: named(format::dead_stream_name(&token)).await?,
            progress: named(format::progress_stream_name(&token)).await?,
            subjects: (0..known.settings.queues)
                .map(|queue| format::subject(&token, queue).into())
                .collect(),
            token,
            known: Mutex::new(known),
        })
    }

    /// Makes a topic, or brings the one that exists to the current format and these options.
    pub async fn open(
        connection: Connection,
        token: String,
        options: Option<TopicOptions>,
    ) -> Result<Self> {
        let Some(log) = optional(Self::find(&connection, token.clone()).await)? else {
            create(&connection, &token, options.unwrap_or_default()).await?;
            return Self::find(&connection, token).await;
        };
        log.update(|settings, config| {
            if let Some(options) = options {
                options.check_queues(settings.queues)?;
                configure(settings, config, options);
            }
            Ok(())
        })
        .await?;
        Ok(log)
    }

    pub async fn update(
        &self,
        change: impl FnOnce(&mut Settings, &mut Value) -> Result<()>,
    ) -> Result<()> {
        let update = |config: &mut Value| {
            let size_limit = config["max_msg_size"].as_i64().unwrap_or(-1);
            let mut settings =
                Settings::of(&self.stream.name, config["description"].as_str(), size_limit)?;
            change(&mut settings, config)?;
            settings.apply_to(config);
            Ok(())
        };
        self.stream.update(update).await?;
        self.describe().await.map(drop)
    }

    /// Makes the streams that groups need, with as many replicas as the log.
    pub async fn ensure_side_streams(&self) -> Result<()> {
        let replicas = self.describe().await?.0.config.num_replicas;
        let config = json!({ "num_replicas": replicas });
        self.dead_letters.ensure(format::dead_subject(&self.token, "*"), config).await?;
        let config = json!({ "num_replicas": replicas, "max_msgs_per_subject": 1 });
        self.progress.ensure(format::progress_subject(&self.token, "*", '*'), config).await
    }

    /// Asks the server for the stream's state and settings.
    pub async fn describe(&self) -> Result<(Info, Settings)> {
        let (info, news) = Known::ask(&self.stream).await?;
        let (settings, mut known) = (news.settings, self.known.lock().unwrap());
        if news.as_of >= known.as_of {
            let silences = known.silences + u64::from(known.as_of.elapsed() >= SHORTEST_REBOOT);
            *known = Known { silences, ..news };
        }
        Ok((info, settings))
    }

    /// A number that changes if the server may have restarted, or `None` if there is no telling.
    /// A restart shows as a new connection, or behind a leaf node or in a cluster as a silence.
    pub fn epoch(&self) -> Option<u64> {
        let known = self.known.lock().unwrap();
        let connections = self.connection.client.statistics().connects.load(Relaxed);
        (known.as_of.elapsed() < SHORTEST_REBOOT).then_some(connections + known.silences)
    }

    /// The settings as they were last seen.
    pub fn settings(&self) -> Settings {
        self.known.lock().unwrap().settings
    }

    /// The server has no write-only streams, so each reader checks for itself.
    pub async fn check_read(&self) -> Result<()> {
        let is_recent = self.known.lock().unwrap().as_of.elapsed() < ACCESS_LIFETIME;
        if is_recent && self.settings().access.check_read().is_ok() {
            return Ok(());
        }
        self.describe().await?.1.access.check_read()
    }

    /// Refuses a message of this size, headers included, unless it could be kept and replayed.
    pub fn check_send(&self, size: usize) -> Result<()> {
        let known = self.known.lock().unwrap();
        // The stream would take a message for a queue that it lacks, and no group would see it.
        ensure(
            known.settings.queues as usize == self.subjects.len(),
            ErrorKind::NotFound,
            "the topic was deleted, and made anew with another number of queues; open it again",
        )?;
        let limit = self.connection.client.max_payload().saturating_sub(HEADROOM);
        let limit = limit.min(known.settings.size_limit.unwrap_or(usize::MAX));
        ensure(
            size <= limit,
            ErrorKind::TooLarge,
            format_args!(
                "the message has {size} bytes with its headers, and this server's limit is {limit}"
            ),
        )?;
        known.hazard.clone().map_or(Ok(()), Err)
    }

    /// The stamp of the first message in any queue at or after an offset.
    pub async fn stamp_from(&self, offset: u64) -> Result<Option<Stamp>> {
        let found = self.stream.first_on(&format::subject(&self.token, '*'), offset).await?;
        Ok(found.map(|message| message.time.unix_timestamp_nanos()))
    }

    pub async fn read(&self, mut from: u64, max: usize) -> Result<Vec<Record>> {
        self.check_read().await?;
        let (all_queues, mut records) = (format::subject(&self.token, '*'), Vec::new());
        while records.len() < max
            && let Some(found) = self.stream.first_on(&all_queues, from).await?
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

    /// The log goes last, so that a deletion that is cut short shows, and can be repeated.
    pub async fn delete(&self) -> Result<()> {
        self.dead_letters.delete().await?;
        self.progress.delete().await?;
        self.stream.delete().await
    }
}

async fn create(connection: &Connection, token: &str, options: TopicOptions) -> Result<()> {
    let stream = Stream::named(&connection.jetstream, format::stream_name(token)).await?;
    let with_replicas = |replicas: usize| {
        let mut settings = Settings::new(options.queues, Access::ReadWrite);
        let mut config = json!({ "num_replicas": replicas });
        configure(&mut settings, &mut config, options);
        settings.apply_to(&mut config);
        stream.create(format::subject(token, '*'), config)
    };
    // Only JetStream knows whether it is clustered. The server that we are connected to may be a
    // leaf node, which has a cluster's name either way.
    match with_replicas(3).await {
        Err(error) if error.kind() == ErrorKind::Unsupported => with_replicas(1).await,
        created => created,
    }
}

fn configure(settings: &mut Settings, config: &mut Value, options: TopicOptions) {
    let (keep, drops_unacknowledged) = options.retention.parts();
    settings.keep = keep;
    config["max_age"] = json!(if drops_unacknowledged { keep.as_nanos() as u64 } else { 0 });
    config["duplicate_window"] = json!(options.window().as_nanos() as u64);
    if let Some(replicas) = options.replicas {
        config["num_replicas"] = replicas.into();
    }
}
