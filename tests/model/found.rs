//! Faults that random programs have found, each as the shortest program that shows it.

use std::cell::Cell;
use std::future::pending;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::mpsc;
use std::time::Duration;

use message_loop::{JoinHandle, LocalRunner, MessageLoop, RunError, RunLoop};

use crate::trace::{catch, panic_as};

/// Posts a task that tells whether all other owners of `capture` were gone when it ran.
fn is_released_by_now(local: &LocalRunner, capture: Rc<()>) -> mpsc::Receiver<bool> {
    let (tell, answer) = mpsc::channel();
    local.post_task(move || tell.send(Rc::strong_count(&capture) == 1).unwrap()).unwrap();
    answer
}

#[test]
fn a_run_inside_a_teardown_runs_no_task() {
    struct RunsWhenDropped;

    impl Drop for RunsWhenDropped {
        fn drop(&mut self) {
            let result = RunLoop::new().allow_nested_tasks().run_until_idle();
            assert!(matches!(result, Err(RunError::Stopped)));
        }
    }

    let main = MessageLoop::new();
    let (runner, capture) = (main.task_runner(), RunsWhenDropped);
    let (log, ran) = mpsc::channel();
    runner.post_task(|| drop(capture)).unwrap();
    runner.post_task(move || log.send(()).unwrap()).unwrap();
    drop(main);
    assert_eq!(ran.iter().count(), 0);
}

#[test]
fn a_deferred_task_that_passes_barriers_keeps_its_place_among_the_held() {
    for (lifts, expected) in [(true, &["held", "passes"][..]), (false, &["passes"])] {
        let main = MessageLoop::new();
        let runner = main.task_runner();
        let (log, ran) = mpsc::channel();
        let logs = |name| {
            let log = log.clone();
            move || log.send(name).unwrap()
        };
        let (hand_over, barrier) = mpsc::channel();
        let nest = move || {
            RunLoop::new().allow_nested_tasks().run_until_idle().unwrap();
            barrier.try_iter().for_each(drop);
        };
        runner.post_task(nest).unwrap();
        let mut barrier = Some(runner.raise_barrier());
        hand_over.send(barrier.take_if(|_| lifts)).unwrap();
        runner.post_task(logs("held")).unwrap();
        runner.task(logs("passes")).non_nestable().pass_barriers().post().unwrap();
        RunLoop::new().run_until_idle().unwrap();
        assert_eq!(ran.try_iter().collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_cancel_during_the_first_poll_takes_its_place_at_once() {
    let main = MessageLoop::new();
    let (local, runner) = (main.local_runner(), main.local_runner());
    let (hand_over, own_handle) = mpsc::channel::<JoinHandle<()>>();
    let (tell, answer) = mpsc::channel();
    let future = async move {
        let capture = Rc::new(());
        own_handle.recv().unwrap().cancel();
        tell.send(is_released_by_now(&runner, Rc::clone(&capture))).unwrap();
        pending().await
    };
    hand_over.send(local.spawn_local(future).unwrap()).unwrap();
    RunLoop::new().run_until_idle().unwrap();
    assert_eq!(answer.try_recv().unwrap().try_recv(), Ok(true));
}

#[test]
fn the_turn_of_a_removed_message_does_not_drop_the_callback() {
    let main = MessageLoop::new();
    let (local, capture) = (main.local_runner(), Rc::new(()));
    let owned = Rc::clone(&capture);
    let handler = local.handler(move |(), _| drop(Rc::clone(&owned)));
    handler.send(()).unwrap();
    handler.remove(|()| true);
    let answer = is_released_by_now(&local, capture);
    drop(handler);
    RunLoop::new().run_until_idle().unwrap();
    assert_eq!(answer.try_recv(), Ok(false));
}

#[test]
fn removing_the_last_idle_handler_that_is_due_ends_the_round() {
    let main = MessageLoop::new();
    let (local, (log, called)) = (main.local_runner(), mpsc::channel());
    let register = |name, mut victim: Option<_>| {
        let log = log.clone();
        local.on_idle(move || {
            log.send(name).unwrap();
            victim.take().into_iter().for_each(|victim: Rc<Cell<Option<_>>>| drop(victim.take()));
            ControlFlow::Continue(())
        })
    };
    let victim = Rc::new(Cell::new(None));
    let _oldest = register("oldest", Some(Rc::clone(&victim)));
    victim.set(Some(register("removed", None)));
    RunLoop::new().run_until_idle().unwrap();
    let _newest = register("newest", None);
    local.post_task(|| {}).unwrap();
    RunLoop::new().run_until_idle().unwrap();
    assert_eq!(called.try_iter().collect::<Vec<_>>(), ["oldest", "oldest", "newest"]);
}

#[test]
fn a_dropped_timer_is_not_running_even_if_its_callback_starts_it() {
    let main = MessageLoop::new();
    let (own, (tell, answer)) = (Rc::new(Cell::new(None)), mpsc::channel());
    let shared = Rc::clone(&own);
    let timer = main.local_runner().timer(move |lent| {
        drop(shared.take());
        lent.start(Duration::ZERO);
        tell.send(lent.is_running()).unwrap();
    });
    timer.start(Duration::ZERO);
    own.set(Some(timer));
    RunLoop::new().run_until_idle().unwrap();
    assert_eq!(answer.try_iter().collect::<Vec<_>>(), [false]);
}

#[test]
fn the_panic_of_a_last_message_is_kept_over_that_of_the_callbacks_destructor() {
    struct PanicsWhenDropped;

    impl Drop for PanicsWhenDropped {
        fn drop(&mut self) {
            panic_as(2);
        }
    }

    let (main, capture) = (MessageLoop::new(), PanicsWhenDropped);
    let handler = main.local_runner().handler(move |(), _| {
        let _owned = &capture;
        panic_as(1);
    });
    handler.send(()).unwrap();
    drop(handler);
    assert_eq!(catch(|| RunLoop::new().run_until_idle().unwrap()), Err(1));
}

#[test]
fn an_overdue_post_after_a_barrier_does_not_hold_a_task_that_was_due_before_it() {
    let (main, (log, ran)) = (MessageLoop::new(), mpsc::channel());
    let (runner, other_log) = (main.task_runner(), log.clone());
    let start = runner.now();
    runner.task(move || other_log.send("due").unwrap()).at(start).post().unwrap();
    let barrier = runner.raise_barrier();
    let earlier = start - std::time::Duration::from_millis(1);
    runner.task(move || log.send("overdue").unwrap()).at(earlier).post().unwrap();
    RunLoop::new().run_until_idle().unwrap();
    assert!(ran.try_iter().eq(["due"]));
    drop(barrier);
    RunLoop::new().run_until_idle().unwrap();
    assert!(ran.try_iter().eq(["overdue"]));
}
