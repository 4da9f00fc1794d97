//! Post and reply.

use std::cell::Cell;
use std::fmt::Debug;
use std::rc::Rc;

use message_loop::{PostError, Priority, ReplyHandle, RunLoop, TaskError};

use crate::common::*;

/// A reply that is not `Send`, and logs its result and its drop.
pub fn reply<T: Debug>(log: Log) -> impl FnOnce(Result<T, TaskError>) {
    let probe = Rc::new(log.probe("reply"));
    move |result| log.push_with_thread(&format!("{} got {result:?}", probe.name))
}

pub const REPLY_DROPPED: &str = "reply dropped on main";

#[test]
fn the_task_runs_there_and_the_reply_here() {
    on_each_pump(|t| {
        let (worker, task) = (t.worker(), t.log.probe("task"));
        let answer = move || {
            task.ran();
            42
        };
        worker.runner.task(answer).reply(reply(t.log)).post().unwrap();
        t.settle();
        let got = "reply got Ok(42) on main";
        t.log.expect(&["task ran on worker", "task dropped on worker", got, REPLY_DROPPED]);
    });
}

#[test]
fn a_loop_can_reply_to_itself_and_never_does_so_inline() {
    on_each_pump(|t| {
        t.runner.task(t.log.task("task")).reply(reply(t.log)).post().unwrap();
        t.runner.post_task(t.log.task("next")).unwrap();
        t.log.expect(&[]);
        t.settle();
        t.log.expect(&["task", "next", "reply got Ok(()) on main", REPLY_DROPPED]);
    });
}

#[test]
fn replies_arrive_in_the_order_of_their_tasks() {
    on_each_pump(|t| {
        let (worker, next) = (t.worker(), Rc::new(Cell::new(0)));
        for number in 0..2000 {
            let next = next.clone();
            let check = move |result| assert_eq!(result, Ok(next.replace(number + 1)));
            worker.runner.task(move || number).reply(check).post().unwrap();
        }
        t.settle();
        assert_eq!((next.get(), Rc::strong_count(&next)), (2000, 1));
    });
}

#[test]
fn a_reply_combines_with_a_delay() {
    on_each_pump(|t| {
        let (worker, replied) = (t.worker(), t.stamp("reply"));
        worker.runner.task(t.stamp("task")).delay(ms(30)).reply(move |_| replied()).post().unwrap();
        t.pass(100);
        t.log.expect(&["task at 30", "reply at 30"]);
    });
}

#[test]
fn a_reply_has_the_priority_of_its_task() {
    on_each_pump(|t| {
        let worker = t.worker();
        worker.runner.task(|| 1).priority(Priority::Idle).reply(reply(t.log)).post().unwrap();
        worker.runner.task(|| {}).priority(Priority::Idle).call().unwrap().wait().unwrap();
        t.runner.post_task(t.log.task("normal")).unwrap();
        worker.runner.task(|| 2).priority(Priority::High).reply(reply(t.log)).post().unwrap();
        worker.stop().unwrap();
        t.settle();
        let (high, idle) = ("reply got Ok(2) on main", "reply got Ok(1) on main");
        t.log.expect(&[high, REPLY_DROPPED, "normal", idle, REPLY_DROPPED]);
    });
}

#[test]
fn a_task_that_passes_barriers_replies_from_behind_one() {
    on_each_pump(|t| {
        let worker = t.worker();
        let _barrier = worker.runner.raise_barrier();
        worker.runner.task(|| 1).pass_barriers().reply(reply(t.log)).post().unwrap();
        t.settle();
        t.log.expect(&["reply got Ok(1) on main", REPLY_DROPPED]);
    });
}

#[test]
fn a_barrier_here_holds_the_reply() {
    on_each_pump(|t| {
        let (worker, barrier) = (t.worker(), t.runner.raise_barrier());
        worker.runner.task(|| 1).reply(reply(t.log)).post().unwrap();
        t.settle();
        t.log.expect(&[]);
        drop(barrier);
        t.settle();
        t.log.expect(&["reply got Ok(1) on main", REPLY_DROPPED]);
    });
}

#[test]
fn the_reply_learns_of_a_panic_and_the_worker_reports_it() {
    on_each_pump(|t| {
        let worker = t.worker();
        let (task, line) = (worker.runner.task(|| -> u8 { panic!("boom") }), line!());
        task.reply(reply(t.log)).post().unwrap();
        t.settle();
        t.log.expect(&["reply got Err(Panicked) on main", REPLY_DROPPED]);
        let panic = worker.stop().unwrap_err();
        assert_eq!((panic.message(), panic.origin().line()), ("boom", line));
    });
}

