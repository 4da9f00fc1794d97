//! Stopping a panic.

use std::any::Any;
use std::mem;
use std::panic::{self, AssertUnwindSafe};

/// Runs `code`, and returns its panic as an error.
///
/// Unwind safety holds because the library is never half-way through a change when it calls out.
#[inline]
pub(crate) fn try_call<R>(code: impl FnOnce() -> R) -> Result<R, Box<dyn Any + Send>> {
    panic::catch_unwind(AssertUnwindSafe(code))
}

/// Runs code whose panic is no task's, such as a `tracing` subscriber or a report. The panic hook
/// has shown the panic, and it goes no further.
pub(crate) fn ignore_panic<R>(code: impl FnOnce() -> R) -> Option<R> {
    // Even a payload's destructor can panic.
    try_call(code).map_err(|payload| try_call(|| drop(payload)).map_err(mem::forget)).ok()
}
