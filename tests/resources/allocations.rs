//! What allocates nothing.

use std::hint::black_box;
use std::sync::mpsc;
use std::thread;

use allocation_counter::measure;
use message_loop::{MessageLoop, Priority, SendError, Thread};
use message_loop_io::IoPump;

use crate::common::{HOUR, PATIENCE, elsewhere, occupy};
use crate::run_until_idle;

/// Counts the allocations of `round` once it has warmed up.
fn steady_allocations(mut round: impl FnMut()) -> u64 {
    (0..20).for_each(|_| round());
    measure(|| (0..10).for_each(|_| round())).count_total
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

#[test]
fn tries_from_many_threads_end_and_allocate_nothing_while_the_loop_is_stuck() {
    let worker = Thread::spawn("stuck").unwrap();
    let (report, received) = mpsc::channel();
    let runner = worker.typed_runner();
    let make = runner.task(|local| local.channel(64, move |n| report.send(n).unwrap()));
    let sender = make.call().unwrap().wait().unwrap();
    let stuck = occupy(&runner);
    let (done, results) = mpsc::channel();
    for (sender, done) in std::iter::repeat_n((sender, done), 4) {
        thread::spawn(move || {
            let mut refused = 0;
            let is_full = |&n: &u32| matches!(sender.try_send(n), Err(SendError::Full(_)));
            let counted = measure(|| refused = (0..10_000).filter(is_full).count());
            done.send((counted.count_total, 10_000 - refused)).unwrap();
        });
    }
    let (allocations, accepted): (Vec<_>, Vec<_>) =
        (0..4).map(|_| results.recv_timeout(PATIENCE).unwrap()).unzip();
    assert_eq!((allocations, accepted.iter().sum()), (vec![0; 4], 64));
    drop(stuck);
    assert_eq!(received.iter().count(), 64);
}

#[test]
fn a_try_allocates_nothing_with_diagnostics_on_or_once_the_loop_is_gone() {
    let options = message_loop::LoopOptions::new().task_spans(true).task_backtraces(true);
    let main = MessageLoop::with_options(message_loop::DefaultPump::new(), options);
    let sender = main.local_runner().channel(4, |_: u32| {});
    let allocations_of_a_try = |is_accepted| {
        let try_once = || assert_eq!(sender.try_send(1).is_ok(), is_accepted);
        elsewhere(|| measure(try_once).count_total)
    };
    assert_eq!(allocations_of_a_try(true), 0);
    drop(main);
    assert_eq!(allocations_of_a_try(false), 0);
}
