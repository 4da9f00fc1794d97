//! The options that timers share with tasks.

use super::*;

#[test]
fn ticks_take_the_timers_priority() {
    on_each_pump(|t| {
        let timers = [
            stamping(t, "idle").priority(Priority::Idle),
            stamping(t, "normal"),
            stamping(t, "high").priority(Priority::High),
        ];
        timers.iter().for_each(|timer| timer.start_repeating(ms(1)));
        for now in 1..=2 {
            t.pass(1);
            assert_eq!(t.log.take(), ["high", "normal", "idle"].map(|p| format!("{p} at {now}")));
        }
    });
}

#[test]
fn a_barrier_holds_ticks_unless_they_pass() {
    on_each_pump(|t| {
        let (held, passing) = (stamping(t, "held"), stamping(t, "passing").pass_barriers());
        held.start_repeating(ms(10));
        passing.start_repeating(ms(15));
        let barrier = t.local.raise_barrier();
        t.pass(35);
        drop(barrier);
        t.pass(5);
        t.log.expect(&["passing at 15", "passing at 30", "held at 35", "held at 40"]);
    });
}

#[test]
fn a_non_nestable_tick_waits_for_the_nesting_to_end() {
    on_each_pump(|t| {
        let timers = [stamping(t, "non-nestable").non_nestable(), stamping(t, "plain")];
        timers.iter().for_each(|timer| timer.start(ms(10)));
        let (clock, log) = (t.clock.clone(), t.log);
        t.local.post_task(move || (clock.fast_forward(ms(30)), log.push("returned")).1).unwrap();
        t.settle();
        t.log.expect(&["plain at 10", "returned", "non-nestable at 30"]);
    });
}
