#![doc = include_str!("../README.md")]

mod alarm;
mod blocking;
mod budget;
mod cancel_on_drop;
mod error;
pub mod fs;
mod guest;
#[cfg(feature = "hyper")]
pub mod hyper;
mod poll_thread;
mod pump;
mod reactor;
mod ready;
mod registration;
mod stream;
mod turn;
#[cfg(unix)]
mod unix;
mod watch;
mod watcher;
mod watcher_set;
#[cfg(all(unix, feature = "wayland"))]
pub mod wayland;

pub use self::blocking::run_blocking;
pub use mio::{self, net};
pub use pump::IoPump;
pub use reactor::Reactor;
pub use ready::{Interest, Ready};
pub use stream::Async;
pub use turn::Turn;
#[cfg(unix)]
pub use unix::{ChildWatch, Fd, SignalWatch, signal};
pub use watch::Watch;
