//! Observers of tasks, of nesting and of the loop's destruction, and the listing of what waits.

mod common;

use std::cell::Cell;
use std::panic::Location;
use std::rc::Rc;
use std::time::Duration;

use common::*;
use message_loop::{Observer, PendingReason, Priority, RunLoop, Subscription};

/// Hands the name of each event to a closure, with the line of the task if there is one.
struct Tell<F>(F);

impl<F: Fn(&str, u32) + 'static> Observer for Tell<F> {
    fn before_task(&self, origin: &'static Location<'static>) {
        self.0("before", origin.line());
    }

    fn after_task(&self, origin: &'static Location<'static>) {
        self.0("after", origin.line());
    }

    fn nesting_began(&self) {
        self.0("enter", 0);
    }

    fn nesting_ended(&self) {
        self.0("leave", 0);
    }

    fn loop_destroyed(&self) {
        self.0("destroyed", 0);
    }
}

/// Logs each event, after `prefix`.
fn logging(log: Log, prefix: &'static str) -> Subscription {
    local().observe(Tell(move |event: &str, _| log.push(format!("{prefix}{event}"))))
}

/// Calls `action` at the first `wanted` event.
fn once(wanted: &'static str, action: impl FnOnce() + 'static) -> Subscription {
    let action = Cell::new(Some(action));
    local().observe(Tell(move |event: &str, _| {
        if event == wanted
            && let Some(action) = action.take()
        {
            action();
        }
    }))
}

#[test]
fn observers_are_told_of_each_task_in_the_order_of_registration() {
    on_each_pump(|t| {
        let (first, _second) = (logging(t.log, "1 "), logging(t.log, "2 "));
        t.runner.post_task(t.log.task("task")).unwrap();
        t.runner.task(|| {}).post_cancelable().unwrap().cancel();
        t.settle();
        t.log.expect(&["1 before", "2 before", "task", "1 after", "2 after"]);
        drop(first);
        t.local.post_delayed_task(ms(1), t.log.task("task")).unwrap();
        t.pass(1);
        t.log.expect(&["2 before", "task", "2 after"]);
    });
}

#[test]
fn every_kind_of_work_is_seen_with_its_origin() {
    on_each_pump(|t| {
        let (log, line) = (t.log, line!());
        let handler = t.local.handler(|(), _| {});
        handler.send(()).unwrap();
        t.local.spawn_local(async {}).unwrap();
        t.runner.task(|| {}).reply(drop).post().unwrap();
        let timer = t.local.timer(|_| {});
        timer.start(ms(1));
        let tell = move |event: &str, at| {
            if event == "before" {
                log.push(at - line);
            }
        };
        let _observer = t.local.observe(Tell(tell));
        t.pass(1);
        log.expect(&["2", "3", "4", "4", "5"]);
    });
}

#[test]
fn a_task_that_panics_is_seen_to_end() {
    on_each_pump(|t| {
        let _observer = logging(t.log, "");
        t.runner.post_task(|| panic!("boom")).unwrap();
        assert_eq!(panic_of(run_here), "boom");
        t.log.expect(&["before", "after"]);
    });
}

#[test]
fn nested_runs_and_foreign_modal_loops_are_seen_inside_their_task() {
    on_each_pump(|t| {
        let (log, _observer) = (t.log, logging(t.log, ""));
        t.local.post_task(run_here).unwrap();
        t.local.post_task(log.task("inner")).unwrap();
        t.settle();
        log.expect(&["before", "enter", "before", "inner", "after", "leave", "after"]);

        t.local.post_task(|| local().allow_nested_tasks(|| panic!("boom"))).unwrap();
        assert_eq!(panic_of(run_here), "boom");
        log.expect(&["before", "enter", "leave", "after"]);
    });
}

#[test]
fn an_observer_added_in_a_task_does_not_see_it_end() {
    on_each_pump(|t| {
        let (log, _earlier) = (t.log, once("", || {}));
        t.local.post_task(move || logging(log, "").detach()).unwrap();
        t.local.post_task(log.task("next")).unwrap();
        t.settle();
        log.expect(&["before", "next", "after"]);
    });
}

#[test]
fn an_observer_may_post_observe_and_unsubscribe() {
    on_each_pump(|t| {
        let (log, subscriptions) = (t.log, Rc::new(Cell::new(Vec::new())));
        let shared = subscriptions.clone();
        let meddler = once("before", move || {
            drop(shared.take());
            logging(log, "new ").detach();
            local().post_task(log.task("second")).unwrap();
        });
        subscriptions.set(vec![meddler, logging(log, "removed ")]);
        t.local.post_task(log.task("first")).unwrap();
        t.settle();
        log.expect(&["first", "new before", "second", "new after"]);
    });
}

