//! The pump by itself. These come first, since a fault here breaks later rules only now and then.

use std::thread;
use std::time::{Duration, Instant};

use super::support::{MS, Subject};
use super::{Check, checks};
use crate::{Pump, Wait};

pub(super) const CHECKS: &[Check<Subject>] = checks![
    a_wake_before_a_wait_ends_it,
    a_wake_during_a_wait_ends_it,
    a_wait_ends_near_its_deadline
];

const LONG: Duration = Duration::from_secs(5);

fn a_wake_before_a_wait_ends_it(subject: &Subject) {
    subject.with_loop(|main, _| {
        let pump = main.pump();
        // Any start-up events go first, so that only the wake can end the wait.
        (0..10).for_each(|_| _ = pump.poll().unwrap());
        let start = Instant::now();
        pump.waker().wake().unwrap();
        pump.wait(Some(start + LONG)).unwrap();
        assert!(start.elapsed() < LONG);
    });
}

fn a_wake_during_a_wait_ends_it(subject: &Subject) {
    subject.with_loop(|main, _| {
        let (pump, start) = (main.pump(), Instant::now());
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
    subject.with_loop(|main, _| {
        // Only some must be prompt, since a loaded machine may delay any of them.
        let is_prompt = |_: &u32| {
            let start = Instant::now();
            main.pump().wait(Some(start + MS)).unwrap();
            start.elapsed() < 50 * MS
        };
        assert!((0..20).filter(is_prompt).count() >= 5);
    });
}
