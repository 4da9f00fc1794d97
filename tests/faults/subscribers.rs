//! A `tracing` subscriber is user code: it may post, and its panics cost nothing.
//!
//! Each test has a process of its own, for a global subscriber and in case it aborts.

use std::cell::{Cell, RefCell};

use message_loop::{LoopOptions, TaskGroup, ThreadBound, sleep};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::*;
use crate::common::{HOUR, elsewhere, local};

const HOOKS: [&str; 7] = ["new", "follows", "record", "enter", "event", "exit", "close"];

/// Calls a function with the name of each of its hooks.
struct Hooks<F>(F);

impl<S: Subscriber, F: Fn(&'static str) + 'static> Layer<S> for Hooks<F> {
    fn on_new_span(&self, _: &Attributes, _: &Id, _: Context<S>) {
        self.0("new");
    }

    fn on_follows_from(&self, _: &Id, _: &Id, _: Context<S>) {
        self.0("follows");
    }

    fn on_record(&self, _: &Id, _: &Record, _: Context<S>) {
        self.0("record");
    }

    fn on_enter(&self, _: &Id, _: Context<S>) {
        self.0("enter");
    }

    fn on_event(&self, _: &Event, _: Context<S>) {
        self.0("event");
    }

    fn on_exit(&self, _: &Id, _: Context<S>) {
        self.0("exit");
    }

    fn on_close(&self, _: Id, _: Context<S>) {
        self.0("close");
    }
}

fn subscribe(hook: impl Fn(&'static str) + Send + Sync + 'static) {
    let subscriber = tracing_subscriber::registry().with(Hooks(hook));
    tracing::subscriber::set_global_default(subscriber).unwrap();
}

fn loop_with_spans() -> MessageLoop {
    MessageLoop::with_options(DefaultPump::new(), LoopOptions::new().task_spans(true))
}

/// Hands work to this thread's loop in every way, and takes some back. It must all run once, and
/// so must a task that panics. Some work is left for the loop to drop.
fn exercise() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let count = || _ = RUNS.fetch_add(1, SeqCst);
    let (local, group) = (local(), TaskGroup::new());
    let (runner, handler) = (local.task_runner(), local.handler(move |(), _| count()));
    let from_any_thread = |key| {
        runner.post_task(count).unwrap();
        runner.task(count).at(runner.now()).post().unwrap();
        runner.task(count).call().unwrap();
        runner.spawn(async move { (sleep(Duration::ZERO).await, count()) }).unwrap();
        ThreadBound::new(&runner, count).unwrap().post(move |()| count()).unwrap();
        handler.send(()).unwrap();
        (0..3).for_each(|_| handler.message(()).key(key).send().unwrap());
        handler.message(()).delay(HOUR).key(2).send().unwrap();
        handler.remove_key(2).unwrap();
        assert!(runner.task(count).post_cancelable().unwrap().cancel());
        runner.post_delayed_task(HOUR, count).unwrap();
    };
    from_any_thread(0);
    elsewhere(|| from_any_thread(1));
    runner.task(count).reply(move |_| count()).post_in(&group).unwrap();
    local.channel(1, move |()| count()).send(()).unwrap();
    assert!(local.task(count).post_cancelable().unwrap().cancel());
    let timer = local.timer(move |_| count());
    [HOUR, Duration::ZERO].into_iter().for_each(|delay| timer.start(delay));
    local.post_task(|| panic::resume_unwind(Box::new("task"))).unwrap();
    assert_eq!(message_of_panic(|| RunLoop::new().run_until_idle().unwrap()), "task");
    RunLoop::new().run_until_idle().unwrap();
    assert_eq!(RUNS.swap(0, SeqCst), 20);
}

#[test]
fn a_subscriber_may_use_the_loop_from_every_hook() {
    thread_local!(static IS_ARMED: Cell<bool> = const { Cell::new(false) });
    static BEGUN: AtomicUsize = AtomicUsize::new(0);
    static ENDED: AtomicUsize = AtomicUsize::new(0);
    in_child(|| {
        let main = loop_with_spans();
        let handler = main.local_runner().handler(|(), _| {});
        // What it posts is for later, or each run of a task would post more.
        subscribe(move |_| {
            if IS_ARMED.replace(false) {
                BEGUN.fetch_add(1, SeqCst);
                let local = local();
                _ = local.post_delayed_task(HOUR, || {});
                _ = local.task(|| {}).post_cancelable().map(|task| task.cancel());
                _ = local.task_runner().task(|| {}).post_cancelable().map(|task| task.cancel());
                _ = handler.message(()).delay(HOUR).key(0).send();
                handler.remove_key(0);
                ENDED.fetch_add(1, SeqCst);
                IS_ARMED.set(true);
            }
        });
        IS_ARMED.set(true);
        exercise();
        drop(main);
        // The loop hides a subscriber's panics, so one that met a borrow would only fail to end.
        assert_eq!(BEGUN.load(SeqCst), ENDED.load(SeqCst));
        assert!(ENDED.load(SeqCst) > 100);
    });
}

#[test]
fn a_subscriber_that_panics_in_any_of_its_hooks_costs_no_task() {
    /// A bit for each hook.
    static PANICS_IN: AtomicUsize = AtomicUsize::new(0);
    static PANICKED_IN: AtomicUsize = AtomicUsize::new(0);
    in_child(|| {
        subscribe(|hook| {
            let bit = 1 << HOOKS.iter().position(|name| *name == hook).unwrap();
            if PANICS_IN.load(SeqCst) & bit != 0 {
                PANICKED_IN.fetch_or(bit, SeqCst);
                panic::resume_unwind(Box::new(hook));
            }
        });
        for hooks in 0..1 << HOOKS.len() {
            PANICS_IN.store(hooks, SeqCst);
            let _main = loop_with_spans();
            exercise();
        }
        assert_eq!(PANICKED_IN.load(SeqCst), (1 << HOOKS.len()) - 1);
    });
}

#[test]
fn a_loop_in_a_thread_local_may_close_spans_after_the_subscribers_own_locals_are_gone() {
    thread_local! {
        static LOOP: MessageLoop = loop_with_spans();
        /// As in a subscriber that formats its lines in a buffer. Using it late is a panic.
        static LINES: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) };
    }
    static LATE_CLOSES: AtomicUsize = AtomicUsize::new(0);
    in_child(|| {
        subscribe(|hook| {
            if hook == "close" {
                LATE_CLOSES.fetch_add(LINES.try_with(|_| ()).is_err().into(), SeqCst);
                LINES.with_borrow_mut(|lines| lines.push(hook));
            }
        });
        let (task, dropped) = mpsc::channel::<()>();
        let leave_tasks = move || {
            let local = LOOP.with(MessageLoop::local_runner);
            local.post_task(move || task.send(()).unwrap()).unwrap();
            local.post_delayed_task(HOUR, || {}).unwrap();
            local.handler(|(), _| {}).send_delayed(HOUR, ()).unwrap();
        };
        thread::spawn(leave_tasks).join().unwrap();
        assert_eq!(dropped.try_recv(), Err(mpsc::TryRecvError::Disconnected));
        assert!(LATE_CLOSES.load(SeqCst) >= 3);
    });
}
