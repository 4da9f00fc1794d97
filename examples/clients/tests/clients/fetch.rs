//! The example as a user runs it, against hyper's server over TLS.

use std::convert::Infallible;
use std::process::{Command, Output};

use futures_lite::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use message_loop::MessageLoop;
use message_loop_io::hyper::Io;
use message_loop_io::{IoPump, run_blocking};

use crate::{block_on, tls};

const REPEATS: usize = 100_000;

async fn respond<B>(request: Request<B>) -> Result<Response<String>, Infallible> {
    let status = if request.uri() == "/missing" { 404 } else { 200 };
    Ok(Response::builder().status(status).body(request.uri().path().repeat(REPEATS)).unwrap())
}

/// `PORT` in a URL stands for the server's.
fn fetch(urls: &[&str], trusts_the_server: bool) -> Output {
    let main = MessageLoop::with_pump(IoPump::new().unwrap());
    let [server, stranger] = [(); 2].map(|()| tls::Server::bind(main.pump()));
    let trusted = tempfile::NamedTempFile::new().unwrap();
    let certificate = if trusts_the_server { &server.certificate } else { &stranger.certificate };
    std::fs::write(&trusted, certificate.pem()).unwrap();

    let mut command = Command::new(env!("CARGO_BIN_EXE_fetch"));
    command.env("SSL_CERT_FILE", trusted.path()).env_remove("SSL_CERT_DIR");
    command.args(urls.iter().map(|url| url.replace("PORT", &server.port.to_string())));
    let serve = async {
        loop {
            if let Ok(stream) = server.accept().await {
                let connection =
                    http1::Builder::new().serve_connection(Io(stream), service_fn(respond));
                main.local_runner().spawn_local(connection).unwrap();
            }
        }
    };
    block_on(run_blocking(move || command.output()).or(serve)).unwrap().unwrap()
}

#[test]
fn it_prints_each_body() {
    let output = fetch(&["https://localhost:PORT/first", "https://localhost:PORT/second"], true);
    assert!(output.status.success(), "{}", output.stderr.escape_ascii());
    assert!(
        output.stdout == ["/first", "/second"].map(|it| it.repeat(REPEATS)).concat().as_bytes()
    );
}

#[test]
fn it_says_why_it_failed() {
    let cases: [(&[&str], _, _); 5] = [
        (&["https://localhost:PORT/"], false, "invalid peer certificate"),
        (&["https://127.0.0.1:PORT/"], true, "not valid for name"),
        (&["https://localhost:PORT/missing"], true, "/missing: 404 Not Found"),
        (&["ftp://localhost:PORT/"], true, "unsupported scheme"),
        (&[], true, "usage"),
    ];
    for (urls, trusts_the_server, reason) in cases {
        let output = fetch(urls, trusts_the_server);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(message.contains(reason), "{message}");
        assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
    }
}
