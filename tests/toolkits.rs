//! Loops inside a toolkit that, like winit on X11, turns to input only when no closure is queued.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{panic, thread};

use message_loop::testing::check_hosted_loop;
use message_loop::{DispatcherPump, HostLoop, LocalRunner, MessageLoop, NextWork};

const MS: Duration = Duration::from_millis(1);
const PATIENCE: Duration = Duration::from_secs(30);

type Call = Box<dyn FnOnce() + Send>;

struct Toolkit {
    sender: Sender<Call>,
    queue: Receiver<Call>,
}

impl Toolkit {
    fn new() -> Self {
        let (sender, queue) = mpsc::channel();
        Self { sender, queue }
    }

    fn with_loop() -> (Self, MessageLoop<DispatcherPump>) {
        let toolkit = Self::new();
        let sender = toolkit.sender.clone();
        (toolkit, MessageLoop::with_pump(DispatcherPump::new(move |call| sender.send(call))))
    }

    fn run_until(&self, is_done: impl Fn() -> bool) {
        while !is_done() {
            self.queue.recv_timeout(PATIENCE).expect("the loop stalled")();
        }
    }

    /// Calls closures, and `after_each` after each, until the queue has been empty many times.
    fn expect_turns_for_input(&self, after_each: impl Fn()) {
        let start = Instant::now();
        for _ in 0..20 {
            let first = self.queue.recv_timeout(PATIENCE).expect("the loop stalled");
            for call in [first].into_iter().chain(self.queue.try_iter()) {
                call();
                after_each();
                assert!(start.elapsed() < PATIENCE, "input is starved");
            }
        }
    }
}

fn local() -> LocalRunner {
    LocalRunner::current().unwrap()
}

fn flood() {
    local().post_task(flood).unwrap();
}

#[test]
fn the_dispatcher_pump_keeps_the_contract() {
    let (toolkit, main) = Toolkit::with_loop();
    let (runner, is_done) = (main.task_runner(), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            let outcome =
                panic::catch_unwind(panic::AssertUnwindSafe(|| check_hosted_loop(&runner)));
            is_done.store(true, SeqCst);
            runner.post_task(|| {}).unwrap();
            outcome.unwrap();
        });
        toolkit.run_until(|| is_done.load(SeqCst));
    });
}

#[test]
fn endless_tasks_let_input_through() {
    let (toolkit, _main) = Toolkit::with_loop();
    flood();
    toolkit.expect_turns_for_input(|| {});
}

#[test]
fn a_post_right_after_every_slice_lets_input_through() {
    let (toolkit, main) = Toolkit::with_loop();
    let post = || main.task_runner().post_task(|| {}).unwrap();
    post();
    toolkit.expect_turns_for_input(post);
}

#[test]
fn endless_tasks_that_each_wake_the_loop_let_input_through() {
    fn flood() {
        local().allow_nested_tasks(|| {});
        local().post_task(flood).unwrap();
    }
    let (toolkit, _main) = Toolkit::with_loop();
    flood();
    toolkit.expect_turns_for_input(|| {});
}

#[test]
fn a_host_that_queues_a_call_for_now_gets_its_input_even_with_no_timer() {
    thread_local!(static WAS_CALLED: Cell<bool> = const { Cell::new(false) });
    let toolkit = Toolkit::new();
    let sender = toolkit.sender.clone();
    let request_call = move || sender.send(Box::new(|| WAS_CALLED.set(true))).unwrap();
    let host = HostLoop::new(request_call.clone());
    flood();
    toolkit.expect_turns_for_input(|| {
        assert!(WAS_CALLED.take());
        if host.run_for(2 * MS).unwrap() == NextWork::Now {
            request_call();
        }
    });
}

#[test]
fn a_host_that_comes_with_its_frames_is_never_asked_to_pause() {
    let host = HostLoop::new(|| {});
    flood();
    for _ in 0..5 {
        assert_eq!(host.run_for(2 * MS).unwrap(), NextWork::Now);
        thread::sleep(5 * MS);
    }
}

