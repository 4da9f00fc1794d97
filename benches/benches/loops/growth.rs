//! Operations that must not slow down as the backlog grows. No peer has them.

use std::time::{Duration, Instant};

use message_loop::{LocalRunner, MessageLoop, RunLoop};
use message_loop_benches::{Row, Sample};

type Workload = fn(&LocalRunner, usize);

pub fn rows() -> Vec<Row> {
    let workloads: [(&str, Workload); 5] = [
        ("cancelling tasks", |local, count| cancel(local, count, Duration::ZERO)),
        ("cancelling timers", |local, count| cancel(local, count, Duration::from_secs(60))),
        ("removing messages by key", remove),
        ("nested runs", nest),
        ("lifting barriers", lift),
    ];
    let row = |(name, workload)| {
        Row::new(format!("growth, {name}"), "ns per waiting task")
            .reference("100,000 waiting", move || measure(workload, 100_000))
            .reference("1,000,000 waiting", move || measure(workload, 1_000_000))
    };
    workloads.map(row).into()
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
