//! The connector for hyper-util's pooled client.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::Uri;
use hyper_util::client::legacy::connect::{self, Connected};
use message_loop::{LocalRunner, TaskRunner};

use super::{Connection, Io};
use crate::cancel_on_drop::CancelOnDrop;
use crate::{Async, Reactor};

/// Makes TCP connections for hyper-util's pooled client, as [`Async::connect_host`] does.
///
/// The client, and its requests, may be used on any thread. For `https`, wrap this in a connector
/// that adds TLS, as `examples/clients` does with hyper-rustls.
///
/// ```no_run
/// use hyper_util::client::legacy::Client;
/// use message_loop::{MessageLoop, Thread};
/// use message_loop_io::IoPump;
/// use message_loop_io::hyper::{Connector, SendExecutor, Timer};
///
/// let (ui, io) = (MessageLoop::new(), Thread::spawn_with_pump("io", IoPump::new)?);
/// let client: Client<_, String> = Client::builder(SendExecutor::new(&io.task_runner()))
///     .pool_timer(Timer)
///     .build(Connector::new(&io.task_runner()));
/// let response = ui.local_runner().block_on(client.get("http://localhost:8080/".parse()?))??;
/// println!("{}", response.status());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Connector {
    runner: TaskRunner,
    enforces_http: bool,
}

impl Connector {
    /// The loop of `runner` waits for the sockets.
    pub fn new(runner: &TaskRunner) -> Self {
        Self { runner: runner.clone(), enforces_http: true }
    }

    /// By default only `http` URIs are accepted, so that a request for `https` never goes out in the
    /// clear. Turn that off for a connector that is wrapped in TLS.
    #[must_use]
    pub fn enforce_http(self, enforces_http: bool) -> Self {
        Self { enforces_http, ..self }
    }

    fn host_of(&self, uri: &Uri) -> io::Result<(String, u16)> {
        let refuse = |why| io::Error::new(ErrorKind::InvalidInput, why);
        let usual_port = match uri.scheme_str() {
            Some("http") => 80,
            Some("https") if !self.enforces_http => 443,
            Some("https") => return Err(refuse("`https` needs a connector that adds TLS")),
            _ => return Err(refuse("the URI's scheme is neither `http` nor `https`")),
        };
        let host = uri.host().ok_or_else(|| refuse("the URI has no host"))?;
        // An IPv6 address is in brackets.
        Ok((host.trim_matches(['[', ']']).into(), uri.port_u16().unwrap_or(usual_port)))
    }
}

impl tower_service::Service<Uri> for Connector {
    type Response = Io<Connection>;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Io<Connection>>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let (runner, host) = (self.runner.clone(), self.host_of(&uri));
        Box::pin(async move {
            let host = host?;
            let start = runner.task(|| start_to_connect(host)).call().map_err(io::Error::other)?;
            let connecting = start.await.map_err(io::Error::other)??;
            connecting.await?.map(Io)
        })
    }
}

fn start_to_connect(host: (String, u16)) -> io::Result<CancelOnDrop<io::Result<Connection>>> {
    let local = LocalRunner::current()
        .ok_or_else(|| io::Error::other("a `Connector` needs the runner of a loop"))?;
    let (io, reactor) = (local.clone(), Reactor::current()?);
    let connect = async move {
        let stream = Async::connect_host(&reactor, host).await?.into_inner();
        // hyper writes whole messages, so holding a short one back could only delay it.
        stream.set_nodelay(true)?;
        Connection::new(&io, &reactor, stream)
    };
    local.spawn_local(connect).map(CancelOnDrop::new).map_err(io::Error::other)
}

impl connect::Connection for Io<Connection> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}
