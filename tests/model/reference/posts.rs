//! Plain tasks, their replies, and the handles and groups that cancel them.

use std::collections::HashMap;

use super::queue::{Entry, Work};
use super::{Model, State};
use crate::program::{Name, Options, Task, TaskId};
use crate::trace::{Fate, catch};
use crate::world::{Job, Reply};

#[derive(Default)]
pub struct Posts {
    /// Those that are still to come, by the id of the task before them.
    pub replies: HashMap<TaskId, Reply>,
    /// Whether each handle is confined to the loop's thread.
    handles: HashMap<TaskId, bool>,
    groups: HashMap<Name, Vec<TaskId>>,
}

pub fn post(model: &Model, job: Job, reply: Option<Reply>, group: Option<Name>) -> bool {
    let mut state = model.state();
    if state.queue.refuses(job.task.options) {
        return false;
    }
    let task = job.task.clone();
    if let Some(group) = group {
        state.posts.groups.entry(group).or_default().push(task.id);
    } else if task.cancelable {
        let is_local =
            reply.is_some() || task.local && task.options.sequence.is_none() && !state.is_elsewhere;
        state.posts.handles.insert(task.id, is_local);
    }
    let goes_to_worker = reply.as_ref().is_some_and(|reply| reply.from_worker);
    state.posts.replies.extend(reply.map(|reply| (task.id, reply)));
    if goes_to_worker {
        drop(state);
        let fate = model.on_another_thread(|| match task.when.is_immediate() {
            true => catch(|| job.run()).map_or(Fate::Panicked, |()| Fate::Finished),
            false => {
                drop(job);
                Fate::Dropped
            }
        });
        send_reply(&mut model.state(), &task, fate);
    } else {
        state.queue.push(Work::Task(job), None, task.options, task.when);
    }
    true
}

pub fn run_task(model: &Model, job: Job) {
    let task = job.task.clone();
    let has_reply = model.state().posts.replies.contains_key(&task.id);
    let fate = model.guard(|| job.run()).map_or(Fate::Panicked, |()| Fate::Finished);
    if has_reply {
        send_reply(&mut model.state(), &task, fate);
    }
}

/// A reply has the priority of its task, and none of its other options.
fn send_reply(state: &mut State, task: &Task, fate: Fate) {
    let is_wanted = state.posts.replies.contains_key(&task.id);
    let work = if is_wanted { Work::Reply(task.id, fate) } else { Work::Nothing };
    let options = Options { priority: task.options.priority, ..Options::default() };
    state.queue.push_unless_closed(work, None, options);
}

pub fn run_reply(model: &Model, task: TaskId, fate: Fate) {
    let reply = model.state().posts.replies.remove(&task);
    reply.expect("a cancel removes the entry too").run(fate);
}

/// For the work that one call drops, in any order.
pub fn reply_to_dropped(state: &mut State, dropped: &[Work]) {
    let mut tasks = Vec::new();
    for work in dropped {
        if let Work::Task(job) = work
            && state.posts.replies.contains_key(&job.task.id)
        {
            tasks.push(&job.task);
        }
    }
    if tasks.len() > 1 {
        state.queue.mark_unspecified();
    }
    tasks.into_iter().for_each(|task| send_reply(state, task, Fate::Dropped));
}

/// Returns whether this thread has a handle for the task.
pub fn ask_handle(state: &mut State, task: TaskId) -> bool {
    let has_handle =
        state.posts.handles.get(&task).is_some_and(|is_local| !(*is_local && state.is_elsewhere));
    // The answer would show when a stop drops a task that it skips.
    let is_skipped = |entry: &Entry| is_task(entry, task) && entry.options.is_skipped_by_stop;
    if has_handle && state.queue.is_closed && state.queue.waiting.iter().any(is_skipped) {
        state.queue.mark_unspecified();
    }
    has_handle
}

fn is_task(entry: &Entry, task: TaskId) -> bool {
    matches!(&entry.work, Work::Task(job) if job.task.id == task)
}

pub fn is_pending(state: &State, task: TaskId) -> bool {
    state.posts.replies.contains_key(&task)
        || state.queue.waiting.iter().rev().any(|entry| is_task(entry, task))
}

pub fn cancel(model: &Model, task: TaskId) -> bool {
    let mut state = model.state();
    let work = state.queue.remove(|entry| is_task(entry, task)).pop();
    let reply = state.posts.replies.remove(&task);
    if reply.is_some() {
        state.queue.remove(|entry| matches!(entry.work, Work::Reply(id, _) if id == task));
        if let Some(Work::Task(job)) = &work {
            send_reply(&mut state, &job.task, Fate::Dropped);
        }
    }
    drop(state);
    work.is_some() || reply.is_some()
}

pub fn drop_group(model: &Model, group: Name) {
    let members = model.state().posts.groups.remove(&group);
    members.into_iter().flatten().for_each(|task| _ = cancel(model, task));
}
