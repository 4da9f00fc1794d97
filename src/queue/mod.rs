//! Where tasks wait, and which one is next.
//!
//! [`IncomingQueue`] is what any thread may touch. [`WorkQueue`] belongs to the loop's thread.
//! Nothing here runs user code while it holds a lock or a borrow.

mod incoming;
mod pending;
mod work;

pub(crate) use incoming::{
    CancelableQueue, IncomingQueue, Item, ItemId, Items, Owned, Shutdown, Start, Tag,
};
pub use pending::{PendingReason, PendingTask, PendingTasks};
pub(crate) use work::{Gate, NO_LIMIT, Next, Notifier, Pick, RunLevel, Running, Source, WorkQueue};
