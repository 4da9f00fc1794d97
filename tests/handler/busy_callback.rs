//! What waits for a callback that is on the stack keeps its place, behind every earlier cut.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use message_loop::{RunLoop, ThreadBound};

use crate::common::*;

/// Makes something that has a callback, which calls the given function. Returns how to send to it.
type Feature = fn(&Rig, Box<dyn Fn()>) -> Box<dyn Fn()>;

const FEATURES: [Feature; 5] = [
    |t, callback| {
        let handler = t.local.handler(move |(), _| callback());
        Box::new(move || handler.send(()).unwrap())
    },
    |t, callback| {
        let handler = t.local.handler(move |(), _| callback());
        Box::new(move || handler.message(()).key(0).send().unwrap())
    },
    |t, callback| {
        let sender = t.local.channel(4, move |()| callback());
        Box::new(move || sender.send(()).unwrap())
    },
    |t, callback| {
        let timer = t.local.timer(move |_| callback());
        Box::new(move || timer.start(ms(0)))
    },
    |t, callback| {
        thread_local!(static CALLBACK: RefCell<Option<Box<dyn Fn()>>> = RefCell::default());
        CALLBACK.set(Some(callback));
        let bound = ThreadBound::new(&t.runner, || CALLBACK.take().unwrap()).unwrap();
        Box::new(move || bound.post(|callback| callback()).unwrap())
    },
];

/// Starts a callback that each time asks for its next call, nests, and logs. Its third call begins
/// with `cut`, and its tenth is its last.
fn start_nesting(t: &Rig, feature: Feature, cut: impl Fn() + 'static) -> impl Sized {
    let send = Rc::new(OnceCell::<Box<dyn Fn()>>::new());
    let (send_next, log, calls) = (Rc::downgrade(&send), t.log, RefCell::new(1..));
    let callback = move || {
        let call = calls.borrow_mut().next().unwrap();
        if call == 3 {
            cut();
        }
        if call < 10 {
            send_next.upgrade().unwrap().get().unwrap()();
        }
        run_here();
        log.push(call);
    };
    send.get_or_init(|| feature(t, Box::new(callback)))();
    send
}

#[test]
fn a_callback_that_keeps_nesting_does_not_hold_off_a_remote_quit() {
    on_each_pump(|t| {
        for feature in FEATURES {
            let run = RunLoop::new();
            let quit = run.quit_handle();
            let _sender = start_nesting(t, feature, move || elsewhere(|| quit.quit()));
            run.run().unwrap();
            t.log.expect(&["1", "2", "3"]);
            t.settle();
            assert_eq!(t.log.take().len(), 7);
        }
    });
}

#[test]
fn a_callback_that_keeps_nesting_does_not_get_past_a_barrier() {
    on_each_pump(|t| {
        for feature in FEATURES {
            let barrier = Rc::new(RefCell::new(None));
            let raised = Rc::clone(&barrier);
            let raise = move || drop(raised.replace(Some(local().raise_barrier())));
            let _sender = start_nesting(t, feature, raise);
            t.settle();
            t.log.expect(&["1", "2", "3"]);
            barrier.take();
            t.settle();
            assert_eq!(t.log.take().len(), 7);
        }
    });
}

#[test]
fn a_message_that_waited_for_the_callback_stays_ahead_of_a_later_quit_and_barrier() {
    on_each_pump(|t| {
        let (run, log, mut barrier) = (RunLoop::new(), t.log, None);
        let quit = run.quit_handle();
        let handler = t.local.handler(move |message, handler| {
            if message == "first" {
                handler.send("waited").unwrap();
                run_here();
                barrier.replace(local().raise_barrier());
                elsewhere(|| quit.quit());
                handler.message("after the quit").pass_barriers().send().unwrap();
                run_here();
            }
            log.push(message);
        });
        handler.send("first").unwrap();
        run.run().unwrap();
        t.log.expect(&["first", "waited"]);
    });
}
