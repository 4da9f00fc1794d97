#![doc = include_str!("../README.md")]

mod attempts;
mod consume;
mod delivery;
mod engine;
mod error;
mod group;
mod isolation;
mod message;
#[cfg(feature = "nats")]
mod nats;
mod options;
mod pending;
mod room;
mod sqlite;
mod status;
mod store;
mod topic;

#[cfg(feature = "nats")]
pub use async_nats;
pub use rusqlite;

pub use delivery::{Delivery, Verdict};
pub use error::{Error, ErrorKind, HandlerError};
pub use group::Group;
pub use message::{DeadLetter, Message, Receipt, Record};
pub use options::{Access, GroupOptions, Order, Retention, TopicOptions};
pub use pending::Pending;
pub use status::{GroupStatus, TopicStatus};
pub use store::Store;
pub use topic::Topic;
