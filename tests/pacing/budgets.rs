//! At most two slow tasks overrun a budget, whatever ran before, and nothing starves the pump.
//!
//! A slow task outlasts the whole budget. A loaded machine only makes it slower, so the counts hold.

use std::ops::ControlFlow;

use message_loop::{HostLoop, LocalRunner, NextWork, Priority};

use super::*;

type Job = Rc<dyn Fn()>;
type Way = fn(&LocalRunner, Job);

/// Ways to have a loop call a job once.
const WAYS: [(&str, Way); 7] = [
    ("task", |local, job| local.post_task(move || job()).unwrap()),
    ("due task", |local, job| local.task(move || job()).at(local.now()).post().unwrap()),
    ("idle task", |local, job| local.task(move || job()).priority(Priority::Idle).post().unwrap()),
    ("message", |local, job| local.handler(move |(), _| job()).message(()).key(0).send().unwrap()),
    ("value", |local, job| local.channel(1, move |()| job()).send(()).unwrap()),
    ("future", |local, job| drop(local.spawn_local(async move { job() }).unwrap())),
    ("idle handler", |local, job| {
        local.on_idle(move || (job(), ControlFlow::Break(())).1).detach()
    }),
];

const QUICK_COUNTS: [usize; 5] = [0, 1, 62, 63, 95];
const SLOW_COUNT: usize = 6;

/// Hands over `quick` empty jobs, and then slow ones that each begin by noting `turn`.
fn quick_then_slow(
    local: &LocalRunner,
    way: Way,
    quick: usize,
    turn: impl Fn() -> usize + 'static,
) -> Rc<RefCell<Vec<usize>>> {
    let turns = Rc::new(RefCell::new(Vec::new()));
    let noted = Rc::clone(&turns);
    let slow: Job = Rc::new(move || {
        noted.borrow_mut().push(turn());
        thread::sleep(2 * MS);
    });
    (0..quick).for_each(|_| way(local, Rc::new(|| {})));
    iter::repeat_n(slow, SLOW_COUNT).for_each(|job| way(local, job));
    turns
}

#[track_caller]
fn assert_at_most_two_in_a_turn(turns: Vec<usize>, name: &str, quick: usize) {
    assert_eq!(turns.len(), SLOW_COUNT);
    let is_fair = turns.chunk_by(usize::eq).all(|turn| turn.len() <= 2);
    assert!(is_fair, "after {quick} quick ones, each slow {name} ran in turn {turns:?}");
}

#[test]
fn the_pump_waits_for_at_most_two_slow_tasks() {
    for ((name, way), quick) in WAYS.into_iter().flat_map(|way| QUICK_COUNTS.map(|n| (way, n))) {
        let main = counting_loop();
        let local = main.local_runner();
        let turns = quick_then_slow(&local.clone(), way, quick, move || local.pump().polls.get());
        RunLoop::new().run_until_idle().unwrap();
        assert_at_most_two_in_a_turn(turns.take(), name, quick);
    }
}

#[test]
fn a_host_waits_for_at_most_two_slow_tasks() {
    for ((name, way), quick) in WAYS.into_iter().flat_map(|way| QUICK_COUNTS.map(|n| (way, n))) {
        let (host, calls) = (HostLoop::new(|| {}), Rc::new(Cell::new(0)));
        let call = Rc::clone(&calls);
        let turns = quick_then_slow(&host.local_runner(), way, quick, move || call.get());
        while host.run_for(MS).unwrap() != NextWork::WhenWoken {
            calls.update(|calls| calls + 1);
        }
        assert_at_most_two_in_a_turn(turns.take(), name, quick);
    }
}

#[test]
fn an_urgent_timer_waits_for_at_most_two_slow_tasks() {
    for quick in QUICK_COUNTS {
        let (main, ticks) = (MessageLoop::new(), Rc::new(Cell::new(0)));
        let (local, counted) = (main.local_runner(), Rc::clone(&ticks));
        let timer = local.timer(move |_| counted.update(|ticks| ticks + 1));
        let timer = timer.priority(Priority::High);
        let start_and_count = move || {
            if !timer.is_running() {
                timer.start(MS);
            }
            ticks.get()
        };
        let turns = quick_then_slow(&local, WAYS[0].1, quick, start_and_count);
        RunLoop::new().run_until_idle().unwrap();
        assert_at_most_two_in_a_turn(turns.take(), "task", quick);
    }
}

/// Does a job again and again, for ever.
type Endless = fn(LocalRunner, Job);

const ENDLESS: [(&str, Endless); 5] = [
    ("an idle handler that posts", |local, step| {
        let post = move || {
            step();
            LocalRunner::current().unwrap().post_task(|| {}).unwrap();
            ControlFlow::Continue(())
        };
        local.on_idle(post).detach();
    }),
    ("an idle handler that adds another", add_idle_handler),
    ("a message for the front", |local, step| {
        let again =
            local.handler(move |(), it| (step(), it.message(()).at_front().send().unwrap()).1);
        again.send(()).unwrap();
    }),
    ("a timer with no delay", |local, step| {
        let timer = local.timer(move |timer| (step(), timer.start(Duration::ZERO)).1);
        timer.start(Duration::ZERO);
        timer.detach();
    }),
    ("a future that sleeps for no time", |local, step| {
        let endless = async move {
            loop {
                step();
                message_loop::sleep(Duration::ZERO).await;
            }
        };
        local.spawn_local(endless).unwrap();
    }),
];

fn add_idle_handler(local: LocalRunner, step: Job) {
    let next = local.clone();
    let once = move || {
        step();
        add_idle_handler(next.clone(), step.clone());
        ControlFlow::Break(())
    };
    local.on_idle(once).detach();
}

#[test]
fn work_that_renews_itself_for_ever_gives_the_pump_turns() {
    for ((name, start), until_idle) in ENDLESS.into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let (main, run, steps) = (counting_loop(), RunLoop::new(), Cell::new(0));
        let quit = run.quit_handle();
        let step = move || {
            thread::sleep(MS);
            steps.update(|steps| steps + 1);
            if steps.get() == 20 {
                quit.quit();
            }
        };
        start(LocalRunner::clone(&main.local_runner()), Rc::new(step));
        if until_idle { run.run_until_idle() } else { run.run() }.unwrap();
        let turns = main.pump().polls.get() + main.pump().waits.get();
        assert!(turns >= 9, "{name} gave the pump {turns} turns in 20 slow steps");
    }
}
