//! A timer for pumps whose own sleep is too coarse, or is not theirs to end.
//!
//! Each platform's `Alarm` calls a function on another thread, once, after the delay that was last
//! given to its `set`. Dropping it waits for a call that is under way.

#[cfg_attr(windows, path = "windows.rs")]
#[cfg_attr(not(windows), path = "thread.rs")]
mod alarm;

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use self::alarm::Alarm;
use super::PumpWaker;
use crate::unwind::ignore_panic;

/// How long after a failed wake the next is tried.
const RETRY: Duration = Duration::from_millis(10);

/// Calls a waker at a deadline, from another thread.
///
/// On Windows, whose ordinary waits end on a tick of 15.6 ms, it is a high-resolution timer on the
/// system's thread pool. Elsewhere it has a thread, from the first deadline on. Once it is dropped,
/// the waker is not running and is never called again.
pub(crate) struct WakeTimer(Arc<Shared>);

struct Shared {
    waker: PumpWaker,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    deadline: Option<Instant>,
    /// Its function holds the `Shared`. Dropping the `WakeTimer` ends that cycle.
    alarm: Option<Alarm>,
}

impl WakeTimer {
    /// Makes a timer that is not set. If `waker` fails, it is called again every 10 ms until it
    /// works or the timer is set anew.
    pub(crate) fn new(waker: PumpWaker) -> Self {
        Self(Arc::new(Shared { waker, state: Mutex::default() }))
    }

    /// Replaces the deadline. `None` stops the timer. Repeating the deadline makes no system call.
    ///
    /// Returns false, and logs why, if the system refuses a timer or a thread.
    pub(crate) fn set(&self, deadline: Option<Instant>) -> bool {
        self.try_set(deadline)
            .map_err(|error| ignore_panic(|| tracing::error!(%error, "could not set a timer")))
            .is_ok()
    }

    fn try_set(&self, deadline: Option<Instant>) -> io::Result<()> {
        let mut state = self.0.lock();
        if state.deadline == deadline {
            return Ok(());
        }
        if state.alarm.is_none() {
            let shared = Arc::clone(&self.0);
            state.alarm = Some(Alarm::new(move || shared.expire())?);
        }
        state.set(deadline)
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs on the alarm's thread, where nobody could be told of an error.
    fn expire(&self) {
        let mut state = self.lock();
        if state.deadline.take_if(|deadline| *deadline <= Instant::now()).is_none() {
            // The deadline has just been moved, or the alarm's clock is ahead of `Instant`.
            let deadline = state.deadline;
            return drop(state.set(deadline));
        }
        drop(state);
        if self.waker.wake_without_unwinding().is_err() {
            let mut state = self.lock();
            let retry = Instant::now() + RETRY;
            let deadline = state.deadline.map_or(retry, |deadline| deadline.min(retry));
            drop(state.set(Some(deadline)));
        }
    }
}

impl State {
    fn set(&mut self, deadline: Option<Instant>) -> io::Result<()> {
        let delay = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        self.alarm.as_ref().map_or(Ok(()), |alarm| alarm.set(delay))?;
        self.deadline = deadline;
        Ok(())
    }
}

impl Drop for WakeTimer {
    fn drop(&mut self) {
        // Unlock first: the alarm waits for `expire`, which locks.
        let state = std::mem::take(&mut *self.0.lock());
        drop(state);
    }
}
