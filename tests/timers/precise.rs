//! Precise timers, and ticks on real time.

use super::*;

#[test]
fn a_precise_timer_is_exact_on_mock_time() {
    on_each_pump(|t| {
        let timer = stamping(t, "tick").precise();
        timer.start_repeating(ms(10));
        t.clock.fast_forward(ms(10) - Duration::from_micros(50));
        t.log.expect(&[]);
        t.pass(11);
        t.log.expect(&["tick at 10", "tick at 20"]);
    });
}

#[test]
fn on_real_time_no_tick_is_early() {
    let test = |t: &Rig| {
        for precise in [false, true] {
            let run = RunLoop::new();
            let (quit, start, mut ticks) = (run.quit_handle(), Instant::now(), 0);
            let timer = t.local.timer(move |_| {
                ticks += 1;
                assert!(start.elapsed() >= ms(ticks));
                if ticks == 20 {
                    quit.quit();
                }
            });
            let timer = if precise { timer.precise() } else { timer };
            timer.start_repeating(ms(1));
            run.run().unwrap();
        }
    };
    on_each_pump_with(PATIENCE, |_| LoopOptions::new(), test);
}

#[test]
fn a_precise_tick_keeps_its_place_among_deadlines_when_the_loop_is_late() {
    let test = |t: &Rig| {
        let (deadline, gap, tick) = (t.local.now() + ms(1), ms(1) / 20, t.log.task("tick"));
        let timer = t.local.timer(move |_| tick()).precise();
        timer.start_at(deadline);
        t.local.task(t.log.task("earlier")).at(deadline - gap).post().unwrap();
        t.local.task(t.log.task("later")).at(deadline + gap).post().unwrap();
        std::thread::sleep(ms(2));
        run_here();
        t.log.expect(&["earlier", "tick", "later"]);
        assert_eq!(pending_lines(), []);
    };
    on_each_pump_with(PATIENCE, |_| LoopOptions::new(), test);
}

#[test]
fn a_precise_timer_that_an_observer_drops_lets_the_loop_rest() {
    let test = |t: &Rig| {
        // The next task is the tick itself if this thread is held up.
        for _ in 0..20 {
            let timer = t.local.timer(|_| {}).precise();
            timer.start(ms(1) / 5);
            before_next_task(owning(timer));
            run_here();
            assert_eq!(pending_lines(), []);
        }
    };
    on_each_pump_with(PATIENCE, |_| LoopOptions::new(), test);
}
