//! The loop itself: it runs what the queues pick, in slices, and rests in the pump between them.

mod event_sources;
mod idle;
mod locals;
mod mock;
mod nesting;
mod non_reentrant;
mod observers;
mod options;
mod panics;
mod run;
mod run_loop;
mod sleep;
mod sleep_hooks;
mod slice;
mod spin;
mod state;

pub(crate) use locals::LoopLocals;
#[cfg(feature = "testing")]
pub(crate) use mock::{MockLoop, MockTime};
pub(crate) use non_reentrant::NonReentrant;
pub use observers::{Observer, Subscription};
pub use options::LoopOptions;
pub(crate) use panics::{CatchOnDrop, catch, resume_in_destructor, watch_for_thread_exit};
pub use run_loop::{QuitHandle, RunLoop};
pub(crate) use slice::run_cancelable;
pub(crate) use spin::Spinner;
pub(crate) use state::Core;
