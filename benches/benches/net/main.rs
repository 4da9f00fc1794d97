//! TCP echo and HTTP keep-alive, beside tokio and bare mio. `docs/io.md` gives the method.

#[cfg(target_os = "linux")]
mod linux;
mod load;
mod servers;

use message_loop_benches::{Bench, Row, process_cpu_time, thread_cpu_time};

use load::{Load, Meter, Server};

const ECHO_MESSAGE: &[u8] = &[b'x'; 64];
const HTTP_REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: bench\r\n\r\n";

fn main() {
    let bench = Bench::from_args();
    rlimit::increase_nofile_limit(u64::MAX).expect("the soft limit can rise to the hard one");
    for row in rows("cpu", "server ns per request", server_cpu) {
        bench.run(row.goal(1.0));
    }
    #[cfg(target_os = "linux")]
    match linux::can_count_system_calls() {
        Ok(()) => rows("calls", "system calls per 100 requests", linux::system_calls)
            .for_each(|row| bench.run(row)),
        Err(error) => eprintln!("Counting system calls needs root and tracefs: {error}"),
    }
}

/// The process has only the server's thread, and the client's, on which this is read.
fn server_cpu() -> Box<dyn FnMut() -> f64 + Send> {
    Box::new(|| process_cpu_time().saturating_sub(thread_cpu_time()).as_nanos() as f64)
}

fn rows(what: &str, unit: &'static str, meter: Meter) -> impl Iterator<Item = Row> {
    let sizes = [1, 100, 5_000];
    let entry = move |load: Load, server: Server| move || load.measure(server, meter);
    let echo = sizes.map(|connections| {
        let load = Load { connections, request: ECHO_MESSAGE, response_len: ECHO_MESSAGE.len() };
        Row::new(format!("echo {what}, {connections} open"), unit)
            .ours("io pump, futures", entry(load, servers::echo_by_futures))
            .ours("io pump, watches", entry(load, servers::echo_by_watches))
            .peer("tokio", entry(load, servers::echo_on_tokio))
            .reference("default pump, futures", entry(load, servers::echo_on_default_pump))
            .reference("tokio pump, its tasks", entry(load, servers::echo_on_tokio_pump))
            .reference("bare mio", entry(load, servers::echo_on_mio))
    });
    let http = sizes.map(|connections| {
        let response_len = servers::HTTP_RESPONSE.len();
        let load = Load { connections, request: HTTP_REQUEST, response_len };
        Row::new(format!("http {what}, {connections} open"), unit)
            .ours("io pump, hyper", entry(load, servers::http_by_futures))
            .peer("tokio, hyper", entry(load, servers::http_on_tokio::<true>))
            .peer("tokio, hyper, no writev", entry(load, servers::http_on_tokio::<false>))
            .reference("bare mio, canned reply", entry(load, servers::http_on_mio))
    });
    echo.into_iter().chain(http)
}
