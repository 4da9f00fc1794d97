//! Sockets, signals, children and sleep hooks on winit's thread.
//!
//! winit runs once in a process and cannot nest, so the tests of `message-loop-io`, which run their
//! loop again and again, cannot run here. These go the same ways from a future.

use std::cell::Cell;
use std::io::{Read, Write};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;

use futures_lite::future::zip;
use futures_lite::{AsyncReadExt, AsyncWriteExt};
use message_loop::LocalRunner;
use message_loop_io::net::{TcpListener, TcpStream};
use message_loop_io::{Async, Interest, Reactor};

use crate::support::{TIMEOUT, in_own_process, on_ui, repost_for_ever, run_beside};

/// Runs a future on an idle application, and again under endless tasks.
fn when_idle_and_when_busy<F: Future<Output = ()> + 'static>(make: fn(Rc<Reactor>) -> F) {
    in_own_process(|| {
        run_beside(|ui, _| {
            for _ in 0..2 {
                let (finish, finished) = mpsc::channel();
                on_ui(ui, move |_, _| {
                    let test = make(Reactor::current().unwrap());
                    let test = async move {
                        test.await;
                        finish.send(()).unwrap();
                    };
                    LocalRunner::current().unwrap().spawn_local(test).unwrap();
                });
                finished.recv_timeout(TIMEOUT).unwrap();
                ui.post_task(repost_for_ever).unwrap();
            }
        });
    });
}

async fn pair(reactor: &Reactor) -> (Async<TcpStream>, Async<TcpStream>) {
    let listener = TcpListener::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let connect = Async::connect(reactor, listener.local_addr().unwrap());
    let (client, server) = zip(connect, Async::new(reactor, listener).unwrap().accept()).await;
    (client.unwrap(), server.unwrap().0)
}

#[test]
#[ignore = "needs a display"]
fn streams_carry_much_data_both_ways_at_once() {
    when_idle_and_when_busy(|reactor| async move {
        let ((client, server), mut echoed) = (pair(&reactor).await, Vec::new());
        let data = (0..=250).collect::<Vec<u8>>().repeat(8_000);
        let send = async { (&client).write_all(&data).await.and((&client).close().await) };
        let echo = async move { futures_lite::io::copy(&server, &server).await };
        let ((sent, copied), read) = zip(zip(send, echo), (&client).read_to_end(&mut echoed)).await;
        assert!(sent.and(copied).and(read).is_ok() && echoed == data);
    });
}

#[test]
#[ignore = "needs a display"]
fn a_watch_fires_while_data_is_left_beside_one_that_is_always_ready() {
    when_idle_and_when_busy(|reactor| async move {
        let (mut client, server) = pair(&reactor).await;
        let echo = reactor.watch(server.into_inner(), Interest::Read, |mut watch, _| {
            let mut byte = [0];
            if let Ok(1) = watch.read(&mut byte) {
                watch.write_all(&byte).unwrap();
            }
        });
        let (echo, calls, mut text) = (echo.unwrap(), Rc::new(Cell::new(0)), [0; 5]);
        for is_crowded in [false, true] {
            let count = Rc::clone(&calls);
            let _writer = is_crowded
                .then(|| echo.also(Interest::Write, move |_, _| count.update(|it| it + 1)));
            client.write_all(b"hello").await.and(client.read_exact(&mut text).await).unwrap();
            assert_eq!((&text, calls.get() > 1), (b"hello", is_crowded));
        }
    });
}

#[test]
#[ignore = "needs a display"]
#[cfg(unix)]
fn a_childs_signal_and_its_exit_arrive() {
    in_own_process(|| {
        run_beside(|ui, _| {
            let (send, events) = mpsc::channel();
            on_ui(ui, move |_, _| {
                let (reactor, exited) = (Reactor::current().unwrap(), send.clone());
                let signals = [message_loop_io::signal::SIGCHLD];
                let signalled = move |_| _ = send.send("signal");
                reactor.watch_signals(&signals, signalled).unwrap().detach();
                let child = std::process::Command::new("sleep").arg("0.05").spawn().unwrap();
                reactor.watch_child(child, move |_| exited.send("exit").unwrap()).unwrap().detach();
            });
            let mut seen = [(); 2].map(|()| events.recv_timeout(TIMEOUT).unwrap());
            seen.sort_unstable();
            assert_eq!(seen, ["exit", "signal"]);
        });
    });
}

#[test]
#[ignore = "needs a display"]
fn the_application_is_not_called_between_the_sleep_hooks() {
    in_own_process(|| {
        run_beside(|ui, _| {
            let (is_between, (send, seen)) = (Arc::new(AtomicBool::new(false)), mpsc::channel());
            let [before, after] = [(); 2].map(|()| Arc::clone(&is_between));
            on_ui(ui, move |app, _| {
                let (before, after) =
                    (move || before.store(true, SeqCst), move |()| after.store(false, SeqCst));
                LocalRunner::current().unwrap().around_sleep(before, after).detach();
                let report = move || send.send(is_between.load(SeqCst)).unwrap();
                app.before_waiting = Some(Box::new(report));
            });
            assert_eq!(seen.recv_timeout(TIMEOUT), Ok(false));
        });
    });
}
