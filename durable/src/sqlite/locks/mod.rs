//! Locks that survive the application's reading or copying the store's files.
//!
//! SQLite uses POSIX locks, and closing any descriptor of a file cancels all that the process has
//! on it. Another process then takes itself for the only user, resets the shared memory, and
//! deletes the write-ahead log when it closes. Linux has locks that belong to one descriptor, so
//! there the store doubles SQLite's with those. Elsewhere the loss of the log is noticed, and
//! refused, by `Files::check_in_place`. Windows's locks belong to a handle to begin with.

use std::time::Duration;

#[cfg(any(target_os = "linux", target_os = "android"))]
mod linux;
#[cfg(any(target_os = "linux", target_os = "android"))]
pub(super) use linux::Locks;

#[cfg(not(any(target_os = "linux", target_os = "android")))]
pub(super) struct Locks;

#[cfg(not(any(target_os = "linux", target_os = "android")))]
impl Locks {
    pub fn take(_: &std::path::Path, _: &std::path::Path) -> std::io::Result<Self> {
        Ok(Self)
    }

    pub fn begin_writing(&self) -> std::io::Result<()> {
        Ok(())
    }

    pub fn end_writing(&self) {}

    pub fn release(&self) {}
}

/// Waits for another process for about 30 s. SQLite's own handler soon sleeps 100 ms at a time,
/// and would then rarely find the gap between a busy writer's transactions.
pub(super) fn wait_for_lock(tries: i32) -> bool {
    std::thread::sleep(Duration::from_millis(1));
    tries < 30_000
}
