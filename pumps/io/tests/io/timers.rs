use std::time::{Duration, Instant};

use message_loop::{LoopOptions, MessageLoop, Pump, sleep};
use message_loop_io::{Interest, IoPump};

use crate::support::*;

/// Spinning would hide how well the pump sleeps.
fn sleeping_loop() -> Io {
    MessageLoop::with_options(IoPump::new().unwrap(), LoopOptions::new().spin(false))
}

fn time_of(delay: Duration) -> Duration {
    let start = Instant::now();
    block_on(sleep(delay));
    start.elapsed()
}

#[test]
fn a_timer_is_never_early() {
    let _main = sleeping_loop();
    for delay in [1, 50, 300, 999, 1_001, 2_500, 20_000].map(Duration::from_micros) {
        assert!(time_of(delay) >= delay);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_timer_is_finer_than_a_millisecond() {
    let _main = sleeping_loop();
    assert!((0..2_000).any(|_| time_of(Duration::from_micros(200)) < MS * 9 / 10));
}

#[test]
fn a_deadline_that_was_pushed_back_still_comes() {
    let (main, (ours, _peer)) = (sleeping_loop(), pair_holding(b"x"));
    let (wait, start) = (main.pump().as_wait().unwrap(), Instant::now());
    let _watch = main.pump().watch_once(ours, Interest::Read, |_, _| {}).unwrap();
    while !wait.wait(Some(start + 1_200 * MS)).unwrap() {}
    let (deadline, mut waits) = (start + 1_400 * MS, 0);
    while Instant::now() < deadline {
        wait.wait(Some(deadline)).unwrap();
        waits += 1;
    }
    assert!(waits < 10, "{waits} waits");
}

#[test]
fn the_longest_delay_does_not_upset_the_wait() {
    let main = sleeping_loop();
    let (run, hundred_years) = (message_loop::RunLoop::new(), Duration::from_secs(100 << 25));
    main.task_runner().post_delayed_task(hundred_years, || panic!("early")).unwrap();
    let quit = run.quit_handle();
    std::thread::spawn(move || {
        std::thread::sleep(30 * MS);
        quit.quit();
    });
    run.run().unwrap();
}
