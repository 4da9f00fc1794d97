//! Futures on a loop. Each poll is a task.

mod block_on;
mod join;
mod sleep;
mod spawn;
mod supervised;

pub use join::JoinHandle;
pub use sleep::{Sleep, sleep, sleep_until, timeout};
pub(super) use spawn::prepare_call;
