//! Threads that own their state and post tasks to each other.

mod diagnostics;
mod error;
mod message_loop;
mod pump;
mod queue;
mod runner;
mod runtime;
mod sync;
mod table;
mod task;
#[cfg(feature = "testing")]
pub mod testing;
mod thread;
mod time;
mod tools;

pub use diagnostics::{Hang, SiteStatistics, SlowTask, Statistics, TaskBacktrace, Watchdog};
pub use error::{PostError, RunError, TaskPanic};
pub use message_loop::MessageLoop;
pub use pump::{DefaultPump, Driver, NextWork, Pump, PumpWaker, Wait};
pub use queue::{PendingTask, PendingTasks, WaitReason};
pub use runner::{
    LocalRunner, LocalTaskHandle, TaskBuilder, TaskHandle, TaskRunner, TypedLocalRunner,
    TypedRunner,
};
pub use runtime::{LoopOptions, Observer, QuitHandle, RunLoop, Subscription};
pub use task::Priority;
pub use thread::{Thread, ThreadBuilder};
pub use tools::{
    Barrier, CancelToken, ChannelSender, Handler, JoinHandle, MessageBuilder, ReplyBuilder,
    ReplyHandle, SendError, Sleep, TaskError, TaskGroup, ThreadBound, TimedOut, Timer, WaitError,
    sleep, sleep_until, timeout,
};
