//! Delayed work: its cost in CPU, and how late it runs.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use calloop::timer::{TimeoutAction, Timer};
use message_loop::{LocalRunner, RunLoop, TaskRunner};
use message_loop_benches::{Row, Sample, process_cpu_time};

use crate::loops::{OurPump, TokioSpawn, consume, on_our_pumps};

pub fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for pending in [10, 10_000, 100_000, 1_000_000] {
        let row = Row::new(format!("timers, {pending} pending"), "CPU ns per timer");
        let row = if pending >= 100_000 { row.goal(4.0) } else { row };
        let row = on_our_pumps!(row, fire_ours, pending, Poster::Loop)
            .peer("tokio", move || fire_tokio(pending, Poster::Loop));
        // Beyond this calloop takes minutes.
        rows.push(if pending <= 10_000 {
            row.peer("calloop", move || fire_calloop(pending))
        } else {
            row
        });
    }
    let remote = Row::new("timers from another thread", "CPU ns per timer").goal(4.0);
    rows.push(
        on_our_pumps!(remote, fire_ours, 100_000, Poster::OtherThread)
            .peer("tokio", || fire_tokio(100_000, Poster::OtherThread)),
    );
    for (name, way) in [("", Arm::Local), (", Send handle", Arm::Shared), (", Timer", Arm::Timer)] {
        let row = Row::new(format!("arm and cancel{name}"), "ns").goal(1.5);
        rows.push(
            on_our_pumps!(row, cancel_ours, way)
                .peer("tokio", cancel_tokio)
                .peer("calloop", cancel_calloop),
        );
    }
    for (name, goal, precise) in
        [("timer lateness", 0.9, false), ("timer lateness, precise", 5.0, true)]
    {
        let row = on_our_pumps!(Row::new(name, "ns").goal(goal), late_ours, precise);
        rows.push(row.peer("tokio", late_tokio).peer("calloop", late_calloop));
    }
    rows
}

/// Runs `body` in a task on a new thread of ours.
pub fn on_our_thread<P: OurPump, T: Send + 'static>(
    body: impl FnOnce(&LocalRunner) -> T + Send + 'static,
) -> T {
    let thread = P::thread();
    thread.typed_runner().task(|local| body(local)).call().unwrap().wait().unwrap()
}

pub fn tokio_with_time() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

#[derive(Clone, Copy, PartialEq)]
enum Poster {
    Loop,
    OtherThread,
}

/// Random delays, long enough that every contender has them all pending at once.
fn delays(pending: usize) -> Vec<Duration> {
    let mut random = fastrand::Rng::with_seed(pending as u64);
    let shortest = (pending as u64 * 500).max(1_000_000);
    (0..pending).map(|_| Duration::from_nanos(random.u64(shortest..2 * shortest))).collect()
}

/// Counts the timers that fire, on the loop's thread, and reports the last.
struct Countdown {
    left: AtomicUsize,
    done: crossbeam_channel::Sender<()>,
}

