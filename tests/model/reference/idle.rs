//! Idle handlers.
//!
//! The library's own bookkeeping may or may not make a handler due. Nearly every program has some,
//! so there the model accepts both, and follows what the real loop did.

use super::{Model, State};
use crate::program::{Options, TaskId};
use crate::scheduler::Subscription;
use crate::trace::Event;
use crate::world::IdleHandler;

#[derive(Default)]
pub struct IdleHandlers {
    pub actual: Vec<Event>,
    /// All that were ever registered, oldest first.
    pub handlers: Vec<Registration>,
    /// The search for the next one to call begins here.
    cursor: usize,
    /// There was a moment when none was due, but the loop was not idle to see it. That may or
    /// may not end the round.
    may_start_over: bool,
}

pub struct Registration {
    id: TaskId,
    /// `None` while it is on the stack, and once it has ended.
    handler: Option<IdleHandler>,
    has_ended: bool,
    due: Due,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    No,
    Maybe,
    Yes,
}

impl IdleHandlers {
    pub fn note_work(&mut self) {
        self.raise_to(Due::Yes);
    }

    pub fn note_bookkeeping(&mut self) {
        self.raise_to(Due::Maybe);
    }

    fn raise_to(&mut self, due: Due) {
        self.may_start_over |= self.handlers.iter().all(|one| one.has_ended || one.due < Due::Yes);
        self.handlers.iter_mut().for_each(|one| one.due = one.due.max(due));
    }

    /// The indices from `start` on, wrapping round.
    fn round_from(&self, start: usize) -> impl Iterator<Item = usize> + use<> {
        (start..self.handlers.len()).chain(0..start)
    }

    /// Chooses the handler to call, where the real loop called `hint`.
    fn choose(&mut self, hint: Option<TaskId>) -> Option<usize> {
        let first_due = |start| {
            self.round_from(start).find(|&index| {
                let Registration { id, handler, due, .. } = &self.handlers[index];
                handler.is_some() && (*due == Due::Yes || *due == Due::Maybe && hint == Some(*id))
            })
        };
        let is_hinted = |index: &usize| hint == Some(self.handlers[*index].id);
        let from_oldest = first_due(0).filter(|index| self.may_start_over && is_hinted(index));
        let chosen = from_oldest.or(first_due(self.cursor));
        // Skipping one that is on the stack counts as its call. Which were skipped is in doubt if
        // the start of the search is.
        let is_in_doubt = self.may_start_over && self.cursor > 0 && chosen.is_some();
        for index in self.round_from(self.cursor) {
            let one = &mut self.handlers[index];
            if !is_in_doubt && Some(index) == chosen {
                break;
            } else if !is_in_doubt {
                one.due = Due::No;
            } else if one.handler.is_none() {
                one.due = one.due.min(Due::Maybe);
            }
        }
        (self.cursor, self.may_start_over) = (chosen.map_or(0, |index| index + 1), false);
        chosen
    }
}

/// Calls one handler, if one is due. No task is ready.
pub fn call_next(model: &Model) -> bool {
    let mut state = model.state();
    let State { idle, queue, .. } = &mut *state;
    if !queue.barriers.is_empty() {
        return false;
    } else if queue.may_hide_bookkeeping() {
        idle.note_bookkeeping();
    }
    let hint = match idle.actual.get(queue.trace.position()) {
        Some(Event::Called(id)) => Some(*id),
        _ => None,
    };
    let Some(index) = idle.choose(hint) else { return false };
    idle.handlers[index].due = Due::No;
    let mut handler = idle.handlers[index].handler.take().unwrap();
    drop(state);

    let mut breaks = false;
    model.on_stack(None, Options::default(), || breaks = handler.call().is_break());
    let registration = &mut model.state().idle.handlers[index];
    registration.has_ended |= breaks;
    if !registration.has_ended {
        registration.handler = Some(handler);
    }
    true
}

struct Guard {
    /// `None` once it is detached.
    model: Option<Model>,
    index: usize,
}

pub fn register(model: &Model, handler: IdleHandler) -> Box<dyn Subscription> {
    let (id, idle) = (handler.callback.task().id, &mut model.state().idle);
    idle.raise_to(Due::No);
    let handler = Some(handler);
    idle.handlers.push(Registration { id, handler, has_ended: false, due: Due::Yes });
    Box::new(Guard { model: Some(model.clone()), index: idle.handlers.len() - 1 })
}

impl Subscription for Guard {
    fn detach(mut self: Box<Self>) {
        self.model = None;
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let Some(model) = &self.model else { return };
        let handler = model.state().idle.handlers.get_mut(self.index).and_then(|registration| {
            registration.has_ended = true;
            registration.handler.take()
        });
        drop(handler);
    }
}
