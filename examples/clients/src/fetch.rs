//! Prints what is at each URL, with hyper-util's pooled client and rustls, on one loop.
//!
//! `cargo run -p message-loop-clients -- https://example.com/`
//!
//! It trusts the system's certificates, or those in the file that `SSL_CERT_FILE` names.

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use message_loop::{MessageLoop, timeout};
use message_loop_io::hyper::{Connector, SendExecutor, Timer};
use message_loop_io::{IoPump, run_blocking};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// How long a server may be silent.
const PATIENCE: Duration = Duration::from_secs(30);

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("fetch: {error}");
    ExitCode::FAILURE
}

fn run() -> Result<()> {
    let urls: Vec<_> = std::env::args_os().skip(1).collect();
    if urls.is_empty() {
        return Err("usage: fetch URL...".into());
    }
    let main = MessageLoop::with_pump(IoPump::new()?);
    let tcp = Connector::new(&main.task_runner()).enforce_http(false);
    // rustls prefers aws-lc-rs, which has post-quantum key exchange. ring is far quicker to build.
    #[allow(deprecated)]
    let crypto = rustls::crypto::ring::default_provider();
    let tls = HttpsConnectorBuilder::new().with_provider_and_native_roots(crypto)?;
    let client = Client::builder(SendExecutor::new(&main.task_runner()))
        .pool_timer(Timer)
        .build(tls.https_or_http().enable_http1().wrap_connector(tcp));

    for url in urls.iter().map(|url| url.to_string_lossy()) {
        let fetched = main.local_runner().block_on(fetch(&client, &url))?;
        fetched.map_err(|error| format!("{url}: {}", root_cause(&*error)))?;
    }
    Ok(())
}

async fn fetch(client: &Client<HttpsConnector<Connector>, String>, url: &str) -> Result<()> {
    let mut response = timeout(PATIENCE, client.get(url.parse()?)).await??;
    if !response.status().is_success() {
        return Err(response.status().to_string().into());
    }
    while let Some(frame) = timeout(PATIENCE, response.frame()).await? {
        if let Ok(data) = frame?.into_data() {
            // A pager that has stopped reading would block the write.
            run_blocking(move || io::stdout().write_all(&data).and(io::stdout().flush())).await??;
        }
    }
    Ok(())
}

fn root_cause(error: &dyn Error) -> &dyn Error {
    error.source().map_or(error, root_cause)
}
