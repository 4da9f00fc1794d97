//! The vocabulary on top of posting. The loop knows nothing of these.

mod barrier;
mod idle;

pub use barrier::Barrier;
