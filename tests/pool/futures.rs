//! Futures, sleeps and repeating work on pools and sequences.

use std::future::{pending, poll_fn};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::Poll;

use message_loop::testing::MockClock;
use message_loop::{LoopOptions, TaskGroup, TaskRunner, Thread, TimedOut, sleep, timeout};

use crate::common::{HOUR, ms, on_drop};
use crate::support::{assert_dropped, on_each_parent, on_each_parent_with, pool, result_of};

#[test]
fn a_future_sleeps_and_times_out_on_its_sequence() {
    let pool = pool(2);
    let runner = pool.runner().sequence().task_runner();
    let future = async {
        sleep(ms(1)).await;
        (timeout(ms(1), pending::<()>()).await, TaskRunner::current())
    };
    assert_eq!(result_of(runner.spawn(future)), (Err(TimedOut), Some(runner)));
}

#[test]
fn a_future_that_wakes_itself_is_never_polled_twice_at_once_nor_forgotten() {
    let pool = pool(4);
    let spawn = |_| {
        let mut left = 5_000;
        pool.runner().spawn(poll_fn(move |context| {
            context.waker().wake_by_ref();
            left -= 1;
            if left == 0 { Poll::Ready(()) } else { Poll::Pending }
        }))
    };
    (0..3).map(spawn).collect::<Vec<_>>().into_iter().for_each(result_of);
}

#[test]
fn a_pause_holds_polls_and_a_close_drops_the_future() {
    on_each_parent(|parent, log| {
        let ((sequence, runner), (wake, woken)) = (parent.sequence(), async_channel::unbounded());
        let future = runner.spawn(async move {
            let _guard = on_drop(log.task("dropped"));
            while woken.recv().await == Ok(()) {
                log.push("polled");
            }
        });
        runner.flush().unwrap();
        let paused = sequence.pause();
        wake.try_send(()).unwrap();
        parent.settle();
        log.expect(&[]);
        drop(paused);
        runner.flush().unwrap();
        sequence.close();
        assert_dropped(future.unwrap());
        log.expect(&["polled", "dropped"]);
    });
}

#[test]
fn a_stop_drops_the_futures_that_are_left_even_one_that_never_rests() {
    on_each_parent(|parent, _| {
        let runner = parent.sequence().1;
        let restless = || async {
            loop {
                sleep(ms(0)).await;
            }
        };
        let futures = [
            runner.spawn(pending()),
            runner.spawn(sleep(HOUR)),
            parent.task(pending).spawn(),
            parent.task(restless).spawn(),
            runner.task(restless).spawn(),
        ];
        parent.stop().unwrap();
        assert!(futures.iter().flatten().all(|future| future.is_finished()));
        futures.into_iter().flatten().for_each(assert_dropped);
    });
}

#[test]
fn a_group_ends_its_futures_and_calls() {
    on_each_parent(|parent, log| {
        let (runner, group) = (parent.sequence().1, TaskGroup::new());
        let running = runner.spawn(sleep(HOUR)).unwrap().in_group(&group);
        let (detached, is_dropped) = mpsc::channel::<()>();
        parent
            .task(|| async move { (pending::<()>().await, drop(detached)) })
            .spawn()
            .unwrap()
            .in_group(&group);
        let busy = parent.occupy();
        let waiting = parent.task(log.task("ran")).call().unwrap().in_group(&group);
        drop((group, busy));
        [running, waiting].into_iter().for_each(assert_dropped);
        assert!(is_dropped.recv().is_err());
        log.expect(&[]);
    });
}

#[test]
fn a_future_that_is_not_send_starts_on_another_thread_in_one_call() {
    let thread = Thread::spawn("loop").unwrap();
    let future = thread.typed_runner().spawn_local(async |local| {
        let kept = Rc::new(7);
        sleep(ms(1)).await;
        (*kept, local.task_runner())
    });
    assert_eq!(result_of(future), (7, thread.task_runner()));
}

#[test]
fn a_repeating_task_keeps_its_phase_and_ends_with_its_guard() {
    let clock = MockClock::new();
    on_each_parent_with(
        || LoopOptions::new().mock_clock(&clock),
        |parent, log| {
            let (runner, alive, start) = (parent.sequence().1, Arc::new(()), clock.now());
            let captured = (clock.clone(), alive.clone());
            let tick = move || log.push(({ &captured }.0.now() - start).as_millis());
            let repeating = runner.post_repeating_task(ms(10), tick).unwrap();
            clock.fast_forward(ms(25));
            clock.advance(ms(30));
            clock.fast_forward(ms(10));
            drop(repeating);
            clock.fast_forward(HOUR);
            log.expect(&["10", "20", "55", "60"]);
            assert_eq!(Arc::strong_count(&alive), 1);
        },
    );
}
