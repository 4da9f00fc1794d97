//! What only Linux offers: counting a thread's system calls.

use std::{fs, io};

use perf_event::events::Tracepoint;
use perf_event::{Builder, Counter};

fn counter() -> io::Result<Counter> {
    let id = fs::read_to_string("/sys/kernel/tracing/events/raw_syscalls/sys_enter/id")?;
    let entry = Tracepoint::with_id(id.trim().parse().map_err(io::Error::other)?);
    Builder::new(entry).include_kernel().enabled(true).build()
}

pub fn can_count_system_calls() -> io::Result<()> {
    counter().map(drop)
}

/// A hundred times the system calls of this thread.
pub fn system_calls() -> Box<dyn FnMut() -> f64 + Send> {
    let mut counter = counter().unwrap();
    Box::new(move || 100.0 * counter.read().unwrap() as f64)
}
