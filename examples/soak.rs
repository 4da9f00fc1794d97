//! Floods loops and pools that start and stop, and their sequences, and checks that no task is lost,
//! repeated or out of order.
//!
//! `cargo run --release --example soak -- SECONDS`. It needs Linux, to watch its memory and
//! descriptors, and exits with an error at the first fault.

use std::error::Error;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};
use std::{env, fs, panic, process, thread};

use message_loop::{
    LoopOptions, PoolRunner, PostError, Priority, Sequence, StopError, TaskRunner, Thread,
    ThreadPool,
};
use message_loop_io::IoPump;

const PRIORITIES: [Priority; 3] = [Priority::High, Priority::Normal, Priority::Idle];
const BACKLOG: usize = 1 << 20;
/// The most runners that a host has.
const TARGETS: usize = 4;

static ACCEPTED: AtomicU64 = AtomicU64::new(0);
static RAN: AtomicU64 = AtomicU64::new(0);
static HOSTS: AtomicU64 = AtomicU64::new(0);

/// Where one loop or pool takes posts.
struct Host {
    /// Which one in the succession it is.
    identity: u64,
    /// A loop or a sequence, with what it expects.
    targets: Vec<(TaskRunner, Option<Sequence>, Expected)>,
    pool: Option<PoolRunner>,
}

/// The number that a runner expects next in each line: one for each poster and priority.
type Expected = Arc<[AtomicU64]>;

/// Where posters find a host.
type Seat = RwLock<Option<Arc<Host>>>;

fn arrive(expected: &Expected, line: usize, number: u64) {
    // Two steps, so that tasks that overlap are noticed too.
    assert_eq!(number, expected[line].load(Relaxed), "a task was lost, repeated or out of order");
    expected[line].store(number + 1, Relaxed);
}

/// Starts and stops one loop or pool after another.
fn host(seat: &Seat, posters: usize, done: &AtomicBool) {
    let live =
        |targets: Vec<(TaskRunner, Option<Sequence>)>, pool, stop: Box<dyn FnOnce() -> _>| {
            let lines = || (0..posters * PRIORITIES.len()).map(|_| AtomicU64::new(0)).collect();
            let targets = targets.into_iter().map(|(runner, it)| (runner, it, lines())).collect();
            let host = Arc::new(Host { identity: HOSTS.fetch_add(1, Relaxed) + 1, targets, pool });
            *seat.write().unwrap() = Some(Arc::clone(&host));
            thread::sleep(Duration::from_millis(fastrand::u64(..100)));
            Result::<(), StopError>::unwrap(stop());
            let counts = host.targets.iter().flat_map(|(.., expected)| expected.iter());
            RAN.fetch_add(counts.map(|count| count.load(Relaxed)).sum(), Relaxed);
        };
    let target = |sequence: Sequence| (sequence.task_runner(), Some(sequence));
    let of_loop = |runner: TaskRunner| vec![target(runner.sequence()), (runner, None)];

    while !done.load(Relaxed) {
        let options = LoopOptions::new().backlog_limit(BACKLOG);
        let builder = Thread::builder("soak").options(options.clone());
        match fastrand::u8(..4) {
            0 => {
                let thread = builder.spawn().unwrap();
                live(of_loop(thread.task_runner()), None, Box::new(|| thread.stop()));
            }
            1 => {
                let thread = builder.spawn_with_pump(IoPump::new).unwrap();
                live(of_loop(thread.task_runner()), None, Box::new(|| thread.stop()));
            }
            _ => {
                let builder = ThreadPool::builder("soak").workers(fastrand::usize(1..4));
                let pool = builder.options(options).spawn().unwrap();
                let targets = (0..TARGETS).map(|_| target(pool.runner().sequence())).collect();
                live(targets, Some(pool.runner()), Box::new(|| pool.stop()));
            }
        }
    }
    *seat.write().unwrap() = None;
}

