//! A worker computes, and the main thread prints the result.

use message_loop::{MessageLoop, RunLoop, Thread};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let _main = MessageLoop::new();
    let worker = Thread::spawn("worker")?;
    let run = RunLoop::new();
    let quit = run.quit_handle();
    worker.task_runner().post_task(move || quit.quit())?;
    run.run()?;
    Ok(worker.stop()?)
}
