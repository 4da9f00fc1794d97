//! IO on a pump that can watch no descriptor, so that a thread waits for events.

#[path = "../io/nesting.rs"]
mod nesting;
mod suite;

use message_loop::{DefaultPump, MessageLoop, Pump, PumpWaker, Wait};
use suite::*;

struct PlainPump(DefaultPump);

impl Pump for PlainPump {
    fn waker(&self) -> PumpWaker {
        self.0.waker()
    }

    fn as_wait(&self) -> Option<&dyn Wait> {
        self.0.as_wait()
    }
}

fn io_loop() -> Io {
    Io::new(MessageLoop::with_pump(PlainPump(DefaultPump::new())))
}
