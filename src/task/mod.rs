//! How a task is stored: its header, its closure with the type erased, and queues of both.

mod closure;
mod header;
mod pool;
mod records;

pub(crate) use closure::{Closure, Fate, Holds, Local, Sendable};
pub use header::Priority;
pub(crate) use header::{Epoch, Flag, Header, Origin};
pub(crate) use pool::{Charge, Meter, Pool};
pub(crate) use records::{TaskQueue, Ticket};
