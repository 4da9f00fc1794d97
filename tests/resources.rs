//! What can be counted: allocations in a steady state, and memory after a burst.
//!
//! The conformance suite counts wakes. Allocations are counted for each thread by itself.

mod common;

use std::hint::black_box;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use allocation_counter::measure;
use common::{HOUR, occupy};
use message_loop::testing::MockClock;
use message_loop::{
    DefaultPump, LocalRunner, LoopOptions, MessageLoop, Priority, RunLoop, TaskGroup, Thread,
};
use message_loop_io::IoPump;

const MS: Duration = Duration::from_millis(1);
const BURST: usize = 200_000;
/// A few spare buffers. A burst takes over 5 MB.
const BYTES_AT_REST: i64 = 600_000;

/// Counts the allocations of `round` once it has warmed up.
fn steady_allocations(mut round: impl FnMut()) -> u64 {
    (0..20).for_each(|_| round());
    measure(|| (0..10).for_each(|_| round())).count_total
}

fn run_until_idle() {
    RunLoop::new().run_until_idle().unwrap();
}

/// Runs until the loop has slept once.
fn rest(local: &LocalRunner) {
    local
        .block_on(async {
            // The first may already be due when the loop gets to it.
            for _ in 0..2 {
                message_loop::sleep(5 * MS).await;
            }
        })
        .unwrap();
}

#[test]
fn posts_from_the_loops_thread_allocate_nothing() {
    let main = MessageLoop::new();
    let (local, runner, typed) = (main.local_runner(), main.task_runner(), main.typed_runner());
    let of_the_runs = steady_allocations(run_until_idle);
    let with_posts = steady_allocations(|| {
        for _ in 0..100 {
            let bytes = [0_u8; 4096];
            local.post_task(move || _ = black_box(bytes)).unwrap();
            runner.task(|| {}).priority(Priority::High).post().unwrap();
            runner.task(|| {}).post_cancelable().unwrap();
            runner.task(|| {}).at(runner.now()).post().unwrap();
            typed.post_task(|_| {}).unwrap();
        }
        run_until_idle();
    });
    assert_eq!(with_posts, of_the_runs);
}

#[test]
fn posts_from_another_thread_allocate_nothing() {
    let worker = Thread::spawn_with_pump("io", IoPump::new).unwrap();
    let runner = worker.task_runner();
    let (done, finished) = crossbeam_channel::bounded(1);
    let allocations = steady_allocations(|| {
        for number in 0..500_u64 {
            runner.post_task(move || _ = black_box(number)).unwrap();
        }
        let done = done.clone();
        runner.post_task(move || done.send(()).unwrap()).unwrap();
        allocation_counter::opt_out(|| finished.recv().unwrap());
    });
    // Three blocks take turns, and the loop may not have needed the last while warming up.
    assert!(allocations <= 2, "{allocations} allocations for 5,000 posts");
}

#[test]
fn restarting_a_timer_allocates_nothing() {
    let main = MessageLoop::new();
    let timer = main.local_runner().timer(|_| {});
    assert_eq!(steady_allocations(|| (0..1_000).for_each(|_| timer.start(HOUR))), 0);
}

#[test]
fn trying_to_send_on_a_channel_allocates_nothing_even_the_first_time() {
    let worker = Thread::spawn_with_pump("io", IoPump::new).unwrap();
    let (report, received) = mpsc::channel();
    let runner = worker.typed_runner();
    let make = runner.task(|local| local.channel(4, move |n| report.send(n).unwrap()));
    let sender = make.call().unwrap().wait().unwrap();
    let audio = thread::spawn(move || {
        let mut accepted = 0;
        let counted =
            measure(|| accepted = (0..1_000).filter(|&n| sender.try_send(n).is_ok()).count());
        (counted.count_total, accepted)
    });
    let (allocations, accepted) = audio.join().unwrap();
    assert_eq!((allocations, received.iter().count()), (0, accepted));
}

