//! Results that come back from another loop, and work that is tied to an owner.

mod calls;
#[path = "../common/mod.rs"]
mod common;
mod groups;
mod owners;
mod replies;
mod thread_bound;
mod traits;
