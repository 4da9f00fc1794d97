//! Places for stores, and shorthands.

use std::any::Any;
use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use message_loop_durable::*;
use tempfile::TempDir;

/// Longer than anything should take, even on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);
pub const NOW: Duration = Duration::ZERO;
pub const SHORT_LEASE: Duration = Duration::from_millis(100);

/// A fresh directory or server, and the location of a store in it.
pub struct Place {
    pub location: String,
    _owner: Box<dyn Any + Send + Sync>,
}

impl Place {
    pub fn sqlite() -> Self {
        let directory = TempDir::new().unwrap();
        let location = directory.path().join("store.db").to_str().unwrap().to_owned();
        Self { location, _owner: Box::new(directory) }
    }

    #[cfg(feature = "nats")]
    pub fn nats() -> Self {
        Self::on(crate::nats_server::NatsServer::start(""))
    }

    #[cfg(feature = "nats")]
    pub fn on(server: crate::nats_server::NatsServer) -> Self {
        Self { location: server.url.clone(), _owner: Box::new(server) }
    }

    pub fn is_nats(&self) -> bool {
        self.location.starts_with("nats://")
    }

    /// Opens the store anew, as another process would.
    pub fn open(&self) -> Store {
        Store::open(&self.location).ok()
    }

    /// A connection to the SQLite file, as some other program would have.
    pub fn db(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(&self.location).unwrap()
    }

    /// The SQLite file, and whatever lies beside it.
    pub fn files(&self) -> Vec<PathBuf> {
        let folder = Path::new(&self.location).parent().unwrap();
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    /// Steps the wall clock, as far as a SQLite store can tell, by making all its times earlier.
    pub fn pass_time(&self, time: Duration) {
        let ms = time.as_millis();
        let shift = format!(
            "BEGIN IMMEDIATE;
             UPDATE ml_messages SET stored_at = stored_at - {ms};
             UPDATE ml_expiries SET expires = expires - {ms};
             UPDATE ml_ids SET expires = expires - {ms};
             UPDATE ml_delayed SET due = due - {ms};
             UPDATE ml_heads SET due = due - {ms} WHERE due > 0;
             UPDATE ml_clock SET latest = latest - {ms};
             COMMIT"
        );
        self.db().execute_batch(&shift).unwrap();
    }

    pub fn topic(&self, queues: u32) -> Topic {
        self.open().topic_with("topic", TopicOptions::new().queues(queues)).ok()
    }
}

pub trait Outcome<T> {
    fn ok(self) -> T;
    fn refused(self) -> ErrorKind;
}

impl<T: Debug> Outcome<T> for Pending<T> {
    #[track_caller]
    fn ok(self) -> T {
        self.wait().unwrap()
    }

    #[track_caller]
    fn refused(self) -> ErrorKind {
        self.wait().unwrap_err().kind()
    }
}

/// Options under which a failed message comes back at once.
pub fn no_back_off() -> GroupOptions {
    GroupOptions::new().back_off(NOW, NOW)
}

pub fn send_all(topic: &Topic, messages: impl IntoIterator<Item = Message>) {
    let sends: Vec<_> = messages.into_iter().map(|message| topic.send(message)).collect();
    sends.into_iter().for_each(|send| assert!(!send.ok().duplicate));
}

/// Sends each word as a message.
pub fn send(topic: &Topic, words: &str) {
    send_all(topic, words.split(' ').map(Message::new));
}

pub fn text(message: &Message) -> String {
    String::from_utf8(message.body.clone()).unwrap()
}

/// The bodies that the topic has kept, with spaces between them.
pub fn kept(topic: &Topic) -> String {
    let records = topic.read(0, usize::MAX).ok();
    records.iter().map(|record| text(&record.message)).collect::<Vec<_>>().join(" ")
}

#[track_caller]
pub fn next(group: &Group) -> Delivery {
    group.pull(1, PATIENCE).ok().pop().expect("a message should have come")
}

/// Acknowledges everything, and returns the bodies with spaces between them.
pub fn drain(group: &Group) -> String {
    let mut bodies = Vec::new();
    eventually(|| {
        while let Some(delivery) = group.pull(1, NOW).ok().pop() {
            bodies.push(text(&delivery.message));
            delivery.ack().ok();
        }
        group.backlog().ok() == 0
    });
    bodies.join(" ")
}

/// Waits for something that a clock or another process brings about.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "it never came to hold");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The bodies of these deliveries, with spaces between them.
pub fn texts(deliveries: &[Delivery]) -> String {
    deliveries.iter().map(|delivery| text(&delivery.message)).collect::<Vec<_>>().join(" ")
}

/// The bodies of a group's dead letters, with spaces between them.
pub fn dead(group: &Group) -> String {
    let letters = group.dead_letters(0, usize::MAX).ok();
    letters.iter().map(|letter| text(&letter.message)).collect::<Vec<_>>().join(" ")
}

/// Talks to the server directly, as some other program would.
#[cfg(feature = "nats")]
pub fn directly<T>(url: &str, act: impl AsyncFnOnce(async_nats::jetstream::Context) -> T) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        act(async_nats::jetstream::new(async_nats::connect(url).await.unwrap())).await
    })
}

/// Tries until the server is back, or the cluster has the leaders that an operation needs.
#[cfg(feature = "nats")]
pub fn patiently<T>(start: impl Fn() -> Pending<T>) -> T {
    let mut result = None;
    eventually(|| {
        result = start().wait().inspect_err(|error| println!("{error}")).ok();
        result.is_some()
    });
    result.unwrap()
}
