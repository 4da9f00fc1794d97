//! The pump by itself. These come first, since a fault here breaks later rules only now and then.

use std::thread;
use std::time::{Duration, Instant};

use super::support::{Counted, MS, Subject};
use super::{Check, checks};
use crate::{Pump, RunLoop, Wait};

pub(super) const CHECKS: &[Check<Subject>] = checks![
    a_wake_before_a_wait_ends_it,
    a_wake_during_a_wait_ends_it,
    a_wait_ends_near_its_deadline
];

const LONG: Duration = Duration::from_secs(5);

/// A pump only ever waits where `do_work` runs nothing, as inside a task.
fn in_a_task(subject: &Subject, check: fn(&Counted)) {
    subject.with_loop(move |main, _| {
        let local = main.local_runner();
        let task = move || {
            // Earlier wakes and start-up events go first, so that they end no wait of the check.
            (0..10).for_each(|_| _ = local.pump().poll().unwrap());
            check(local.pump());
        };
        main.local_runner().post_task(task).unwrap();
        RunLoop::new().run_until_idle().unwrap();
    });
}

fn a_wake_before_a_wait_ends_it(subject: &Subject) {
    in_a_task(subject, |pump| {
        let start = Instant::now();
        pump.waker().wake().unwrap();
        pump.wait(Some(start + LONG)).unwrap();
        assert!(start.elapsed() < LONG);
    });
}

fn a_wake_during_a_wait_ends_it(subject: &Subject) {
    in_a_task(subject, |pump| {
        let start = Instant::now();
        let waker = pump.waker();
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(10 * MS);
                waker.wake().unwrap();
            });
            pump.wait(Some(start + LONG)).unwrap();
            assert!(start.elapsed() < LONG);
        });
    });
}

fn a_wait_ends_near_its_deadline(subject: &Subject) {
    in_a_task(subject, |pump| {
        // Only some must be prompt, since a loaded machine may delay any of them.
        let is_prompt = |_: &u32| {
            let start = Instant::now();
            pump.wait(Some(start + MS)).unwrap();
            start.elapsed() < 50 * MS
        };
        assert!((0..20).filter(is_prompt).count() >= 5);
    });
}
