//! Mock time on a loop whose thread a host owns.

use message_loop::{HostLoop, NextWork};

use super::*;

fn host(clock: &MockClock, wake: impl Fn() + Send + Sync + 'static) -> HostLoop {
    HostLoop::with_options(wake, LoopOptions::new().mock_clock(clock))
}

#[test]
fn fast_forward_runs_a_hosts_tasks_timers_and_sleeps_on_their_deadlines() {
    let clock = MockClock::new();
    let (host, (log, ran)) = (host(&clock, || {}), mpsc::channel());
    let (local, start) = (host.local_runner(), clock.now());
    let stamp = |name| {
        let (log, clock) = (log.clone(), clock.clone());
        move || log.send((name, clock.now() - start)).unwrap()
    };
    let (tick, woke) = (stamp("timer"), stamp("sleep"));
    let timer = local.timer(move |_| tick());
    timer.start_repeating(2 * HOUR);
    local.post_delayed_task(HOUR, stamp("task")).unwrap();
    local.spawn_local(async move { (sleep(3 * HOUR).await, woke()) }).unwrap();
    clock.fast_forward(5 * HOUR);
    let expected = [("task", HOUR), ("timer", 2 * HOUR), ("sleep", 3 * HOUR), ("timer", 4 * HOUR)];
    assert_eq!(Vec::from_iter(ran.try_iter()), expected);
    assert_eq!(local.now(), start + 5 * HOUR);
}

#[test]
fn a_host_is_woken_when_the_clock_advances_and_never_given_a_real_deadline() {
    let (clock, (wake, wakes)) = (MockClock::new(), mpsc::channel());
    let host = host(&clock, move || _ = wake.send(()));
    let call = host.task_runner().task(|| {}).delay(HOUR).call().unwrap();
    while host.run_for(HOUR).unwrap() == NextWork::Now {}
    assert_eq!((host.run_for(HOUR).unwrap(), call.is_finished()), (NextWork::WhenWoken, false));
    wakes.try_iter().for_each(drop);
    clock.advance(HOUR);
    assert_eq!(wakes.try_iter().count(), 1);
    while host.run_for(HOUR).unwrap() == NextWork::Now {}
    assert!(call.is_finished());
}

#[test]
fn the_panic_of_a_hosts_task_comes_out_of_fast_forward_and_the_loop_goes_on() {
    let clock = MockClock::new();
    let host = host(&clock, || {});
    host.task_runner().post_delayed_task(HOUR, || panic!("task")).unwrap();
    let later = host.task_runner().task(|| {}).delay(2 * HOUR).call().unwrap();
    assert_eq!(panic_of(|| clock.fast_forward(2 * HOUR)), "task");
    assert!(!later.is_finished());
    clock.fast_forward(HOUR);
    assert!(later.is_finished());
}

#[test]
fn a_hosts_task_may_move_the_clock() {
    let clock = MockClock::new();
    let host = host(&clock, || {});
    let (inner_clock, runner) = (clock.clone(), host.task_runner());
    let outer = move || {
        let inner = runner.task(|| {}).delay(HOUR).call().unwrap();
        inner_clock.fast_forward(HOUR);
        inner.is_finished()
    };
    let outer = host.task_runner().task(outer).call().unwrap();
    clock.run_until_idle();
    assert_eq!(outer.wait(), Ok(true));
}

#[test]
fn the_clock_keeps_step_with_a_host_on_another_thread() {
    let (clock, (wake, wakes)) = (MockClock::new(), mpsc::channel());
    let (start, (log, ticks), (ready, is_ready)) = (clock.now(), mpsc::channel(), mpsc::channel());
    let (hosts_clock, quit) = (clock.clone(), wake.clone());
    let thread = std::thread::spawn(move || {
        let host = host(&hosts_clock, move || _ = wake.send(true));
        let timer = host.local_runner().timer(move |_| log.send(local().now() - start).unwrap());
        timer.start_repeating(HOUR);
        loop {
            while host.run_for(ms(1)).unwrap() == NextWork::Now {}
            _ = ready.send(());
            if !wakes.recv().unwrap() {
                return;
            }
        }
    });
    is_ready.recv_timeout(PATIENCE).unwrap();
    clock.fast_forward(100 * HOUR);
    assert_eq!(Vec::from_iter(ticks.try_iter()), Vec::from_iter((1..=100).map(|n| n * HOUR)));
    quit.send(false).unwrap();
    thread.join().unwrap();
}
