//! When the loop looks at the real clock, and how often it turns to its pump.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{io, thread};

use message_loop::{DefaultPump, MessageLoop, Pump, PumpWaker, RunLoop, Wait};

const MS: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Counting {
    pump: DefaultPump,
    waits: Cell<usize>,
    polls: Cell<usize>,
}

impl Pump for Counting {
    fn waker(&self) -> PumpWaker {
        self.pump.waker()
    }

    fn as_wait(&self) -> Option<&dyn Wait> {
        Some(self)
    }
}

impl Wait for Counting {
    fn wait(&self, deadline: Option<Instant>) -> io::Result<bool> {
        self.waits.update(|waits| waits + 1);
        self.pump.wait(deadline)
    }

    fn poll(&self) -> io::Result<bool> {
        self.polls.update(|polls| polls + 1);
        Ok(false)
    }
}

fn counting_loop() -> MessageLoop<Counting> {
    MessageLoop::with_pump(Counting::default())
}

#[test]
fn slow_tasks_give_the_pump_a_turn_each_millisecond() {
    let (main, polls_seen) = (counting_loop(), Rc::new(RefCell::new(Vec::new())));
    for _ in 0..40 {
        let (local, polls_seen) = (main.local_runner(), Rc::clone(&polls_seen));
        let slow = move || {
            polls_seen.borrow_mut().push(local.pump().polls.get());
            thread::sleep(MS / 4);
        };
        main.local_runner().post_task(slow).unwrap();
    }
    RunLoop::new().run_until_idle().unwrap();
    let longest_slice = polls_seen.borrow().chunk_by(usize::eq).map(<[_]>::len).max();
    assert!(longest_slice <= Some(4), "{longest_slice:?} tasks ran in one slice");
}

#[test]
fn running_until_idle_takes_in_a_timer_that_fell_due_during_the_last_task() {
    let (main, fired) = (counting_loop(), Rc::new(Cell::new(false)));
    let (local, flag) = (main.local_runner(), Rc::clone(&fired));
    // After quick tasks the loop does not look at the clock for each one.
    (0..100).for_each(|_| local.post_task(|| {}).unwrap());
    let last = move || local.task(move || flag.set(true)).at(local.now()).post().unwrap();
    main.local_runner().post_task(last).unwrap();
    RunLoop::new().run_until_idle().unwrap();
    assert!(fired.get());
}

#[test]
fn a_nested_run_without_tasks_sleeps_through_a_due_timer() {
    let main = counting_loop();
    let local = main.local_runner();
    let nest = move || {
        local.post_delayed_task(MS, || {}).unwrap();
        let run = RunLoop::new();
        let quit = run.quit_handle();
        thread::spawn(move || {
            thread::sleep(30 * MS);
            quit.quit();
        });
        run.run().unwrap();
    };
    main.local_runner().post_task(nest).unwrap();
    RunLoop::new().run_until_idle().unwrap();
    assert!(main.pump().waits.get() <= 3, "it waited {} times", main.pump().waits.get());
}

#[test]
fn a_crowd_of_timers_wakes_the_loop_at_most_once_a_millisecond() {
    let (main, run) = (counting_loop(), RunLoop::new());
    let (local, quit) = (main.local_runner(), run.quit_handle());
    let first = local.now() + 50 * MS;
    (0..1_001).for_each(|_| local.post_delayed_task(Duration::MAX, || {}).unwrap());
    (0..300).for_each(|tick| local.task(|| {}).at(first + tick * MS / 10).post().unwrap());
    local.task(move || quit.quit()).at(first + 30 * MS).post().unwrap();
    run.run().unwrap();
    assert!(main.pump().waits.get() <= 34, "it waited {} times", main.pump().waits.get());
}
