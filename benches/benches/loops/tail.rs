//! How long an occasional post takes while other threads flood the same loop.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use message_loop_benches::{Row, Sample};

use crate::loops::{Loop, Running, consume, on_every_loop};

const POSTS: usize = 500;
const BATCH: u64 = 1_000;
/// Flooders pause while this many of their batches wait, so that no peer runs out of memory.
const MOST_BATCHES: u64 = 500;

pub fn rows() -> Vec<Row> {
    let row = |flooders: usize| {
        let name = format!("tail of a post beside {flooders} flooding");
        on_every_loop!(Row::new(name, "ns, 99th percentile").goal(1.0), Plain, tail, flooders)
    };
    vec![row(1), row(4)]
}

fn tail<L: Loop>(flooders: usize) -> Sample {
    let running = Running::<L>::start();
    // The first one inherits the heap that the previous entry left, as a flood does.
    tail_once(&running, flooders);
    tail_once(&running, flooders)
}

fn tail_once<L: Loop>(running: &Running<L>, flooders: usize) -> Sample {
    let (target, is_over) = (**running, AtomicBool::new(false));
    let waiting: &'static _ = Box::leak(Box::new(AtomicU64::new(0)));
    let flood = || {
        while !is_over.load(Relaxed) {
            if waiting.load(Relaxed) >= MOST_BATCHES {
                thread::yield_now();
                continue;
            }
            waiting.fetch_add(1, Relaxed);
            (1..BATCH).for_each(|number| target.post(move || consume(number)));
            target.post(|| _ = waiting.fetch_sub(1, Relaxed));
        }
    };
    let time_a_post = |number| {
        thread::sleep(Duration::from_micros(200));
        let start = Instant::now();
        target.post(move || consume(number as u64));
        start.elapsed()
    };
    let latencies = thread::scope(|scope| {
        (0..flooders).for_each(|_| drop(scope.spawn(flood)));
        let latencies = (0..POSTS).map(time_a_post).collect();
        is_over.store(true, Relaxed);
        latencies
    });
    running.flush();
    Sample::of_latencies(latencies).p99.expect("it is a latency").into()
}
