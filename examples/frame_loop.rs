//! A game's 60 Hz frame loop gives tasks 2 ms of each frame, while a worker loads its assets.

use std::cell::Cell;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use message_loop::{HostLoop, Thread};

const FRAME: Duration = Duration::from_nanos(1_000_000_000 / 60);
const TASK_BUDGET: Duration = Duration::from_millis(2);
const ASSETS: u32 = 100;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // The next frame comes anyway, so this host needs neither wakes nor deadlines.
    let host = HostLoop::new(|| {});
    let loader = Thread::spawn("loader")?;
    let uploaded = Rc::new(Cell::new(0));

    for _ in 0..ASSETS {
        let uploaded = Rc::clone(&uploaded);
        let decode = || thread::sleep(Duration::from_micros(100));
        let upload = move |_decoded| {
            thread::sleep(Duration::from_micros(300));
            uploaded.set(uploaded.get() + 1);
        };
        loader.task_runner().task(decode).reply(upload).post()?;
    }

    let start = Instant::now();
    let mut frame = 0;
    while uploaded.get() < ASSETS {
        let _next = host.run_for(TASK_BUDGET)?;
        frame += 1;
        println!("frame {frame}: {} of {ASSETS} assets", uploaded.get());
        thread::sleep((start + frame * FRAME).saturating_duration_since(Instant::now()));
    }
    Ok(loader.stop()?)
}

#[test]
fn it_runs_to_its_end() {
    main().unwrap();
}
