//! The hooks on either side of a sleep. The conformance suite has the rules that depend on a pump.

mod common;

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use common::{HOUR, local, ms, on_drop, panic_of, run_here};
use message_loop::{HostLoop, MessageLoop, NextWork, RunLoop, Subscription};
use message_loop_io::net::UdpSocket;
use message_loop_io::{Interest, IoPump};

#[derive(Clone, Default)]
struct Events(Rc<RefCell<String>>);

impl Events {
    fn note(&self, event: char) -> impl Fn() + use<> {
        let events = self.clone();
        move || events.0.borrow_mut().push(event)
    }

    fn hooks(&self, before: char, after: char) -> Subscription {
        let after = self.note(after);
        local().around_sleep(self.note(before), move |()| after())
    }

    fn take(&self) -> String {
        self.0.take()
    }
}

fn counted_host() -> (HostLoop, Arc<AtomicUsize>) {
    let wakes = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&wakes);
    (HostLoop::new(move || _ = count.fetch_add(1, SeqCst)), wakes)
}

#[test]
fn a_host_sleeps_between_the_hooks_which_nest_like_brackets() {
    let ((host, wakes), events) = (counted_host(), Events::default());
    assert_eq!(host.run_for(HOUR).unwrap(), NextWork::WhenWoken);
    let _hooks = [events.hooks('(', ')'), events.hooks('[', ']')];
    assert_eq!(wakes.swap(0, SeqCst), 1, "the host must come back for the new hooks");
    assert_eq!(host.run_for(HOUR).unwrap(), NextWork::WhenWoken);
    assert_eq!((events.take(), wakes.load(SeqCst)), ("([".into(), 0));
    local().post_task(events.note('t')).unwrap();
    assert_eq!(host.run_for(HOUR).unwrap(), NextWork::WhenWoken);
    assert_eq!(events.take(), "])t([");
    drop(host);
    assert_eq!(events.take(), "])");
}

#[test]
fn a_host_that_will_not_sleep_is_not_left_between_the_hooks() {
    let (host, events) = (HostLoop::new(|| {}), Events::default());
    let _hooks = events.hooks('(', ')');
    (0..2).for_each(|_| local().post_task(events.note('t')).unwrap());
    assert_eq!(host.run_for(Duration::ZERO).unwrap(), NextWork::Now);
    assert_eq!(events.take(), "t()");
}

#[test]
fn a_task_does_not_go_on_between_the_hooks_of_its_modal_loop() {
    let (host, events) = (Rc::new(HostLoop::new(|| {})), Events::default());
    let (_hooks, inner, rest) = (events.hooks('(', ')'), Rc::clone(&host), events.note('t'));
    let task = move || {
        local().allow_nested_tasks(|| inner.run_for(HOUR).map(drop)).unwrap();
        rest();
    };
    local().post_task(task).unwrap();
    assert_eq!(host.run_for(HOUR).unwrap(), NextWork::WhenWoken);
    assert_eq!(events.take(), "()t(");
}

#[test]
fn no_callback_of_a_pump_comes_between_the_hooks() {
    let (main, events) = (MessageLoop::with_pump(IoPump::new().unwrap()), Events::default());
    let (run, called) = (RunLoop::new(), events.note('c'));
    let quit = run.quit_handle();
    let _hooks = events.hooks('(', ')');
    let socket = UdpSocket::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let _watch = main.pump().watch_once(socket, Interest::Write, move |_, _| {
        called();
        quit.quit();
    });
    run.run().unwrap();
    assert_eq!(events.take(), "()c");
}

#[test]
fn a_turn_sleeps_between_fresh_hooks() {
    let (main, events) = (MessageLoop::with_pump(IoPump::new().unwrap()), Events::default());
    let _hooks = events.hooks('(', ')');
    for expected in ["()(", ")()("] {
        main.pump().turn(Some(Duration::ZERO)).unwrap();
        assert_eq!(events.take(), expected);
    }
}

#[test]
fn a_post_or_a_quit_from_a_hook_is_not_slept_through() {
    let _main = MessageLoop::new();
    for posts in [true, false] {
        let run = RunLoop::new();
        let quit = Cell::new(Some(run.quit_handle()));
        let before = move || match quit.take() {
            Some(quit) if posts => local().post_task(move || quit.quit()).unwrap(),
            quit => quit.iter().for_each(|quit| quit.quit()),
        };
        let _hooks = local().around_sleep(before, drop);
        run.run().unwrap();
    }
}

#[test]
fn hooks_keep_neither_the_loop_nor_its_idle_handlers_awake() {
    let (_main, events) = (MessageLoop::new(), Events::default());
    let (_hooks, _idle) =
        (events.hooks('(', ')'), common::on_idle(ControlFlow::Continue(()), events.note('i')));
    let run = RunLoop::new();
    let quit = run.quit_handle();
    local().post_delayed_task(ms(50), move || quit.quit()).unwrap();
    run.run().unwrap();
    let events = events.take();
    assert!(events.matches('i').count() <= 1 && events.len() < 20, "{events}");
}

#[test]
fn a_nested_run_calls_the_hooks_but_not_the_one_that_opened_it() {
    let (host, events) = (MessageLoop::new(), Events::default());
    let (opens, opened, closed) = (Cell::new(true), events.note('['), events.note(']'));
    let _first = events.hooks('(', ')');
    let before = move || {
        opens.take().then(run_here);
        opened();
    };
    let _second = host.local_runner().around_sleep(before, move |()| closed());
    run_here();
    assert_eq!(events.take(), "()()[]");
}

#[test]
fn unsubscribing_during_the_sleep_drops_the_value() {
    let (host, events) = (HostLoop::new(|| {}), Events::default());
    let (inner, after) = (events.clone(), events.note(')'));
    let hooks = local().around_sleep(move || on_drop(inner.note('d')), move |_| after());
    assert_eq!(host.run_for(HOUR).unwrap(), NextWork::WhenWoken);
    drop(hooks);
    assert_eq!(events.take(), "d");
    assert_eq!(host.run_for(HOUR).unwrap(), NextWork::WhenWoken);
    assert_eq!(events.take(), "");
}

#[test]
fn a_panic_ends_its_own_hooks_and_no_others() {
    let (_main, events) = (MessageLoop::new(), Events::default());
    let _good = events.hooks('(', ')');
    for in_before in [true, false] {
        let _bad = local().around_sleep(move || assert!(!in_before, "bad"), |()| panic!("bad"));
        assert_eq!(panic_of(run_here), "bad");
        run_here();
        assert_eq!(events.take(), "()()");
    }
}
