//! A loop with ready IO is not idle, so mock time waits for it.

use std::io::{Read, Write};

use message_loop_io::net::UnixStream;
use message_loop_io::{Interest, IoPump, Reactor};

use super::*;

/// A thread on `clock` that calls `on_byte` for each byte that comes from `source`.
fn reader<P: message_loop::Pump>(
    clock: &MockClock,
    make_pump: fn() -> io::Result<P>,
    source: UnixStream,
    mut on_byte: impl FnMut() + Send + 'static,
) -> Thread<P> {
    let builder = Thread::builder("reader").options(LoopOptions::new().mock_clock(clock));
    let thread = builder.spawn_with_pump(make_pump).unwrap();
    let runner = thread.task_runner();
    let start = runner.task(move || {
        let watch =
            Reactor::current().unwrap().watch(source, Interest::Read, move |watch, _| match watch
                .source_mut()
                .read(&mut [0])
            {
                Ok(0) => watch.pause(),
                Ok(_) => on_byte(),
                Err(error) => assert_eq!(error.kind(), io::ErrorKind::WouldBlock),
            });
        watch.unwrap().detach();
    });
    start.call().unwrap().wait().unwrap();
    thread
}

#[test]
fn each_hourly_byte_crosses_two_other_loops_in_its_own_hour() {
    on_each_pump(|t| {
        let (mut first, first_end) = UnixStream::pair().unwrap();
        let (mut second, second_end) = UnixStream::pair().unwrap();
        let (clock, start, (log, read_at)) = (t.clock.clone(), t.clock.now(), mpsc::channel());
        let _last = reader(&t.clock, IoPump::new, second_end, move || {
            log.send(clock.now() - start).unwrap()
        });
        let _relay = reader(
            &t.clock,
            || Ok(message_loop::DefaultPump::new()),
            first_end,
            move || second.write_all(b"x").unwrap(),
        );
        let timer = t.local.timer(move |_| first.write_all(b"x").unwrap());
        timer.start_repeating(HOUR);
        t.clock.fast_forward(200 * HOUR);
        let hours = Vec::from_iter(read_at.try_iter().map(|time| time.as_secs() / 3600));
        assert_eq!(hours, Vec::from_iter(1..=200));
    });
}

#[test]
fn a_byte_that_the_test_writes_is_read_before_time_moves() {
    let (clock, (mut writer, source)) = (MockClock::new(), UnixStream::pair().unwrap());
    let (log, read_at) = mpsc::channel();
    let _reader = reader(&clock, IoPump::new, source, move || log.send(local().now()).unwrap());
    for _ in 0..200 {
        let written_at = clock.now();
        writer.write_all(b"x").unwrap();
        clock.fast_forward(HOUR);
        assert_eq!(read_at.try_recv(), Ok(written_at));
    }
}

#[test]
fn a_host_reads_a_byte_before_time_moves_although_a_thread_waits_for_it() {
    let (clock, (mut writer, source)) = (MockClock::new(), UnixStream::pair().unwrap());
    let host = message_loop::HostLoop::with_options(|| {}, LoopOptions::new().mock_clock(&clock));
    let (log, read_at) = mpsc::channel();
    let _watch = Reactor::current().unwrap().watch(source, Interest::Read, move |mut watch, _| {
        if watch.read(&mut [0]).is_ok() {
            log.send(local().now()).unwrap();
        }
    });
    for _ in 0..200 {
        let written_at = host.local_runner().now();
        writer.write_all(b"x").unwrap();
        clock.fast_forward(HOUR);
        assert_eq!(read_at.try_recv(), Ok(written_at));
    }
}
