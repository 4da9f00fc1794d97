use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use message_loop::{LocalRunner, LoopOptions, SlowTask, Statistics, TaskRunner};

use crate::support::*;

const NEVER: Duration = Duration::MAX;

fn reporting(late_start: Duration, long_run: Duration) -> (LoopOptions, Receiver<SlowTask>) {
    let (report, reported) = reports();
    (LoopOptions::new().slow_tasks(late_start, long_run, report), reported)
}

/// Runs a long task and then a late one, and gives each with its report, if any.
fn long_then_late(late_start: Duration, long_run: Duration) -> [Option<SlowTask>; 2] {
    let (options, reported) = reporting(late_start, long_run);
    let main = main_loop(options);
    let long = posted!(main.task_runner().post_task(nap));
    let late = posted!(main.task_runner().post_task(|| {}));
    run_until_idle();
    let all: Vec<_> = reported.try_iter().collect();
    [long, late].map(|origin| all.iter().find(|slow| chain(slow.backtrace) == [origin]).cloned())
}

#[test]
fn a_long_run_and_a_late_start_have_separate_thresholds() {
    let [long, late] = long_then_late(NEVER, NAP / 2);
    assert!(long.unwrap().ran >= NAP);
    // Only the scheduler can make the other task pass the threshold too.
    assert!(late.is_none_or(|late| late.ran > NAP / 2));

    let [long, late] = long_then_late(NAP / 2, NEVER);
    assert!(late.unwrap().queued >= NAP);
    assert!(long.is_none_or(|long| long.queued > NAP / 2));

    assert!(matches!(long_then_late(NEVER, NEVER), [None, None]));
}

#[test]
fn a_task_that_is_late_and_long_is_reported_once_with_its_ancestors() {
    let (options, reported) = reporting(Duration::ZERO, Duration::ZERO);
    let main = main_loop(options.task_backtraces(true));
    let (origin, post) = at!(|| TaskRunner::current().unwrap().post_task(nap).unwrap());
    let ancestor = posted!(main.task_runner().post_task(post));
    nap();
    run_until_idle();
    let all: Vec<_> = reported.try_iter().collect();
    let chains: Vec<_> = all.iter().map(|slow| chain(slow.backtrace)).collect();
    assert_eq!(chains, [vec![ancestor], vec![origin, ancestor]]);
    let text = all[1].to_string();
    assert!(text.contains(&printed(origin)) && text.contains(&printed(ancestor)), "{text}");
}

#[test]
fn the_report_comes_on_the_loops_thread_and_its_name_stays_text() {
    let (report, reported) = reports();
    let report = move |slow: &SlowTask| report(&(slow.clone(), thread::current()));
    let worker = spawn(ODD_NAME, LoopOptions::new().slow_tasks(NEVER, NAP / 2, report));
    worker.task_runner().post_task(nap).unwrap();
    let (slow, thread) = next(&reported);
    assert_eq!((slow.thread.as_str(), thread.name()), (ODD_NAME, Some(ODD_NAME)));
    assert_shows_odd_name_as_text(&slow.to_string());
}

#[test]
fn a_modal_wait_does_not_make_a_task_slow() {
    let ((options, reported), start) = (reporting(NEVER, Duration::ZERO), Instant::now());
    let main = main_loop(options);
    let dialog = || LocalRunner::current().unwrap().allow_nested_tasks(nap);
    main.task_runner().post_task(dialog).unwrap();
    run_until_idle();
    assert!(next(&reported).ran <= start.elapsed() - NAP);
}

#[test]
fn a_slow_report_is_not_blamed_on_the_next_task() {
    let (statistics, start) = (Statistics::new(), Instant::now());
    let options = LoopOptions::new().slow_tasks(Duration::ZERO, Duration::ZERO, |_| nap());
    let main = main_loop(options.statistics(&statistics));
    let origin = [(); 3].map(|()| posted!(main.task_runner().post_task(|| {})))[0];
    run_until_idle();
    assert!(row(&statistics, origin).ran <= start.elapsed() - 3 * NAP, "{statistics}");
}

#[test]
fn a_report_that_panics_costs_no_task_even_one_that_panics_too() {
    let options = LoopOptions::new().slow_tasks(NEVER, NAP / 2, |_| panic!("the report"));
    let worker = spawn("worker", options);
    let fail = || {
        nap();
        panic!("the task");
    };
    worker.task_runner().post_task(fail).unwrap();
    worker.task_runner().task(nap).call().unwrap().wait().unwrap();
    assert_eq!(message_loop::TaskPanic::from(worker.stop().unwrap_err()).message(), "the task");
}
