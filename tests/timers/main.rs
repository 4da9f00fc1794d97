//! One-shot, restartable and repeating timers.

#[path = "../common/mod.rs"]
mod common;
mod detached;
mod options;
mod precise;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use common::*;
use message_loop::{LoopOptions, Priority, RunLoop, Timer};

/// A timer that logs "`name` at MILLISECONDS".
fn stamping(t: &Rig, name: &'static str) -> Timer {
    let stamp = t.stamp(name);
    t.local.timer(move |_| stamp())
}

/// A timer that logs "tick at MILLISECONDS", and calls `first` in its first tick.
fn with_first_tick(t: &Rig, first: impl FnOnce(&Timer) + 'static) -> Timer {
    let (stamp, mut first) = (t.stamp("tick"), Some(first));
    t.local.timer(move |timer| {
        stamp();
        if let Some(first) = first.take() {
            first(timer);
        }
    })
}

#[test]
fn a_one_shot_fires_once_on_its_deadline_and_can_be_used_again() {
    on_each_pump(|t| {
        let timer = stamping(t, "tick");
        assert!(!timer.is_running());
        timer.start(ms(10));
        t.pass(9);
        assert!(timer.is_running());
        t.pass(91);
        assert!(!timer.is_running());
        timer.start_at(t.local.now() + ms(5));
        t.pass(100);
        t.log.expect(&["tick at 10", "tick at 105"]);
    });
}

#[test]
fn a_deadline_that_has_come_fires_soon_but_never_inline() {
    on_each_pump(|t| {
        let (zero, past) = (stamping(t, "zero"), stamping(t, "past"));
        zero.start(Duration::ZERO);
        past.start_at(t.local.now() - ms(5));
        t.log.expect(&[]);
        t.settle();
        t.log.expect_in_any_order(&["zero at 0", "past at 0"]);
    });
}

#[test]
fn a_delay_that_overflows_the_clock_means_never() {
    on_each_pump(|t| {
        let (once, repeating) = (stamping(t, "once"), stamping(t, "repeating").precise());
        once.start(Duration::MAX);
        repeating.start_repeating(Duration::MAX);
        t.clock.fast_forward(HOUR * 24 * 365 * 100);
        t.log.expect(&[]);
    });
}

#[test]
fn a_restart_puts_the_tick_off_or_brings_it_forward() {
    on_each_pump(|t| {
        let timer = stamping(t, "tick");
        for _keystroke in 0..100 {
            timer.start(ms(10));
            t.pass(9);
        }
        t.pass(100);
        timer.start(HOUR);
        timer.start(ms(1));
        t.clock.fast_forward(2 * HOUR);
        t.log.expect(&["tick at 901", "tick at 1001"]);
    });
}

#[test]
fn a_restart_switches_between_one_shot_and_repeating() {
    on_each_pump(|t| {
        let timer = stamping(t, "tick");
        timer.start(ms(5));
        timer.start_repeating(ms(10));
        t.pass(25);
        timer.start(ms(10));
        t.pass(100);
        t.log.expect(&["tick at 10", "tick at 20", "tick at 35"]);
    });
}

#[test]
fn equal_deadlines_fire_in_the_order_of_their_last_start() {
    on_each_pump(|t| {
        let (a, b) = (stamping(t, "a"), stamping(t, "b"));
        a.start(ms(5));
        b.start(ms(10));
        t.local.post_delayed_task(ms(10), t.stamp("task")).unwrap();
        a.start(ms(10));
        t.pass(10);
        t.log.expect(&["b at 10", "task at 10", "a at 10"]);
    });
}

#[test]
fn a_stop_restart_or_drop_takes_back_a_tick_that_is_already_due() {
    on_each_pump(|t| {
        let timers = ["stopped", "restarted", "dropped"].map(|name| stamping(t, name));
        let timers = Rc::new(RefCell::new(Vec::from(timers)));
        let shared = timers.clone();
        let interfere = move || {
            shared.borrow()[0].stop();
            shared.borrow()[1].start(ms(10));
            shared.borrow_mut().pop();
        };
        t.local.post_delayed_task(ms(10), interfere).unwrap();
        timers.borrow().iter().for_each(|timer| timer.start(ms(10)));
        t.pass(100);
        t.log.expect(&["restarted at 20"]);
    });
}

#[test]
fn an_observer_may_put_off_the_tick_that_is_about_to_run() {
    on_each_pump(|t| {
        let timer = Rc::new(stamping(t, "tick"));
        timer.start(ms(10));
        let restarted = Rc::clone(&timer);
        before_next_task(move || restarted.start(ms(50)));
        t.pass(100);
        t.log.expect(&["tick at 60"]);
    });
}

#[test]
fn stopping_keeps_the_callback_and_dropping_drops_it() {
    on_each_pump(|t| {
        let probe = t.log.probe("callback");
        let timer = t.local.timer(move |_| probe.ran());
        timer.start_repeating(ms(1));
        timer.stop();
        assert!(!timer.is_running());
        assert_eq!(pending_lines(), []);
        timer.start_repeating(ms(2));
        t.pass(3);
        drop(timer);
        t.log.expect(&["callback ran on main", "callback dropped on main"]);
        assert_eq!(pending_lines(), []);
    });
}

#[test]
fn a_callback_may_drop_its_own_timer() {
    on_each_pump(|t| {
        let (own, probe) = (Rc::new(Cell::new(None)), t.log.probe("callback"));
        let shared = own.clone();
        let timer = t.local.timer(move |lent| {
            drop(shared.take());
            probe.ran();
            lent.start(ms(1));
        });
        timer.start_repeating(ms(1));
        own.set(Some(timer));
        t.pass(10);
        t.log.expect(&["callback ran on main", "callback dropped on main"]);
    });
}

