//! Values that are bound to a sequence or a thread.

use std::rc::Rc;

use message_loop::{MessageLoop, Priority, SequenceBound, TaskGroup, Thread, ThreadBound};

use crate::common::{HOUR, Log, assert_panics_here, local, ms, on_drop, run_here};
use crate::support::{assert_dropped, fail, on_each_parent, pool, result_of};

#[test]
fn an_urgent_task_finds_the_value_built_and_a_late_one_finds_it_alive() {
    on_each_parent(|parent, log| {
        let ((_, runner), busy) = (parent.sequence(), parent.occupy());
        let bound =
            SequenceBound::new(&runner, move || (String::new(), on_drop(log.task("dropped"))))
                .unwrap();
        bound.post(|(text, _)| text.push('b')).unwrap();
        bound.task(|(text, _)| text.push('a')).priority(Priority::High).post().unwrap();
        let last = bound.task(move |(text, _)| log.push(text)).delay(ms(2)).call();
        drop((bound, busy));
        result_of(last);
        parent.stop().unwrap();
        log.expect(&["ab", "dropped"]);
    });
}

#[test]
fn the_value_is_dropped_with_its_handle_or_at_a_close_or_a_stop() {
    on_each_parent(|parent, log| {
        let bind = |name| {
            let (sequence, runner) = parent.sequence();
            let bound = SequenceBound::new(&runner, move || on_drop(log.task(name))).unwrap();
            result_of(bound.call(|_| ()));
            (sequence, bound)
        };
        let (dropped, closed, _stopped) = (bind("handle"), bind("close"), bind("stop"));
        drop(dropped);
        parent.settle();
        closed.0.close();
        parent.settle();
        log.expect(&["handle", "close"]);
        parent.stop().unwrap();
        log.expect(&["stop"]);
    });
}

#[test]
fn after_a_build_that_panics_calls_are_dropped() {
    on_each_parent(|parent, _| {
        let bound = SequenceBound::new(&parent.sequence().1, || fail("build")).unwrap();
        assert_dropped(bound.call(|()| ()).unwrap());
        assert!(bound.task(|()| ()).call().unwrap().wait().is_err());
        assert!(parent.stop().unwrap_err().to_string().contains("build"));
    });
}

#[test]
fn a_thread_bound_value_takes_options_a_reply_and_a_group() {
    let (main, log, group) = (MessageLoop::new(), Log::new(), TaskGroup::new());
    let bound =
        ThreadBound::new(&main.task_runner(), move || (Rc::new(1), on_drop(log.task("dropped"))))
            .unwrap();
    bound.post(move |_| log.push("plain")).unwrap();
    bound.task(move |_| log.push("urgent")).priority(Priority::High).post().unwrap();
    let idle = bound.task(|value| *value.0).priority(Priority::Idle);
    idle.reply(move |it| log.push(it.unwrap())).post().unwrap();
    bound.task(move |_| log.push("late")).delay(HOUR).post_in(&group).unwrap();
    drop(bound);
    run_here();
    log.expect(&["urgent", "plain", "1"]);
    drop(group);
    run_here();
    log.expect(&["dropped"]);
}

#[test]
fn tasks_with_and_without_options_keep_their_order_outside_a_nested_run() {
    let (main, log) = (MessageLoop::new(), Log::new());
    let bound = ThreadBound::new(&main.task_runner(), || ()).unwrap();
    for has_options in [false, true] {
        let nest = move |_: &mut ()| (run_here(), log.push("0")).0;
        if has_options { bound.task(nest).post() } else { bound.post(nest) }.unwrap();
        bound.task(move |_| log.push("1")).post().unwrap();
        bound.post(move |_| log.push("2")).unwrap();
        let cancelled = bound.task(move |_| log.push("cancelled")).post_cancelable().unwrap();
        bound.task(move |_| log.push("3")).post().unwrap();
        local().post_task(move || assert!(cancelled.cancel())).unwrap();
        run_here();
        log.expect(&["0", "1", "2", "3"]);
    }
}

#[test]
fn a_thread_bound_value_goes_with_its_loops_sequence_and_is_refused_on_a_pool() {
    let (thread, log) = (Thread::spawn("loop").unwrap(), Log::new());
    let sequence = thread.task_runner().sequence();
    let bound =
        ThreadBound::new(&sequence.task_runner(), move || Rc::new(log.probe("value"))).unwrap();
    result_of(bound.call(|_| ()));
    sequence.close();
    thread.task_runner().flush().unwrap();
    log.expect(&["value dropped on loop"]);

    let pool = pool(1);
    let runner = pool.runner().sequence().task_runner();
    assert_panics_here("SequenceBound", || ThreadBound::new(&runner, || ()));
}
