//! Futures on a loop. Each poll is a task.

mod block_on;
mod call;
mod join;
mod promise;
mod sleep;
mod spawn;
mod spawned;

pub use join::JoinHandle;
pub(crate) use promise::Promise;
pub use sleep::{Sleep, TimedOut, sleep, sleep_until, timeout};
