//! The same two servers on each runtime.

use std::cell::Cell;
use std::convert::Infallible;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::rc::Rc;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, rt};
use hyper_util::rt::{TokioIo, TokioTimer};
use message_loop::{DefaultPump, MessageLoop, Pump, RunLoop};
use message_loop_io::mio::{self, Events, Poll, Token};
use message_loop_io::{Async, Interest, IoPump, Reactor, hyper::Io, hyper::Timer, net};
use message_loop_tokio::TokioPump;

const BUFFER: usize = 1024;
/// What hyper sends, but for the date.
pub const HTTP_RESPONSE: &[u8] =
    b"HTTP/1.1 200 OK\r\ncontent-length: 6\r\ndate: Thu, 01 Jan 1970 00:00:00 GMT\r\n\r\nhello\n";

fn on_loop<F: Future + 'static>(
    pump: impl Pump,
    streams: Vec<TcpStream>,
    serve: fn(Async<net::TcpStream>) -> F,
) {
    let main = MessageLoop::with_pump(pump);
    let (local, reactor) = (main.local_runner(), Reactor::current().unwrap());
    let start = |stream| {
        let stream = Async::new(&reactor, net::TcpStream::from_std(stream)).unwrap();
        local.spawn_local(serve(stream)).unwrap()
    };
    local.block_on(join(streams.into_iter().map(start).collect())).unwrap();
}

fn on_tokio<F>(streams: Vec<TcpStream>, serve: fn(tokio::net::TcpStream) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(in_tokios_tasks(streams, serve));
}

async fn in_tokios_tasks<F>(streams: Vec<TcpStream>, serve: fn(tokio::net::TcpStream) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let start = |stream| tokio::spawn(serve(tokio::net::TcpStream::from_std(stream).unwrap()));
    join(streams.into_iter().map(start).collect()).await;
}

async fn join<T, E: std::fmt::Debug>(tasks: Vec<impl Future<Output = Result<T, E>>>) {
    for task in tasks {
        task.await.unwrap();
    }
}

/// The two runtimes' traits have the same method names.
macro_rules! echo {
    () => {
        |mut stream| async move {
            let mut buffer = [0; BUFFER];
            while let Ok(len @ 1..) = stream.read(&mut buffer).await {
                stream.write_all(&buffer[..len]).await.unwrap();
            }
        }
    };
}

pub fn echo_by_futures(streams: Vec<TcpStream>) {
    use futures_lite::{AsyncReadExt, AsyncWriteExt};
    on_loop(IoPump::new().unwrap(), streams, echo!());
}

pub fn echo_on_default_pump(streams: Vec<TcpStream>) {
    use futures_lite::{AsyncReadExt, AsyncWriteExt};
    on_loop(DefaultPump::new(), streams, echo!());
}

pub fn echo_on_tokio_pump(streams: Vec<TcpStream>) {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let main = MessageLoop::with_pump(TokioPump::new().unwrap());
    main.local_runner().block_on(in_tokios_tasks(streams, echo!())).unwrap();
}

pub fn echo_on_tokio(streams: Vec<TcpStream>) {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    on_tokio(streams, echo!());
}

pub fn echo_by_watches(streams: Vec<TcpStream>) {
    let main = MessageLoop::with_pump(IoPump::new().unwrap());
    let (run, open) = (RunLoop::new(), Rc::new(Cell::new(streams.len())));
    for stream in streams.into_iter().map(net::TcpStream::from_std) {
        let (quit, open, mut buffer) = (run.quit_handle(), Rc::clone(&open), [0; BUFFER]);
        let watch = main.pump().watch(stream, Interest::Read, move |mut watch, _| {
            match watch.read(&mut buffer) {
                Ok(len @ 1..) => watch.write_all(&buffer[..len]).unwrap(),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                _ if open.replace(open.get() - 1) == 1 => quit.quit(),
                _ => watch.end(),
            }
        });
        watch.unwrap().detach();
    }
    run.run().unwrap();
}

/// With a timer, hyper gives each request's head 30 seconds, as a real server must.
async fn http(
    io: impl rt::Read + rt::Write + Unpin,
    timer: impl rt::Timer + Send + Sync + 'static,
    vectored: bool,
) {
    let hello = |_| async { Ok::<_, Infallible>(Response::new(Full::new(Bytes::from("hello\n")))) };
    // The client ends with a reset.
    _ = http1::Builder::new()
        .timer(timer)
        .writev(vectored)
        .serve_connection(io, service_fn(hello))
        .await;
}

pub fn http_by_futures(streams: Vec<TcpStream>) {
    on_loop(IoPump::new().unwrap(), streams, |stream| http(Io(stream), Timer, true));
}

/// hyper writes vectored by default. Not doing so can be faster for small responses.
pub fn http_on_tokio<const VECTORED: bool>(streams: Vec<TcpStream>) {
    on_tokio(streams, |stream| http(TokioIo::new(stream), TokioTimer::new(), VECTORED));
}

pub fn register(streams: Vec<TcpStream>) -> (Poll, Vec<net::TcpStream>) {
    let poll = Poll::new().unwrap();
    let mut streams: Vec<_> = streams.into_iter().map(net::TcpStream::from_std).collect();
    for (index, stream) in streams.iter_mut().enumerate() {
        poll.registry().register(stream, Token(index), mio::Interest::READABLE).unwrap();
    }
    (poll, streams)
}

/// The floor: one read and one write for each event, and nothing else.
fn on_mio(streams: Vec<TcpStream>, respond: fn(&[u8]) -> &[u8]) {
    let (mut poll, streams) = register(streams);
    let (mut events, mut buffer) = (Events::with_capacity(1024), [0; BUFFER]);
    let mut open = streams.len();
    while open > 0 {
        poll.poll(&mut events, None).unwrap();
        for mut stream in events.iter().map(|event| &streams[event.token().0]) {
            match stream.read(&mut buffer) {
                Ok(len @ 1..) => stream.write_all(respond(&buffer[..len])).unwrap(),
                Err(error) if error.kind() == ErrorKind::ConnectionReset => open -= 1,
                _ => {}
            }
        }
    }
}

pub fn echo_on_mio(streams: Vec<TcpStream>) {
    on_mio(streams, |request| request);
}

pub fn http_on_mio(streams: Vec<TcpStream>) {
    on_mio(streams, |_| HTTP_RESPONSE);
}
