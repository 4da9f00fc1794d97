//! What the real loop and the model both offer. Dropping one of these objects drops its handle.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::program::{Filter, Name, Run, SequenceStep, TaskId};
use crate::trace::{Fate, RunId, Sent};
use crate::world::{Build, Callback, IdleHandler, Job, Reply, Script, World};

pub type Sleep = Pin<Box<dyn Future<Output = ()> + Send>>;

pub trait Scheduler: Send + Sync {
    /// Returns false if the loop is closed.
    fn post(&self, job: Job, reply: Option<Reply>, group: Option<Name>) -> bool;
    fn cancel(&self, task: TaskId) -> bool;
    fn is_pending(&self, task: TaskId) -> bool;
    fn drop_group(&self, group: Name);
    fn raise(&self, barrier: Name);
    fn lift(&self, barrier: Name);
    fn change_sequence(&self, sequence: Name, step: SequenceStep);
    fn quit(&self, run: RunId);
    fn quit_when_idle(&self, run: RunId);
    fn elsewhere(&self, steps: &(dyn Fn() + Sync));
    fn is_on_loop_thread(&self) -> bool;
    fn advance(&self, duration: Duration);
    /// Runs are numbered from zero. Returns false if the loop is stopping or nested too deeply.
    fn run(&self, world: &Arc<World>, run: &Run, before: &dyn Fn()) -> bool;
    fn modal(&self, allows_tasks: bool);
    fn native(&self, job: Job);
    /// Returns once the flush has its place in the order.
    fn begin_flush(&self);
    /// Whether the flush succeeded, or `None` while it waits.
    fn flush_result(&self) -> Option<bool>;
    fn handler(&self, callback: Callback) -> Arc<dyn Handler>;
    fn channel(&self, callback: Callback, capacity: usize) -> Arc<dyn Channel>;
    fn bound(&self, build: Build) -> Option<Arc<dyn Bound>>;
    fn timer(&self, callback: Callback) -> Rc<dyn Timer>;
    fn spawn(&self, script: Script) -> Option<Box<dyn JoinHandle>>;
    fn sleep(&self, delay: Duration) -> Sleep;
    fn on_idle(&self, handler: IdleHandler) -> Box<dyn Subscription>;
}

pub trait Handler: Send + Sync {
    fn send(&self, job: Job, key: Option<u64>) -> bool;
    fn contains(&self, filter: Filter) -> bool;
    fn remove(&self, filter: Filter) -> usize;
    fn contains_key(&self, key: u64) -> bool;
    fn remove_key(&self, key: u64) -> Option<Job>;
    fn clone_handle(&self) -> Arc<dyn Handler>;
}

pub trait Channel: Send + Sync {
    fn send(&self, job: Job) -> Sent;
    fn clone_handle(&self) -> Arc<dyn Channel>;
}

pub trait Bound: Send + Sync {
    fn call(&self, job: Job) -> bool;
}

pub trait Timer {
    fn start(&self, delay: Duration);
    fn start_repeating(&self, period: Duration);
    fn stop(&self);
    fn is_running(&self) -> bool;
    fn detach(self: Rc<Self>);
}

pub trait JoinHandle: Send {
    /// It is not called again once it has given a result.
    fn result(&mut self) -> Option<Fate>;
    fn cancel(self: Box<Self>);
}

pub trait Subscription {
    fn detach(self: Box<Self>);
}