#[test]
fn a_call_with_no_limit_runs_all_that_is_ready_even_if_a_pause_is_owed() {
    let host = HostLoop::new(|| {});
    let start = Instant::now();
    while start.elapsed() < 100 * MS {
        // Its wake keeps a pause from beginning as the slice ends.
        let task = local().task_runner().task(|| local().allow_nested_tasks(|| {})).call().unwrap();
        _ = host.run_for(Duration::MAX).unwrap();
        assert!(task.is_finished());
    }
}

#[test]
fn a_burst_costs_one_call_and_an_idle_loop_none() {
    let (toolkit, _main) = Toolkit::with_loop();
    (0..10).for_each(|_| local().allow_nested_tasks(|| local().post_task(|| {}).unwrap()));
    local().post_delayed_task(Duration::from_secs(3600), || {}).unwrap();
    let calls = Vec::from_iter(toolkit.queue.try_iter());
    assert_eq!(calls.len(), 1);
    calls.into_iter().for_each(|call| call());
    let last = local().task_runner().task(|| {}).call().unwrap();
    toolkit.run_until(|| last.is_finished());
    // The loop may have been pre-empted into a pause.
    let later = std::iter::from_fn(|| toolkit.queue.recv_timeout(50 * MS).ok());
    assert!(later.take(3).map(|call| call()).count() <= 1);
}

#[test]
fn a_toolkit_that_calls_at_once_on_its_own_thread_runs_no_task_inside_a_post() {
    let (toolkit, home) = (Toolkit::new(), thread::current().id());
    let sender = toolkit.sender.clone();
    let _main = MessageLoop::with_pump(DispatcherPump::new(move |call| {
        if thread::current().id() != home {
            return sender.send(call);
        }
        call();
        Ok(())
    }));
    let has_run = Rc::new(Cell::new(false));
    let run = Rc::clone(&has_run);
    local().post_task(move || run.set(true)).unwrap();
    assert!(!has_run.get());
    toolkit.run_until(|| has_run.get());
    flood();
    toolkit.expect_turns_for_input(|| {});
}

#[test]
fn a_deadline_is_kept_when_the_toolkit_refuses_or_panics_at_first() {
    let (toolkit, calls) = (Toolkit::new(), AtomicUsize::new(0));
    let sender = toolkit.sender.clone();
    let _main =
        MessageLoop::with_pump(DispatcherPump::new(move |call| match calls.fetch_add(1, SeqCst) {
            1 => Err("the queue is full"),
            2 => panic::resume_unwind(Box::new("on purpose")),
            _ => sender.send(call).map_err(|_| "it has ended"),
        }));
    let timer = local().task_runner().task(|| {}).delay(20 * MS).call().unwrap();
    toolkit.run_until(|| timer.is_finished());
}

#[test]
fn a_panic_is_kept_from_the_toolkit_and_the_loop_goes_on() {
    let (toolkit, main) = Toolkit::with_loop();
    local().post_task(|| panic::resume_unwind(Box::new("on purpose"))).unwrap();
    let later = local().task_runner().task(|| {}).call().unwrap();
    toolkit.run_until(|| later.is_finished());
    assert_eq!(main.pump().take_panic().unwrap().message(), "on purpose");
}

#[test]
fn a_call_may_outlive_the_loop_and_the_timer_does_not() {
    let (toolkit, token) = (Toolkit::new(), Arc::new(()));
    let (sender, held) = (toolkit.sender.clone(), Arc::clone(&token));
    let main = MessageLoop::with_pump(DispatcherPump::new(move |call| {
        let _held = &held;
        sender.send(call)
    }));
    local().post_delayed_task(Duration::from_secs(3600), || {}).unwrap();
    toolkit.queue.try_iter().for_each(|call| call());
    local().post_task(|| unreachable!()).unwrap();
    drop(main);
    assert_eq!(Arc::strong_count(&token), 1);
    assert_eq!(toolkit.queue.try_iter().map(|call| call()).count(), 1);
}
