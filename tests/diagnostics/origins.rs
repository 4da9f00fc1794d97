//! Whatever calls user code, the tools name a line of that user's.

use std::io::Write;
use std::ops::ControlFlow;

use message_loop::{
    LoopOptions, MessageLoop, RunLoop, Statistics, TaskBacktrace, Thread, TypedLocalRunner, sleep,
};
use message_loop_io::{Interest, IoPump, net};

use crate::support::*;

/// Notes the origin of the callback that calls it, and ends the run.
type Note = Box<dyn Fn() + Send>;

/// `register` gives the site that it expects, and whatever keeps the callback alive.
#[track_caller]
fn assert_origin<T>(register: impl FnOnce(&TypedLocalRunner<IoPump>, Note) -> (Site, T)) {
    let statistics = Statistics::new();
    let options = LoopOptions::new().task_backtraces(true).statistics(&statistics);
    let main = MessageLoop::with_options(IoPump::new().unwrap(), options);
    let (run, (report, seen)) = (RunLoop::new(), reports());
    let quit = run.quit_handle();
    let note = move || {
        report(&TaskBacktrace::current());
        quit.quit();
    };
    let (expected, _guard) = register(&main.local_runner(), Box::new(note));
    run.run().unwrap();
    assert_eq!(next(&seen).map(|backtrace| site(backtrace.origin())), Some(expected));
    assert!(row(&statistics, expected).tasks >= 1);
    let is_the_users = |file: &str| file == file!();
    assert!(statistics.sites().iter().all(|row| is_the_users(row.origin.file())), "{statistics}");
}

#[test]
fn a_task_has_the_origin_of_its_post() {
    assert_origin(|local, note| at!(local.post_task(note)));
    assert_origin(|local, note| at!(local.task_runner().post_task(note)));
    assert_origin(|local, note| at!(local.typed_runner().post_task(move |_| note())));
    assert_origin(|local, note| at!(local.post_delayed_task(NAP, note)));
    assert_origin(|local, note| at!(local.post_non_nestable_task(note)));
    assert_origin(|local, note| at!(local.task(note).post_cancelable()));
    assert_origin(|local, note| at!(local.task_runner().task(note).post_cancelable()));
    assert_origin(|local, note| at!(local.task_runner().task(note).call()));
}

#[test]
fn a_watch_has_the_origin_of_its_registration() {
    assert_origin(|local, note| {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        listener.accept().unwrap().0.write_all(b"ready").unwrap();
        at!(local.pump().watch(stream, Interest::Read, move |_, _| note()).unwrap())
    });
}

#[test]
fn a_timer_has_the_origin_of_its_callback() {
    for precise in [false, true] {
        assert_origin(|local, note| {
            let (origin, timer) = at!(local.timer(move |_| note()));
            let timer = if precise { timer.precise() } else { timer };
            timer.start_repeating(NAP);
            (origin, timer)
        });
    }
}

#[test]
fn a_message_has_the_origin_of_its_send() {
    assert_origin(|local, note| {
        let handler = local.handler(move |(), _| note());
        (posted!(handler.send(())), handler)
    });
    assert_origin(|local, note| {
        let handler = local.handler(move |(), _| note());
        (posted!(handler.message(()).delay(NAP).key(1).send()), handler)
    });
}

#[test]
fn a_channels_value_has_the_origin_of_the_channel() {
    assert_origin(|local, note| {
        let (origin, sender) = at!(local.channel(4, move |()| note()));
        sender.send(()).unwrap();
        (origin, sender)
    });
}

#[test]
fn a_reply_has_the_origin_of_its_request() {
    let worker = spawn("worker", LoopOptions::new());
    assert_origin(|_, note| at!(worker.task_runner().task(|| ()).reply(move |_| note()).post()));
}

#[test]
fn each_poll_of_a_future_has_the_origin_of_its_spawn() {
    let after_a_sleep = |note: Note| async move {
        sleep(NAP).await;
        note();
    };
    assert_origin(|local, note| at!(local.spawn_local(async move { note() })));
    assert_origin(|local, note| at!(local.spawn_local(after_a_sleep(note))));
    assert_origin(|local, note| at!(local.task_runner().spawn(after_a_sleep(note))));
}

#[test]
fn an_idle_handler_has_the_origin_of_its_registration() {
    assert_origin(|local, note| {
        let once = move || {
            note();
            ControlFlow::Break(())
        };
        at!(local.on_idle(once))
    });
}

#[test]
fn a_threads_hooks_have_the_origin_of_its_spawn_and_count_only_if_it_has_any() {
    let statistics = Statistics::new();
    let builder = || Thread::builder("worker").options(LoopOptions::new().statistics(&statistics));
    builder().spawn().unwrap().stop().unwrap();
    assert!(statistics.sites().is_empty(), "{statistics}");
    let (origin, thread) = at!(builder().on_start(|_| {}).on_exit(|_| {}).spawn());
    thread.unwrap().stop().unwrap();
    assert_eq!(row(&statistics, origin).tasks, 2);
}