#[test]
fn a_callback_may_stop_or_restart_its_timer() {
    on_each_pump(|t| {
        let stopping = with_first_tick(t, |timer| {
            assert!(timer.is_running());
            timer.stop();
        });
        stopping.start_repeating(ms(10));
        let restarting = with_first_tick(t, |timer| {
            assert!(!timer.is_running());
            timer.start(ms(7));
        });
        restarting.start(ms(20));
        t.pass(100);
        t.log.expect(&["tick at 10", "tick at 20", "tick at 27"]);
    });
}

#[test]
fn a_late_repeating_timer_keeps_its_phase_and_skips_missed_ticks() {
    on_each_pump(|t| {
        let timer = stamping(t, "tick");
        timer.start_repeating(ms(10));
        t.clock.advance(ms(47));
        t.pass(13);
        t.log.expect(&["tick at 47", "tick at 50", "tick at 60"]);

        t.clock.advance(ms(30));
        t.pass(10);
        t.log.expect(&["tick at 90", "tick at 100"]);
    });
}

#[test]
fn a_slow_callback_causes_no_burst_of_ticks() {
    on_each_pump(|t| {
        let clock = t.clock.clone();
        let timer = with_first_tick(t, move |_| clock.advance(ms(35)));
        timer.start_repeating(ms(10));
        t.pass(60);
        t.log.expect(&["tick at 10", "tick at 50", "tick at 60"]);
    });
}

#[test]
fn a_tick_waits_for_a_callback_that_is_in_a_nested_run() {
    on_each_pump(|t| {
        let (clock, returned) = (t.clock.clone(), t.stamp("returned"));
        let timer = with_first_tick(t, move |timer| {
            timer.start(ms(10));
            for _ in 0..5 {
                clock.advance(ms(7));
                run_here();
            }
            returned();
        });
        timer.start(ms(10));
        t.pass(50);
        t.log.expect(&["tick at 10", "returned at 45", "tick at 45"]);
    });
}

#[test]
fn a_stop_takes_back_a_tick_that_waits_for_the_callback() {
    on_each_pump(|t| {
        let timer = with_first_tick(t, |timer| {
            timer.start(Duration::ZERO);
            run_here();
            timer.stop();
        });
        timer.start(ms(10));
        t.pass(50);
        t.log.expect(&["tick at 10"]);
    });
}

#[test]
fn a_timer_ticks_inside_the_nested_run_of_another_task() {
    on_each_pump(|t| {
        let (timer, clock) = (stamping(t, "tick"), t.clock.clone());
        timer.start_repeating(ms(10));
        t.local.post_task(move || clock.fast_forward(ms(20))).unwrap();
        t.settle();
        t.log.expect(&["tick at 10", "tick at 20"]);
    });
}

#[test]
fn a_full_backlog_refuses_no_start() {
    with_small_backlog(|t| {
        let runner = t.runner.clone();
        let timer = with_first_tick(t, move |_| fill(&runner));
        fill(&t.runner);
        timer.start_repeating(ms(10));
        t.pass(20);
        t.log.expect(&["tick at 10", "tick at 20"]);
    });
}

#[test]
fn a_repeating_timer_survives_a_panic_in_its_callback() {
    on_each_pump(|t| {
        let timer = with_first_tick(t, |_| panic!("boom"));
        timer.start_repeating(ms(10));
        assert_eq!(panic_of(|| t.pass(10)), "boom");
        t.pass(10);
        t.log.expect(&["tick at 10", "tick at 20"]);
    });
}

#[test]
fn the_loop_drops_callbacks_even_those_that_panic_or_hold_their_own_timer() {
    on_each_pump(|t| {
        for _ in 0..2 {
            let own = Rc::new(Cell::new(None));
            let held = (own.clone(), Bomb, t.log.probe("callback"));
            let timer = t.local.timer(move |_| _ = &held);
            timer.start(HOUR);
            own.set(Some(timer));
        }
        assert_eq!(panic_of(|| t.drop_loop()), "bomb");
        t.log.expect(&["callback dropped on main"; 2]);
    });
}

#[test]
fn a_timer_on_a_closed_loop_does_not_run() {
    on_each_pump(|t| {
        let old = stamping(t, "old");
        old.start(HOUR);
        t.drop_loop();
        assert!(!old.is_running());
        for timer in [old, stamping(t, "new")] {
            timer.start_repeating(ms(1));
            assert!(!timer.is_running());
            timer.stop();
        }
    });
}

#[test]
fn a_callback_may_drop_the_loop() {
    on_each_pump(|t| {
        let (drop_loop, probe) = (t.loop_dropper(), t.log.probe("callback"));
        let timer = t.local.timer(move |_| {
            drop_loop();
            probe.ran();
        });
        timer.start_repeating(ms(1));
        t.clock.advance(ms(1));
        RunLoop::new().run().unwrap_err();
        assert!(!timer.is_running());
        t.log.expect(&["callback ran on main", "callback dropped on main"]);
    });
}

#[test]
fn a_tick_has_a_line_of_its_user_as_its_origin() {
    on_each_pump(|t| {
        let (timer, line) = (t.local.timer(|_| {}), line!());
        timer.start_repeating(ms(1));
        t.pass(3);
        assert_eq!(pending_lines(), [line]);
    });
}

#[test]
fn a_period_of_zero_panics_at_the_caller() {
    on_each_pump(|t| {
        let timer = stamping(t, "tick");
        assert_panics_here("period", || timer.start_repeating(Duration::ZERO));
    });
}
