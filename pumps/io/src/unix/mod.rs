//! What only Unix has: plain descriptors, signals and child processes.

mod access;
mod child;
mod child_exit;
mod descriptor;
mod fd;
mod select;
pub mod signal;
mod signal_handler;
mod signal_pipe;
mod signals;

#[cfg(feature = "wayland")]
pub(crate) use access::ensure_ready;
pub use child::ChildWatch;
pub(crate) use descriptor::Descriptor;
pub use fd::Fd;
pub(crate) use fd::{Downcast, downcast_for_last_registered};
pub(crate) use signal_pipe::SignalPipe;
pub use signals::SignalWatch;
