//! The vocabulary on top of posting. The loop knows nothing of these.

mod barrier;
mod channel;
mod error;
mod exclusive;
mod future;
mod group;
mod handler;
mod idle;
mod owner;
mod reply;
mod store;
mod thread_bound;
mod timer;

pub use barrier::Barrier;
pub use channel::ChannelSender;
pub use error::{SendError, TaskError, TimedOut, WaitError};
pub use future::{JoinHandle, Sleep, sleep, sleep_until, timeout};
pub use group::{CancelToken, TaskGroup};
pub use handler::{Handler, MessageBuilder};
pub use reply::{ReplyBuilder, ReplyHandle};
pub use thread_bound::ThreadBound;
pub use timer::Timer;
