//! Tests that change the whole process.

use std::fs;

use message_loop::{LocalRunner, LoopOptions, TaskRunner};
use message_loop_io::IoPump;
use rlimit::Resource;

use super::*;

const MIB: usize = 1 << 20;

fn limit(resource: Resource, value: usize) {
    resource.set(value as u64, resource.get_hard().unwrap()).unwrap();
}

fn allow_more_memory(bytes: usize) {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")).unwrap();
    let kib: usize = size.trim_end_matches("kB").trim().parse().unwrap();
    limit(Resource::AS, kib * 1024 + bytes);
}

#[test]
fn a_thread_that_the_system_refuses_is_an_error() {
    in_child(|| {
        allow_more_memory(256 * MIB);
        let error = Thread::builder("x").stack_size(512 * MIB).spawn().unwrap_err();
        assert!(error.raw_os_error().is_some(), "{error}");
        Thread::spawn("x").unwrap().stop().unwrap();
    });
}

#[test]
fn an_io_pump_short_of_any_descriptor_is_an_error_and_leaks_none() {
    in_child(|| {
        let open = || fs::read_dir("/proc/self/fd").unwrap().count();
        let (before, plenty) = (open(), Resource::NOFILE.get_soft().unwrap() as usize);
        let enough = (0..plenty).find(|&most| {
            limit(Resource::NOFILE, most);
            let thread = Thread::spawn_with_pump("io", IoPump::new);
            limit(Resource::NOFILE, plenty);
            let error = thread.err().map(|error| error.to_string());
            assert_eq!(open(), before);
            error.inspect(|error| assert!(error.contains("os error 24"), "{error}")).is_none()
        });
        assert!(enough.unwrap() > 0);
    });
}

/// Posts until refused, under a cap not far above `limit`, then checks that the loop recovers.
fn flood(options: LoopOptions, limit: usize, post: fn(&TaskRunner) -> Result<(), PostError>) {
    let main = MessageLoop::with_options(DefaultPump::new(), options);
    let runner = main.task_runner();
    // The allocator reserves up to 128 MiB at a time for each thread.
    allow_more_memory(limit + limit / 2 + 256 * MIB);
    let fill = || assert_eq!((0..).find_map(|_: u64| post(&runner).err()), Some(PostError::Full));
    thread::scope(|scope| drop(scope.spawn(fill)));
    for is_last in [false, true] {
        let (log, ran) = mpsc::channel();
        runner.task(move || log.send(()).unwrap()).pass_barriers().post().unwrap();
        RunLoop::new().run_until_idle().unwrap();
        ran.try_recv().unwrap();
        post(&runner).unwrap();
        if !is_last && limit < 1024 * MIB {
            fill();
        }
    }
}

fn carrying<const BYTES: usize>() -> impl FnOnce() + Send {
    let cargo = [1_u8; BYTES];
    move || _ = std::hint::black_box(&cargo)
}

#[test]
fn the_default_backlog_limit_refuses_posts_before_memory_runs_out() {
    in_child(|| {
        flood(LoopOptions::new(), 1024 * MIB, |runner| runner.post_task(carrying::<7000>()))
    });
}

#[test]
fn every_kind_of_task_counts_toward_the_backlog_limit() {
    in_child(|| {
        let posts: [fn(&TaskRunner) -> _; _] = [
            |runner| runner.post_task(|| {}),
            |runner| runner.post_task(carrying::<50_000>()),
            |runner| runner.task(|| {}).post_cancelable().map(drop),
            |runner| runner.task(carrying::<50_000>()).post_cancelable().map(drop),
            |runner| runner.post_delayed_task(Duration::from_nanos(1), || {}),
            |runner| runner.post_delayed_task(Duration::from_nanos(1), carrying::<50_000>()),
        ];
        for post in posts {
            flood(LoopOptions::new().backlog_limit(2 * MIB), 2 * MIB, post);
        }
    });
}

#[test]
fn endless_nesting_is_an_error_on_a_default_stack() {
    fn nest(depth: usize, log: Sender<usize>) {
        let (inner_log, runner) = (log.clone(), LocalRunner::current().unwrap());
        let deeper = runner.task(move || nest(depth + 1, inner_log)).post_cancelable().unwrap();
        if let Err(RunError::TooDeep) = RunLoop::new().allow_nested_tasks().run_until_idle() {
            deeper.cancel();
            log.send(depth).unwrap();
        }
    }

    in_child(|| {
        allow_more_memory(256 * MIB);
        let thread = Thread::spawn("deep").unwrap();
        let (log, refused_at) = mpsc::channel();
        thread.task_runner().post_task(move || nest(0, log)).unwrap();
        assert_eq!(refused_at.recv(), Ok(RunLoop::MAX_NESTING));
        thread.stop().unwrap();
    });
}

#[test]
fn a_second_loop_on_one_thread_panics_at_the_callers_line() {
    in_child(|| {
        let main = MessageLoop::new();
        let (log, places) = mpsc::channel();
        panic::set_hook(Box::new(move |panic| {
            let place = panic.location().unwrap();
            log.send((place.file().to_owned(), place.line())).unwrap();
        }));
        let (line, message) = (line!(), message_of_panic(|| drop(MessageLoop::new())));
        drop(panic::take_hook());
        assert_eq!(places.try_recv(), Ok((file!().to_owned(), line)));
        assert!(message.contains("already has a MessageLoop"));
        assert!(main.task_runner().is_current());
    });
}

#[test]
fn threads_and_processes_that_a_task_starts_have_the_usual_timer_slack() {
    fn slacks() -> (u64, String) {
        let of_thread = thread::spawn(rustix::thread::current_timer_slack).join().unwrap();
        let of_process = Command::new("cat").arg("/proc/self/timerslack_ns").output().unwrap();
        (of_thread.unwrap(), String::from_utf8(of_process.stdout).unwrap())
    }

    rustix::thread::set_current_timer_slack(70_000.try_into().ok()).unwrap();
    let plain = Thread::spawn("plain").unwrap();
    let io = Thread::spawn_with_pump("io", IoPump::new).unwrap();
    for runner in [plain.task_runner(), io.task_runner()] {
        // The delay has the loop sleep with a deadline first.
        let call = runner.task(slacks).delay(Duration::from_millis(20)).call().unwrap();
        assert_eq!(call.wait().unwrap(), (70_000, "70000\n".into()));
    }
}
