//! Closures posted to a loop: throughput, hops between loops, and waking.

use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;
use std::time::{Duration, Instant};

use message_loop::DefaultPump;
use message_loop_benches::{Row, Sample, process_cpu_time};
use message_loop_tokio::TokioPump;

use crate::loops::{Loop, Ours, Running, TokioMpsc, TokioSpawn, consume, latch, on_every_loop};

const TASKS: usize = 200_000;

/// Adds `measure::<L>` for the tokio pump and for tokio itself. These rows have no ratio, which keeps
/// them out of the table of our other pumps.
macro_rules! beside_tokio {
    ($row:expr, $measure:ident $(, $argument:expr)*) => {
        $row.ours("tokio pump", || $measure::<Ours<TokioPump>>($($argument),*))
            .reference("default pump", || $measure::<Ours<DefaultPump>>($($argument),*))
            .reference("tokio mpsc", || $measure::<TokioMpsc>($($argument),*))
            .reference("tokio spawn", || $measure::<TokioSpawn>($($argument),*))
    };
}

pub fn rows() -> Vec<Row> {
    let per_task = |name: &str| Row::new(name, "ns per task");
    let crowd = 4 * thread::available_parallelism().unwrap().get();
    let per_hop = |name: &str| Row::new(name, "ns per hop");
    let mut rows = vec![
        on_every_loop!(per_task("repost").goal(4.0), Plain, repost),
        on_every_loop!(per_task("repost, local").goal(4.0), Local, repost),
        on_every_loop!(per_task("repost, typed").goal(4.0), Typed, repost),
    ];
    for producers in [1, 2, 4, 8] {
        let row = per_task(&format!("flood from {producers}")).goal(if producers == 1 {
            4.0
        } else {
            3.0
        });
        rows.push(on_every_loop!(row, Plain, flood, producers, Captures::Word));
    }
    rows.extend([
        on_every_loop!(per_task("flood, typed").goal(4.0), Typed, flood, 1, Captures::Word),
        on_every_loop!(per_task("flood, high priority").goal(4.0), High, flood, 1, Captures::Word),
        on_every_loop!(per_task("flood, idle priority").goal(4.0), Idle, flood, 1, Captures::Word),
        on_every_loop!(
            per_task("flood, cancelable").goal(2.0),
            Cancelable,
            flood,
            1,
            Captures::Word
        ),
        on_every_loop!(per_task("captures of 0 bytes"), Plain, flood, 4, Captures::Nothing),
        on_every_loop!(
            per_task("captures of 100-500 bytes").goal(4.0),
            Plain,
            flood,
            4,
            Captures::Mixed
        ),
        on_every_loop!(
            per_task("captures of 4096 bytes").goal(1.0),
            Plain,
            flood,
            4,
            Captures::Page
        ),
    ]);
    for size in [1, 30, 1_000, 1_000_000] {
        rows.push(on_every_loop!(per_task(&format!("bursts of {size}")), Plain, bursts, size));
    }
    rows.extend([
        on_every_loop!(per_hop("ping-pong").goal(3.0), Plain, ring, 2)
            .reference("one cache line", cache_line),
        on_every_loop!(per_hop("ring of more loops than cores").goal(2.0), Plain, ring, crowd),
        on_every_loop!(Row::new("waking a sleeping loop", "ns").goal(0.9), Plain, wake),
        on_every_loop!(
            Row::new("CPU at 1000 posts a second", "ns per task").goal(0.9),
            Plain,
            trickle
        ),
    ]);
    rows.extend([
        beside_tokio!(per_task("tokio pump: repost"), repost),
        beside_tokio!(per_task("tokio pump: flood from 1"), flood, 1, Captures::Word),
        beside_tokio!(per_hop("tokio pump: ping-pong"), ring, 2),
        beside_tokio!(Row::new("tokio pump: waking a sleeping loop", "ns"), wake),
    ]);
    rows
}

pub fn repost<L: Loop>() -> Sample {
    fn step<L: Loop>(target: &'static L, left: usize, done: &'static (dyn Fn() + Sync)) {
        if left == 0 { done() } else { target.post(move || step(target, left - 1, done)) }
    }
    let (running, (done, wait)) = (Running::<L>::start(), latch());
    let start = Instant::now();
    step(*running, TASKS, Box::leak(Box::new(done)));
    wait();
    Sample::per(start.elapsed(), TASKS)
}

#[derive(Clone, Copy)]
pub enum Captures {
    Nothing,
    Word,
    Mixed,
    Page,
}

fn post_bytes<const BYTES: usize>(target: &impl Loop, number: usize) {
    let bytes = [number as u8; BYTES];
    target.post(move || consume(black_box(&bytes)[BYTES - 1].into()));
}

