//! The tokio pump, through its public API.

use std::cell::{Cell, RefCell};
use std::io::{ErrorKind, Write};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use message_loop::testing::{MockClock, check_pump};
use message_loop::{LocalRunner, MessageLoop, RunError, RunLoop, Thread, sleep, timeout};
use message_loop_tokio::TokioPump;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::yield_now;

const MS: Duration = Duration::from_millis(1);

fn tokio_loop() -> MessageLoop<TokioPump> {
    MessageLoop::with_pump(TokioPump::new().unwrap())
}

fn local() -> LocalRunner {
    LocalRunner::current().unwrap()
}

#[track_caller]
fn block_on<T>(future: impl Future<Output = T>) -> T {
    let (start, patience) = (std::time::Instant::now(), Duration::from_secs(60));
    let result = local().block_on(timeout(patience, future)).unwrap();
    result.ok().filter(|_| start.elapsed() < patience).expect("stuck, or a wake was lost")
}

fn pair() -> (TcpStream, std::net::TcpStream) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let peer = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (adopt(listener.accept().unwrap().0), peer)
}

fn adopt(stream: std::net::TcpStream) -> TcpStream {
    stream.set_nonblocking(true).and(stream.set_nodelay(true)).unwrap();
    TcpStream::from_std(stream).unwrap()
}

#[test]
fn the_pump_keeps_the_contract() {
    check_pump(TokioPump::new);
}

#[test]
fn tokios_sockets_and_timers_work_in_its_tasks_and_in_the_loops() {
    let (_main, (mut ours, peer)) = (tokio_loop(), pair());
    let mut peer = adopt(peer);
    tokio::spawn(async move {
        tokio::time::sleep(2 * MS).await;
        sleep(2 * MS).await;
        peer.write_u8(tokio::task::spawn_blocking(|| 7).await.unwrap()).await
    });
    let read = local().spawn_local(async move {
        tokio::time::sleep(MS).await;
        ours.read_u8().await.unwrap()
    });
    assert_eq!(block_on(read.unwrap()), Ok(7));
}

#[test]
fn floods_of_either_kind_of_task_starve_neither_the_other_nor_a_socket() {
    fn flood() {
        _ = local().post_task(flood);
    }
    let (_main, (mut ours, mut peer)) = (tokio_loop(), pair());
    for floods_the_loop in [false, true] {
        for _ in 0..100 {
            floods_the_loop.then(flood);
            tokio::spawn(std::future::poll_fn(|context| {
                context.waker().wake_by_ref();
                std::task::Poll::<()>::Pending
            }));
        }
        for byte in 0..5 {
            block_on(sleep(MS));
            peer.write_all(&[byte]).unwrap();
            let read = tokio::spawn(async move { (ours.read_u8().await.unwrap(), ours) });
            let received;
            (received, ours) = block_on(read).unwrap();
            assert_eq!(received, byte);
        }
    }
}

#[test]
fn run_until_idle_finishes_tokios_tasks_however_many_there_are() {
    let (_main, done) = (tokio_loop(), Arc::new(AtomicUsize::new(0)));
    for count in (0..40).chain([10_000]) {
        for index in 0..count {
            let done = Arc::clone(&done);
            tokio::spawn(async move {
                for _ in 0..index % 4 {
                    yield_now().await;
                }
                tokio::spawn(async move { done.fetch_add(1, SeqCst) });
            });
        }
        RunLoop::new().run_until_idle().unwrap();
        assert_eq!(done.swap(0, SeqCst), count);
    }
}

/// Only Linux has delivered what is sent over loopback by the time that the send returns.
#[test]
#[cfg(target_os = "linux")]
fn run_until_idle_finishes_ready_io_and_waits_for_no_timer() {
    async fn count_down(mut stream: TcpStream, hops: Arc<AtomicUsize>) {
        while let Ok(left @ 1..) = stream.read_u8().await {
            hops.fetch_add(1, SeqCst);
            stream.write_u8(left - 1).await.unwrap();
        }
        tokio::time::sleep(Duration::from_secs(3600)).await;
    }

    let _main = tokio_loop();
    for both_in_tokio in [true, false] {
        let ((ours, mut peer), hops) = (pair(), Arc::new(AtomicUsize::new(0)));
        peer.write_all(&[200]).unwrap();
        tokio::spawn(count_down(ours, hops.clone()));
        match count_down(adopt(peer), hops.clone()) {
            other if both_in_tokio => drop(tokio::spawn(other)),
            other => drop(local().spawn_local(other).unwrap()),
        }
        RunLoop::new().run_until_idle().unwrap();
        assert_eq!(hops.load(SeqCst), 200);
    }
}

