//! Opening a store, and choosing its engine.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::engine::StoreEngine;
use crate::error::{Error, ErrorKind, HandlerError};
use crate::isolation::InFlight;
use crate::options::{TopicOptions, check_name};
use crate::pending::Pending;
use crate::room::Unconfirmed;
use crate::sqlite::{self, Location};
use crate::status::TopicStatus;
use crate::topic::Topic;

/// A SQLite file or a NATS account that holds topics. Clones share one connection and one thread.
///
/// The thread ends when the store is [closed](Self::close), or when everything that came from it
/// has been dropped.
#[derive(Clone)]
pub struct Store {
    engine: Arc<dyn StoreEngine>,
    unconfirmed: Unconfirmed,
    in_flight: InFlight,
}

impl Store {
    /// Opens the SQLite file at a path, making it if need be, or connects to the NATS servers at
    /// a `nats://` or `tls://` URL (several, with commas between them).
    ///
    /// A URL needs the `nats` feature, and may carry `user:password@` or `token@`.
    pub fn open(location: impl AsRef<Path>) -> Pending<Self> {
        Self::open_at(location.as_ref(), false)
    }

    /// Like [`open`](Self::open), but where that refuses a SQLite database of your own, this adds
    /// the store's tables to it. [`Topic::send_in`] can then commit with your own writes.
    ///
    /// It switches the database to WAL mode. Your tables, `user_version` and `application_id` stay
    /// as they are.
    pub fn open_in_database(path: impl AsRef<Path>) -> Pending<Self> {
        Self::open_at(path.as_ref(), true)
    }

    fn open_at(path: &Path, is_apps_own: bool) -> Pending<Self> {
        let text = path.to_string_lossy();
        let refuse = |kind, text| Pending::ready(Err(Error::new(kind, text)));
        // A URL is never echoed, nor taken for a file's name: it may hold a password.
        match text.split_once("://") {
            Some(_) if is_apps_own => {
                refuse(ErrorKind::Invalid, "a database has a path, not a URL")
            }
            #[cfg(feature = "nats")]
            Some(("nats" | "tls", _)) => Self::open_nats(&text, async_nats::ConnectOptions::new()),
            #[cfg(not(feature = "nats"))]
            Some(("nats" | "tls", _)) => refuse(
                ErrorKind::Unsupported,
                "a NATS store needs message-loop-durable's `nats` feature",
            ),
            Some(_) => refuse(ErrorKind::Invalid, "a store's URL starts with nats:// or tls://"),
            None => {
                sqlite::open(Location::File { path: path.to_owned(), is_apps_own }).map(Self::on)
            }
        }
    }

    /// Makes a store for express messages: SQLite in memory, gone when it closes.
    pub fn in_memory() -> Pending<Self> {
        sqlite::open(Location::Memory).map(Self::on)
    }

    /// Connects to NATS with your own credentials, certificates or other options.
    #[cfg(feature = "nats")]
    pub fn open_nats(url: &str, options: async_nats::ConnectOptions) -> Pending<Self> {
        crate::nats::open(url, options).map(Self::on)
    }

    fn on(engine: Arc<dyn StoreEngine>) -> Self {
        Self { engine, unconfirmed: Unconfirmed::default(), in_flight: InFlight::default() }
    }

    /// Opens a topic as it is, or makes it with the default options. A name is any text of 1 to
    /// 64 bytes.
    pub fn topic(&self, name: &str) -> Pending<Topic> {
        self.open_topic(name, None)
    }

    /// Makes a topic with these options, or gives them to the one that exists. A different number
    /// of queues is refused.
    pub fn topic_with(&self, name: &str, options: TopicOptions) -> Pending<Topic> {
        self.open_topic(name, Some(options))
    }

    fn open_topic(&self, name: &str, options: Option<TopicOptions>) -> Pending<Topic> {
        Pending::checked(|| {
            check_name(name)?;
            options.unwrap_or_default().check()?;
            let opened = self.engine.topic(name, options);
            let (name, unconfirmed) = (name.to_owned(), self.unconfirmed.clone());
            let in_flight = self.in_flight.clone();
            Ok(opened.map(|engine| Topic::new(name, engine, unconfirmed, in_flight)))
        })
    }

    /// Lists the topics and their groups by name, with what each holds. It joins no group.
    pub fn status(&self) -> Pending<Vec<TopicStatus>> {
        self.engine.status().map(|mut topics| {
            topics.sort_by(|a, b| a.name.cmp(&b.name));
            topics.iter_mut().for_each(|topic| topic.groups.sort_by(|a, b| a.name.cmp(&b.name)));
            topics
        })
    }

    /// Deletes a topic, for every process, with its messages, groups and dead letters.
    pub fn delete_topic(&self, name: &str) -> Pending<()> {
        Pending::checked(|| check_name(name).map(|()| self.engine.delete_topic(name)))
    }

    /// Copies the whole store, your tables included, to a new file that [`open`](Self::open) reads.
    /// The copy has all that was accepted before the call, and the store works on meanwhile.
    ///
    /// The file appears only once it is complete and synced. A path that exists is refused, and so
    /// is a NATS store.
    pub fn backup(&self, path: impl AsRef<Path>) -> Pending<()> {
        self.engine.backup(path.as_ref().to_owned())
    }

    /// Runs your own statements on the SQLite file, atomically, on the store's thread. Use it to
    /// make and read the tables that [`Delivery::write_with_ack`](crate::Delivery::write_with_ack)
    /// writes to. NATS refuses.
    ///
    /// Transactions, pragmas, attachments, new `ml_` tables and changes to the store's are refused.
    pub fn sql<T: Send + 'static>(
        &self,
        statements: impl FnOnce(&rusqlite::Connection) -> Result<T, HandlerError> + Send + 'static,
    ) -> Pending<T> {
        let (keep, kept) = crossbeam_channel::bounded(1);
        let committed = self.engine.sql(Box::new(move |connection| {
            let _ = keep.send(statements(connection)?);
            Ok(())
        }));
        committed.map(move |()| kept.try_recv().expect("statements that committed have run"))
    }

    /// Finishes the work that was accepted, then closes the store for all its clones. Waiting
    /// pulls and later operations get [`ErrorKind::Closed`].
    ///
    /// It gives an error, and still closes, if the store was found damaged or moved.
    pub fn close(&self) -> Pending<()> {
        self.engine.close()
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}
