//! A worker thread computes, and the main thread gets the reply.

use message_loop::{MessageLoop, RunLoop, Thread};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let _main = MessageLoop::new(); // This thread now has a loop.
    let worker = Thread::spawn("worker")?; // So has this one.

    let run = RunLoop::new();
    let quit = run.quit_handle();
    let on_the_worker = || (1..=100).sum::<u32>();
    let back_on_main = move |sum: Result<u32, _>| {
        println!("hello, the sum is {}", sum.expect("the worker neither panics nor stops"));
        quit.quit();
    };
    worker.task_runner().task(on_the_worker).reply(back_on_main).post()?;

    run.run()?;
    Ok(worker.stop()?)
}
