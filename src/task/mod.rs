//! How a task is stored: its header, and its closure with the type erased.

mod arena;
mod closure;
mod header;

pub(crate) use arena::Arena;
pub(crate) use closure::{Closure, Local, Sendable};
pub use header::Priority;
pub(crate) use header::{Flag, Header, Origin, Place};

/// A task in a queue. `Kind` says whether it may cross threads.
pub(crate) struct Task<Kind> {
    pub(crate) header: Header,
    pub(crate) closure: Closure<Kind>,
}
