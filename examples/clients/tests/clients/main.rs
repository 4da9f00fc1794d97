//! Other people's libraries on a loop, against servers on the same loop.

#[cfg(unix)]
mod dbus;
mod fetch;
mod on_tokio;
mod tls;
mod websocket;

use std::time::Duration;

use message_loop::{LocalRunner, timeout};

#[track_caller]
fn block_on<T>(future: impl Future<Output = T>) -> T {
    let bounded = timeout(Duration::from_secs(60), future);
    LocalRunner::current().unwrap().block_on(bounded).unwrap().expect("stuck")
}