#[test]
fn a_panicking_observer_costs_no_task_and_no_other_observer() {
    on_each_pump(|t| {
        for event in ["before", "enter", "leave", "after"] {
            let _observers = (once(event, || panic!("boom")), logging(t.log, ""));
            t.local.post_task(|| drop(RunLoop::new().run_until_idle())).unwrap();
            assert_eq!(panic_of(run_here), "boom");
            t.log.expect(&["before", "enter", "leave", "after"]);
        }
    });
}

#[test]
fn destruction_is_told_after_tasks_and_values_are_dropped() {
    on_each_pump(|t| {
        let (log, runner) = (t.log, t.runner.clone());
        let (value, own) = (log.probe("value"), log.probe("observer"));
        let _failing = once("destroyed", move || panic!("{:?}", runner.post_task(|| {})));
        logging(log, "").detach();
        let _outliving = once("never", owning(own));
        let _timer = t.local.timer(move |_| value.ran());
        t.local.post_task(log.probe("task").task()).unwrap();
        assert_eq!(panic_of(|| t.drop_loop()), "Err(Closed)");
        let dropped = ["task dropped on main", "value dropped on main"];
        log.expect(&[dropped, ["destroyed", "observer dropped on main"]].concat());
    });
}

#[test]
fn a_thread_tells_of_its_destruction_before_stop_returns() {
    on_each_pump(|t| {
        let (log, worker) = (t.log, t.worker());
        let observe = move || once("destroyed", move || log.push_with_thread("told")).detach();
        worker.runner.post_task(observe).unwrap();
        worker.stop().unwrap();
        log.expect(&["told on worker"]);
    });
}

#[test]
fn a_closed_loop_keeps_no_observer() {
    on_each_pump(|t| {
        t.drop_loop();
        let probe = t.log.probe("observer");
        t.local.observe(Tell(move |_: &str, _| probe.ran())).detach();
        t.log.expect(&["observer dropped on main"]);
    });
}

#[test]
fn the_listing_says_why_each_task_waits_and_changes_nothing() {
    on_each_pump(|t| {
        let log = t.log;
        let list = move || {
            local().post_non_nestable_task(log.task("nested")).unwrap();
            local().post_delayed_task(Duration::MAX, || {}).unwrap();
            local().post_delayed_task(ms(5), log.task("delayed")).unwrap();
            local().task(|| {}).post_cancelable().unwrap().cancel();
            run_here();
            local().task(log.task("ready")).priority(Priority::High).post().unwrap();
            let _barrier = local().raise_barrier();
            local().task(log.task("held")).priority(Priority::Idle).post().unwrap();
            let pending = local().allow_nested_tasks(|| local().pending());
            let found: Vec<_> = pending.tasks().iter().map(|p| (p.priority, p.reason)).collect();
            let expected = [
                (Priority::High, PendingReason::Ready),
                (Priority::Normal, PendingReason::Nested),
                (Priority::Idle, PendingReason::Barrier),
                (Priority::Normal, PendingReason::Delayed(ms(5))),
                (Priority::Normal, PendingReason::Delayed(Duration::MAX)),
            ];
            assert_eq!(found, expected);
        };
        t.local.post_task(list).unwrap();
        t.pass(5);
        log.expect(&["ready", "nested", "held", "delayed"]);
    });
}

#[test]
fn the_listing_prints_a_line_for_each_site_with_the_most_numerous_first() {
    on_each_pump(|t| {
        assert_eq!(t.local.pending().to_string(), "no task is pending");
        let line = line!();
        t.runner.post_task(|| {}).unwrap();
        (1..=3).for_each(|n| t.runner.post_delayed_task(ms(n), || {}).unwrap());
        let table = t.local.pending().to_string();
        let rows: Vec<_> = table.lines().skip(1).map(str::trim).collect();
        assert_eq!(rows.len(), 2, "{table}");
        for (row, count, reason, line) in
            [(rows[0], "3", "a deadline in 1.0ms", line + 2), (rows[1], "1", "its turn", line + 1)]
        {
            assert!(row.starts_with(count) && row.contains(reason), "{table}");
            assert!(row.contains(&format!("{}:{line}:", file!())), "{table}");
        }
    });
}
