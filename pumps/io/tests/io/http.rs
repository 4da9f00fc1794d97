//! hyper's server and hyper-util's pooled client.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_lite::{AsyncRead, AsyncWrite};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::client::legacy::{self, Client};
use message_loop::{TaskRunner, Thread};
use message_loop_io::hyper::{Connector, Io as HyperIo, SendExecutor, Timer};
use message_loop_io::net::{TcpListener, TcpStream};
use message_loop_io::{Async, IoPump};

use crate::streams::much_data;
use crate::support::*;

/// A stream with no vectored writes, which counts its writes.
struct Plain(Async<TcpStream>, Count);

impl AsyncRead for Plain {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Plain {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, data).map_ok(|len| (self.1.add(), len).1)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_close(context)
    }
}

#[derive(Clone, Default)]
struct Server {
    uri: String,
    connections: Count,
    writes: Count,
}

/// Echoes each request's body.
fn serve(main: &Io) -> Server {
    let listener = Async::new(main.pump(), TcpListener::bind(any_port()).unwrap()).unwrap();
    let uri = format!("http://localhost:{}/", listener.get_ref().local_addr().unwrap().port());
    let server = Server { uri, ..Server::default() };
    let (counts, local) = (server.clone(), main.local_runner());
    let echo = |request: Request<Incoming>| async {
        request.collect().await.map(|body| Response::new(Full::new(body.to_bytes())))
    };
    let accept = async move {
        while let Ok((stream, _)) = listener.accept().await {
            counts.connections.add();
            let stream = HyperIo(Plain(stream, counts.writes.clone()));
            local
                .spawn_local(http1::Builder::new().serve_connection(stream, service_fn(echo)))
                .unwrap();
        }
    };
    main.local_runner().spawn_local(accept).unwrap();
    server
}

type Pooled = Client<Connector, Full<Bytes>>;

fn client(runner: &TaskRunner) -> Pooled {
    Client::builder(SendExecutor::new(runner)).pool_timer(Timer).build(Connector::new(runner))
}

fn post(client: &Pooled, uri: &str, body: &[u8]) -> Result<Bytes, legacy::Error> {
    let request = Request::post(uri).body(Full::from(body.to_vec())).unwrap();
    let response = block_on(client.request(request))?;
    Ok(block_on(response.collect()).unwrap().to_bytes())
}

#[test]
fn the_pooled_client_reuses_a_connection_on_this_loop_or_another() {
    let (main, io, data) =
        (io_loop(), Thread::spawn_with_pump("io", IoPump::new).unwrap(), much_data());
    for runner in [main.task_runner(), io.task_runner()] {
        let (server, client) = (serve(&main), client(&runner));
        for body in [&b"small"[..], &data].into_iter().chain([&b""[..]; 50]) {
            assert!(post(&client, &server.uri, body).unwrap() == body);
        }
        // A request may come just before the last one's connection is back in the pool.
        assert!(server.connections.get() < 25, "{} connections", server.connections.get());
    }
}

#[test]
fn a_message_is_one_write_on_a_stream_without_vectored_writes() {
    use hyper::rt::Write;

    let main = io_loop();
    let server = serve(&main);
    post(&client(&main.task_runner()), &server.uri, b"a body").unwrap();
    assert_eq!(server.writes.get(), 1);

    let socket = Async::new(main.pump(), pair().0).unwrap();
    assert!(HyperIo(&socket).is_write_vectored() && HyperIo(socket).is_write_vectored());
}

#[test]
fn the_client_sends_no_https_in_the_clear_and_reports_a_refusal() {
    let (main, (_ours, peer)) = (io_loop(), pair());
    let (server, client) = (serve(&main), client(&main.task_runner()));
    let failure = |uri: String| {
        let error = post(&client, &uri, b"secret").unwrap_err();
        error.source().unwrap().downcast_ref::<io::Error>().unwrap().kind()
    };
    assert_eq!(failure(server.uri.replace("http", "https")), ErrorKind::InvalidInput);
    assert_eq!(
        failure(format!("http://{}/", peer.peer_addr().unwrap())),
        ErrorKind::ConnectionRefused
    );
    assert_eq!(server.connections.get(), 0);
}

#[test]
fn a_request_fails_when_the_connectors_loop_stops() {
    let (main, io) = (io_loop(), Thread::spawn("io").unwrap());
    let listener = Async::new(main.pump(), TcpListener::bind(any_port()).unwrap()).unwrap();
    let uri = format!("http://{}/", listener.get_ref().local_addr().unwrap());
    let connector = Connector::new(&io.task_runner());
    let client: Pooled = Client::builder(SendExecutor::new(&main.task_runner())).build(connector);
    let request = main.local_runner().spawn_local(client.get(uri.parse().unwrap())).unwrap();
    let (stream, _) = block_on(listener.accept()).unwrap();
    block_on(stream.read_with(|it| it.peek(&mut [0]))).unwrap();
    io.stop().unwrap();
    block_on(request).unwrap().unwrap_err();
    assert!(post(&client, &uri, b"").unwrap_err().is_connect());
}
