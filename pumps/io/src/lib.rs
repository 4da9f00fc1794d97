#![doc = include_str!("../README.md")]

mod alarm;
mod budget;
pub mod fs;
#[cfg(feature = "hyper")]
pub mod hyper;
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

pub use mio::{self, net};
pub use pump::IoPump;
pub use ready::{Interest, Ready};
pub use stream::Async;
pub use turn::Turn;
#[cfg(unix)]
pub use unix::{ChildWatch, Fd, SignalWatch, signal};
pub use watch::Watch;
