//! What only Unix has: plain descriptors, signals and child processes.

mod child;
mod fd;
mod signal_pipe;
mod signals;

pub use child::ChildWatch;
pub use fd::Fd;
pub use signal_hook::consts::signal;
pub(crate) use signal_pipe::SignalPipe;
pub use signals::SignalWatch;
