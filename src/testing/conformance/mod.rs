//! The contract as checks that run on any pump. Those of order and fate run on sequences too.
//!
//! Each check drives a running loop from another thread, as a user would, and is named for the
//! rule that it pins.

mod fate;
mod nesting;
mod order;
mod quitting;
mod rest;
mod sleep_hooks;
mod support;
mod waiting;

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use self::support::Subject;
use crate::{Pump, TaskRunner};

type Check<Input> = (&'static str, fn(&Input));

macro_rules! checks {
    ($($check:ident),* $(,)?) => { &[$((stringify!($check), $check)),*] };
}
use checks;

const OF_ANY_RUNNER: &[&[Check<TaskRunner>]] = &[order::CHECKS, fate::OF_ANY_RUNNER];

fn new_sequence(runner: &TaskRunner) -> TaskRunner {
    runner.sequence().task_runner()
}

/// Checks that loops on a pump keep the whole contract. The pump must be able to
/// [wait](crate::Wait); for one that cannot, see [`check_hosted_loop`].
///
/// `make_pump` is called many times, each on a new thread. The suite takes about a second, or 30
/// to fail. It cannot make native events, so test those yourself.
///
/// ```
/// use message_loop::{DefaultPump, testing::check_pump};
///
/// check_pump(|| Ok(DefaultPump::new()));
/// ```
///
/// # Panics
/// With the name of the first rule that is broken.
#[track_caller]
pub fn check_pump<P: Pump>(make_pump: impl Fn() -> io::Result<P> + Send + Sync + 'static) {
    let subject = Subject::new(Arc::new(move || Ok(Box::new(make_pump()?))));
    run_checks(&[waiting::CHECKS], &subject);
    let thread = subject.spawn();
    check_hosted_loop(&thread.runner);
    run_checks(&[nesting::CHECKS], &thread.runner.task_runner());
    run_checks(&[quitting::CHECKS, fate::OF_OWNED_LOOPS, rest::CHECKS], &subject);
    run_checks(&[fate::OF_OWNED_RUNNERS], &subject.starter(TaskRunner::clone));
    run_checks(&[fate::OF_OWNED_RUNNERS], &subject.starter(new_sequence));
    thread.stop().expect("no task panicked");
}

/// Checks all that a loop can do whose thread a host owns, such as winit's.
///
/// Call it on another thread, while the host runs the loop behind `runner`.
///
/// # Panics
/// With the name of the first rule that is broken, or if called on the loop's own thread.
#[track_caller]
pub fn check_hosted_loop(runner: &TaskRunner) {
    assert!(!runner.is_current(), "call check_hosted_loop on another thread than the loop's");
    run_checks(OF_ANY_RUNNER, runner);
    run_checks(&[sleep_hooks::CHECKS], runner);
    run_checks(OF_ANY_RUNNER, &new_sequence(runner));
}

#[track_caller]
fn run_checks<Input>(groups: &[&[Check<Input>]], input: &Input) {
    for (name, check) in groups.iter().copied().flatten() {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| check(input)));
        assert!(outcome.is_ok(), "the pump breaks the rule `{name}`");
    }
}

#[cfg(test)]
mod tests {
    use super::support::{Start, Started};
    use super::*;
    use crate::{LoopOptions, ThreadPool};

    #[test]
    fn a_sequence_on_a_pool_keeps_the_rules_of_order_and_fate() {
        for workers in [1, 3] {
            let start: Start = Box::new(move |options| {
                let pool = ThreadPool::builder("conformance").workers(workers).options(options);
                let pool = pool.spawn().unwrap();
                let runner = pool.runner().sequence().task_runner();
                Started { runner, stop: Box::new(|| Ok(pool.stop()?)) }
            });
            let Started { runner, stop } = start(LoopOptions::new());
            run_checks(OF_ANY_RUNNER, &runner);
            stop().unwrap();
            run_checks(&[fate::OF_OWNED_RUNNERS], &start);
        }
    }
}