#[test]
fn the_reply_learns_that_the_worker_dropped_the_task() {
    on_each_pump(|t| {
        let (worker, task) = (t.worker(), t.log.probe("task").task());
        worker.runner.task(task).delay(HOUR).reply(reply(t.log)).post().unwrap();
        worker.stop().unwrap();
        t.settle();
        t.log.expect(&["task dropped on worker", "reply got Err(Dropped) on main", REPLY_DROPPED]);
    });
}

#[test]
fn the_reply_comes_even_if_the_dropped_task_panics_in_its_destructor() {
    on_each_pump(|t| {
        let worker = t.worker();
        worker.runner.task(owning(Bomb)).delay(HOUR).reply(reply(t.log)).post().unwrap();
        assert_eq!(worker.stop().unwrap_err().message(), "bomb");
        t.settle();
        t.log.expect(&["reply got Err(Dropped) on main", REPLY_DROPPED]);
    });
}

#[test]
fn a_closed_worker_refuses_and_the_reply_is_never_called() {
    on_each_pump(|t| {
        let runner = t.worker().runner;
        let post = runner.task(t.log.probe("task").task()).reply(reply(t.log)).post();
        assert_eq!(post, Err(PostError::Closed));
        t.log.expect_in_any_order(&["task dropped on main", REPLY_DROPPED]);
        assert_eq!(pending_lines(), []);
    });
}

#[test]
fn a_full_backlog_refuses_a_task_but_not_a_reply() {
    with_small_backlog(|t| {
        let worker = t.worker();
        fill(&t.runner);
        let post = t.runner.task(t.log.probe("task").task()).reply(reply(t.log)).post();
        assert_eq!(post, Err(PostError::Full));
        t.log.expect_in_any_order(&["task dropped on main", REPLY_DROPPED]);

        worker.runner.task(|| 1).reply(reply(t.log)).post().unwrap();
        worker.stop().unwrap();
        t.settle();
        t.log.expect(&["reply got Ok(1) on main", REPLY_DROPPED]);
    });
}

#[test]
fn if_this_loop_goes_first_it_drops_the_reply_and_the_worker_drops_the_result() {
    on_each_pump(|t| {
        let (worker, result) = (t.worker(), t.log.probe("result"));
        let busy = occupy(&worker.runner);
        let handle = worker.runner.task(|| result).reply(reply(t.log)).post_cancelable().unwrap();
        t.drop_loop();
        t.log.expect(&[REPLY_DROPPED]);
        assert!(!handle.is_pending());
        drop(busy);
        worker.stop().unwrap();
        t.log.expect(&["result dropped on worker"]);
        assert!(!handle.cancel());
    });
}

#[test]
fn a_result_that_has_arrived_is_dropped_with_this_loop() {
    on_each_pump(|t| {
        let (worker, result) = (t.worker(), t.log.probe("result"));
        worker.runner.task(|| result).reply(reply(t.log)).post().unwrap();
        worker.stop().unwrap();
        t.drop_loop();
        t.log.expect_in_any_order(&["result dropped on main", REPLY_DROPPED]);
    });
}

#[test]
fn a_closed_home_loop_refuses() {
    on_each_pump(|t| {
        let worker = t.worker();
        let unposted = worker.runner.task(t.log.probe("task").task()).reply(reply(t.log));
        t.drop_loop();
        assert_eq!(unposted.post(), Err(PostError::Closed));
        t.log.expect_in_any_order(&["task dropped on main", REPLY_DROPPED]);
    });
}

#[test]
fn a_cancel_before_the_task_starts_drops_both_at_once() {
    on_each_pump(|t| {
        let (worker, task) = (t.worker(), t.log.probe("task").task());
        let busy = occupy(&worker.runner);
        let handle = worker.runner.task(task).reply(reply(t.log)).post_cancelable().unwrap();
        assert!(handle.is_pending());
        assert!(handle.clone().cancel());
        t.log.expect_in_any_order(&["task dropped on main", REPLY_DROPPED]);
        assert!(!handle.is_pending() && !handle.cancel());
        drop(busy);
        t.settle();
        t.log.expect(&[]);
    });
}

#[test]
fn a_cancel_suppresses_a_reply_that_is_already_queued() {
    on_each_pump(|t| {
        let (worker, result) = (t.worker(), t.log.probe("result"));
        let handle = worker.runner.task(|| result).reply(reply(t.log)).post_cancelable().unwrap();
        worker.runner.flush().unwrap();
        assert!(handle.is_pending() && handle.cancel());
        t.settle();
        t.log.expect_in_any_order(&[REPLY_DROPPED, "result dropped on main"]);
    });
}

