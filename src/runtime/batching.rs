//! Letting a stream of posts gather into batches.
//!
//! A loop that outruns its posters reads each slot as soon as it is written, and so keeps taking
//! cache lines that the posters are about to use. Pausing briefly when it has caught up makes the
//! stream several times faster. It would only slow an exchange of single posts, so the loop pauses
//! only while that fills batches.

use std::time::Duration;

pub(super) const PAUSE: Duration = Duration::from_micros(2);

// Numbers of tasks between two times that the loop has caught up.
const MAY_BE_A_STREAM: u64 = 2;
const WORTH_THE_PAUSE: u64 = 16;

/// After each failure twice as many batches must pass before the next try, up to this.
const MAX_BACKOFF: u32 = 1024;

#[derive(Clone, Copy)]
pub(super) struct Batching {
    enabled: bool,
    is_pausing: bool,
    /// Batches still to see before the next try.
    batches_to_skip: u32,
    backoff: u32,
    /// The loop's count of tasks when it last caught up.
    last_count: u64,
}

impl Batching {
    pub(super) fn new(enabled: bool) -> Self {
        Self { enabled, is_pausing: false, batches_to_skip: 8, backoff: 8, last_count: 0 }
    }

    /// Call it when the loop has caught up, with how many tasks it has ever run.
    #[inline]
    pub(super) fn should_pause(&mut self, count: u64) -> bool {
        let batch = count - std::mem::replace(&mut self.last_count, count);
        if !self.is_pausing {
            self.batches_to_skip =
                self.batches_to_skip.saturating_sub((batch >= MAY_BE_A_STREAM).into());
            self.is_pausing = self.enabled && self.batches_to_skip == 0;
        } else if batch < WORTH_THE_PAUSE {
            (self.is_pausing, self.batches_to_skip) = (false, self.backoff);
            self.backoff = MAX_BACKOFF.min(2 * self.backoff);
        } else {
            self.backoff = 1.max(self.backoff / 2);
        }
        self.is_pausing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often in 10,000 times it pauses, if a batch has these sizes without and with the pause.
    fn pauses(enabled: bool, at_once: u64, after_pausing: u64) -> usize {
        let (mut batching, mut count) = (Batching::new(enabled), 0);
        let catch_up = |_: &u32| {
            count += if batching.is_pausing { after_pausing } else { at_once };
            batching.should_pause(count)
        };
        (0..10_000).filter(catch_up).count()
    }

    #[test]
    fn a_loop_pauses_only_while_that_fills_batches() {
        assert!(pauses(true, 3, 30) > 9_900);
        assert!(pauses(true, 3, 3) < 20, "the pauses were in vain");
        assert_eq!(pauses(true, 1, 30), 0, "single posts are no stream");
        assert_eq!(pauses(false, 3, 30), 0);
    }
}
