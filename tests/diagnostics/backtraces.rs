use std::panic::{self, AssertUnwindSafe};

use crossbeam_channel::{Sender, unbounded};
use message_loop::{LocalRunner, LoopOptions, TaskBacktrace, TaskPanic, TaskRunner};

use crate::support::*;

fn on() -> LoopOptions {
    LoopOptions::new().task_backtraces(true)
}

fn current() -> Vec<Site> {
    chain(TaskBacktrace::current().unwrap())
}

/// A task that sends its backtrace.
fn tell(sender: &Sender<Vec<Site>>) -> impl Fn() + Send + use<> {
    let sender = sender.clone();
    move || sender.send(current()).unwrap()
}

#[test]
fn there_is_none_unless_they_are_on_and_a_task_runs() {
    for options in [LoopOptions::new(), LoopOptions::new().task_spans(true)] {
        let worker = spawn("worker", options);
        let call = worker.task_runner().task(TaskBacktrace::current).call().unwrap();
        assert_eq!(call.wait().unwrap(), None);
    }
    let main = main_loop(on());
    main.task_runner().post_task(|| {}).unwrap();
    run_until_idle();
    assert_eq!(TaskBacktrace::current(), None);
}

#[test]
fn a_task_knows_its_last_four_ancestors_across_threads_nearest_first() {
    let threads = [spawn("a", on()), spawn("b", on())];
    let (sender, seen) = unbounded();
    let mut task: Box<dyn FnOnce() + Send> = Box::new(tell(&sender));
    let mut sites = Vec::new();
    macro_rules! posted_by_a_task {
        () => {
            let runner = threads[sites.len() % 2].task_runner();
            task = Box::new(move || runner.post_task(task).unwrap());
            sites.push((file!(), line!()));
        };
    }
    posted_by_a_task!();
    posted_by_a_task!();
    posted_by_a_task!();
    posted_by_a_task!();
    posted_by_a_task!();
    posted_by_a_task!();
    task();
    assert_eq!(next(&seen), sites[..5]);
}

#[test]
fn the_chain_ends_at_a_loop_that_does_not_record_them() {
    let (recording, other) = (spawn("on", on()), spawn("off", LoopOptions::new()));
    let (sender, seen) = unbounded();
    let (back, away, last) = (recording.task_runner(), other.task_runner(), tell(&sender));
    let (origin, middle) = at!(move || back.post_task(last).unwrap());
    recording.task_runner().post_task(move || away.post_task(middle).unwrap()).unwrap();
    assert_eq!(next(&seen), [origin]);
}

#[test]
fn a_nested_task_has_its_own_and_the_outer_one_gets_its_back() {
    let main = main_loop(on());
    let (sender, seen) = unbounded();
    let tell_outer = tell(&sender);
    let nest = move || {
        run_nested_tasks();
        tell_outer();
    };
    let outer = posted!(main.task_runner().post_task(nest));
    let inner = posted!(main.task_runner().post_task(tell(&sender)));
    run_until_idle();
    assert_eq!([next(&seen), next(&seen)], [[inner], [outer]]);
}

#[test]
fn a_reply_descends_from_its_task_and_from_whoever_asked() {
    let (ui, worker) = (spawn("ui", on()), spawn("worker", on()));
    let (sender, seen) = unbounded();
    let (work, done) = (worker.task_runner(), tell(&sender));
    let (request, ask) = at!(move || work.task(|| ()).reply(move |_| done()).post().unwrap());
    let asker = posted!(ui.task_runner().post_task(ask));
    assert_eq!(next(&seen), [request, request, asker]);
}

#[test]
fn a_message_descends_from_the_task_that_sent_it() {
    let main = main_loop(on());
    let (sender, seen) = unbounded();
    let done = tell(&sender);
    let handler = main.local_runner().handler(move |(), _| done());
    let (message, send) = at!(move || handler.send(()).unwrap());
    let task = posted!(main.task_runner().post_task(send));
    run_until_idle();
    assert_eq!(next(&seen), [message, task]);
}

/// Has a child of a task make `fail` fail, and checks that the panic shows both.
fn assert_panic_shows_ancestor(fail: impl FnOnce() -> Site + Send + 'static) {
    let worker = spawn("worker", on());
    let (ancestor, call) = at!(worker.task_runner().task(fail).call().unwrap());
    let origin = call.wait().unwrap();
    let panic = TaskPanic::from(worker.stop().unwrap_err());
    assert_eq!(chain(panic.backtrace()), [origin, ancestor]);
    let text = panic.to_string();
    let places = [origin, ancestor].map(|site| text.find(&printed(site)).expect(&text));
    assert!(places.is_sorted(), "{text}");
}

#[test]
fn a_panic_report_shows_the_ancestors() {
    let runner = || TaskRunner::current().unwrap();
    assert_panic_shows_ancestor(move || posted!(runner().post_task(|| panic!("boom"))));
    assert_panic_shows_ancestor(move || posted!(runner().task(|| panic!()).post_cancelable()));
    assert_panic_shows_ancestor(|| {
        let handler = LocalRunner::current().unwrap().handler(|(), _| panic!("boom"));
        posted!(handler.send(()))
    });
    assert_panic_shows_ancestor(move || posted!(runner().task(|| panic!("boom")).call()));
    assert_panic_shows_ancestor(move || posted!(runner().spawn(async { panic!("boom") })));
}

#[test]
fn a_future_that_a_task_blocks_on_descends_from_that_task() {
    let worker = spawn("worker", on());
    let (origin, block) = at!(|| LocalRunner::current().unwrap().block_on(async { current() }));
    let (task, call) = at!(worker.task_runner().task(block).call().unwrap());
    assert_eq!(call.wait().unwrap().unwrap(), [origin, task]);
}

#[test]
fn a_panic_leaves_no_backtrace_behind() {
    let main = main_loop(on());
    main.task_runner().post_task(|| panic!("boom")).unwrap();
    panic::catch_unwind(AssertUnwindSafe(run_until_idle)).unwrap_err();
    assert_eq!(TaskBacktrace::current(), None);
    let (sender, seen) = unbounded();
    let origin = posted!(main.task_runner().post_task(tell(&sender)));
    run_until_idle();
    assert_eq!(next(&seen), [origin]);
}
