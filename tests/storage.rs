//! Fuzzes the task storage: every closure comes out once, intact and aligned, whatever its shape.

mod seeds;

use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use message_loop::{
    Barrier, LocalRunner, MessageLoop, Observer, Priority, RunLoop, TaskBuilder, TaskHandle,
    TaskRunner,
};

const MAX_DEPTH: usize = 4;

/// A static, so that a closure captures nothing but its cargo, and may have no size at all.
static FUZZ: Mutex<Option<Fuzz>> = Mutex::new(None);
/// Kept apart from the panics that tasks raise on purpose.
static FAULTS: AtomicUsize = AtomicUsize::new(0);

struct Fuzz {
    rng: Rng,
    runner: TaskRunner,
    posts_left: usize,
    /// How many cargoes of each stamp exist.
    alive: [isize; 256],
    handles: Vec<TaskHandle>,
    barrier: Option<Barrier>,
    depth: usize,
}

fn with_fuzz<R>(action: impl FnOnce(&mut Fuzz) -> R) -> R {
    action(FUZZ.lock().unwrap().as_mut().unwrap())
}

fn below(end: usize) -> usize {
    with_fuzz(|fuzz| fuzz.rng.usize(..end))
}

struct OnPurpose;

fn absorb_panics(action: impl FnOnce()) {
    if panic::catch_unwind(AssertUnwindSafe(action)).is_err_and(|panic| !panic.is::<OnPurpose>()) {
        FAULTS.fetch_add(1, SeqCst);
    }
}

fn maybe_panic() {
    if !thread::panicking() && below(40) == 0 {
        panic::resume_unwind(Box::new(OnPurpose));
    }
}

/// `SIZE` bytes that count up from a stamp, at the alignment of `A`.
struct Cargo<A, const SIZE: usize> {
    bytes: [u8; SIZE],
    _alignment: [A; 0],
}

/// A cycle whose length is prime, so that bytes that are moved by whole words do not match.
static PATTERN: [u8; 66_000] = {
    let (mut pattern, mut index) = ([0; 66_000], 0);
    while index < pattern.len() {
        pattern[index] = (index % 251) as u8;
        index += 1;
    }
    pattern
};

impl<A, const SIZE: usize> Cargo<A, SIZE> {
    fn new() -> Self {
        let bytes = *PATTERN[below(251)..].first_chunk().unwrap();
        let cargo = Self { bytes, _alignment: [] };
        with_fuzz(|fuzz| fuzz.alive[cargo.stamp()] += 1);
        cargo
    }

    fn stamp(&self) -> usize {
        self.bytes.first().map_or(255, |&stamp| stamp.into())
    }

    fn inspect(&self) {
        let is_aligned = std::hint::black_box(std::ptr::from_ref(self)).is_aligned();
        if !is_aligned || self.bytes != PATTERN[self.stamp()..][..SIZE] {
            FAULTS.fetch_add(1, SeqCst);
        }
    }

    fn task() -> impl FnOnce() + Send + use<A, SIZE>
    where
        A: Send,
    {
        let cargo = Self::new();
        move || {
            cargo.inspect();
            // These may overwrite the buffer that this closure came from.
            (0..below(4)).for_each(|_| take_step());
            cargo.inspect();
            maybe_panic();
        }
    }
}

impl<A, const SIZE: usize> Drop for Cargo<A, SIZE> {
    fn drop(&mut self) {
        self.inspect();
        with_fuzz(|fuzz| fuzz.alive[self.stamp()] -= 1);
        if below(20) == 0 {
            absorb_panics(post::<u64, 24>);
            self.inspect();
        }
        maybe_panic();
    }
}

fn with_options<R, F>(task: TaskBuilder<'_, R, F>) -> TaskBuilder<'_, R, F> {
    match below(16) {
        0 => task.priority(Priority::High),
        1 => task.priority(Priority::Idle),
        2 => task.non_nestable(),
        3 => task.pass_barriers(),
        4 => task.non_nestable().pass_barriers(),
        5 => task.delay(Duration::from_nanos(1)),
        6 => task.delay(Duration::from_secs(3600)),
        _ => task,
    }
}

/// A refusal is as good as a post here: either way the cargo must be dropped once.
fn post<A: Send + 'static, const SIZE: usize>() {
    let (task, runner) = (Cargo::<A, SIZE>::task(), with_fuzz(|fuzz| fuzz.runner.clone()));
    match (below(8), LocalRunner::current()) {
        (0, _) => {
            let handle = with_options(runner.task(task)).post_cancelable();
            with_fuzz(|fuzz| fuzz.handles.extend(handle));
        }
        (1, Some(local)) => drop(with_options(local.task(task)).post_cancelable()),
        (2..4, Some(local)) => drop(with_options(local.task(task)).post()),
        _ => drop(with_options(runner.task(task)).post()),
    }
}

