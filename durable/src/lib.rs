#![doc = include_str!("../README.md")]

mod consume;
mod delivery;
mod engine;
mod error;
mod group;
mod message;
#[cfg(feature = "nats")]
mod nats;
mod options;
mod pending;
mod sqlite;
mod store;
mod topic;
mod trimmer;

#[cfg(feature = "nats")]
pub use async_nats;
pub use rusqlite;

pub use delivery::Delivery;
pub use error::{Error, ErrorKind, HandlerError};
pub use group::Group;
pub use message::{DeadLetter, Message, Receipt, Record};
pub use options::{Access, GroupOptions, Retention, TopicOptions};
pub use pending::Pending;
pub use store::Store;
pub use topic::Topic;
