//! The rows.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use message_loop::TaskRunner;
use message_loop_benches::{Row, Sample, heap_bytes, process_cpu_time};

use crate::pools::{AsyncExecutor, Crossbeam, Ours, Pool, Rayon, Tokio, with_pool};
use crate::sequences::{AsyncActor, Sequence, Strand, TokioActor};
use crate::tally::{count, time, time_warm};

const TASKS: usize = 200_000;

pub fn rows(workers: usize) -> Vec<Row> {
    let row = |name: &str, unit, goal| match workers {
        2 => Row::new(format!("2 workers: {name}"), unit).goal(goal),
        1 => Row::new(format!("1 worker: {name}"), unit),
        _ => Row::new(format!("{workers} workers: {name}"), unit),
    };
    let per_task = |name, goal| row(name, "ns per task", goal);

    macro_rules! on_every_pool {
        ($row:expr, $measure:ident) => {
            $row.ours("pool", move || with_pool(workers, $measure::<Ours>))
                .peer("rayon", move || with_pool(workers, $measure::<Rayon>))
                .peer("tokio", move || with_pool(workers, $measure::<Tokio>))
                .peer("async-executor", move || with_pool(workers, $measure::<AsyncExecutor>))
                .peer("crossbeam", move || with_pool(workers, $measure::<Crossbeam>))
        };
    }
    macro_rules! on_every_sequence {
        ($row:expr, $measure:ident $(, $argument:expr)*) => {{
            macro_rules! on {
                ($kind:ty) => {
                    move || with_pool(workers, |pool| $measure::<$kind>(pool $(, $argument)*))
                };
            }
            $row.ours("sequence", on!(TaskRunner))
                .peer("rayon strand", on!(Strand<Rayon>))
                .peer("tokio strand", on!(Strand<Tokio>))
                .peer("crossbeam strand", on!(Strand<Crossbeam>))
                .peer("async-executor strand", on!(Strand<AsyncExecutor>))
                .peer("tokio actor", on!(TokioActor))
                .peer("async-executor actor", on!(AsyncActor))
        }};
    }

    let mut rows = vec![
        on_every_pool!(per_task("flood", 2.0), flood),
        on_every_pool!(per_task("each task posts two", 2.0), tree),
        on_every_sequence!(per_task("flood of one sequence", 3.0), deal, 1),
        on_every_sequence!(per_task("flood of 1000 sequences", 2.0), deal, 1_000),
        on_every_sequence!(per_task("one task hops among 1000", 2.0), hops, 1),
        on_every_sequence!(per_task("1000 tasks hop among 1000", 1.5), hops, 1_000),
        on_every_sequence!(per_task("make a sequence, post, drop", 1.5), one_post_each),
        on_every_pool!(row("waking", "ns", 0.9), wake),
        on_every_pool!(per_task("CPU at 1000 posts a second", 0.9), trickle),
        on_every_pool!(per_task("tasks of 100 µs", 0.9), long_tasks),
    ];
    if workers == 2 {
        rows.push(
            Row::new("memory per idle sequence", "bytes")
                .ours("sequence", || with_pool(2, idle_bytes::<TaskRunner>))
                .peer("tokio actor", || with_pool(2, idle_bytes::<TokioActor>)),
        );
    }
    rows
}

/// A task that captures a word, as nearly all do.
fn task(number: usize) -> impl FnOnce() + Send {
    move || {
        black_box(number);
        count();
    }
}

fn flood<P: Pool>(pool: &'static P) -> Sample {
    time_warm(TASKS, || (0..TASKS).for_each(|number| pool.post(task(number))))
}

fn tree<P: Pool>(pool: &'static P) -> Sample {
    fn branch<P: Pool>(pool: &'static P, levels: u32) {
        if levels > 1 {
            (0..2).for_each(|_| pool.post(move || branch(pool, levels - 1)));
        }
        count();
    }
    time_warm((1 << 18) - 1, || pool.post(move || branch(pool, 18)))
}

fn deal<S: Sequence>(pool: &'static S::Pool, sequences: usize) -> Sample {
    let all: Vec<_> = (0..sequences).map(|_| S::new(pool)).collect();
    time_warm(TASKS, || all.iter().cycle().zip(0..TASKS).for_each(|(it, n)| it.post(task(n))))
}

/// Each task goes on to the next sequence.
fn hops<S: Sequence>(pool: &'static S::Pool, tasks: usize) -> Sample {
    fn hop<S: Sequence>(all: &'static [S; 1_000], place: usize, left: usize) {
        all[place].post(move || {
            if left > 1 {
                hop(all, (place + 1) % all.len(), left - 1);
            }
            count();
        });
    }
    let all = &*Box::leak(Box::new(std::array::from_fn(|_| S::new(pool))));
    time_warm(TASKS, || (0..tasks).for_each(|place| hop(all, place, TASKS / tasks)))
}

fn one_post_each<S: Sequence>(pool: &'static S::Pool) -> Sample {
    time_warm(TASKS / 4, || (0..TASKS / 4).for_each(|number| S::new(pool).post(task(number))))
}

fn wake<P: Pool>(pool: &'static P) -> Sample {
    let (report, latencies) = crossbeam_channel::bounded(200);
    for _ in 0..200 {
        thread::sleep(Duration::from_micros(500));
        let (report, posted) = (report.clone(), Instant::now());
        pool.post(move || report.send(posted.elapsed()).unwrap());
    }
    drop(report);
    Sample::of_latencies(latencies.iter().collect())
}

fn trickle<P: Pool>(pool: &'static P) -> Sample {
    const POSTS: usize = 150;
    time(1, || pool.post(count));
    let start = process_cpu_time();
    for number in 0..POSTS {
        pool.post(task(number));
        thread::sleep(Duration::from_millis(1));
    }
    Sample::per(process_cpu_time() - start, POSTS)
}

/// About 100 µs of arithmetic each. Waiting for the clock would count the time of a pre-empted task.
fn long_tasks<P: Pool>(pool: &'static P) -> Sample {
    let work = || {
        black_box((0..100_000_u64).fold(1_u64, |hash, n| (hash ^ n).wrapping_mul(0x100_0000_01b3)));
        count();
    };
    time(1_000, || (0..1_000).for_each(|_| pool.post(work)))
}

/// Each has run a task, and so holds whatever it keeps for the next.
fn idle_bytes<S: Sequence>(pool: &'static S::Pool) -> Sample {
    const SEQUENCES: usize = 100_000;
    let mut all = Vec::with_capacity(SEQUENCES);
    let before = heap_bytes();
    all.extend((0..SEQUENCES).map(|_| S::new(pool)));
    time(SEQUENCES, || all.iter().for_each(|sequence| sequence.post(count)));
    thread::sleep(Duration::from_millis(10));
    ((heap_bytes() - before) / SEQUENCES as f64).into()
}