/// `burst` must take much memory, and leave little once the loop has rested.
#[track_caller]
fn assert_memory_returns<Kept>(burst: impl FnOnce(&LocalRunner) -> Kept) {
    let main = MessageLoop::new();
    let local = main.local_runner();
    let mut kept = None;
    let counted = measure(|| {
        kept = Some(burst(&local));
        run_until_idle();
        rest(&local);
    });
    assert!(counted.bytes_max > 4_000_000, "the burst took only {} bytes", counted.bytes_max);
    assert!(counted.bytes_current < BYTES_AT_REST, "{} bytes remain", counted.bytes_current);
}

#[test]
fn memory_returns_after_a_burst_of_tasks() {
    assert_memory_returns(|local| (0..BURST).for_each(|_| local.post_task(|| {}).unwrap()));
}

#[test]
fn memory_returns_after_a_barrier_and_a_nested_run() {
    assert_memory_returns(|local| {
        let barrier = local.raise_barrier();
        let nest = || RunLoop::new().allow_nested_tasks().run_until_idle().unwrap();
        local.post_task(nest).unwrap();
        (0..BURST).for_each(|_| local.post_non_nestable_task(|| {}).unwrap());
        run_until_idle();
        drop(barrier);
    });
}

#[test]
fn memory_returns_after_a_burst_of_timers_even_if_the_last_stays() {
    assert_memory_returns(|local| {
        let now = local.now();
        (0..BURST as u32)
            .for_each(|n| local.task(|| {}).at(now + n * MS / 100_000).post().unwrap());
        local.post_delayed_task(HOUR, || {}).unwrap();
    });
}

#[test]
fn memory_returns_after_a_burst_of_messages_replies_and_futures() {
    assert_memory_returns(|local| {
        let (handler, runner) = (local.handler(|_: u64, _| {}), local.task_runner());
        for n in 0..BURST as u64 / 4 {
            handler.send(n).unwrap();
            handler.message(n).key(n).send().unwrap();
            runner.task(|| {}).reply(|_| {}).post().unwrap();
            local.spawn_local(futures_lite::future::yield_now()).unwrap();
        }
        handler
    });
}

#[test]
fn cancelled_tasks_do_not_pile_up_in_a_loop_that_never_runs() {
    let main = MessageLoop::new();
    let (local, runner) = (main.local_runner(), main.task_runner());
    let handler = local.handler(|(), _| {});
    let counted = measure(|| {
        for delay in [Duration::ZERO, HOUR].into_iter().cycle().take(BURST) {
            assert!(runner.task(|| {}).delay(delay).post_cancelable().unwrap().cancel());
            assert!(local.task(|| {}).delay(delay).post_cancelable().unwrap().cancel());
            handler.message(()).delay(delay).key(0).send().unwrap();
        }
    });
    assert!(counted.bytes_max < 1_000_000, "they took {} bytes", counted.bytes_max);
}

#[test]
fn cancelled_tasks_do_not_pile_up_for_a_thread_that_is_stuck() {
    let worker = Thread::spawn("stuck").unwrap();
    let (runner, _stuck) = (worker.task_runner(), occupy(&worker.task_runner()));
    let post_and_cancel = |_| runner.task(|| {}).post_cancelable().unwrap().cancel();
    let counted = measure(|| assert!((0..BURST).all(post_and_cancel)));
    assert!(counted.bytes_max < 1_000_000, "they took {} bytes", counted.bytes_max);
}

#[test]
fn a_long_lived_group_forgets_its_finished_tasks() {
    let clock = MockClock::new();
    let main = MessageLoop::with_options(DefaultPump::new(), LoopOptions::new().mock_clock(&clock));
    let (local, group, runs) = (main.local_runner(), TaskGroup::new(), Arc::new(()));
    let counted = measure(|| {
        for _ in 0..1_000 {
            for run in std::iter::repeat_n(&runs, 100).cloned() {
                local.task(|| drop(run)).delay(MS).post_in(&group).unwrap();
            }
            clock.fast_forward(MS);
        }
    });
    assert_eq!(Arc::strong_count(&runs), 1);
    assert!(counted.bytes_max < 300_000, "it took {} bytes", counted.bytes_max);
}