fn post_bursts(poster: usize, seats: &[Seat], done: &AtomicBool) {
    let mut known = vec![(0, [[0; PRIORITIES.len()]; TARGETS]); seats.len()];
    while !done.load(Relaxed) {
        let (seat, rank) = (fastrand::usize(..seats.len()), fastrand::usize(..PRIORITIES.len()));
        let Some(host) = seats[seat].read().unwrap().clone() else { continue };
        if known[seat].0 != host.identity {
            known[seat] = (host.identity, Default::default());
        }
        let target = fastrand::usize(..host.targets.len());
        let (runner, sequence, expected) = &host.targets[target];
        let (next, line) = (&mut known[seat].1[target][rank], poster * PRIORITIES.len() + rank);
        let sometimes = || fastrand::u8(..10) == 0;
        let _barrier = sometimes().then(|| runner.raise_barrier());
        let _pause = sequence.as_ref().filter(|_| sometimes()).map(Sequence::pause);
        if let Some(sequence) = sequence.as_ref().filter(|_| sometimes()) {
            sequence.set_priority(fastrand::choice(PRIORITIES).unwrap());
        }
        let numbers = (*next..).take(fastrand::usize(..5000));
        let post = |&number: &u64| {
            if let Some(pool) = &host.pool {
                post_unordered(pool, PRIORITIES[rank], number);
            }
            post(runner, PRIORITIES[rank], (Arc::clone(expected), line), number).is_ok()
        };
        let count = numbers.take_while(post).count() as u64;
        *next += count;
        ACCEPTED.fetch_add(count, Relaxed);
        if count == 0 {
            thread::yield_now();
        }
    }
}

fn post_unordered(pool: &PoolRunner, priority: Priority, number: u64) {
    let task = pool.task(|| _ = RAN.fetch_add(1, Relaxed)).priority(priority);
    let will_run = match number % 1024 {
        0 => task.may_block().post().is_ok(),
        1..8 => task.post_cancelable().is_ok(),
        8..64 => task.post_cancelable().is_ok_and(|handle| !handle.cancel()),
        _ => task.post().is_ok(),
    };
    ACCEPTED.fetch_add(will_run.into(), Relaxed);
}

fn post(
    runner: &TaskRunner,
    priority: Priority,
    (expected, line): (Expected, usize),
    number: u64,
) -> Result<(), PostError> {
    let arrive = move |number| arrive(&expected, line, number);
    match number % 256 {
        0 => {
            let cargo = [number; 100];
            runner.task(move || arrive(cargo[99])).priority(priority).post()
        }
        1 => runner.task(move || arrive(number)).priority(priority).post_cancelable().map(drop),
        2 => {
            let hour = Duration::from_secs(3600);
            runner.task(|| panic!("it ran early")).delay(hour).post_cancelable()?.cancel();
            runner.post_delayed_task(Duration::from_micros(100), || {})?;
            runner.task(move || arrive(number)).priority(priority).post()
        }
        _ => runner.task(move || arrive(number)).priority(priority).post(),
    }
}

/// Runs hosts and posters for a while, and joins them all.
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
        let (ran, hosts, (kib, descriptors)) =
            (RAN.load(Relaxed), HOSTS.load(Relaxed), footprint()?);
        let elapsed = start.elapsed().as_secs();
        println!(
            "{elapsed:4} s: {ran} tasks on {hosts} loops and pools, {kib} KiB, {descriptors} descriptors"
        );
        assert_eq!(ran, ACCEPTED.load(Relaxed), "accepted tasks did not run");
        let (first_kib, first_descriptors) = *first.get_or_insert((kib, descriptors));
        assert_eq!(descriptors, first_descriptors, "descriptors leak");
        // The allocator may keep a full backlog in the arena of each thread.
        assert!(kib <= first_kib + 3 * threads * 2 * BACKLOG / 1024, "memory grows");
    }
    Ok(())
}
