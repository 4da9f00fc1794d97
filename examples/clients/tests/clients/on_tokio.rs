//! Libraries that need tokio, on a thread with the tokio pump. Another loop awaits their calls.

use std::convert::Infallible;
use std::time::Duration;

use futures_lite::FutureExt;
use hyper::Response;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use message_loop::{LocalRunner, MessageLoop, Thread};
use message_loop_io::IoPump;
use message_loop_io::hyper::Io;
use message_loop_tokio::TokioPump;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};

use crate::{block_on, tls};

/// It is flooded with tasks until it stops.
fn busy_tokio_thread() -> Thread<TokioPump> {
    fn flood() {
        _ = LocalRunner::current().unwrap().post_task(flood);
    }
    let net = Thread::spawn_with_pump("net", TokioPump::new).unwrap();
    net.task_runner().post_task(flood).unwrap();
    net
}

#[test]
fn reqwest_fetches_over_tls_and_keeps_its_connection() {
    let (ui, net) = (MessageLoop::with_pump(IoPump::new().unwrap()), busy_tokio_thread());
    let server = tls::Server::bind(ui.pump());
    // Only one connection is accepted.
    let serve = async {
        let respond = service_fn(|request| async move {
            Ok::<_, Infallible>(Response::new(request.uri().path().repeat(100_000)))
        });
        let stream = Io(server.accept().await.unwrap());
        http1::Builder::new().serve_connection(stream, respond).await.unwrap();
        std::future::pending().await
    };

    let client = reqwest::Client::builder().no_proxy().tls_backend_preconfigured(server.client());
    let (client, runner) = (client.build().unwrap(), net.task_runner());
    let fetch = async {
        for path in ["/first", "/second"] {
            let (client, url) =
                (client.clone(), format!("https://localhost:{}{path}", server.port));
            let call = runner.spawn(async move { client.get(url).send().await?.text().await });
            assert!(call.unwrap().await.unwrap().unwrap() == path.repeat(100_000));
        }
    };
    block_on(fetch.or(serve));
    net.stop().unwrap();
}

#[test]
#[ignore = "needs PostgreSQL: run it under `pg_virtualenv -t`"]
fn an_sqlx_pool_shares_its_connections_and_times_out() {
    let port = std::env::var("PGPORT").expect("pg_virtualenv sets PGPORT").parse().unwrap();
    let server = PgConnectOptions::new().host("127.0.0.1").port(port);
    let (_ui, net) = (MessageLoop::new(), busy_tokio_thread());
    let runner = net.task_runner();
    let options = PgPoolOptions::new().max_connections(2);
    let pool = runner.spawn(options.clone().connect_with(server.clone()));
    let pool = block_on(pool.unwrap()).unwrap().unwrap();

    let query = |number: i32| {
        let pool = pool.clone();
        let query = sqlx::query_scalar::<_, i32>("SELECT $1 * 2").bind(number);
        runner.spawn(async move { query.fetch_one(&pool).await }).unwrap()
    };
    let calls: Vec<_> = (0..20).map(query).collect();
    for (number, call) in (0..).zip(calls) {
        assert_eq!(block_on(call).unwrap().unwrap(), number * 2);
    }
    assert!(pool.size() <= 2);

    let exhaust = async move {
        let options = options.max_connections(1).acquire_timeout(Duration::from_secs(2));
        let pool = options.connect_lazy_with(server);
        let _held = pool.acquire().await;
        pool.acquire().await.map(drop)
    };
    let refusal = block_on(runner.spawn(exhaust).unwrap()).unwrap();
    assert!(matches!(refusal, Err(sqlx::Error::PoolTimedOut)), "{refusal:?}");
    block_on(runner.spawn(async move { pool.close().await }).unwrap()).unwrap();
    net.stop().unwrap();
}
