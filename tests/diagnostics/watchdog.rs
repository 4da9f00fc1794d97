use std::io::ErrorKind;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use message_loop::testing::MockClock;
use message_loop::{Hang, LocalRunner, LoopOptions, RunLoop, TaskRunner, Thread, Watchdog, sleep};

use crate::support::*;

/// Longer than a busy scheduler holds up a healthy task.
const THRESHOLD: Duration = Duration::from_millis(400);

/// A task that is stuck until the sender is dropped.
fn stuck() -> (impl Fn() + Send + 'static, Sender<()>) {
    let (release, released) = unbounded();
    (move || _ = released.recv_timeout(PATIENCE), release)
}

struct Watched {
    worker: Thread,
    watchdog: Watchdog,
    hangs: Receiver<Hang>,
}

impl Watched {
    fn new(name: &str, options: LoopOptions) -> Self {
        let (report, hangs) = reports();
        let watchdog = Watchdog::spawn(THRESHOLD, report).unwrap();
        Self { worker: spawn(name, options.watchdog(&watchdog)), watchdog, hangs }
    }

    fn plain() -> Self {
        Self::new("worker", LoopOptions::new())
    }

    /// Hangs two other loops in turn, whose reports prove that the watchdog had time to look.
    #[track_caller]
    fn assert_nothing_more_is_reported(&self) {
        for _ in 0..2 {
            let witness = spawn("witness", LoopOptions::new().watchdog(&self.watchdog));
            let (task, _release) = stuck();
            witness.task_runner().post_task(task).unwrap();
            let hang = next(&self.hangs);
            assert_eq!(hang.thread, "witness", "{hang}");
        }
    }
}

#[test]
fn a_task_that_is_still_stuck_is_named_once() {
    let (watched, (task, _release), start) = (Watched::plain(), stuck(), Instant::now());
    let origin = posted!(watched.worker.task_runner().post_task(task));
    let hang = next(&watched.hangs);
    assert_eq!((hang.thread.as_str(), chain(hang.backtrace)), ("worker", vec![origin]));
    assert!((THRESHOLD..=start.elapsed()).contains(&hang.running), "{hang}");
    watched.assert_nothing_more_is_reported();
}

#[test]
fn each_hang_of_one_site_is_reported() {
    let watched = Watched::plain();
    let releases = [stuck(), stuck()]
        .map(|(task, release)| (posted!(watched.worker.task_runner().post_task(task)), release));
    for (origin, _release) in releases {
        assert_eq!(chain(next(&watched.hangs).backtrace), [origin]);
    }
}

#[test]
fn a_hang_shows_the_ancestors_and_an_odd_name_as_text() {
    let watched = Watched::new(ODD_NAME, LoopOptions::new().task_backtraces(true));
    let (task, _release) = stuck();
    let (origin, post) = at!(|| TaskRunner::current().unwrap().post_task(task).unwrap());
    let ancestor = posted!(watched.worker.task_runner().post_task(post));
    let hang = next(&watched.hangs);
    assert_eq!((hang.thread.as_str(), chain(hang.backtrace)), (ODD_NAME, vec![origin, ancestor]));
    let text = hang.to_string();
    assert!(text.contains(&printed(origin)) && text.contains(&printed(ancestor)), "{text}");
    assert_shows_odd_name_as_text(&text);
}

#[test]
fn an_idle_loop_is_not_stuck_even_after_a_panic() {
    let watched = Watched::plain();
    watched.worker.task_runner().post_delayed_task(HOUR, || {}).unwrap();
    let fail = || std::panic::resume_unwind(Box::new("boom"));
    watched.worker.task_runner().post_task(fail).unwrap();
    watched.assert_nothing_more_is_reported();
    watched.worker.stop().unwrap_err();
}

#[test]
fn a_loop_that_is_busy_with_short_tasks_is_not_stuck() {
    fn repost() {
        nap();
        _ = TaskRunner::current().unwrap().post_task(repost);
    }
    let watched = Watched::plain();
    watched.worker.task_runner().post_task(repost).unwrap();
    watched.assert_nothing_more_is_reported();
}

#[test]
fn a_loop_that_waits_in_a_nested_run_is_not_stuck() {
    let waits: [fn(); 3] = [
        || _ = RunLoop::new().run(),
        || _ = RunLoop::new().allow_nested_tasks().run(),
        || _ = LocalRunner::current().unwrap().block_on(sleep(HOUR)),
    ];
    let watched = Watched::plain();
    let _waiting = waits.map(|wait| {
        let worker = spawn("waiting", LoopOptions::new().watchdog(&watched.watchdog));
        worker.task_runner().post_task(wait).unwrap();
        worker.task_runner().post_task(|| {}).unwrap();
        worker
    });
    watched.assert_nothing_more_is_reported();
}

#[test]
fn a_loop_that_waits_in_a_foreign_modal_loop_is_not_stuck() {
    let (watched, (dialog, _release)) = (Watched::plain(), stuck());
    let open = || LocalRunner::current().unwrap().allow_nested_tasks(dialog);
    watched.worker.task_runner().post_task(open).unwrap();
    watched.assert_nothing_more_is_reported();
}

