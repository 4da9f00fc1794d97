//! The loop itself: it runs what the queues pick, in slices, and rests in the pump between them.

mod level;
mod mock;
mod observers;
mod options;
mod run;
mod run_loop;
mod slice;
mod spin;
mod state;
mod values;

#[cfg(feature = "testing")]
pub(crate) use mock::MockTime;
pub use observers::{Observer, Subscription};
pub use options::LoopOptions;
pub use run_loop::{QuitHandle, RunLoop};
pub(crate) use state::Core;
