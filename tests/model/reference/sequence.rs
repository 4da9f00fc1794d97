//! Sequences on the loop. Their tasks wait in the one order, which asks here what holds them back.

use std::collections::{HashMap, HashSet};

use message_loop::Priority;

use super::queue::{Place, Work};
use super::{Model, future, posts};
use crate::program::{Name, Options, SequenceStep};

#[derive(Default)]
pub struct Sequence {
    pauses: HashSet<Name>,
    barriers: HashMap<Name, Place>,
    pub priority: Priority,
    pub is_closed: bool,
}

impl Sequence {
    pub fn holds(&self, options: Options, place: Place) -> bool {
        !self.pauses.is_empty()
            || !options.passes_barriers && self.barriers.values().any(|barrier| place > *barrier)
    }
}

pub fn change(model: &Model, name: Name, step: SequenceStep) {
    if step == SequenceStep::Close {
        return close(model, name);
    }
    let mut state = model.state();
    state.idle.note_bookkeeping();
    let (place, queue) = (state.queue.cut(), &mut state.queue);
    let sequence = queue.sequences.entry(name).or_default();
    match step {
        SequenceStep::Pause(guard) => _ = sequence.pauses.insert(guard),
        SequenceStep::Resume(guard) => _ = sequence.pauses.remove(&guard),
        SequenceStep::Raise(barrier) => _ = sequence.barriers.insert(barrier, place),
        SequenceStep::Lift(barrier) => _ = sequence.barriers.remove(&barrier),
        SequenceStep::SetPriority(priority) if priority != sequence.priority => {
            sequence.priority = priority;
            if queue.fell_due_with_others(name) {
                queue.mark_unspecified();
            }
        }
        SequenceStep::SetPriority(_) | SequenceStep::Close => {}
    }
}

fn close(model: &Model, name: Name) {
    let mut state = model.state();
    if std::mem::replace(&mut state.queue.sequences.entry(name).or_default().is_closed, true) {
        return;
    }
    let waiting = state.queue.remove(|entry| entry.options.sequence == Some(name));
    posts::reply_to_dropped(&mut state, &waiting);
    drop(state);
    drop(waiting);
    future::drop_those_of(model, name, |script| !script.has_begun());
    // The others go as soon as no task is running.
    let options = Options {
        priority: Priority::High,
        non_nestable: true,
        passes_barriers: true,
        ..Options::default()
    };
    model.state().queue.push_unless_closed(Work::DropFutures(name), None, options);
}
