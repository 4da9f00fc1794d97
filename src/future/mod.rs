//! Futures on a loop. Each poll is a task.

mod block_on;
mod call;
mod join;
mod pooled;
mod promise;
mod repeating;
mod sleep;
mod spawn;
mod spawned;

pub use join::JoinHandle;
pub(crate) use promise::{Promise, Work};
pub use repeating::RepeatingTask;
pub use sleep::{Sleep, TimedOut, sleep, sleep_until, timeout};