#[repr(align(64))]
struct CacheLine;
#[repr(align(4096))]
struct Page;

/// Sizes lie on both sides of a word, of a slot's room, and of a quarter and a whole buffer.
#[rustfmt::skip]
const SHAPES: &[fn()] = &[
    post::<u8, 0>, post::<u8, 1>, post::<u8, 7>, post::<u8, 9>, post::<u16, 30>, post::<u64, 32>,
    post::<u8, 33>, post::<u128, 16>, post::<u128, 48>, post::<u32, 500>, post::<u8, 3001>,
    post::<u8, 8191>, post::<u64, 8192>, post::<u8, 8193>, post::<u64, 32_768>, post::<u8, 65_536>,
    post::<CacheLine, 0>, post::<CacheLine, 1>, post::<CacheLine, 1000>,
    post::<Page, 0>, post::<Page, 1>, post::<Page, 8192>, post::<Page, 65_536>,
];

fn post_some() {
    let (most, shape) = (if below(10) == 0 { 100 } else { 3 }, below(SHAPES.len()));
    let count = with_fuzz(|fuzz| {
        let count = fuzz.rng.usize(..=most).min(fuzz.posts_left);
        fuzz.posts_left -= count;
        count
    });
    let is_mixed = below(2) == 0;
    (0..count)
        .for_each(|_| absorb_panics(SHAPES[if is_mixed { below(SHAPES.len()) } else { shape }]));
}

fn on_large_stack(body: impl FnOnce() + Send + 'static) {
    thread::Builder::new().stack_size(64 << 20).spawn(body).unwrap().join().unwrap();
}

fn take_step() {
    match below(24) {
        0 => on_large_stack(post_some),
        1 => with_fuzz(|fuzz| {
            fuzz.barrier = fuzz.barrier.is_none().then(|| fuzz.runner.raise_barrier());
        }),
        2 | 3 => {
            let handle = with_fuzz(|fuzz| fuzz.rng.choice(&fuzz.handles).cloned());
            absorb_panics(|| _ = handle.map(|handle| handle.cancel()));
        }
        4..7 if with_fuzz(|fuzz| fuzz.depth) < MAX_DEPTH => run(),
        7 => sweep(),
        _ => post_some(),
    }
}

fn run() {
    struct Onlooker;
    impl Observer for Onlooker {}

    // An observed task takes another way out of its buffer.
    let _observer = (below(3) == 0).then(|| LocalRunner::current().unwrap().observe(Onlooker));
    with_fuzz(|fuzz| fuzz.depth += 1);
    absorb_panics(|| RunLoop::new().allow_nested_tasks().run_until_idle().unwrap());
    with_fuzz(|fuzz| fuzz.depth -= 1);
}

/// Now and then, cancels enough tasks that the loop copies its queues to be rid of them.
fn sweep() {
    if below(60) == 0 {
        let runner = with_fuzz(|fuzz| fuzz.runner.clone());
        (0..5000).for_each(|_| assert!(runner.task(|| {}).post_cancelable().unwrap().cancel()));
    }
}

#[test]
fn closures_of_every_shape_come_out_once_and_intact() {
    seeds::for_each(50, |rng| {
        let rng = rng.fork();
        on_large_stack(|| {
            let main = MessageLoop::new();
            *FUZZ.lock().unwrap() = Some(Fuzz {
                rng,
                runner: main.task_runner(),
                posts_left: 1000,
                alive: [0; 256],
                handles: Vec::new(),
                barrier: None,
                depth: 0,
            });
            (0..below(150)).for_each(|_| take_step());
            absorb_panics(|| drop(main));
        });
        assert_eq!(FAULTS.load(SeqCst), 0, "a closure was damaged, or the loop panicked");
        assert_eq!(with_fuzz(|fuzz| fuzz.alive), [0; 256], "a closure leaked or was dropped twice");
    });
}
