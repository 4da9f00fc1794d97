//! Operations that must not slow down as the backlog grows. No peer has them.

use std::ops::ControlFlow;
use std::thread;
use std::time::{Duration, Instant};

use message_loop::{LocalRunner, MessageLoop, Observer, RunLoop};
use message_loop_benches::{Row, Sample};

type Workload = fn(&LocalRunner, usize);

pub fn rows() -> Vec<Row> {
    let workloads: [(&str, Workload); 10] = [
        ("cancelling tasks", |local, count| cancel(local, count, Duration::ZERO)),
        ("cancelling timers", |local, count| cancel(local, count, Duration::from_secs(60))),
        ("removing messages by key", remove),
        ("nested runs", nest),
        ("lifting barriers", lift),
        ("one-shot idle handlers", idle_once),
        ("adding and dropping observers", observe),
        ("front messages behind a quit", front_behind_quit),
        ("messages to a callback that nests", nest_in_callback),
        ("cancelling tasks out of order", cancel_out_of_order),
    ];
    let row = |(name, workload)| {
        Row::new(format!("growth, {name}"), "ns per waiting task")
            .reference("100,000 waiting", move || measure(workload, 100_000))
            .reference("1,000,000 waiting", move || measure(workload, 1_000_000))
    };
    // Each of these takes kilobytes, so there are fewer.
    let instances: [(&str, Workload); 2] =
        [("many channels", channels), ("many handlers", handlers)];
    let row_of_instances = |(name, workload)| {
        Row::new(format!("growth, {name}"), "ns for each")
            .reference("10,000 of them", move || measure(workload, 10_000))
            .reference("100,000 of them", move || measure(workload, 100_000))
    };
    workloads.map(row).into_iter().chain(instances.map(row_of_instances)).collect()
}

fn measure(workload: Workload, count: usize) -> Sample {
    let main = MessageLoop::new();
    let start = Instant::now();
    workload(&main.local_runner(), count);
    run_until_idle();
    Sample::per(start.elapsed(), count)
}

fn run_until_idle() {
    RunLoop::new().allow_nested_tasks().run_until_idle().unwrap();
}

fn cancel(local: &LocalRunner, count: usize, delay: Duration) {
    let runner = local.task_runner();
    let handles: Vec<_> =
        (0..count).map(|_| runner.task(|| {}).delay(delay).post_cancelable().unwrap()).collect();
    assert!(handles.iter().all(|handle| handle.cancel()));
}

fn remove(local: &LocalRunner, count: usize) {
    let handler = local.handler(|(), _| {});
    (0..count as u64).for_each(|key| handler.message(()).key(key).send().unwrap());
    assert!((0..count as u64).all(|key| handler.remove_key(key).is_some()));
}

/// Every hundredth task opens a nested run, which must skip all the others.
fn nest(local: &LocalRunner, count: usize) {
    for number in 0..count {
        local
            .post_non_nestable_task(if number % 100 == 0 { run_until_idle } else { || {} })
            .unwrap();
    }
}

/// A barrier stands before every hundredth task, and they are lifted one at a time.
fn lift(local: &LocalRunner, count: usize) {
    let raise = |_| {
        let barrier = local.raise_barrier();
        (0..100).for_each(|_| local.post_task(|| {}).unwrap());
        barrier
    };
    for barrier in (0..count / 100).map(raise).collect::<Vec<_>>() {
        run_until_idle();
        drop(barrier);
    }
}

/// A large prime stride visits every task once, with no help from the cache.
fn cancel_out_of_order(local: &LocalRunner, count: usize) {
    let runner = local.task_runner();
    let handles: Vec<_> =
        (0..count).map(|_| runner.task(|| {}).post_cancelable().unwrap()).collect();
    assert!((0..count as u64).all(|step| handles[(step * 7_919 % count as u64) as usize].cancel()));
}

fn idle_once(local: &LocalRunner, count: usize) {
    (0..count).for_each(|_| local.on_idle(|| ControlFlow::Break(())).detach());
}

/// They all see one task, and leave with the oldest first.
fn observe(local: &LocalRunner, count: usize) {
    struct Silent;
    impl Observer for Silent {}
    let _subscriptions: Vec<_> = (0..count).map(|_| local.observe(Silent)).collect();
    local.post_task(|| {}).unwrap();
    run_until_idle();
}

/// The run must find each task from before its quit, past all the messages from after it.
fn front_behind_quit(local: &LocalRunner, count: usize) {
    let (handler, run) = (local.handler(|(), _| {}), RunLoop::new());
    let quit = run.quit_handle();
    (0..count / 2).for_each(|_| local.post_task(|| {}).unwrap());
    thread::spawn(move || quit.quit()).join().unwrap();
    (0..count / 2).for_each(|_| handler.message(()).at_front().send().unwrap());
    run.run().unwrap();
}

/// Each call opens a nested run, in which all the later messages must wait for it.
fn nest_in_callback(local: &LocalRunner, count: usize) {
    let handler = local.handler(|(), _| run_until_idle());
    (0..count).for_each(|_| handler.send(()).unwrap());
}

/// The loop must find the one channel that has a value, each time.
fn channels(local: &LocalRunner, count: usize) {
    let senders: Vec<_> = (0..count).map(|_| local.channel(1, |()| {})).collect();
    for sender in &senders {
        sender.try_send(()).unwrap();
        run_until_idle();
    }
}

/// The same for a handler with a keyed message.
fn handlers(local: &LocalRunner, count: usize) {
    let handlers: Vec<_> = (0..count).map(|_| local.handler(|(), _| {})).collect();
    for handler in &handlers {
        handler.message(()).key(0).send().unwrap();
        run_until_idle();
    }
}
