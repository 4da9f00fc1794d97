//! When the system, a pump or a limit says no, the answer is a clear error and never a hang.

#[cfg(target_os = "linux")]
mod alone;
#[path = "../common/mod.rs"]
mod common;
mod stops;
mod subscribers;

use std::panic::{self, AssertUnwindSafe};
use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use message_loop::testing::check_pump;
use message_loop::{
    DefaultPump, MessageLoop, PostError, Pump, PumpWaker, RunError, RunLoop, StopError, Thread,
    Wait,
};

const PATIENCE: Duration = Duration::from_secs(60);

/// Fails the test if `body` hangs.
fn in_time(body: impl FnOnce() + Send + 'static) {
    let (running, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || {
        let _running = running;
        body();
    });
    assert_eq!(ended.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected), "it hangs");
    thread.join().unwrap();
}

/// Runs the calling test again in a child process, where it calls `body`.
fn in_child(body: fn()) {
    if env::var_os("FAULTS_CHILD").is_some() {
        return in_time(body);
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", thread::current().name().unwrap()]).env("FAULTS_CHILD", "1");
    let output = child.output().unwrap();
    let passed = String::from_utf8_lossy(&output.stdout).contains(" 1 passed");
    assert!(output.status.success() && passed, "{output:?}");
}

fn message_of_panic(body: impl FnOnce()) -> String {
    let payload = panic::catch_unwind(AssertUnwindSafe(body)).expect_err("it did not panic");
    let text = payload.downcast_ref::<&str>().map(|text| text.to_string());
    text.unwrap_or_else(|| *payload.downcast().unwrap())
}

type Fault = fn() -> io::Result<()>;

const FAILS: Fault = || Err(io::Error::other("out of order"));
const PANICS: Fault = || panic!("out of order");
const WORKS: Fault = || Ok(());

/// A pump that sleeps on a channel, and has faults to order.
struct FaultyPump {
    wakes: (Sender<()>, Receiver<()>),
    /// Hears each time that the pump goes to sleep.
    sleeps: Sender<()>,
    longest_sleep: Duration,
    on_wait: Fault,
    on_wake: Fault,
    faulty_wakes: usize,
}

impl FaultyPump {
    fn sound() -> Self {
        Self {
            wakes: mpsc::channel(),
            sleeps: mpsc::channel().0,
            longest_sleep: Duration::MAX,
            on_wait: WORKS,
            on_wake: WORKS,
            faulty_wakes: 0,
        }
    }

    /// A thread that is asleep, and whose next wakes meet `on_wake`.
    fn asleep(on_wake: Fault, faulty_wakes: usize) -> Thread<Self> {
        let (sleeps, asleep) = mpsc::channel();
        let pump = Self { sleeps, on_wake, faulty_wakes, ..Self::sound() };
        let thread = Thread::spawn_with_pump("faulty", || Ok(pump)).unwrap();
        asleep.recv().unwrap();
        thread
    }
}

impl Pump for FaultyPump {
    fn waker(&self) -> PumpWaker {
        let (wakes, on_wake, faulty) = (self.wakes.0.clone(), self.on_wake, self.faulty_wakes);
        let calls = AtomicUsize::new(0);
        PumpWaker::new(move || {
            if calls.fetch_add(1, SeqCst) < faulty {
                on_wake()?;
            }
            wakes.send(()).map_err(io::Error::other)
        })
    }

    fn as_wait(&self) -> Option<&dyn Wait> {
        Some(self)
    }
}

impl Wait for FaultyPump {
    fn wait(&self, deadline: Option<Instant>) -> io::Result<bool> {
        let _ = self.sleeps.send(());
        let left = deadline.map_or(Duration::MAX, |deadline| deadline - Instant::now());
        (self.on_wait)()?;
        let _ = self.wakes.1.recv_timeout(left.min(self.longest_sleep));
        Ok(false)
    }

    fn poll(&self) -> io::Result<bool> {
        Ok(false)
    }
}

#[test]
fn a_pump_that_cannot_be_made_fails_the_spawn() {
    in_time(|| {
        for fault in [FAILS, PANICS] {
            let thread = Thread::spawn_with_pump("x", move || fault().map(|()| DefaultPump::new()));
            assert!(thread.unwrap_err().to_string().contains("out of order"));
        }
    });
}

#[test]
fn a_pump_that_needs_a_host_fails_the_spawn_and_the_run() {
    struct Hosted;

    impl Pump for Hosted {
        fn waker(&self) -> PumpWaker {
            PumpWaker::new(WORKS)
        }

        fn as_wait(&self) -> Option<&dyn Wait> {
            None
        }
    }

    in_time(|| {
        let error = Thread::spawn_with_pump("x", || Ok(Hosted)).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::Unsupported);
        let _main = MessageLoop::with_pump(Hosted);
        assert!(matches!(RunLoop::new().run(), Err(RunError::HostOwned)));
    });
}

#[test]
fn a_wait_that_fails_or_panics_ends_the_run_and_leaves_the_loop_usable() {
    in_time(|| {
        for on_wait in [FAILS, PANICS] {
            let main = MessageLoop::with_pump(FaultyPump { on_wait, ..FaultyPump::sound() });
            let run = || RunLoop::new().run().unwrap_or_else(|error| panic!("{error}"));
            assert!(message_of_panic(run).contains("out of order"));
            let (log, ran) = mpsc::channel();
            main.task_runner().post_task(move || log.send(()).unwrap()).unwrap();
            RunLoop::new().run_until_idle().unwrap();
            ran.try_recv().unwrap();
        }
    });
}

