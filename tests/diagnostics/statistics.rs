use std::cell::Cell;
use std::panic::{self, Location};
use std::time::{Duration, Instant};

use crossbeam_channel::unbounded;
use message_loop::testing::MockClock;
use message_loop::{LocalRunner, LoopOptions, MessageLoop, Observer, RunLoop, Statistics};

use crate::support::*;

fn counted() -> (MessageLoop, Statistics) {
    let statistics = Statistics::new();
    (main_loop(LoopOptions::new().statistics(&statistics)), statistics)
}

#[test]
fn tasks_are_counted_and_timed_by_posting_site() {
    let ((main, statistics), start) = (counted(), Instant::now());
    let slow = [(); 2].map(|()| posted!(main.task_runner().post_task(nap)))[0];
    let late = [(); 3].map(|()| posted!(main.local_runner().post_task(|| {})))[0];
    run_until_idle();
    let (slow, late) = (row(&statistics, slow), row(&statistics, late));
    assert_eq!((statistics.sites().len(), slow.tasks, late.tasks), (2, 2, 3));
    assert!(slow.max_ran >= NAP && slow.ran >= slow.max_ran + NAP, "{slow:?}");
    assert!(late.max_queued >= 2 * NAP && late.queued >= late.max_queued + 4 * NAP, "{late:?}");
    assert!(slow.ran + late.ran <= start.elapsed() && late.max_queued <= start.elapsed());
}

#[test]
fn the_table_has_a_line_for_each_site_with_the_worst_first() {
    let (main, statistics) = counted();
    let runner = main.task_runner();
    runner.post_task(|| {}).unwrap();
    runner.post_task(|| (0..3).for_each(|_| nap())).unwrap();
    runner.post_task(nap).unwrap();
    run_until_idle();
    let (sites, table) = (statistics.sites(), statistics.to_string());
    assert!(sites.is_sorted_by(|a, b| a.ran >= b.ran), "{table}");
    assert_eq!((sites.len(), table.lines().count()), (3, 4), "{table}");
    for (line, row) in table.lines().skip(1).zip(sites) {
        assert!(line.contains(&row.origin.to_string()), "{table}");
    }
}

#[test]
fn a_delayed_task_waits_only_from_its_deadline() {
    let ((main, statistics), run, start) = (counted(), RunLoop::new(), Instant::now());
    let quit = run.quit_handle();
    let origin = posted!(main.task_runner().post_delayed_task(NAP, move || quit.quit()));
    (0..2).for_each(|_| nap());
    run.run().unwrap();
    let queued = row(&statistics, origin).queued;
    assert!(queued >= NAP && queued <= start.elapsed() - NAP, "{queued:?}");
}

#[test]
fn a_deadline_in_the_past_adds_no_wait() {
    let (main, statistics) = counted();
    let past = Instant::now();
    nap();
    let start = Instant::now();
    let origin = posted!(main.task_runner().task(|| {}).at(past).post());
    run_until_idle();
    assert!(row(&statistics, origin).queued <= start.elapsed());
}

#[test]
fn a_restarted_timer_waits_only_from_its_last_deadline() {
    let ((main, statistics), run, start) = (counted(), RunLoop::new(), Instant::now());
    let quit = run.quit_handle();
    let (origin, timer) = at!(main.local_runner().timer(move |_| quit.quit()));
    timer.start(NAP);
    timer.start(3 * NAP);
    run.run().unwrap();
    let row = row(&statistics, origin);
    assert!(row.tasks == 1 && row.queued <= start.elapsed() - 3 * NAP, "{row:?}");
}

#[test]
fn mock_time_is_not_counted() {
    let (clock, statistics, start) = (MockClock::new(), Statistics::new(), Instant::now());
    let main = main_loop(LoopOptions::new().mock_clock(&clock).statistics(&statistics));
    let origin = posted!(main.task_runner().post_delayed_task(HOUR, || {}));
    clock.fast_forward(2 * HOUR);
    let row = row(&statistics, origin);
    assert!(row.queued + row.ran <= start.elapsed(), "{row:?}");
}

#[test]
fn a_nested_run_is_not_counted_against_the_outer_task() {
    let modal = || LocalRunner::current().unwrap().allow_nested_tasks(run_nested_tasks);
    for nest in [run_nested_tasks, modal] {
        let ((main, statistics), start) = (counted(), Instant::now());
        let nap_around = move || {
            nap();
            nest();
            nap();
        };
        let outer = posted!(main.task_runner().post_task(nap_around));
        let inner = posted!(main.task_runner().post_task(|| (0..3).for_each(|_| nap())));
        run_until_idle();
        let (outer, inner) = (row(&statistics, outer).ran, row(&statistics, inner).ran);
        assert!(outer >= 2 * NAP && inner >= 3 * NAP, "{statistics}");
        assert!(outer + inner <= start.elapsed(), "{statistics}");
    }
}

