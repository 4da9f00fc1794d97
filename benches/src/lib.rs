//! The harness: it runs the entries of a row in turn, round after round, and compares medians.
//!
//! ```text
//! cargo bench --bench NAME -- [ROW...] [--rounds N] [--entries NAME,NAME] [--tsv]
//! ```
//!
//! A `ROW` picks the rows whose names contain it. `--entries` does the same for entries, and
//! `--tsv` prints for programs.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// One measurement. Lower is better.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// The cost, or the median of a latency.
    pub value: f64,
    /// The 99th percentile of a latency.
    pub p99: Option<f64>,
}

impl Sample {
    /// Nanoseconds for each of `count` operations.
    pub fn per(total: Duration, count: usize) -> Self {
        (total.as_nanos() as f64 / count as f64).into()
    }

    /// The median and the 99th percentile, in nanoseconds.
    pub fn of_latencies(mut latencies: Vec<Duration>) -> Self {
        latencies.sort_unstable();
        let at = |percent: usize| latencies[latencies.len() * percent / 100].as_nanos() as f64;
        Self { value: at(50), p99: Some(at(99)) }
    }
}

impl From<f64> for Sample {
    fn from(value: f64) -> Self {
        Self { value, p99: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Side {
    Ours,
    Peer,
    Reference,
}

struct Entry {
    name: String,
    side: Side,
    measure: Box<dyn FnMut() -> Sample>,
}

/// One workload, and everyone who runs it.
#[must_use]
#[allow(missing_debug_implementations)]
pub struct Row {
    name: String,
    unit: &'static str,
    goal: Option<f64>,
    entries: Vec<Entry>,
}

impl Row {
    /// A row with no entries and no goal.
    pub fn new(name: impl Into<String>, unit: &'static str) -> Self {
        Self { name: name.into(), unit, goal: None, entries: Vec::new() }
    }

    /// The least that the fastest peer's cost, over our slowest entry's, should be.
    pub fn goal(self, ratio: f64) -> Self {
        Self { goal: Some(ratio), ..self }
    }

    /// Adds one of our entries.
    pub fn ours(self, name: &str, measure: impl FnMut() -> Sample + 'static) -> Self {
        self.with(name, Side::Ours, measure)
    }

    /// Adds a peer.
    pub fn peer(self, name: &str, measure: impl FnMut() -> Sample + 'static) -> Self {
        self.with(name, Side::Peer, measure)
    }

    /// Adds an entry that is shown, but is no part of the ratio.
    pub fn reference(self, name: &str, measure: impl FnMut() -> Sample + 'static) -> Self {
        self.with(name, Side::Reference, measure)
    }

    fn with(mut self, name: &str, side: Side, measure: impl FnMut() -> Sample + 'static) -> Self {
        self.entries.push(Entry { name: name.to_owned(), side, measure: Box::new(measure) });
        self
    }
}

/// Runs the rows that the command line picks.
#[derive(Debug)]
pub struct Bench {
    rows: Vec<String>,
    entries: Vec<String>,
    rounds: usize,
    tsv: bool,
}

impl Bench {
    /// Reads the command line.
    pub fn from_args() -> Self {
        let mut args = pico_args::Arguments::from_env();
        // Cargo passes it to a benchmark, and not when it only tests that one builds.
        let _ = args.contains("--bench");
        let rounds = args.opt_value_from_str("--rounds").expect("--rounds takes a number");
        let entries: Option<String> =
            args.opt_value_from_str("--entries").expect("--entries takes names");
        Self {
            rounds: rounds.unwrap_or(7).max(1),
            entries: entries.iter().flat_map(|names| names.split(',')).map(String::from).collect(),
            tsv: args.contains("--tsv"),
            rows: args.finish().iter().map(|row| row.to_string_lossy().into_owned()).collect(),
        }
    }

    /// Measures and prints `row`, if it was picked.
    pub fn run(&self, mut row: Row) {
        let is_picked = |name: &str, picks: &[String]| {
            picks.is_empty() || picks.iter().any(|pick| name.contains(pick))
        };
        row.entries.retain(|entry| is_picked(&entry.name, &self.entries));
        if !is_picked(&row.name, &self.rows) || row.entries.is_empty() {
            return;
        }
        let mut samples = vec![Vec::new(); row.entries.len()];
        for _ in 0..self.rounds {
            for (entry, samples) in row.entries.iter_mut().zip(&mut samples) {
                samples.push((entry.measure)());
            }
        }
        let medians: Vec<_> = samples.iter().map(|samples| median_of(samples)).collect();
        if self.tsv { print_tsv(&row, &medians) } else { print_row(&row, &medians) }
    }
}

fn median_of(samples: &[Sample]) -> Sample {
    let median = |mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        values.get(values.len() / 2).copied()
    };
    Sample {
        value: median(samples.iter().map(|sample| sample.value).collect())
            .expect("there was a round"),
        p99: median(samples.iter().filter_map(|sample| sample.p99).collect()),
    }
}

fn print_row(row: &Row, medians: &[Sample]) {
    let costs = |side| {
        row.entries
            .iter()
            .zip(medians)
            .filter(move |(entry, _)| entry.side == side)
            .map(|(_, median)| median.value)
    };
    let ratio = costs(Side::Peer)
        .reduce(f64::min)
        .zip(costs(Side::Ours).reduce(f64::max))
        .map(|(peer, ours)| peer / ours);
    let verdict = match (ratio, row.goal) {
        (Some(ratio), Some(goal)) => {
            format!("{ratio:.2}x, goal {goal}x: {}", if ratio >= goal { "met" } else { "MISSED" })
        }
        (Some(ratio), None) => format!("{ratio:.2}x"),
        (None, _) => String::new(),
    };
    println!("{} ({})  {verdict}", row.name, row.unit);
    for (entry, median) in row.entries.iter().zip(medians) {
        let p99 = median.p99.map_or(String::new(), |p99| format!("  p99 {p99:.0}"));
        let mark = if entry.side == Side::Ours { '*' } else { ' ' };
        println!("  {mark} {:<24}{:>12.1}{p99}", entry.name, median.value);
    }
}

/// Row, unit, goal, side, entry, value, 99th percentile.
fn print_tsv(row: &Row, medians: &[Sample]) {
    let text = |number: Option<f64>| number.map_or(String::new(), |number| format!("{number:.1}"));
    for (Entry { name, side, .. }, median) in row.entries.iter().zip(medians) {
        let (goal, p99) = (text(row.goal), text(median.p99));
        println!(
            "{}\t{}\t{goal}\t{side:?}\t{name}\t{:.1}\t{p99}",
            row.name, row.unit, median.value
        );
    }
}

/// The CPU time that this process has used.
pub fn process_cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().expect("CPU time is not negative")
}

/// The CPU time that this thread has used.
pub fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().expect("CPU time is not negative")
}

/// The bytes that are allocated. It asks glibc, because a counting allocator would slow the other rows.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub fn heap_bytes() -> f64 {
    // SAFETY: it has no arguments and no preconditions.
    let heap = unsafe { libc::mallinfo2() };
    (heap.uordblks + heap.hblkhd) as f64
}

/// On Linux, keeps this thread on the `nth` of the process's cores, counting round.
///
/// Left alone, the scheduler sometimes puts two threads that talk on one core and sometimes not,
/// which changes the cost several times over.
pub fn pin_to_core(nth: usize) {
    #[cfg(target_os = "linux")]
    {
        use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

        // Read before any thread is pinned, since new threads inherit that.
        static ALLOWED: std::sync::OnceLock<CpuSet> = std::sync::OnceLock::new();
        let allowed = ALLOWED.get_or_init(|| sched_getaffinity(None).unwrap());
        let core = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).cycle().nth(nth);
        let mut only = CpuSet::new();
        only.set(core.unwrap());
        sched_setaffinity(None, &only).unwrap();
    }
    #[cfg(not(target_os = "linux"))]
    let _ = nth;
}
