//! An HTTP server on one IO loop, with hyper and no other runtime.
//!
//! `cargo run --release --example http_server -- 127.0.0.1:0`
//!
//! It answers `GET /`, and echoes the body of `POST /echo`. On SIGTERM or Ctrl-C it stops
//! accepting, finishes the requests that it has begun, and exits.

use std::convert::Infallible;
use std::error::Error;
use std::net::ToSocketAddrs;
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use async_channel::Receiver;
use futures_lite::FutureExt;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use message_loop::{MessageLoop, timeout};
use message_loop_io::hyper::{Io, Timer};
use message_loop_io::net::{TcpListener, TcpStream};
use message_loop_io::{Async, IoPump};

const MAX_BODY: usize = 64 << 20;
/// How long a stalled client can hold up the exit.
const GRACE: Duration = Duration::from_secs(30);

fn main() -> ExitCode {
    let address = std::env::args_os().nth(1).unwrap_or_else(|| "127.0.0.1:0".into());
    let address = address.to_string_lossy();
    if let Err(error) = serve(&address) {
        eprintln!("http_server: cannot serve on {address}: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

pub(crate) fn serve(address: &str) -> Result<(), Box<dyn Error>> {
    rlimit::increase_nofile_limit(u64::MAX)?;
    let main = MessageLoop::with_pump(IoPump::new()?);
    let local = main.local_runner();
    let address = address.to_socket_addrs()?.next().ok_or("it names no address")?;
    let listener = Async::new(main.pump(), TcpListener::bind(address)?)?;
    // The usual backlog of 128 would drop most of a burst of new connections.
    socket2::SockRef::from(listener.get_ref()).listen(8192)?;

    // Neither channel carries anything. Each tells of its closing.
    let (_stop, stopping) = async_channel::bounded::<Infallible>(1);
    let (still_open, all_closed) = async_channel::bounded::<Infallible>(1);
    #[cfg(unix)]
    let _signals = {
        use message_loop_io::signal::{SIGINT, SIGTERM};
        main.pump().watch_signals(&[SIGINT, SIGTERM], move |_| _ = _stop.close())?
    };
    println!("listening on {}", listener.get_ref().local_addr()?);

    local.block_on(async {
        while let Some(accepted) = unless_stopping(&stopping, listener.accept()).await {
            match accepted {
                Ok((stream, _peer)) => {
                    let (stopping, still_open) = (stopping.clone(), still_open.clone());
                    local.spawn_local(async move {
                        converse(stream, &stopping).await;
                        drop(still_open);
                    })?;
                }
                Err(error) => eprintln!("http_server: cannot accept: {error}"),
            }
        }
        drop((listener, still_open));
        if timeout(GRACE, all_closed.recv()).await.is_err() {
            eprintln!("http_server: gave up on requests that are still unfinished");
        }
        Ok(())
    })?
}

async fn unless_stopping<F: Future>(stopping: &Receiver<Infallible>, work: F) -> Option<F::Output> {
    let stopped = async {
        _ = stopping.recv().await;
        None
    };
    async { Some(work.await) }.or(stopped).await
}

async fn converse(stream: Async<TcpStream>, stopping: &Receiver<Infallible>) {
    // An error on a connection concerns only its client.
    _ = stream.get_ref().set_nodelay(true);
    let connection = http1::Builder::new()
        .timer(Timer)
        .half_close(true)
        .serve_connection(Io(stream), service_fn(respond));
    let mut connection = pin!(connection);
    if unless_stopping(stopping, connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        _ = connection.await;
    }
}

async fn respond(request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    let too_large = (StatusCode::PAYLOAD_TOO_LARGE, "the limit is 64 MiB\n".into());
    let (status, body) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/") => (StatusCode::OK, "hello from message-loop\n".into()),
        (&Method::POST, "/echo") if request.size_hint().lower() > MAX_BODY as u64 => too_large,
        // The whole body first: many clients read nothing until they have sent everything.
        (&Method::POST, "/echo") => match Limited::new(request, MAX_BODY).collect().await {
            Ok(body) => (StatusCode::OK, body.to_bytes()),
            Err(error) if error.is::<LengthLimitError>() => too_large,
            Err(error) => (StatusCode::BAD_REQUEST, format!("{error}\n").into()),
        },
        _ => (StatusCode::NOT_FOUND, "try GET / or POST /echo\n".into()),
    };
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    Ok(response)
}
