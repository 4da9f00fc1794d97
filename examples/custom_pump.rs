//! A pump of a user's own, whose native events are lines of text that arrive on a channel.
//!
//! `cargo test --example custom_pump` runs the conformance suite on it.

use std::cell::OnceCell;
use std::panic::Location;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Instant;
use std::{io, iter, thread};

use message_loop::{Driver, MessageLoop, Pump, PumpWaker, RunLoop, Wait};

enum Event {
    Wake,
    Line(String),
}

struct LinePump {
    sender: Sender<Event>,
    events: Receiver<Event>,
    on_line: fn(String),
    driver: OnceCell<Driver>,
}

impl LinePump {
    fn new(on_line: fn(String)) -> Self {
        let (sender, events) = mpsc::channel();
        Self { sender, events, on_line, driver: OnceCell::new() }
    }
}

impl Pump for LinePump {
    fn waker(&self) -> PumpWaker {
        let sender = self.sender.clone();
        PumpWaker::new(move || {
            sender.send(Event::Wake).map_err(|_| io::ErrorKind::BrokenPipe.into())
        })
    }

    fn as_wait(&self) -> Option<&dyn Wait> {
        Some(self)
    }

    fn attach(&self, driver: Driver) {
        self.driver.get_or_init(|| driver);
    }
}

impl Wait for LinePump {
    fn wait(&self, deadline: Option<Instant>) -> io::Result<bool> {
        let first = match deadline {
            Some(deadline) => {
                self.events.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
            }
            None => self.events.recv().ok(),
        };
        let driver = self.driver.get().expect("the loop attaches before it waits");
        let mut dispatched = false;
        // A bounded number, so that a flood of lines cannot starve the tasks.
        for event in iter::chain(first, self.events.try_iter().take(64)) {
            if let Event::Line(line) = event {
                driver.callback(Location::caller(), || (self.on_line)(line));
                dispatched = true;
            }
        }
        Ok(dispatched)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let main = MessageLoop::with_pump(LinePump::new(|line| println!("native event: {line}")));
    let (lines, runner, run) = (main.pump().sender.clone(), main.task_runner(), RunLoop::new());
    let quit = run.quit_handle();
    thread::spawn(move || {
        for line in ["one", "two"] {
            lines.send(Event::Line(line.into())).expect("the loop is running");
            runner.post_task(move || println!("task: {line}")).expect("the loop is running");
        }
        quit.quit_when_idle();
    });
    Ok(run.run()?)
}

#[test]
fn the_pump_keeps_the_contract() {
    message_loop::testing::check_pump(|| Ok(LinePump::new(drop)));
}