#[test]
fn a_cancel_that_races_with_the_worker_always_suppresses_the_reply() {
    on_each_pump(|t| {
        let (worker, alive) = (t.worker(), Rc::new(()));
        for round in 0..2000 {
            let held = alive.clone();
            let never = move |_| unreachable!("{held:?}");
            let handle = worker.runner.task(|| {}).reply(never).post_cancelable().unwrap();
            (0..round).for_each(|_| std::hint::black_box(()));
            assert!(handle.cancel());
            assert_eq!(Rc::strong_count(&alive), 1);
        }
        t.settle();
    });
}

#[test]
fn a_spent_handle_cancels_no_later_reply_and_dropping_one_cancels_nothing() {
    on_each_pump(|t| {
        let post = |n: u8| t.runner.task(move || n).reply(reply(t.log)).post_cancelable().unwrap();
        let spent = post(1);
        t.settle();
        drop(post(2));
        assert!(!spent.is_pending() && !spent.cancel());
        t.settle();
        let (first, second) = ("reply got Ok(1) on main", "reply got Ok(2) on main");
        t.log.expect(&[first, REPLY_DROPPED, second, REPLY_DROPPED]);
    });
}

#[test]
fn a_running_reply_can_no_longer_be_cancelled() {
    on_each_pump(|t| {
        let (log, own) = (t.log, Rc::new(Cell::new(None::<ReplyHandle>)));
        let handle = own.clone();
        let cancel_itself = move |_| log.push(handle.take().unwrap().cancel());
        own.set(t.runner.task(|| {}).reply(cancel_itself).post_cancelable().ok());
        t.settle();
        log.expect(&["false"]);
    });
}

#[test]
fn the_destructor_of_a_cancelled_reply_may_post_another() {
    on_each_pump(|t| {
        let (log, runner) = (t.log, t.runner.clone());
        let again = on_drop(move || runner.task(|| 2).reply(reply(log)).post().unwrap());
        let handle = t.runner.task(|| 1).reply(|_| drop(again)).post_cancelable().unwrap();
        assert!(handle.cancel());
        t.settle();
        log.expect(&["reply got Ok(2) on main", REPLY_DROPPED]);
    });
}

#[test]
fn a_panicking_reply_comes_out_of_the_run_and_costs_no_other() {
    on_each_pump(|t| {
        t.runner.task(|| {}).reply(|_| panic!("boom")).post().unwrap();
        t.runner.task(|| 2).reply(reply(t.log)).post().unwrap();
        assert_eq!(panic_of(run_here), "boom");
        t.settle();
        t.log.expect(&["reply got Ok(2) on main", REPLY_DROPPED]);
    });
}

#[test]
fn replies_that_panic_as_the_loop_drops_them_spare_the_rest() {
    on_each_pump(|t| {
        let worker = t.worker();
        for _ in 0..3 {
            let held = (Bomb, t.log.probe("reply"));
            worker.runner.task(|| {}).delay(HOUR).reply(|_| drop(held)).post().unwrap();
        }
        assert_eq!(panic_of(|| t.drop_loop()), "bomb");
        t.log.expect(&[REPLY_DROPPED; 3]);
    });
}

#[test]
fn a_task_can_wait_for_its_reply_in_a_nested_run() {
    on_each_pump(|t| {
        let (log, worker) = (t.log, t.worker());
        let runner = worker.runner.clone();
        let modal = move || {
            let run = RunLoop::new().allow_nested_tasks();
            let quit = run.quit_handle();
            runner.task(log.task("task")).reply(move |_| quit.quit()).post().unwrap();
            run.run().unwrap();
            log.push("returned");
        };
        t.local.post_task(modal).unwrap();
        t.settle();
        log.expect(&["task", "returned"]);
    });
}

#[test]
fn task_and_reply_both_have_the_caller_as_their_origin() {
    on_each_pump(|t| {
        let worker = t.worker();
        let (_, line) = (worker.runner.task(|| {}).reply(drop).post(), line!());
        worker.stop().unwrap();
        let (_, next) = (t.runner.task(|| {}).reply(drop).post(), line!());
        assert_eq!(pending_lines(), [line, next]);
    });
}

#[test]
fn a_reply_on_a_thread_without_a_loop_panics_at_the_caller() {
    on_each_pump(|t| {
        let runner = &t.runner;
        elsewhere(|| assert_panics_here("loop", || runner.task(|| {}).reply(drop)));
    });
}
