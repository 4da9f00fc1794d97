//! IO on a loop whose thread a host owns.

mod suite;

use std::rc::Rc;
use std::thread;
use std::time::Instant;

use message_loop::{HostLoop, NextWork};
use suite::*;

fn io_loop() -> Io {
    let thread = thread::current();
    let host = Rc::new(HostLoop::new(move || thread.unpark()));
    let weak = Rc::downgrade(&host);
    support::HOST.set(Some(Rc::new(move |is_done| {
        loop {
            let next = weak.upgrade().unwrap().run_for(support::MS);
            match next.unwrap_or_else(|panic| panic.resume()) {
                _ if is_done() => return,
                NextWork::Now => {}
                NextWork::At(due) => thread::park_timeout(due - Instant::now()),
                NextWork::WhenWoken => thread::park(),
            }
        }
    })));
    Io::new(host)
}
