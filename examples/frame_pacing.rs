//! Paces 60 Hz frames with a barrier while another thread floods the loop with messages.
//!
//! A frame that falls due joins the back of the line, so the flood makes it late. A barrier that
//! goes up when the frame is requested lets the earlier messages finish, and holds the later ones
//! until the frame is drawn. This is how Android's view system does it.
//!
//! `cargo run --release --example frame_pacing`

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::rc::Rc;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use message_loop::{LocalRunner, MessageLoop, RunError, RunLoop};

const FRAMES: usize = 120;
const FRAME: Duration = Duration::from_nanos(1_000_000_000 / 60);
/// The flood keeps this many messages waiting: 8 ms of work.
const BACKLOG: usize = 400;
const WORK_PER_MESSAGE: Duration = Duration::from_micros(20);

fn main() -> Result<(), Box<dyn Error>> {
    println!("{:<16}{:>12}{:>12}{:>12}", "frames", "median late", "worst late", "messages");
    for (name, with_barrier) in [("in line", false), ("with a barrier", true)] {
        let ui = MessageLoop::new();
        let handled = flood(&ui.local_runner());
        let mut lateness = draw_frames(&ui.local_runner(), with_barrier)?;
        lateness.sort();
        let (median, worst) = (lateness[FRAMES / 2], lateness[FRAMES - 1]);
        println!("{name:<16}{median:>12.1?}{worst:>12.1?}{:>12}", handled.get());
    }
    Ok(())
}

/// Runs the loop for [`FRAMES`] frames, and returns how late each one began.
fn draw_frames(ui: &LocalRunner, with_barrier: bool) -> Result<Vec<Duration>, RunError> {
    let run = RunLoop::new();
    let (quit, runner) = (run.quit_handle(), ui.clone());
    let lateness = Rc::new(RefCell::new(Vec::new()));
    let record = Rc::clone(&lateness);
    let first = ui.now() + FRAME;
    let (mut due, mut barrier) = (first, with_barrier.then(|| ui.raise_barrier()));

    let vsync = ui.timer(move |vsync| {
        let now = runner.now();
        record.borrow_mut().push(now - due); // Drawing would go here.
        if record.borrow().len() == FRAMES {
            return quit.quit();
        }
        // Release what waited for this frame, and hold what comes from now on for the next.
        if let Some(barrier) = &mut barrier {
            *barrier = runner.raise_barrier();
        }
        while due <= now {
            due += FRAME;
        }
        vsync.start_at(due);
    });
    let vsync = vsync.pass_barriers().precise();
    vsync.start_at(first);
    run.run()?;
    Ok(lateness.take())
}

/// Sends messages from another thread until the loop is gone, and counts those that are handled.
fn flood(ui: &LocalRunner) -> Rc<Cell<u32>> {
    let handled = Rc::new(Cell::new(0));
    let count = Rc::clone(&handled);
    let (take_place, places) = mpsc::sync_channel(BACKLOG);
    let handler = ui.handler(move |work: Duration, _| {
        let start = Instant::now();
        while start.elapsed() < work {}
        count.set(count.get() + 1);
        places.recv().expect("each message has taken a place");
    });
    thread::spawn(
        move || {
            while take_place.send(()).is_ok() && handler.send(WORK_PER_MESSAGE).is_ok() {}
        },
    );
    handled
}
