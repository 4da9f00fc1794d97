//! Handlers and channels. A channel is a handler with a capacity, whose messages have no options.

use std::sync::Arc;

use super::Model;
use super::queue::{Entry, Queue, Work};
use crate::program::{Filter, Options, TaskId, When};
use crate::scheduler::{Channel, Handler};
use crate::trace::Sent;
use crate::world::{Callback, Job, Lent};

pub struct Message {
    job: Job,
    key: Option<u64>,
    /// An immediate send with the same key and options no longer replaces it.
    is_final: bool,
    /// What its callback is given, if it is a handler's.
    lent: Option<Address>,
}

/// A handler that does not count as a handle, like the one that is lent to the callback.
#[derive(Clone)]
struct Address {
    model: Model,
    id: TaskId,
    passes_barriers: bool,
    /// `None` for a handler.
    capacity: Option<usize>,
}

#[derive(Default)]
pub struct Handles {
    count: usize,
    /// A channel's callback outlives its last sender until the release has had its turn.
    awaits_release: bool,
}

pub struct Mailbox {
    address: Address,
    is_handle: bool,
}

fn message_for(entry: &Entry, id: TaskId) -> Option<&Message> {
    match &entry.work {
        Work::Message(message) if entry.target == Some(id) => Some(message),
        _ => None,
    }
}

fn has_key(entry: &Entry, id: TaskId, key: u64) -> bool {
    message_for(entry, id).is_some_and(|message| message.key == Some(key))
}

fn is_replaceable(entry: &Entry, id: TaskId, key: u64) -> bool {
    message_for(entry, id).is_some_and(|message| message.key == Some(key) && !message.is_final)
}

fn is_remembered_place(entry: &Entry, id: TaskId, key: u64) -> bool {
    entry.target == Some(id) && matches!(entry.work, Work::RememberedPlace(of) if of == key)
}

/// Removes the messages that match, oldest first. A remembered place goes with its message.
fn remove(queue: &mut Queue, id: TaskId, matches: impl Fn(&Message) -> bool) -> Vec<Job> {
    let mut jobs = Vec::new();
    for work in queue.remove(|entry| message_for(entry, id).is_some_and(&matches)) {
        let Work::Message(Message { job, key, is_final, .. }) = work else { unreachable!() };
        if let Some(key) = key.filter(|_| !is_final) {
            queue.remove(|entry| is_remembered_place(entry, id, key));
        }
        jobs.push(job);
    }
    jobs
}

/// Takes out the messages that a keyed send replaces.
fn replace(queue: &mut Queue, id: TaskId, key: u64, options: Options, when: When) -> Vec<Job> {
    let is_alike = |entry: &Entry| {
        entry.options == options
            && message_for(entry, id).is_some_and(|message| message.job.task.when.is_immediate())
    };
    if !when.is_immediate() || !queue.waiting.iter().filter(|e| has_key(e, id, key)).all(is_alike) {
        return remove(queue, id, |message| message.key == Some(key));
    }
    let is_first = !queue.waiting.iter().any(|entry| is_remembered_place(entry, id, key));
    let Some(entry) = queue.waiting.iter_mut().find(|entry| is_replaceable(entry, id, key)) else {
        return Vec::new();
    };
    let left = if is_first { Work::RememberedPlace(key) } else { Work::Nothing };
    let Work::Message(old) = std::mem::replace(&mut entry.work, left) else { unreachable!() };
    vec![old.job]
}

pub fn make_final(queue: &mut Queue, id: TaskId, key: u64) {
    let newest = queue.waiting.iter_mut().find(|entry| is_replaceable(entry, id, key));
    let Some(Entry { work: Work::Message(message), .. }) = newest else {
        panic!("a remembered place has outlived its message");
    };
    message.is_final = true;
}

pub fn deliver(model: &Model, id: TaskId, message: Message) {
    let handler = message.lent.map(|address| Mailbox { address, is_handle: false });
    let lent = handler.as_ref().map_or(Lent::Nothing, |handler| Lent::Handler(handler));
    model.with_callback(id, |callback| callback.deliver(message.job, lent));
    release_if_done(model, id);
}

