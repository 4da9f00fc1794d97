//! Posting tasks, replies and futures with their options.

use std::sync::Arc;
use std::time::Duration;

use message_loop::{
    LocalTaskHandle, OnStop, PostError, ReplyHandle, TaskBuilder, TaskError, TaskHandle,
    TaskRunner, Thread,
};

use super::{Real, home, is_home};
use crate::program::{Name, Task, TaskId, When};
use crate::scheduler::JoinHandle;
use crate::trace::Fate;
use crate::world::{Job, Reply, Script};

/// Gives `$builder` the options. Tasks, messages and timers name them alike, but share no trait.
macro_rules! with_options {
    ($builder:expr, $options:expr) => {{
        let (builder, options) = ($builder, $options);
        let builder = if options.non_nestable { builder.non_nestable() } else { builder };
        let builder = if options.passes_barriers { builder.pass_barriers() } else { builder };
        builder.priority(options.priority)
    }};
}
pub(super) use with_options;

/// The handles that cannot leave the loop's thread.
#[derive(Clone)]
pub enum LocalHandle {
    Task(LocalTaskHandle),
    Reply(ReplyHandle),
}

pub fn is_accepted<T>(result: &Result<T, PostError>) -> bool {
    assert!(matches!(result, Ok(_) | Err(PostError::Closed)));
    result.is_ok()
}

pub fn fate(result: Result<(), TaskError>) -> Fate {
    match result {
        Ok(()) => Fate::Finished,
        Err(TaskError::Dropped) => Fate::Dropped,
        Err(_) => Fate::Panicked,
    }
}

fn is_local(task: &Task) -> bool {
    task.local && task.options.sequence.is_none() && is_home()
}

impl Real {
    fn prepare<'a, R, F>(&self, task: &Task, post: TaskBuilder<'a, R, F>) -> TaskBuilder<'a, R, F> {
        let post = with_options!(post, task.options);
        let post = if task.options.is_skipped_by_stop { post.on_stop(OnStop::Skip) } else { post };
        match task.when {
            When::Now => post,
            When::Delay(delay) => post.delay(delay),
            When::Ahead(ahead) => post.at(self.clock.now() + ahead),
            When::Overdue(back) => post.at(self.clock.now() - back),
            When::AtFront => unreachable!("only a message goes to the front"),
        }
    }

    pub(super) fn post_task(&self, job: Job, group: Option<Name>) -> Result<(), PostError> {
        let (task, group) = (Arc::clone(&job.task), group.map(|name| home().group(name)));
        if is_local(&task) {
            let home = home();
            let post = self.prepare(&task, home.runner.task(|| job.run()));
            match group {
                Some(group) => post.post_in(&group)?,
                None if task.cancelable => {
                    home.keep(task.id, LocalHandle::Task(post.post_cancelable()?));
                }
                None => post.post()?,
            }
        } else {
            let runner = self.runner_for(&task);
            let post = self.prepare(&task, runner.task(|| job.run()));
            match group {
                Some(group) => post.post_in(&group)?,
                None if task.cancelable => {
                    let handle = post.post_cancelable()?;
                    self.handles.lock().unwrap().insert(task.id, handle);
                }
                None => post.post()?,
            }
        }
        Ok(())
    }

    pub(super) fn post_with_reply(
        &self,
        job: Job,
        reply: Reply,
        group: Option<Name>,
    ) -> Result<(), PostError> {
        let task = Arc::clone(&job.task);
        let worker = reply.from_worker.then(|| Thread::spawn("worker").unwrap());
        let runner = worker.as_ref().map_or_else(|| self.runner_for(&task), Thread::task_runner);
        let mut post = self.prepare(&task, TaskRunner::task(&runner, || job.run()));
        if worker.is_some() && !task.when.is_immediate() {
            // The worker is on real time, and must stop first.
            post = post.delay(Duration::from_secs(3600));
        }
        let post = post.reply(|result| reply.run(fate(result)));
        match group {
            Some(group) => post.post_in(&home().group(group))?,
            None if task.cancelable => {
                home().keep(task.id, LocalHandle::Reply(post.post_cancelable()?));
            }
            None => post.post()?,
        }
        // The reply tells of the task's panic.
        let _ = worker.map(Thread::stop);
        Ok(())
    }

    pub(super) fn spawn_future(&self, script: Script) -> Option<Box<dyn JoinHandle>> {
        let task = Arc::clone(script.callback.task());
        let is_plain = task.options == Default::default() && task.when == When::Now;
        let handle = match (is_local(&task), is_plain) {
            (true, true) => home().runner.spawn_local(script),
            (true, false) => self.prepare(&task, home().runner.task(|| script)).spawn_local(),
            (false, true) => self.runner().spawn(script),
            (false, false) => self.prepare(&task, self.runner_for(&task).task(|| script)).spawn(),
        };
        is_accepted(&handle).then(|| Box::new(handle.unwrap()) as _)
    }

    pub(super) fn ask_handle(
        &self,
        task: TaskId,
        shared: fn(&TaskHandle) -> bool,
        local: fn(&LocalTaskHandle) -> bool,
        reply: fn(&ReplyHandle) -> bool,
    ) -> bool {
        let handle = self.handles.lock().unwrap().get(&task).cloned();
        let local_handle = || home().handles.borrow().get(&task).cloned();
        match is_home().then(local_handle).flatten() {
            Some(LocalHandle::Task(handle)) => local(&handle),
            Some(LocalHandle::Reply(handle)) => reply(&handle),
            None => handle.as_ref().is_some_and(shared),
        }
    }
}
