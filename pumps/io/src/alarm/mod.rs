//! Ending a sleep at a deadline.
//!
//! Each platform's `Alarm` has the same methods:
//! - `timeout_for` prepares a sleep, and gives the timeout for mio;
//! - `set` makes the pump's descriptor readable at a deadline, for another event loop that
//!   watches it;
//! - `note_expired` notes that the alarm's event was fetched.

#[cfg_attr(any(target_os = "linux", target_os = "android"), path = "timerfd.rs")]
#[cfg_attr(target_vendor = "apple", path = "kqueue.rs")]
#[cfg_attr(
    not(any(target_os = "linux", target_os = "android", target_vendor = "apple")),
    path = "timeout.rs"
)]
mod platform;

use std::time::{Duration, Instant};

pub(crate) use platform::Alarm;

/// Some systems refuse or wrap a very long timeout. The loop reads the clock after every sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 60 * 60);

fn time_until(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now()).min(LONGEST_SLEEP)
}
