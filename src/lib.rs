//! Threads that own their state and post tasks to each other: Chromium's `MessageLoop` and
//! Android's `Looper`, for Rust.
//!
//! ```
//! use message_loop::{MessageLoop, RunLoop, Thread};
//!
//! let main = MessageLoop::new();
//! let worker = Thread::spawn("worker")?;
//!
//! let (runner, run) = (main.task_runner(), RunLoop::new());
//! let quit = run.quit_handle();
//! worker.task_runner().post_task(move || {
//!     println!("on the worker");
//!     runner.post_task(move || quit.quit()).unwrap();
//! })?;
//! run.run()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Give a thread a loop | [`Thread`], or [`MessageLoop`] with [`RunLoop`] |
//! | Use every core | [`ThreadPool`], [`PoolRunner`] |
//! | Keep tasks in order, and pause or close them as a unit | [`Sequence`] |
//! | Post tasks | [`TaskRunner`], [`LocalRunner`], [`TypedRunner`], and [`TaskBuilder`] for options |
//! | Get a result back | [`TaskBuilder::reply`], [`TaskBuilder::reply_on`], [`TaskBuilder::call`] |
//! | Tie work to an object | [`TaskGroup`], [`TaskRunner::task_for`], [`ThreadBound`], [`SequenceBound`] |
//! | Send messages | [`Handler`], [`ChannelSender`] |
//! | Pace work | [`Timer`], [`Barrier`], [`LocalRunner::on_idle`] |
//! | Run futures | [`TaskRunner::spawn`], [`LocalRunner::spawn_local`], [`LocalRunner::block_on`], [`sleep`] |
//! | Shut down | [`Thread::stop`], [`OnStop`], [`StopGuard`] |
//! | Find what is slow or stuck | [`LoopOptions`], [`Statistics`], [`Watchdog`], [`Observer`] |
//! | Flush a buffer before the loop sleeps | [`LocalRunner::around_sleep`] |
//! | Run inside a toolkit or a host | [`DispatcherPump`], [`HostLoop`] |
//! | Sleep in something else | [`Pump`], [`Pacer`], [`EventSource`] |
//!
//! The `testing` feature adds mock time, and the conformance suite for pumps. `docs/contract.md`, in
//! the package, states every promise about order, nesting, quitting and panics.

mod backlog;
mod barrier;
mod bound;
mod channel;
mod collections;
mod diagnostics;
mod error;
mod future;
mod group;
mod handler;
mod host;
#[cfg(all(test, message_loop_loom))]
mod interleavings;
mod message_loop;
mod pump;
mod queue;
mod reply;
mod runner;
mod runtime;
mod sequence;
mod stop;
mod sync;
mod task;
#[cfg(feature = "testing")]
pub mod testing;
mod thread;
mod thread_pool;
mod time;
mod timer;
mod unwind;

pub use barrier::Barrier;
pub use bound::{SequenceBound, ThreadBound};
pub use channel::{ChannelSender, SendError};
pub use diagnostics::{Hang, SiteStatistics, SlowTask, Statistics, TaskBacktrace, Watchdog};
pub use error::{PostError, RunError, StopError, TaskError, TaskPanic, WaitError};
pub use future::{JoinHandle, RepeatingTask, Sleep, TimedOut, sleep, sleep_until, timeout};
pub use group::{CancelToken, TaskGroup};
pub use handler::{Handler, MessageBuilder};
pub use host::HostLoop;
pub use message_loop::MessageLoop;
pub use pump::{
    DefaultPump, DispatcherPump, Driver, EventSource, NextWork, Pacer, Pump, PumpWaker, Wait,
};
pub use queue::{PendingReason, PendingTask, PendingTasks};
pub use reply::{ReplyBuilder, ReplyHandle};
pub use runner::{
    AnyRunner, LocalRunner, LocalTaskHandle, TaskBuilder, TaskHandle, TaskRunner, TypedLocalRunner,
    TypedRunner,
};
pub use runtime::{LoopOptions, Observer, QuitHandle, RunLoop, Subscription};
pub use sequence::{PauseGuard, Sequence};
pub use stop::{OnStop, StopGuard};
pub use task::Priority;
pub use thread::{Thread, ThreadBuilder, ThreadPriority};
pub use thread_pool::{PoolRunner, ThreadPool, ThreadPoolBuilder};
pub use timer::Timer;

/// Runs the code in the manual.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/diagnostics.md")]
#[doc = include_str!("../docs/testing-with-mock-time.md")]
#[doc = include_str!("../docs/threads-and-sequences.md")]
#[doc = include_str!("../docs/writing-a-pump.md")]
struct Manual;
