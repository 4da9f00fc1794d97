//! Tools for tests, behind the `testing` feature.

mod conformance;

pub use conformance::{check_hosted_loop, check_pump};
