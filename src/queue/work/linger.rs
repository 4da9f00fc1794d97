//! Letting a stream of posts gather into batches.
//!
//! A loop that outruns its posters takes each post by itself, and every take pulls the queue's
//! cache lines away from them. Waiting a moment first makes the stream several times faster. It
//! would only slow an exchange of single posts, so the loop lingers only while that fills batches.

use std::time::Duration;

use crate::sync::{real_now, spin_loop};

const MOMENT: Duration = Duration::from_micros(1);

// Sizes of a batch. A small task is 32 bytes.
const MAY_BE_A_STREAM: usize = 64;
const WORTH_THE_WAIT: usize = 512;
const LARGE_ANYWAY: usize = 4096;

/// After each failure twice as many small batches must pass before the next try, up to this.
const MAX_BACKOFF: u32 = 1024;

pub(super) struct Linger {
    enabled: bool,
    is_planned: bool,
    doubt: u32,
    backoff: u32,
}

impl Linger {
    pub(super) fn new(enabled: bool) -> Self {
        Self { enabled, is_planned: false, doubt: 8, backoff: 8 }
    }

    /// Call when the loop has nothing left but to take the posts.
    #[inline]
    pub(super) fn before_take(&self) {
        if self.is_planned {
            let end = real_now() + MOMENT;
            while real_now() < end {
                spin_loop();
            }
        }
    }

    #[inline]
    pub(super) fn after_take(&mut self, bytes: usize) {
        if !self.is_planned {
            if (MAY_BE_A_STREAM..LARGE_ANYWAY).contains(&bytes) {
                self.doubt = self.doubt.saturating_sub(1);
                self.is_planned = self.enabled && self.doubt == 0;
            }
        } else if bytes < WORTH_THE_WAIT {
            (self.is_planned, self.doubt) = (false, self.backoff);
            self.backoff = MAX_BACKOFF.min(2 * self.backoff);
        } else {
            (self.is_planned, self.backoff) = (bytes < LARGE_ANYWAY, 1.max(self.backoff / 2));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 10,000 takes are put off, if a batch has these sizes without and with the wait.
    fn waits(enabled: bool, at_once: usize, after_waiting: usize) -> usize {
        let mut linger = Linger::new(enabled);
        let take = |_: &u32| {
            let waited = linger.is_planned;
            linger.after_take(if waited { after_waiting } else { at_once });
            waited
        };
        (0..10_000).filter(take).count()
    }

    #[test]
    fn a_loop_lingers_only_while_that_fills_batches() {
        assert!(waits(true, 100, 1_000) > 9_900);
        assert!(waits(true, 100, 100) < 20, "the waits were in vain");
        assert_eq!(waits(true, 32, 1_000), 0, "single posts are no stream");
        assert_eq!(waits(true, 10_000, 10_000), 0, "the batches are large anyway");
        assert_eq!(waits(false, 100, 1_000), 0);
    }
}
