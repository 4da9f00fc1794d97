//! Opening a store, and choosing its engine.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::engine::{StoreEngine, Unconfirmed};
use crate::error::{Error, ErrorKind, HandlerError};
use crate::options::{TopicOptions, check_name};
use crate::pending::Pending;
use crate::sqlite;
use crate::topic::Topic;

/// A SQLite file or a NATS account that holds topics. Clones share one connection and one thread.
///
/// The thread ends when the store is [closed](Self::close), or when everything that came from it
/// has been dropped.
#[derive(Clone)]
pub struct Store {
    engine: Arc<dyn StoreEngine>,
    unconfirmed: Unconfirmed,
}

impl Store {
    /// Opens the SQLite file at a path, making it if need be, or connects to the NATS servers at
    /// a `nats://` or `tls://` URL (several, with commas between them).
    ///
    /// A URL needs the `nats` feature, and may carry `user:password@` or `token@`.
    pub fn open(location: impl AsRef<Path>) -> Pending<Self> {
        let path = location.as_ref();
        let text = path.to_string_lossy();
        let refuse = |kind, text| Pending::ready(Err(Error::new(kind, text)));
        // A URL is never echoed, nor taken for a file's name: it may hold a password.
        match text.split_once("://") {
            #[cfg(feature = "nats")]
            Some(("nats" | "tls", _)) => Self::open_nats(&text, async_nats::ConnectOptions::new()),
            #[cfg(not(feature = "nats"))]
            Some(("nats" | "tls", _)) => refuse(
                ErrorKind::Unsupported,
                "a NATS store needs message-loop-durable's `nats` feature",
            ),
            Some(_) => refuse(ErrorKind::Invalid, "a store's URL starts with nats:// or tls://"),
            None => sqlite::open(Some(path.to_owned())).map(Self::on),
        }
    }

    /// Makes a store for express messages: SQLite in memory, gone when it closes.
    pub fn in_memory() -> Pending<Self> {
        sqlite::open(None).map(Self::on)
    }

    /// Connects to NATS with your own credentials, certificates or other options.
    #[cfg(feature = "nats")]
    pub fn open_nats(url: &str, options: async_nats::ConnectOptions) -> Pending<Self> {
        crate::nats::open(url, options).map(Self::on)
    }

    fn on(engine: Arc<dyn StoreEngine>) -> Self {
        Self { engine, unconfirmed: Unconfirmed::default() }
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
            Ok(opened.map(|engine| Topic::new(name, engine, unconfirmed)))
        })
    }

    /// Runs your own statements on the SQLite file, atomically, on the store's thread. Use it to
    /// make and read the tables that [`Delivery::write_with_ack`](crate::Delivery::write_with_ack)
    /// writes to. NATS refuses.
    ///
    /// Transactions, pragmas, attachments and changes to the store's `ml_` tables are refused.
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
    pub fn close(&self) -> Pending<()> {
        self.engine.close()
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}
