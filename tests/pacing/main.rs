//! When the loop looks at the real clock, and how often it turns to its pump.

mod budgets;

use std::cell::{Cell, OnceCell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use message_loop::{
    ChannelSender, DefaultPump, LoopOptions, MessageLoop, Pump, PumpWaker, RunLoop, Wait,
};

const MS: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Counting {
    pump: DefaultPump,
    waits: Cell<usize>,
    deadlines: RefCell<Vec<Instant>>,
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
        self.deadlines.borrow_mut().extend(deadline);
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
fn a_future_that_keeps_yielding_under_block_on_gives_the_pump_turns() {
    let (main, mut yields) = (counting_loop(), 0..20);
    let slow = poll_fn(|context| {
        thread::sleep(MS / 20);
        context.waker().wake_by_ref();
        yields.next().map_or(Poll::Ready(()), |_| Poll::Pending)
    });
    main.local_runner().block_on(slow).unwrap();
    assert!(main.pump().polls.get() >= 20, "it polled {} times", main.pump().polls.get());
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

/// The deadlines that a loop waits for, if `deadlines` follow a first one at these distances.
fn waits_for(deadlines: impl Iterator<Item = Duration>) -> Vec<Duration> {
    let (main, run) = (counting_loop(), RunLoop::new());
    let (local, quit) = (main.local_runner(), run.quit_handle());
    let first = local.now() + 100 * MS;
    (0..1_100).for_each(|_| local.post_delayed_task(3_600_000 * MS, || {}).unwrap());
    deadlines.for_each(|after| local.task(|| {}).at(first + after).post().unwrap());
    local.task(move || quit.quit()).at(first + 30 * MS).post().unwrap();
    run.run().unwrap();
    main.pump().deadlines.take().into_iter().map(|deadline| deadline - first).collect()
}

#[test]
fn timers_that_are_due_close_together_wake_the_loop_once_a_millisecond() {
    let waits = waits_for((0..=3_000).map(|tick| tick * MS / 100));
    // The last few are too few to be batched.
    let waits = waits.iter().filter(|&&deadline| deadline < 29 * MS).count();
    assert!(waits <= 31, "it waited {waits} times");
}

#[test]
fn distant_timeouts_put_off_no_wake() {
    let period = MS / 4;
    let waits = waits_for((0..120).map(|tick| tick * period));
    let is_exact = |deadline: &Duration| deadline.as_nanos().is_multiple_of(period.as_nanos());
    assert!(!waits.is_empty() && waits.iter().all(is_exact), "{waits:?}");
}

/// Ends each wait at once with a post, as a peer that answers quickly would.
#[derive(Default)]
struct Answering {
    answers: OnceCell<ChannelSender<()>>,
    last_wait: Cell<Option<Instant>>,
    polls_while_spinning: Cell<usize>,
}

impl Pump for Answering {
    fn waker(&self) -> PumpWaker {
        PumpWaker::new(|| Ok(()))
    }

    fn as_wait(&self) -> Option<&dyn Wait> {
        Some(self)
    }
}

impl Wait for Answering {
    fn wait(&self, _: Option<Instant>) -> io::Result<bool> {
        self.last_wait.set(Some(Instant::now()));
        self.answers.get().unwrap().try_send(()).unwrap();
        Ok(false)
    }

    fn poll(&self) -> io::Result<bool> {
        // A later one may be for a slice that ran out of time.
        let is_early = self.last_wait.get().is_some_and(|wait| wait.elapsed() < MS);
        self.polls_while_spinning.update(|polls| polls + usize::from(is_early));
        Ok(false)
    }
}

#[test]
fn after_short_waits_a_loop_spins_and_serves_its_pump_unless_told_not_to_spin() {
    for spin in [true, false] {
        let main = MessageLoop::with_options(Answering::default(), LoopOptions::new().spin(spin));
        let (run, mut answers) = (RunLoop::new(), iter::repeat_n((), 500));
        let quit = run.quit_handle();
        let local = main.local_runner();
        let on_answer = move |()| {
            // Long enough for a poll to be due, with enough tasks after it for a look at the clock.
            thread::sleep(MS / 50);
            (0..32).for_each(|_| local.post_task(|| {}).unwrap());
            answers.next().unwrap_or_else(|| quit.quit());
        };
        main.pump().answers.get_or_init(|| main.local_runner().channel(1, on_answer));
        run.run().unwrap();
        assert_eq!(main.pump().polls_while_spinning.get() > 0, spin);
    }
}