#[test]
fn a_run_nests_in_the_loops_task_and_is_an_error_in_tokios() {
    let _main = tokio_loop();
    let in_ours = local().spawn_local(async { block_on(tokio::spawn(async { 42 })).unwrap() });
    assert_eq!(block_on(in_ours.unwrap()), Ok(42));

    let in_tokios = tokio::spawn(async {
        tokio::time::sleep(MS).await;
        RunLoop::new().run()
    });
    let Err(RunError::Pump(error)) = block_on(in_tokios).unwrap() else { panic!("it ran") };
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    let needs_no_pump = tokio::spawn(async {
        tokio::time::sleep(MS).await;
        local().block_on(async { 1 })
    });
    assert_eq!(block_on(needs_no_pump).unwrap().unwrap(), 1);
}

#[test]
fn a_thread_that_has_a_runtime_is_refused_until_that_is_gone() {
    let kind = || TokioPump::new().map(drop).map_err(|error| error.kind());
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    assert_eq!(runtime.block_on(async { kind() }), Err(ErrorKind::ResourceBusy));
    let main = tokio_loop();
    let _runner = main.local_runner();
    assert_eq!(kind(), Err(ErrorKind::ResourceBusy));
    drop(main);
    assert_eq!(kind(), Ok(()));
}

#[test]
fn a_loop_leaves_no_memory_behind() {
    let live_and_die = || {
        let (_main, (mut ours, _peer)) = (tokio_loop(), pair());
        tokio::spawn(async move { ours.read_u8().await });
        block_on(tokio::time::sleep(MS));
    };
    // The first sets up what tokio and the loop keep for a thread.
    live_and_die();
    let heap = allocation_counter::measure(|| (0..10).for_each(|_| live_and_die()));
    assert_eq!(heap.bytes_current, 0);
}

#[test]
fn a_stop_drops_tokios_tasks_although_a_runner_lives() {
    let (net, held) = (Thread::spawn_with_pump("net", TokioPump::new).unwrap(), Arc::new(()));
    let (runner, captured) = (net.task_runner(), Arc::clone(&held));
    let endless = async move {
        let _captured = captured;
        std::future::pending::<()>().await;
    };
    runner.task(|| drop(tokio::spawn(endless))).call().unwrap().wait().unwrap();
    net.stop().unwrap();
    assert_eq!(Arc::strong_count(&held), 1);
}

#[test]
fn one_of_tokios_tasks_may_destroy_the_loop() {
    thread_local!(static MAIN: RefCell<Option<MessageLoop<TokioPump>>> = const { RefCell::new(None) });

    MAIN.set(Some(tokio_loop()));
    tokio::spawn(async { drop(MAIN.take()) });
    assert!(matches!(RunLoop::new().run(), Err(RunError::Stopped)));
    assert!(tokio::runtime::Handle::try_current().is_err());
}

#[test]
fn tokio_sleeps_between_the_sleep_hooks_and_runs_no_task_there() {
    let (_main, is_between) = (tokio_loop(), Arc::new(AtomicBool::new(false)));
    let (before, after, sleeps) = (is_between.clone(), is_between.clone(), Rc::new(Cell::new(0)));
    let counted = Rc::clone(&sleeps);
    let _hooks = local().around_sleep(
        move || before.store(true, SeqCst),
        move |()| (after.store(false, SeqCst), counted.update(|count| count + 1)).0,
    );
    let task = tokio::spawn(async move {
        for _ in 0..10 {
            assert!(!is_between.load(SeqCst));
            tokio::time::sleep(2 * MS).await;
        }
    });
    block_on(task).unwrap();
    assert!(sleeps.get() >= 10, "{sleeps:?}");
}

#[test]
fn a_mock_clock_waits_for_tokios_ready_tasks() {
    let clock = MockClock::new();
    let options = message_loop::LoopOptions::new().mock_clock(&clock);
    let _main = MessageLoop::with_options(TokioPump::new().unwrap(), options);
    let task = tokio::spawn(async {
        for _ in 0..3 {
            yield_now().await;
            sleep(Duration::from_secs(3600)).await;
        }
    });
    clock.fast_forward(Duration::from_secs(3 * 3600));
    assert!(task.is_finished());
}