impl Countdown {
    /// The CPU per timer, from the call of `arm` until all have fired.
    fn measure(pending: usize, arm: impl FnOnce(Vec<Duration>, &'static Self)) -> Sample {
        let (done, finished) = crossbeam_channel::bounded(1);
        let countdown = Box::leak(Box::new(Self { left: pending.into(), done }));
        let (delays, start) = (delays(pending), process_cpu_time());
        arm(delays, countdown);
        finished.recv().unwrap();
        Sample::per(process_cpu_time() - start, pending)
    }

    fn fire(&self) {
        let left = self.left.load(Relaxed) - 1;
        self.left.store(left, Relaxed);
        if left == 0 {
            self.done.send(()).unwrap();
        }
    }
}

fn fire_ours<P: OurPump>(pending: usize, poster: Poster) -> Sample {
    let thread = P::thread();
    Countdown::measure(pending, |delays, countdown| {
        let runner = thread.task_runner();
        let arm = move || {
            delays
                .iter()
                .for_each(|&delay| runner.post_delayed_task(delay, || countdown.fire()).unwrap())
        };
        if poster == Poster::Loop { thread.task_runner().post_task(arm).unwrap() } else { arm() }
    })
}

fn fire_tokio(pending: usize, poster: Poster) -> Sample {
    let (TokioSpawn(runtime), stop) = TokioSpawn::on(tokio_with_time());
    let sample = Countdown::measure(pending, |delays, countdown| {
        let spawner = runtime.clone();
        let arm = move || {
            for delay in delays {
                let deadline = tokio::time::Instant::now() + delay;
                spawner.spawn(async move {
                    tokio::time::sleep_until(deadline).await;
                    countdown.fire();
                });
            }
        };
        if poster == Poster::Loop { drop(runtime.spawn(async { arm() })) } else { arm() }
    });
    stop();
    sample
}

fn fire_calloop(pending: usize) -> Sample {
    let mut event_loop = calloop::EventLoop::<()>::try_new().unwrap();
    Countdown::measure(pending, |delays, countdown| {
        for delay in delays {
            let fire = |_, _: &mut (), _: &mut ()| {
                countdown.fire();
                TimeoutAction::Drop
            };
            event_loop.handle().insert_source(Timer::from_duration(delay), fire).unwrap();
        }
        while countdown.left.load(Relaxed) > 0 {
            event_loop.dispatch(None, &mut ()).unwrap();
        }
    })
}

#[derive(Clone, Copy)]
enum Arm {
    Local,
    Shared,
    Timer,
}

const TIMEOUT: Duration = Duration::from_secs(30);
const CANCELS: usize = 200_000;

pub fn time_each(count: usize, operation: impl FnMut(usize)) -> Sample {
    let start = Instant::now();
    (0..count).for_each(operation);
    Sample::per(start.elapsed(), count)
}

fn cancel_ours<P: OurPump>(way: Arm) -> Sample {
    on_our_thread::<P, _>(move |local| {
        let (runner, timer) = (local.task_runner(), local.timer(|_| consume(1)));
        match way {
            Arm::Local => time_each(CANCELS, |number| {
                assert!(
                    local
                        .task(move || consume(number as u64))
                        .delay(TIMEOUT)
                        .post_cancelable()
                        .unwrap()
                        .cancel()
                );
            }),
            Arm::Shared => time_each(CANCELS, |number| {
                let task = TaskRunner::task(&runner, move || consume(number as u64));
                assert!(task.delay(TIMEOUT).post_cancelable().unwrap().cancel());
            }),
            Arm::Timer => time_each(CANCELS, |_| {
                timer.start(TIMEOUT);
                timer.stop();
            }),
        }
    })
}

fn cancel_tokio() -> Sample {
    tokio_with_time().block_on(tokio::task::unconstrained(poll_fn(|context| {
        // The first poll is what arms a sleep.
        Poll::Ready(time_each(CANCELS, |_| {
            assert!(pin!(tokio::time::sleep(TIMEOUT)).poll(context).is_pending())
        }))
    })))
}

fn cancel_calloop() -> Sample {
    let event_loop = calloop::EventLoop::<()>::try_new().unwrap();
    let handle = event_loop.handle();
    time_each(CANCELS, |_| {
        handle.remove(
            handle
                .insert_source(Timer::from_duration(TIMEOUT), |_, _, _| TimeoutAction::Drop)
                .unwrap(),
        );
    })
}

const TICKS: usize = 150;

/// Delays from 250 to 950 µs.
fn next_deadline(tick: usize) -> Instant {
    Instant::now() + Duration::from_micros(250 + (tick as u64 * 37) % 700)
}

fn late_ours<P: OurPump>(precise: bool) -> Sample {
    on_our_thread::<P, _>(move |local| {
        let run = RunLoop::new().allow_nested_tasks();
        let (quit, lateness) = (run.quit_handle(), Rc::new(RefCell::new(Vec::new())));
        let (record, deadline) = (Rc::clone(&lateness), Cell::new(next_deadline(0)));
        let first = deadline.get();
        let timer = local.timer(move |timer| {
            let mut record = record.borrow_mut();
            record.push(deadline.get().elapsed());
            deadline.set(next_deadline(record.len()));
            if record.len() == TICKS { quit.quit() } else { timer.start_at(deadline.get()) }
        });
        let timer = if precise { timer.precise() } else { timer };
        timer.start_at(first);
        run.run().unwrap();
        Sample::of_latencies(lateness.take())
    })
}

fn late_tokio() -> Sample {
    tokio_with_time().block_on(async {
        let mut lateness = Vec::new();
        for deadline in (0..TICKS).map(next_deadline) {
            tokio::time::sleep_until(deadline.into()).await;
            lateness.push(deadline.elapsed());
        }
        Sample::of_latencies(lateness)
    })
}

fn late_calloop() -> Sample {
    let measure = || {
        let mut event_loop = calloop::EventLoop::<Vec<Duration>>::try_new().unwrap();
        let tick = |deadline: Instant, _: &mut (), lateness: &mut Vec<Duration>| {
            lateness.push(deadline.elapsed());
            TimeoutAction::ToInstant(next_deadline(lateness.len()))
        };
        event_loop.handle().insert_source(Timer::from_deadline(next_deadline(0)), tick).unwrap();
        let mut lateness = Vec::new();
        while lateness.len() < TICKS {
            event_loop.dispatch(None, &mut lateness).unwrap();
        }
        Sample::of_latencies(lateness)
    };
    thread::spawn(measure).join().unwrap()
}
