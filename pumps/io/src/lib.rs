#![doc = include_str!("../README.md")]

mod alarm;
mod pump;
mod reactor;
mod ready;
mod registration;
mod watch;
mod watcher;

pub use mio::{self, net};
pub use pump::IoPump;
pub use ready::{Interest, Ready};
pub use watch::Watch;
