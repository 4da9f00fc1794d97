//! `ThreadBound`.

use std::sync::Arc;

use super::Model;
use super::queue::Work;
use crate::program::{Options, TaskId, When};
use crate::scheduler::Bound;
use crate::world::{Build, Job, Lent};

struct Owner {
    model: Model,
    id: TaskId,
}

pub fn new(model: &Model, build: Build) -> Option<Arc<dyn Bound>> {
    let id = build.value_id();
    let is_accepted = post(model, id, Work::Build(build));
    is_accepted.then(|| Arc::new(Owner { model: model.clone(), id }) as _)
}

fn post(model: &Model, id: TaskId, work: Work) -> bool {
    let is_open = !model.state().queue.is_closed;
    if is_open {
        model.state().queue.push(work, Some(id), Options::default(), When::Now);
    }
    is_open
}

/// If the build has panicked there is no value, and the job is dropped.
pub fn call(model: &Model, id: TaskId, job: Job) {
    model.with_callback(id, |value| {
        model.state().idle.note_work();
        value.deliver(job, Lent::Nothing);
    });
}

impl Bound for Owner {
    fn call(&self, job: Job) -> bool {
        post(&self.model, self.id, Work::Call(job))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let options = Options { non_nestable: true, ..Options::default() };
        self.model.state().queue.push_unless_closed(Work::ReleaseValue, Some(self.id), options);
    }
}