#[test]
fn a_thread_whose_wait_fails_or_panics_closes_and_stop_says_why() {
    in_time(|| {
        for (on_wait, panics) in [(FAILS, false), (PANICS, true)] {
            let (exit, exited) = mpsc::channel();
            let pump = FaultyPump { on_wait, ..FaultyPump::sound() };
            let builder = Thread::builder("x").on_exit(move |_| exit.send(()).unwrap());
            let thread = builder.spawn_with_pump(|| Ok(pump)).unwrap();
            exited.recv().unwrap();
            assert_eq!(thread.task_runner().post_task(|| {}), Err(PostError::Closed));
            let error = thread.stop().unwrap_err();
            assert!(error.to_string().contains("out of order"), "{error}");
            assert_eq!(matches!(error, StopError::Panicked(_)), panics);
            assert_eq!(matches!(error, StopError::Pump(_)), !panics);
        }
    });
}

#[test]
fn after_a_wake_that_fails_or_panics_the_next_post_tries_again() {
    in_time(|| {
        for on_wake in [FAILS, PANICS] {
            let thread = FaultyPump::asleep(on_wake, 2);
            let (log, ran) = mpsc::channel();
            for number in 0..3 {
                let log = log.clone();
                thread.task_runner().post_task(move || log.send(number).unwrap()).unwrap();
            }
            assert!(ran.iter().take(3).eq(0..3));
            thread.stop().unwrap();
        }
    });
}

#[test]
fn after_a_wake_that_fails_a_later_delayed_post_tries_again() {
    in_time(|| {
        let thread = FaultyPump::asleep(FAILS, 1);
        let (log, ran) = mpsc::channel();
        for number in 1..=2 {
            let (log, delay) = (log.clone(), Duration::from_millis(number));
            thread
                .task_runner()
                .post_delayed_task(delay, move || log.send(number).unwrap())
                .unwrap();
        }
        assert!(ran.iter().take(2).eq(1..=2));
    });
}

#[test]
fn a_stop_whose_wake_fails_tries_again() {
    in_time(|| {
        [FAILS, PANICS]
            .into_iter()
            .for_each(|on_wake| FaultyPump::asleep(on_wake, 2).stop().unwrap())
    });
}

#[test]
fn a_stop_that_can_never_wake_its_thread_says_so() {
    in_time(|| {
        let error = FaultyPump::asleep(FAILS, usize::MAX).stop().unwrap_err();
        assert!(matches!(error, StopError::CannotWake), "{error}");
    });
}

#[test]
fn the_conformance_suite_tells_a_restless_pump_from_a_sound_one() {
    in_time(|| {
        check_pump(|| Ok(FaultyPump::sound()));
        let restless =
            || Ok(FaultyPump { longest_sleep: Duration::from_micros(200), ..FaultyPump::sound() });
        let message = message_of_panic(|| check_pump(restless));
        assert!(message.contains("breaks the rule") && message.contains("idle"), "{message}");
    });
}

/// Breaks one rule of `wait`, on top of the default pump.
struct Careless(DefaultPump, fn(&DefaultPump, Option<Instant>) -> Option<Instant>);

impl Pump for Careless {
    fn waker(&self) -> PumpWaker {
        self.0.waker()
    }

    fn as_wait(&self) -> Option<&dyn Wait> {
        Some(self)
    }
}

impl Wait for Careless {
    fn wait(&self, deadline: Option<Instant>) -> io::Result<bool> {
        self.0.wait(self.1(&self.0, deadline))
    }
}

#[test]
fn the_conformance_suite_names_a_lost_wake() {
    let forgetful = || {
        Ok(Careless(DefaultPump::new(), |pump, deadline| {
            pump.wait(Some(Instant::now())).map(|_| deadline).unwrap()
        }))
    };
    assert!(message_of_panic(|| check_pump(forgetful)).contains("a_wake_before_a_wait_ends_it"));
}

#[test]
fn the_conformance_suite_names_a_late_deadline() {
    let sleepy = || {
        Ok(Careless(DefaultPump::new(), |_, deadline| {
            deadline.map(|at| at + Duration::from_millis(60))
        }))
    };
    assert!(message_of_panic(|| check_pump(sleepy)).contains("a_wait_ends_near_its_deadline"));
}

#[test]
fn a_thread_has_its_name_and_runs_its_hooks_around_its_tasks() {
    let (log, events) = mpsc::channel();
    let note = |event| {
        let log = log.clone();
        move || log.send(format!("{event} on {}", thread::current().name().unwrap())).unwrap()
    };
    let (start, exit) = (note("start"), note("exit"));
    let builder = Thread::builder("décodeur").on_start(move |_| start()).on_exit(move |_| exit());
    let thread = builder.spawn().unwrap();
    assert_eq!(events.try_recv().unwrap(), "start on décodeur");
    thread.task_runner().post_task(note("task")).unwrap();
    thread.stop().unwrap();
    assert!(events.try_iter().eq(["task on décodeur", "exit on décodeur"]));
}

#[test]
fn a_thread_has_the_stack_that_it_asked_for() {
    let thread = Thread::builder("deep").stack_size(64 << 20).spawn().unwrap();
    // This would overflow the default of 2 MiB.
    thread.task_runner().post_task(|| _ = std::hint::black_box(&mut [1_u8; 16 << 20])).unwrap();
    thread.stop().unwrap();
}

#[test]
fn a_bad_name_or_a_hook_that_panics_is_an_error() {
    in_time(|| {
        assert_eq!(Thread::spawn("a\0b").unwrap_err().kind(), io::ErrorKind::InvalidInput);
        let start = Thread::builder("x").on_start(|_| panic!("no start")).spawn();
        assert!(start.unwrap_err().to_string().contains("no start"));
        let exit = Thread::builder("x").on_exit(|_| panic!("no exit")).spawn().unwrap();
        assert!(matches!(exit.stop(), Err(StopError::Panicked(it)) if it.message() == "no exit"));
    });
}