/// Runs `produce` on each of `producers` new threads, and returns when it began to start them.
pub fn produce_on_threads(producers: usize, produce: impl Fn() + Sync) -> Instant {
    let start = Instant::now();
    thread::scope(|scope| (0..producers).for_each(|_| drop(scope.spawn(&produce))));
    start
}

pub fn flood<L: Loop>(producers: usize, captures: Captures) -> Sample {
    let running = Running::<L>::start();
    // The first one inherits the heap that the previous entry left, which can double its cost.
    flood_once(&running, producers, captures);
    flood_once(&running, producers, captures)
}

fn flood_once<L: Loop>(running: &Running<L>, producers: usize, captures: Captures) -> Sample {
    let target = **running;
    let each = if matches!(captures, Captures::Page) { TASKS / 10 } else { TASKS } / producers;
    let start = produce_on_threads(producers, || {
        for number in 0..each {
            match (captures, number % 3) {
                (Captures::Nothing, _) => target.post(|| consume(1)),
                (Captures::Word, _) => target.post(move || consume(number as u64)),
                (Captures::Mixed, 0) => post_bytes::<100>(target, number),
                (Captures::Mixed, 1) => post_bytes::<260>(target, number),
                (Captures::Mixed, _) => post_bytes::<500>(target, number),
                (Captures::Page, _) => post_bytes::<4096>(target, number),
            }
        }
    });
    running.flush();
    Sample::per(start.elapsed(), each * producers)
}

/// Posts a burst, waits until it has run, and posts the next.
fn bursts<L: Loop>(size: usize) -> Sample {
    let (running, (done, wait)) = (Running::<L>::start(), latch());
    let done: &'static _ = Box::leak(Box::new(done));
    let count = (TASKS / size).clamp(1, 3_000);
    let start = Instant::now();
    for _ in 0..count {
        (1..size as u64).for_each(|number| running.post(move || consume(number)));
        running.post(done);
        wait();
    }
    Sample::per(start.elapsed(), count * size)
}

/// Passes one task around the loops for a fixed time.
fn ring<L: Loop>(loops: usize) -> Sample {
    struct Ring<L: 'static> {
        loops: Vec<&'static L>,
        start: Instant,
        result: crossbeam_channel::Sender<Sample>,
    }
    fn hop<L: Loop>(ring: &'static Ring<L>, place: usize, hops: usize) {
        if hops.is_multiple_of(256) && ring.start.elapsed() > Duration::from_millis(60) {
            return ring.result.send(Sample::per(ring.start.elapsed(), hops.max(1))).unwrap();
        }
        let next = if place + 1 == ring.loops.len() { 0 } else { place + 1 };
        ring.loops[place].post(move || hop(ring, next, hops + 1));
    }
    let running: Vec<_> = (0..loops).map(|_| Running::<L>::start()).collect();
    let (result, finished) = crossbeam_channel::bounded(1);
    let loops = running.iter().map(|running| **running).collect();
    hop(Box::leak(Box::new(Ring { loops, start: Instant::now(), result })), 0, 0);
    finished.recv().unwrap()
}

/// The hardware's floor for a hop. On a virtual machine it changes as the host moves the cores.
fn cache_line() -> Sample {
    static TURN: AtomicUsize = AtomicUsize::new(0);
    let start = Instant::now();
    let is_over =
        |turn: usize| turn.is_multiple_of(256) && start.elapsed() > Duration::from_millis(20);
    let play = |side: usize| {
        loop {
            match TURN.load(Acquire) {
                usize::MAX => return 1,
                turn if turn % 2 != side => {}
                turn if is_over(turn) => return TURN.swap(usize::MAX, Release).max(1),
                turn => TURN.store(turn + 1, Release),
            }
        }
    };
    TURN.store(0, Release);
    let hops = thread::scope(|scope| {
        scope.spawn(|| play(1));
        play(0)
    });
    Sample::per(start.elapsed(), hops)
}

fn wake<L: Loop>() -> Sample {
    let running = Running::<L>::start();
    let (report, latencies) = crossbeam_channel::bounded(200);
    for _ in 0..200 {
        thread::sleep(Duration::from_micros(500));
        let (report, posted) = (report.clone(), Instant::now());
        running.post(move || report.send(posted.elapsed()).unwrap());
    }
    drop(report);
    Sample::of_latencies(latencies.iter().collect())
}

fn trickle<L: Loop>() -> Sample {
    const POSTS: usize = 150;
    let running = Running::<L>::start();
    let start = process_cpu_time();
    for number in 0..POSTS as u64 {
        running.post(move || consume(number));
        thread::sleep(Duration::from_millis(1));
    }
    Sample::per(process_cpu_time() - start, POSTS)
}
