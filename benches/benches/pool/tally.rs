//! Counting finished tasks without a cache line that the workers share.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use message_loop_benches::Sample;

#[repr(align(128))]
struct Counter(AtomicUsize);

/// Threads take these in turn. Far fewer than this count at any one time.
static COUNTERS: [Counter; 64] = [const { Counter(AtomicUsize::new(0)) }; 64];

/// Counts one task.
#[inline]
pub fn count() {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static OWN: Cell<Option<&'static Counter>> = const { Cell::new(None) });
    let Counter(own) = OWN.get().unwrap_or_else(|| {
        let counter = &COUNTERS[THREADS.fetch_add(1, Relaxed) % COUNTERS.len()];
        OWN.set(Some(counter));
        counter
    });
    own.store(own.load(Relaxed) + 1, Relaxed);
}

/// Calls `start`, and waits until `tasks` have been counted. Returns the time for each.
pub fn time(tasks: usize, start: impl FnOnce()) -> Sample {
    let total = || COUNTERS.iter().map(|counter| counter.0.load(Relaxed)).sum::<usize>();
    let (target, began) = (total() + tasks, Instant::now());
    start();
    while total() < target {
        thread::sleep(Duration::from_micros(100));
    }
    Sample::per(began.elapsed(), tasks)
}

/// Like [`time`], after a first pass. That one inherits the heap that the previous entry left.
pub fn time_warm(tasks: usize, start: impl Fn()) -> Sample {
    time(tasks, &start);
    time(tasks, start)
}
