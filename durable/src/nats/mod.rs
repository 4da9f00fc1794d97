//! The NATS JetStream engine.
//!
//! A topic is a stream with a subject for each queue. A group is one durable consumer for each
//! queue, which allows one unacknowledged message: that is what keeps the order through retries.

mod claim;
mod confirmation;
mod connection;
mod dead_letters;
mod format;
mod member;
mod retention;
mod schedule;
mod sending;
mod topic;

use std::sync::Arc;

use async_nats::jetstream::{self, ErrorCode};

use self::connection::Connection;
pub(crate) use self::connection::open;
use self::topic::NatsTopic;
use crate::engine::{Sql, StoreEngine, TopicEngine};
use crate::error::{Error, ErrorKind};
use crate::options::TopicOptions;
use crate::pending::Pending;

impl StoreEngine for Connection {
    fn topic(&self, name: &str, options: Option<TopicOptions>) -> Pending<Arc<dyn TopicEngine>> {
        let opening = NatsTopic::open(self.clone(), format::token(name), options);
        self.run(opening).map(|topic| Arc::new(topic) as _)
    }

    fn sql(&self, _: Sql) -> Pending<()> {
        Pending::ready(Err(no_sql()))
    }

    fn close(&self) -> Pending<()> {
        Connection::close(self)
    }
}

fn no_sql() -> Error {
    Error::new(ErrorKind::Unsupported, "your own SQL needs a SQLite store, and this one is NATS")
}

/// The server's own refusal, if that is what lies behind an error.
fn refusal(error: &(dyn std::error::Error + 'static)) -> Option<ErrorCode> {
    let mut causes = std::iter::successors(Some(error), |error| error.source());
    causes.find_map(|cause| cause.downcast_ref::<jetstream::Error>().map(|e| e.error_code()))
}

fn nats_error(error: impl Into<async_nats::Error>) -> Error {
    let error = error.into();
    let kind = match refusal(&*error) {
        Some(ErrorCode::INSUFFICIENT_RESOURCES | ErrorCode::ACCOUNT_RESOURCES_EXCEEDED) => {
            ErrorKind::StorageFull
        }
        _ => ErrorKind::Engine,
    };
    Error::new(kind, format_args!("NATS failed: {error}"))
}
