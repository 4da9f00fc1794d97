//! Containers that know nothing of tasks. Each gives its memory back as it empties.

mod fifo;
mod id_map;
pub(crate) mod mpsc;
mod stack;
mod table;

pub(crate) use fifo::Fifo;
pub(crate) use id_map::IdMap;
pub(crate) use stack::Stack;
pub(crate) use table::{Key, Table};