#[test]
fn a_modal_wait_that_ends_in_a_panic_is_not_counted_either() {
    let ((main, statistics), start) = (counted(), Instant::now());
    let fail = || {
        nap();
        panic::resume_unwind(Box::new("boom"))
    };
    let dialog = move || LocalRunner::current().unwrap().allow_nested_tasks(fail);
    let origin = posted!(main.task_runner().post_task(move || _ = panic::catch_unwind(dialog)));
    run_until_idle();
    assert!(row(&statistics, origin).ran <= start.elapsed() - NAP, "{statistics}");
}

#[test]
fn neither_idleness_nor_an_observer_is_counted_against_the_next_task() {
    /// Slow only now and then, since the loop looks at the clock after every slow task.
    struct Slow(Cell<u32>);
    impl Observer for Slow {
        fn before_task(&self, _: &'static Location<'static>) {
            if self.0.replace(self.0.get() + 1) % 101 == 100 {
                nap();
            }
        }
    }
    let ((main, statistics), start) = (counted(), Instant::now());
    let post = || posted!(main.task_runner().post_task(|| {}));
    let origin = post();
    run_until_idle();
    nap();
    let _slow = main.local_runner().observe(Slow(Cell::new(0)));
    (0..505).for_each(|_| _ = post());
    run_until_idle();
    assert!(row(&statistics, origin).ran <= start.elapsed() - 6 * NAP, "{statistics}");
}

#[test]
fn a_task_that_panics_is_counted_and_a_cancelled_one_is_not() {
    let statistics = Statistics::new();
    let worker = spawn("worker", LoopOptions::new().statistics(&statistics));
    let runner = worker.task_runner();
    let barrier = runner.raise_barrier();
    let (cancelled, handle) = at!(runner.task(|| {}).post_cancelable().unwrap());
    let failed = posted!(runner.post_task(|| panic!("boom")));
    assert!(handle.cancel());
    drop(barrier);
    worker.stop().unwrap_err();
    assert_eq!(row(&statistics, failed).tasks, 1);
    assert!(statistics.sites().iter().all(|row| site(row.origin) != cancelled));
}

#[test]
fn loops_and_clones_share_the_numbers_which_outlive_the_loops() {
    let statistics = Statistics::new();
    let mut origin = None;
    for _ in 0..3 {
        let options = LoopOptions::new().statistics(&statistics.clone());
        let workers = [spawn("a", options.clone()), spawn("b", options)];
        for worker in workers.iter().cycle().take(2_000) {
            origin = Some(posted!(worker.task_runner().post_task(|| {})));
        }
    }
    assert_eq!(row(&statistics, origin.unwrap()).tasks, 6_000);
}

#[test]
fn they_can_be_read_while_the_loop_is_stuck_and_from_a_task() {
    let statistics = Statistics::new();
    let worker = spawn("worker", LoopOptions::new().statistics(&statistics));
    let ((release, stuck), (report, seen)) = (unbounded::<()>(), reports());
    let (origin, inside) = (posted!(worker.task_runner().post_task(|| {})), statistics.clone());
    let read_and_block = move || {
        report(&row(&inside, origin).tasks);
        _ = stuck.recv();
    };
    worker.task_runner().post_task(read_and_block).unwrap();
    assert_eq!((next(&seen), row(&statistics, origin).tasks), (1, 1));
    drop(release);
}

#[test]
fn a_reader_beside_a_busy_loop_sees_whole_rows_that_only_grow() {
    const TASKS: u64 = 20_000;
    let statistics = Statistics::new();
    let worker = spawn("worker", LoopOptions::new().statistics(&statistics));
    let barrier = worker.task_runner().raise_barrier();
    let origin = (0..TASKS).map(|_| posted!(worker.task_runner().post_task(|| {}))).max();
    drop(barrier);
    let (mut tasks, start) = (0, Instant::now());
    while tasks < TASKS {
        assert!(start.elapsed() < PATIENCE);
        for row in statistics.sites().iter().filter(|row| Some(site(row.origin)) == origin) {
            assert!(row.tasks >= tasks.max(1) && row.max_ran <= row.ran, "{row:?}");
            tasks = row.tasks;
        }
    }
    assert_eq!(tasks, TASKS);
}

#[test]
fn reset_forgets_everything_and_counting_goes_on() {
    let (main, statistics) = counted();
    let post = |task: fn()| posted!(main.task_runner().post_task(task));
    post(nap);
    run_until_idle();
    statistics.reset();
    assert!(statistics.sites().is_empty());
    assert_eq!(statistics.to_string().lines().count(), 1);
    let start = Instant::now();
    let origin = post(|| {});
    run_until_idle();
    let row = row(&statistics, origin);
    assert!(row.tasks == 1 && (Duration::ZERO..=start.elapsed()).contains(&row.max_ran));
}
