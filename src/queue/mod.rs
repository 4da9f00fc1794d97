//! Where tasks wait, and which one is next.
//!
//! [`IncomingQueue`] is what any thread may touch. [`WorkQueue`] belongs to the loop's thread.
//! Nothing here runs user code while it holds a lock or a borrow.

mod attention;
mod deadlines;
mod incoming;
mod lane;

mod pending;
mod sequence;
mod slots;
mod work;

pub(crate) use attention::{News, Signal};
pub(crate) use incoming::{IncomingQueue, Shutdown};
pub(crate) use lane::Next;
pub use pending::{PendingReason, PendingTask, PendingTasks};
pub(crate) use work::{NO_LIMIT, WorkQueue};

/// Keeps a path that is off by default out of the code that every post inlines. Give it a `move`
/// closure: what that borrows must be spilled to memory on the common path too.
#[cold]
#[inline(never)]
fn rarely<R>(path: impl FnOnce() -> R) -> R {
    path()
}
