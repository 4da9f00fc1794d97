//! Spawned futures, their wakers, and `sleep`.

use std::collections::{HashMap, HashSet};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use super::Model;
use super::queue::{Entry, Time, Work};
use crate::program::{Name, Options, Panics, TaskId};
use crate::scheduler::{self, JoinHandle};
use crate::trace::Fate;
use crate::world::Script;

#[derive(Default)]
pub struct Futures {
    /// The unfinished ones, except while they are polled.
    pub scripts: HashMap<TaskId, Script>,
    cancelled: HashSet<TaskId>,
    fates: HashMap<TaskId, Fate>,
    sleeps_made: usize,
}

/// Both the waker and the join handle.
struct Handle {
    model: Model,
    id: TaskId,
    options: Options,
    panics_when_dropped: bool,
}

impl Handle {
    fn new(model: &Model, script: &Script) -> Self {
        let task = script.callback.task();
        let panics_when_dropped = task.panics == Some(Panics::InDestructor);
        Self { model: model.clone(), id: task.id, options: task.options, panics_when_dropped }
    }

    fn post_poll(&self) {
        let mut state = self.model.state();
        let is_waiting = state.queue.waiting.iter().any(|entry| is_poll_of(entry, self.id));
        let has_ended = state.futures.fates.contains_key(&self.id);
        if !is_waiting {
            let work = if has_ended { Work::Nothing } else { Work::Poll };
            state.queue.push_unless_closed(work, Some(self.id), self.options);
        }
    }
}

fn is_poll_of(entry: &Entry, id: TaskId) -> bool {
    entry.target == Some(id) && matches!(entry.work, Work::Poll)
}

pub fn spawn(model: &Model, script: Script) -> Option<Box<dyn JoinHandle>> {
    let (handle, mut state) = (Handle::new(model, &script), model.state());
    if state.queue.refuses(handle.options) {
        return None;
    }
    state.queue.push(Work::Poll, Some(handle.id), handle.options, script.callback.task().when);
    state.futures.scripts.insert(handle.id, script);
    Some(Box::new(handle))
}

pub fn poll(model: &Model, id: TaskId) {
    let mut script = model.state().futures.scripts.remove(&id).unwrap();
    let fate = if model.state().futures.cancelled.contains(&id) {
        Fate::Dropped
    } else {
        model.state().idle.note_work();
        let waker = Waker::from(Arc::new(Handle::new(model, &script)));
        match model.guard(|| Pin::new(&mut script).poll(&mut Context::from_waker(&waker))) {
            Some(Poll::Pending) => return drop(model.state().futures.scripts.insert(id, script)),
            Some(Poll::Ready(())) => Fate::Finished,
            None => Fate::Panicked,
        }
    };
    model.state().futures.fates.insert(id, fate);
    model.state().queue.remove(|entry| is_poll_of(entry, id));
}

/// Drops some futures of a closed sequence, in any order.
pub fn drop_those_of(model: &Model, sequence: Name, is_chosen: impl Fn(&Script) -> bool) {
    let mut state = model.state();
    let Futures { scripts, fates, .. } = &mut state.futures;
    let is_dropped = |_: &TaskId, script: &mut Script| {
        script.callback.task().options.sequence == Some(sequence) && is_chosen(script)
    };
    let dropped: Vec<_> = scripts.extract_if(is_dropped).collect();
    fates.extend(dropped.iter().map(|(id, _)| (*id, Fate::Dropped)));
    if dropped.len() > 1 && dropped.iter().any(|(_, script)| script.has_begun()) {
        state.queue.mark_unspecified();
    }
    drop(state);
    drop(dropped);
}

impl Wake for Handle {
    fn wake(self: Arc<Self>) {
        self.post_poll();
    }
}

impl JoinHandle for Handle {
    fn result(&mut self) -> Option<Fate> {
        let mut state = self.model.state();
        let fate = state.futures.fates.get(&self.id).copied();
        if fate == Some(Fate::Finished) && self.panics_when_dropped {
            state.queue.mark_unspecified();
        }
        fate
    }

    fn cancel(self: Box<Self>) {
        self.model.state().futures.cancelled.insert(self.id);
        self.post_poll();
    }
}

struct Sleep {
    model: Model,
    number: usize,
    deadline: Time,
    was_polled: bool,
}

pub fn sleep(model: &Model, delay: Duration) -> scheduler::Sleep {
    let mut state = model.state();
    state.futures.sleeps_made += 1;
    let (number, deadline) = (state.futures.sleeps_made, state.queue.after(delay));
    Box::pin(Sleep { model: model.clone(), number, deadline, was_polled: false })
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let was_polled = std::mem::replace(&mut self.was_polled, true);
        let queue = &mut self.model.state().queue;
        if !was_polled {
            let (_, Options { priority, passes_barriers, .. }) = *queue.stack.last().unwrap();
            let options = Options { priority, passes_barriers, ..Options::default() };
            let alarm = Work::Alarm(self.number, context.waker().clone());
            queue.arm(alarm, None, options, self.deadline);
        }
        if was_polled && self.deadline <= queue.now { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        let is_own = |entry: &Entry| matches!(entry.work, Work::Alarm(of, _) if of == self.number);
        self.model.state().queue.remove(is_own);
    }
}
