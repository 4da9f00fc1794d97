//! The tests of watches and streams, for a loop whose pump is not an `IoPump`.
//!
//! The crate that includes this defines `io_loop`, which binds such a loop.

#![allow(clippy::duplicate_mod, dead_code, reason = "each loop uses a part of this")]

#[cfg(unix)]
#[path = "../io/children.rs"]
mod children;
#[path = "../io/connect.rs"]
mod connect;
#[cfg(unix)]
#[path = "../io/descriptors.rs"]
mod descriptors;
#[path = "../io/fairness.rs"]
mod fairness;
#[path = "../io/streams.rs"]
pub mod streams;
#[path = "../io/support.rs"]
pub mod support;
#[cfg(unix)]
#[path = "../io/unix.rs"]
mod unix;
#[path = "../io/watches.rs"]
mod watches;
#[cfg(all(unix, feature = "wayland"))]
#[path = "../io/wayland.rs"]
mod wayland;

use std::any::Any;
use std::ops::Deref;
use std::rc::Rc;

use message_loop::{LocalRunner, TaskRunner};
use message_loop_io::Reactor;

/// Stands in for a `MessageLoop<IoPump>`.
pub struct Io {
    _owner: Box<dyn Any>,
    local: Local,
}

impl Io {
    /// Takes what owns this thread's loop.
    pub fn new(owner: impl Any) -> Self {
        let local = Local(LocalRunner::current().unwrap(), Reactor::current().unwrap());
        Self { _owner: Box::new(owner), local }
    }

    pub fn pump(&self) -> &Reactor {
        self.local.pump()
    }

    pub fn local_runner(&self) -> Local {
        self.local.clone()
    }

    pub fn task_runner(&self) -> TaskRunner {
        self.local.task_runner()
    }
}

/// Stands in for a `TypedLocalRunner<IoPump>`.
#[derive(Clone)]
pub struct Local(LocalRunner, Rc<Reactor>);

impl Local {
    pub fn pump(&self) -> &Reactor {
        &self.1
    }
}

impl Deref for Local {
    type Target = LocalRunner;

    fn deref(&self) -> &LocalRunner {
        &self.0
    }
}
