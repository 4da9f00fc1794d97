//! Tools for tests, behind the `testing` feature.

mod conformance;
mod mock_clock;

pub use conformance::{check_hosted_loop, check_pump};
pub use mock_clock::MockClock;
