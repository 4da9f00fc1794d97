//! A loop on tokio's thread, so that code written for task runners works beside async code.

use std::sync::Arc;
use std::time::Duration;

use message_loop::{HostLoop, NextWork, TaskPanic, Thread};
use tokio::sync::{Notify, oneshot};
use tokio::{runtime, task, time};

/// Runs the loop until a task panics. `Notify` keeps a wake that comes before the wait.
async fn drive(host: &HostLoop, woken: &Notify) -> TaskPanic {
    loop {
        match host.run_for(Duration::from_millis(1)) {
            Ok(NextWork::Now) => task::yield_now().await,
            Ok(NextWork::At(due)) => drop(time::timeout_at(due.into(), woken.notified()).await),
            Ok(NextWork::WhenWoken) => woken.notified().await,
            Err(panic) => return panic,
        }
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let woken = Arc::new(Notify::new());
    let wake = Arc::clone(&woken);
    let host = HostLoop::new(move || wake.notify_one());

    let worker = Thread::spawn("worker")?;
    let (send, answer) = oneshot::channel();
    let local = host.local_runner();
    let reply = move |result| {
        let later = move || _ = send.send(result);
        local.post_delayed_task(Duration::from_millis(10), later).expect("the loop is running");
    };
    worker.task_runner().task(|| 6 * 7).reply(reply).post()?;

    runtime::Builder::new_current_thread().enable_time().build()?.block_on(async {
        tokio::select! {
            panic = drive(&host, &woken) => return Err(panic.into()),
            answer = answer => println!("the worker says {}", answer??),
        }
        Ok(())
    })
}

#[test]
fn it_runs_to_its_end() {
    main().unwrap();
}
