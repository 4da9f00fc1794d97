//! Letting threads that flood one queue at the same moment take turns.
//!
//! Two such threads take the queue's cache lines from each other for every post, and together are
//! slower than one. So a thread that notices this pauses once its post is done, while the other
//! posts a run at full speed. A thread that posts now and then never pauses.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::sync::{pause, real_now};

/// Posts that alternate with another thread's are a flood if this many come within `WINDOW`.
const POSTS: u32 = 8;
const WINDOW: Duration = Duration::from_micros(3);
const PAUSE: Duration = Duration::from_micros(4);

thread_local! {
    static LAST_INDEX: Cell<u64> = const { Cell::new(0) };
    /// How many posts have alternated since this time.
    static ALTERNATING: Cell<(u32, Option<Instant>)> = const { Cell::new((0, None)) };
}

/// Call it after a post, with its index in its queue.
#[inline(always)]
pub(super) fn after_post(index: u64) {
    let others = index.wrapping_sub(LAST_INDEX.replace(index)).wrapping_sub(1);
    if (1..8).contains(&others) {
        note_alternation();
    }
}

#[cold]
fn note_alternation() {
    let (count, since) = ALTERNATING.get();
    if count < POSTS {
        return ALTERNATING.set((count + 1, since));
    }
    let now = real_now();
    ALTERNATING.set((0, Some(now)));
    if since.is_some_and(|since| now - since < WINDOW) {
        pause(PAUSE);
    }
}
