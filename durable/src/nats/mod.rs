//! The NATS JetStream engine.
//!
//! A topic is a stream with a subject for each queue. A group is one durable consumer for each
//! queue, which allows one unacknowledged message: that is what keeps the order through retries.
//! `cursor.rs` says how a group's place survives the server's crashes.

mod claim;
mod confirmation;
mod connection;
mod cursor;
mod dead_letters;
mod error;
mod format;
mod groups;
mod log;
mod mark;
mod member;
mod membership;
mod retention;
mod schedule;
mod sending;
mod streams;
mod topic;

use std::path::PathBuf;
use std::sync::Arc;

use async_nats::ConnectOptions;
use futures_util::TryStreamExt;

use self::connection::Connection;
use self::error::{nats_error, needs_sqlite, no_sql};
use self::log::Log;
use self::topic::NatsTopic;
use crate::engine::{Sql, StoreEngine, TopicEngine, spawn_store};
use crate::error::{ErrorKind, Result};
use crate::options::TopicOptions;
use crate::pending::Pending;
use crate::status::TopicStatus;

pub(crate) fn open(url: &str, options: ConnectOptions) -> Pending<Arc<dyn StoreEngine>> {
    let url = url.to_owned();
    spawn_store(move || connection::connect(&url, options))
}

impl StoreEngine for Connection {
    fn topic(&self, name: &str, options: Option<TopicOptions>) -> Pending<Arc<dyn TopicEngine>> {
        let opening = Log::open(self.clone(), format::token(name), options);
        self.run(opening).map(|log| Arc::new(NatsTopic(Arc::new(log))) as _)
    }

    fn delete_topic(&self, name: &str) -> Pending<()> {
        let (connection, token) = (self.clone(), format::token(name));
        self.run(async move { Log::find(&connection, token).await?.delete().await })
    }

    fn status(&self) -> Pending<Vec<TopicStatus>> {
        self.run(status(self.clone()))
    }

    fn sql(&self, _: Sql) -> Pending<()> {
        Pending::ready(Err(no_sql()))
    }

    fn backup(&self, _: PathBuf) -> Pending<()> {
        Pending::ready(Err(needs_sqlite("a backup to a file")))
    }

    fn close(&self) -> Pending<()> {
        Connection::close(self)
    }
}

async fn status(connection: Connection) -> Result<Vec<TopicStatus>> {
    let streams: Vec<_> =
        connection.jetstream.stream_names().try_collect().await.map_err(nats_error)?;
    let mut topics = Vec::new();
    for stream in streams {
        let Some(token) = format::topic_of(&stream) else { continue };
        match Log::find(&connection, token.to_owned()).await {
            Err(error) if matches!(error.kind(), ErrorKind::Foreign | ErrorKind::NotFound) => {}
            log => topics.push(groups::status(&Arc::new(log?)).await?),
        }
    }
    Ok(topics)
}
