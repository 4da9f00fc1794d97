//! Floods loops that start and stop, and checks that no task is lost, repeated or out of order.
//!
//! `cargo run --release --example soak -- SECONDS`. It needs Linux, to watch its memory and
//! descriptors, and exits with an error at the first fault.

use std::cell::RefCell;
use std::error::Error;
use std::sync::RwLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};
use std::{env, fs, io, panic, process, thread};

use message_loop::{
    DefaultPump, LoopOptions, PostError, Priority, Pump, TaskRunner, Thread, ThreadBuilder,
};
use message_loop_io::IoPump;

const PRIORITIES: [Priority; 3] = [Priority::High, Priority::Normal, Priority::Idle];
const BACKLOG: usize = 1 << 20;

static ACCEPTED: AtomicU64 = AtomicU64::new(0);
static RAN: AtomicU64 = AtomicU64::new(0);
static LOOPS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The number that this loop expects next in each line: one for each poster and priority.
    static EXPECTED: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

/// Where posters find a loop, and which one in the succession it is.
type Seat = RwLock<Option<(u64, TaskRunner)>>;

fn arrive(line: usize, number: u64) {
    EXPECTED.with_borrow_mut(|expected| {
        assert_eq!(number, expected[line], "a task was lost, repeated or out of order");
        expected[line] += 1;
    });
}

/// Starts and stops one loop after another.
fn host(seat: &Seat, posters: usize, done: &AtomicBool) {
    fn live<P: Pump>(seat: &Seat, builder: ThreadBuilder, pump: fn() -> io::Result<P>) {
        let thread = builder.spawn_with_pump(pump).unwrap();
        *seat.write().unwrap() = Some((LOOPS.fetch_add(1, Relaxed) + 1, thread.task_runner()));
        thread::sleep(Duration::from_millis(fastrand::u64(..100)));
        thread.stop().unwrap();
    }

    while !done.load(Relaxed) {
        let builder = Thread::builder("soak")
            .options(LoopOptions::new().backlog_limit(BACKLOG))
            .on_start(move |_| EXPECTED.set(vec![0; posters * PRIORITIES.len()]))
            .on_exit(|_| _ = RAN.fetch_add(EXPECTED.take().iter().sum(), Relaxed));
        if fastrand::bool() {
            live(seat, builder, IoPump::new);
        } else {
            live(seat, builder, || Ok(DefaultPump::new()));
        }
    }
    *seat.write().unwrap() = None;
}

fn post_bursts(poster: usize, seats: &[Seat], done: &AtomicBool) {
    let mut known = vec![(0, [0; PRIORITIES.len()]); seats.len()];
    while !done.load(Relaxed) {
        let (seat, rank) = (fastrand::usize(..seats.len()), fastrand::usize(..PRIORITIES.len()));
        let Some((identity, runner)) = seats[seat].read().unwrap().clone() else { continue };
        if known[seat].0 != identity {
            known[seat] = (identity, Default::default());
        }
        let (next, line) = (&mut known[seat].1[rank], poster * PRIORITIES.len() + rank);
        let _barrier = (fastrand::u8(..10) == 0).then(|| runner.raise_barrier());
        let numbers = (*next..).take(fastrand::usize(..5000));
        let posted = numbers.take_while(|&n| post(&runner, PRIORITIES[rank], line, n).is_ok());
        let count = posted.count() as u64;
        *next += count;
        ACCEPTED.fetch_add(count, Relaxed);
        if count == 0 {
            thread::yield_now();
        }
    }
}

fn post(
    runner: &TaskRunner,
    priority: Priority,
    line: usize,
    number: u64,
) -> Result<(), PostError> {
    let task = move || arrive(line, number);
    match number % 256 {
        0 => {
            let cargo = [number; 100];
            runner.task(move || arrive(line, cargo[99])).priority(priority).post()
        }
        1 => runner.task(task).priority(priority).post_cancelable().map(drop),
        2 => {
            let hour = Duration::from_secs(3600);
            runner.task(|| panic!("it ran early")).delay(hour).post_cancelable()?.cancel();
            runner.post_delayed_task(Duration::from_micros(100), || {})?;
            runner.task(task).priority(priority).post()
        }
        _ => runner.task(task).priority(priority).post(),
    }
}

/// Runs loops and posters for a while, and joins them all.
fn round(threads: usize, duration: Duration) {
    let seats: Vec<Seat> = (0..threads).map(|_| Seat::default()).collect();
    let (seats, done) = (&seats, &AtomicBool::new(false));
    thread::scope(|scope| {
        for (poster, seat) in seats.iter().enumerate() {
            scope.spawn(move || host(seat, threads, done));
            scope.spawn(move || post_bursts(poster, seats, done));
        }
        thread::sleep(duration);
        done.store(true, Relaxed);
    });
}

/// Resident KiB, and open descriptors.
fn footprint() -> Result<(usize, usize), Box<dyn Error>> {
    let status = fs::read_to_string("/proc/self/status")?;
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).ok_or("no VmRSS")?;
    Ok((resident.trim_end_matches("kB").trim().parse()?, fs::read_dir("/proc/self/fd")?.count()))
}

fn main() -> Result<(), Box<dyn Error>> {
    const ROUNDS: u32 = 10;
    let seconds =
        env::args().nth(1).and_then(|text| text.parse().ok()).ok_or("usage: soak SECONDS")?;
    panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        process::exit(1);
    }));
    let threads = thread::available_parallelism()?.get() + 1;
    let (start, mut first) = (Instant::now(), None);
    for _ in 0..ROUNDS {
        round(threads, Duration::from_secs(seconds) / ROUNDS);
        let (ran, loops, (kib, descriptors)) =
            (RAN.load(Relaxed), LOOPS.load(Relaxed), footprint()?);
        let elapsed = start.elapsed().as_secs();
        println!(
            "{elapsed:4} s: {ran} tasks on {loops} loops, {kib} KiB, {descriptors} descriptors"
        );
        assert_eq!(ran, ACCEPTED.load(Relaxed), "accepted tasks did not run");
        let (first_kib, first_descriptors) = *first.get_or_insert((kib, descriptors));
        assert_eq!(descriptors, first_descriptors, "descriptors leak");
        // The allocator may keep a full backlog in the arena of each thread.
        assert!(kib <= first_kib + 3 * threads * 2 * BACKLOG / 1024, "memory grows");
    }
    Ok(())
}