pub fn release(model: &Model, id: TaskId) {
    model.state().mailboxes.get_mut(&id).unwrap().awaits_release = false;
    release_if_done(model, id);
}

fn release_if_done(model: &Model, id: TaskId) {
    let state = model.state();
    let has_messages = || state.queue.waiting.iter().any(|entry| message_for(entry, id).is_some());
    if matches!(state.mailboxes[&id], Handles { count: 0, awaits_release: false })
        && !has_messages()
    {
        drop(state);
        model.drop_callback(id);
    }
}

impl Mailbox {
    pub fn new(model: &Model, callback: Callback, capacity: Option<usize>) -> Self {
        let passes_barriers = callback.task().options.passes_barriers;
        let id = model.register(callback);
        Self::new_handle(Address { model: model.clone(), id, passes_barriers, capacity })
    }

    fn new_handle(address: Address) -> Self {
        address.model.state().mailboxes.entry(address.id).or_default().count += 1;
        Self { address, is_handle: true }
    }

    fn count(&self, matches: impl Fn(&Message) -> bool) -> usize {
        let Address { model, id, .. } = &self.address;
        let waiting = &model.state().queue.waiting;
        waiting.iter().filter(|entry| message_for(entry, *id).is_some_and(&matches)).count()
    }

    fn take(&self, matches: impl Fn(&Message) -> bool) -> Vec<Job> {
        remove(&mut self.address.model.state().queue, self.address.id, matches)
    }
}

impl Handler for Mailbox {
    fn send(&self, job: Job, key: Option<u64>) -> bool {
        let Address { ref model, id, passes_barriers, .. } = self.address;
        let (mut options, when) = (job.task.options, job.task.when);
        options.passes_barriers |= passes_barriers;
        let mut state = model.state();
        if state.queue.is_closed {
            return false;
        }
        let replaced = key.map(|key| replace(&mut state.queue, id, key, options, when));
        let message = Message { job, key, is_final: false, lent: Some(self.address.clone()) };
        state.queue.push(Work::Message(message), Some(id), options, when);
        drop(state);
        drop(replaced);
        true
    }

    fn contains(&self, filter: Filter) -> bool {
        self.count(|message| filter.matches(&message.job.task)) > 0
    }

    fn remove(&self, filter: Filter) -> usize {
        self.take(|message| filter.matches(&message.job.task)).len()
    }

    fn contains_key(&self, key: u64) -> bool {
        self.count(|message| message.key == Some(key)) > 0
    }

    fn remove_key(&self, key: u64) -> Option<Job> {
        self.take(|message| message.key == Some(key)).pop()
    }

    fn clone_handle(&self) -> Arc<dyn Handler> {
        Arc::new(Self::new_handle(self.address.clone()))
    }
}

impl Channel for Mailbox {
    fn send(&self, job: Job) -> Sent {
        let Address { ref model, id, capacity, .. } = self.address;
        if model.state().queue.is_closed {
            return Sent::Closed;
        } else if Some(self.count(|_| true)) == capacity {
            return Sent::Full;
        }
        let message = Message { job, key: None, is_final: false, lent: None };
        model.state().queue.push(Work::Message(message), Some(id), Options::default(), When::Now);
        Sent::Accepted
    }

    fn clone_handle(&self) -> Arc<dyn Channel> {
        Arc::new(Self::new_handle(self.address.clone()))
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        if self.is_handle {
            let (mut state, id) = (self.address.model.state(), self.address.id);
            let handles = state.mailboxes.get_mut(&id).unwrap();
            handles.count -= 1;
            if handles.count == 0 {
                handles.awaits_release = self.address.capacity.is_some();
                // Only a handler's release waits for the callback to return.
                let target = (!handles.awaits_release).then_some(id);
                state.queue.push_unless_closed(
                    Work::ReleaseMailbox(id),
                    target,
                    Options::default(),
                );
            }
        }
    }
}