#[test]
fn the_time_in_a_foreign_modal_loop_does_not_count_toward_a_later_hang() {
    let (watched, (dialog, close), (task, _release)) = (Watched::plain(), stuck(), stuck());
    let open_then_hang = move || {
        LocalRunner::current().unwrap().allow_nested_tasks(dialog);
        task();
    };
    watched.worker.task_runner().post_task(open_then_hang).unwrap();
    watched.assert_nothing_more_is_reported();
    let closed = Instant::now();
    drop(close);
    let hang = next(&watched.hangs);
    assert!(hang.running <= closed.elapsed(), "{hang}");
}

#[test]
fn a_hang_inside_a_nested_run_and_one_after_it_each_name_their_own_task() {
    let (watched, (first, release_first), (second, _release)) =
        (Watched::plain(), stuck(), stuck());
    let (inner, post) = at!(|| TaskRunner::current().unwrap().post_task(first).unwrap());
    let nest_then_hang = move || {
        post();
        run_nested_tasks();
        second();
    };
    let outer = posted!(watched.worker.task_runner().post_task(nest_then_hang));
    assert_eq!(chain(next(&watched.hangs).backtrace), [inner]);
    let released = Instant::now();
    drop(release_first);
    let hang = next(&watched.hangs);
    assert_eq!(chain(hang.backtrace), [outer]);
    assert!(hang.running <= released.elapsed(), "{hang}");
}

#[test]
fn a_task_is_named_once_even_if_it_hangs_again_after_a_nested_run() {
    let (watched, (first, release_first), (second, _release)) =
        (Watched::plain(), stuck(), stuck());
    let hang_twice = move || {
        first();
        run_nested_tasks();
        second();
    };
    watched.worker.task_runner().post_task(hang_twice).unwrap();
    next(&watched.hangs);
    drop(release_first);
    watched.assert_nothing_more_is_reported();
}

#[test]
fn a_future_that_is_stuck_under_block_on_is_named() {
    let (watched, (task, _release)) = (Watched::plain(), stuck());
    let (origin, block) =
        at!(|| _ = LocalRunner::current().unwrap().block_on(async move { task() }));
    watched.worker.task_runner().post_task(block).unwrap();
    assert_eq!(chain(next(&watched.hangs).backtrace), [origin]);
}

#[test]
fn it_stays_on_real_time_under_a_mock_clock() {
    let watched = Watched::new("worker", LoopOptions::new().mock_clock(&MockClock::new()));
    let (task, _release) = stuck();
    let origin = posted!(watched.worker.task_runner().post_task(task));
    assert_eq!(chain(next(&watched.hangs).backtrace), [origin]);
}

#[test]
fn dropping_it_ends_the_reports_and_leaves_the_loops_running() {
    let Watched { worker, watchdog, hangs } = Watched::plain();
    drop(watchdog);
    assert_eq!(hangs.recv_timeout(PATIENCE).unwrap_err(), RecvTimeoutError::Disconnected);
    worker.task_runner().flush().unwrap();
}

#[test]
fn a_report_may_panic_or_drop_the_watchdog() {
    let (slot, (report, reported)) = (Arc::new(Mutex::new(None)), reports());
    let in_report = Arc::clone(&slot);
    let on_hang = move |hang: &Hang| {
        if hang.thread == "drops" {
            drop(in_report.lock().unwrap().take());
        }
        report(&hang.thread);
        assert_ne!(hang.thread, "panics");
    };
    let watchdog = Watchdog::spawn(NAP, on_hang).unwrap();
    let options = LoopOptions::new().watchdog(&watchdog);
    *slot.lock().unwrap() = Some(watchdog);
    for name in ["panics", "drops"] {
        let (worker, (task, _release)) = (spawn(name, options.clone()), stuck());
        worker.task_runner().post_task(task).unwrap();
        while next(&reported) != name {}
    }
}

#[test]
fn a_threshold_of_zero_is_refused_and_the_largest_means_never() {
    assert_eq!(
        Watchdog::spawn(Duration::ZERO, |_| {}).unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
    let (report, hangs) = reports::<Hang>();
    let watchdog = Watchdog::spawn(Duration::MAX, report).unwrap();
    let worker = spawn("worker", LoopOptions::new().watchdog(&watchdog));
    worker.task_runner().task(nap).call().unwrap().wait().unwrap();
    assert_eq!(hangs.recv_timeout(NAP).unwrap_err(), RecvTimeoutError::Timeout);
}

#[test]
#[cfg(target_os = "linux")]
fn it_sleeps_while_its_loops_are_idle_and_wakes_for_the_next_hang() {
    let (report, reported) = reports();
    let this_thread = || std::fs::canonicalize("/proc/thread-self").unwrap();
    let watchdog = Watchdog::spawn(NAP / 10, move |_| report(&this_thread())).unwrap();
    let worker = spawn("worker", LoopOptions::new().watchdog(&watchdog));
    for _ in 0..2 {
        let (task, release) = stuck();
        worker.task_runner().post_task(task).unwrap();
        let status = next(&reported).join("status");
        drop(release);
        let switches = || {
            let status = std::fs::read_to_string(&status).unwrap();
            let lines = status.lines().filter(|line| line.contains("ctxt_switches"));
            lines.map(str::to_owned).reduce(|all, line| all + &line).unwrap()
        };
        let rests_for_a_hundred_thresholds = || {
            let before = switches();
            thread::sleep(10 * NAP);
            before == switches()
        };
        assert!((0..20).any(|_| rests_for_a_hundred_thresholds()));
        reported.try_iter().for_each(drop);
    }
}
