//! A stop ends, whatever keeps the loop busy, and says what went wrong.

use std::future::pending;
use std::ops::ControlFlow;

use message_loop::{LocalRunner, TaskError, TaskPanic, WaitError, sleep, sleep_until, timeout};

use super::*;
use crate::common::{Bomb, local};

/// Stops a thread on which `start` has begun endless work, which reports each of its steps.
fn assert_stop_ends(start: fn(LocalRunner, Sender<()>)) {
    in_time(move || {
        for stop in [Thread::stop, Thread::stop_now] {
            let (thread, (step, steps)) = (Thread::spawn("busy").unwrap(), mpsc::channel());
            thread.task_runner().post_task(move || start(local(), step)).unwrap();
            assert_eq!(steps.iter().take(10).count(), 10);
            stop(thread).unwrap();
            // This ends only if the work was dropped.
            steps.iter().for_each(drop);
        }
    });
}

fn repeat<F: Future + 'static>(local: LocalRunner, step: Sender<()>, wait: fn() -> F) {
    let endless = async move {
        loop {
            wait().await;
            step.send(()).unwrap();
        }
    };
    local.spawn_local(endless).unwrap();
}

#[test]
fn a_stop_ends_a_future_that_sleeps_for_no_time_for_ever() {
    assert_stop_ends(|local, step| repeat(local, step, || sleep(Duration::ZERO)));
    assert_stop_ends(|local, step| repeat(local, step, || sleep_until(Instant::now())));
    assert_stop_ends(|local, step| {
        repeat(local, step, || timeout(Duration::ZERO, pending::<()>()))
    });
}

#[test]
fn a_stop_ends_a_block_on_that_sleeps_for_no_time_for_ever() {
    assert_stop_ends(|local, step| {
        let endless = async {
            while step.send(()).is_ok() {
                sleep(Duration::ZERO).await;
            }
        };
        assert!(matches!(local.block_on(endless), Err(RunError::Stopped)));
    });
}

#[test]
fn a_stop_ends_a_timer_a_handler_and_an_idle_handler_that_keep_themselves_going() {
    assert_stop_ends(|local, step| {
        let timer =
            local.timer(move |timer| (step.send(()).unwrap(), timer.start(Duration::ZERO)).1);
        timer.start(Duration::ZERO);
        timer.detach();
    });
    assert_stop_ends(|local, step| {
        let handler = local.handler(move |(), handler| {
            step.send(()).unwrap();
            _ = handler.message(()).key(0).at_front().send();
        });
        handler.send(()).unwrap();
    });
    assert_stop_ends(|local, step| {
        let post = move || {
            step.send(()).unwrap();
            _ = crate::common::local().post_task(|| {});
            ControlFlow::Continue(())
        };
        local.on_idle(post).detach();
    });
}

#[test]
fn a_stop_gives_a_tasks_first_panic_with_its_origin() {
    let thread = Thread::spawn("x").unwrap();
    let (line, call) = (line!(), thread.task_runner().task(|| panic!("first")).call());
    thread.task_runner().post_task(|| panic!("second")).unwrap();
    assert_eq!(call.unwrap().wait().err(), Some(WaitError::Task(TaskError::Panicked)));
    let Err(StopError::Panicked(panic)) = thread.stop() else { panic!("it is not a panic") };
    assert_eq!((panic.message(), panic.origin().line()), ("first", line));
}

#[test]
fn a_pumps_error_is_not_called_a_panic_and_still_converts_to_one() {
    static_assertions::assert_impl_all!(StopError: std::error::Error, Send, Sync);
    let (exit, exited) = mpsc::channel();
    let builder = Thread::builder("x").on_exit(move |_| exit.send(()).unwrap());
    let pump = FaultyPump { on_wait: FAILS, ..FaultyPump::sound() };
    let thread = builder.spawn_with_pump(|| Ok(pump)).unwrap();
    exited.recv_timeout(PATIENCE).unwrap();
    let error = thread.stop().unwrap_err();
    assert!(matches!(&error, StopError::Pump(cause) if cause.to_string() == "out of order"));
    assert!(!error.to_string().contains("panic"), "{error}");
    assert!(TaskPanic::from(error).message().contains("out of order"));
}

#[test]
fn a_callback_and_its_destructor_may_both_panic_on_its_last_call() {
    fn explode(_: &Bomb) {
        panic!("callback");
    }
    let starts: [fn(LocalRunner, Bomb); _] = [
        |local, bomb| local.handler(move |(), _| explode(&bomb)).send(()).unwrap(),
        |local, bomb| local.handler(move |(), _| explode(&bomb)).message(()).key(0).send().unwrap(),
        |local, bomb| local.channel(1, move |()| explode(&bomb)).send(()).unwrap(),
        |local, bomb| {
            let timer = local.timer(move |_| explode(&bomb));
            timer.start(Duration::ZERO);
            timer.detach();
        },
        |local, bomb| {
            let poll =
                move |_: &mut std::task::Context| (explode(&bomb), std::task::Poll::Ready(())).1;
            local.spawn_local(std::future::poll_fn(poll)).unwrap();
        },
        |local, bomb| {
            let bound = message_loop::ThreadBound::new(&local.task_runner(), || bomb).unwrap();
            bound.post(|bomb| explode(bomb)).unwrap();
        },
    ];
    for start in starts {
        let thread = Thread::spawn("x").unwrap();
        let runner = thread.task_runner();
        runner.task(move || start(local(), Bomb)).call().unwrap().wait().unwrap();
        assert_eq!(
            runner.task(|| 1).priority(message_loop::Priority::Idle).call().unwrap().wait(),
            Ok(1)
        );
        assert!(
            matches!(thread.stop(), Err(StopError::Panicked(it)) if it.message() == "callback")
        );
    }
}
