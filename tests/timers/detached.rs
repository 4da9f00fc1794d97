//! Timers that have no owner.

use super::*;

#[test]
fn a_detached_timer_goes_on_until_its_loop_drops_it() {
    on_each_pump(|t| {
        let (stamp, probe) = (t.stamp("tick"), t.log.probe("callback"));
        let timer = t.local.timer(move |_| {
            let _kept = &probe;
            stamp();
        });
        timer.start_repeating(ms(10));
        timer.detach();
        t.pass(20);
        t.drop_loop();
        t.log.expect(&["tick at 10", "tick at 20", "callback dropped on main"]);
    });
}

#[test]
fn a_detached_timer_drops_its_callback_as_soon_as_it_cannot_fire_again() {
    on_each_pump(|t| {
        let timer = |name, stops| {
            let probe = t.log.probe(name);
            t.local.timer(move |timer| {
                probe.ran();
                if stops {
                    timer.stop();
                }
            })
        };
        timer("unstarted", false).detach();
        t.log.expect(&["unstarted dropped on main"]);
        let (one_shot, repeating) = (timer("one-shot", false), timer("repeating", true));
        one_shot.start(ms(1));
        repeating.start_repeating(ms(2));
        [one_shot, repeating].into_iter().for_each(Timer::detach);
        t.pass(1);
        t.log.expect(&["one-shot ran on main", "one-shot dropped on main"]);
        t.pass(1);
        t.log.expect(&["repeating ran on main", "repeating dropped on main"]);
    });
}
