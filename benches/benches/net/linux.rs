//! What only Linux offers: pinning a thread, and counting its system calls.

use std::{fs, io};

use perf_event::events::Tracepoint;
use perf_event::{Builder, Counter};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// Keeps this thread on one of its cores. Left alone, the scheduler sometimes puts the client
/// and the server on one core and sometimes not, which changes the cost several times over.
pub fn pin_to_core(nth: usize) {
    let allowed = sched_getaffinity(None).unwrap();
    let core = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).cycle().nth(nth);
    let mut only = CpuSet::new();
    only.set(core.unwrap());
    sched_setaffinity(None, &only).unwrap();
}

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
