//! A sequence on the real loop, with its guards.

use std::collections::HashMap;

use message_loop::{Barrier, PauseGuard, Sequence, TaskRunner};

use super::Real;
use crate::program::{Name, SequenceStep, Task};

#[derive(Default)]
pub struct Sequences {
    all: HashMap<Name, Sequence>,
    pauses: HashMap<(Name, Name), PauseGuard>,
    barriers: HashMap<(Name, Name), Barrier>,
}

impl Real {
    fn sequence(&self, name: Name) -> Sequence {
        let all = &mut self.sequences.lock().unwrap().all;
        all.entry(name).or_insert_with(|| self.runner().sequence()).clone()
    }

    pub(super) fn runner_for(&self, task: &Task) -> TaskRunner {
        let sequence = task.options.sequence;
        sequence.map_or_else(|| self.runner().clone(), |name| self.sequence(name).task_runner())
    }

    pub(super) fn take_sequence_step(&self, name: Name, step: SequenceStep) {
        let (sequence, guards) = (self.sequence(name), || self.sequences.lock().unwrap());
        match step {
            SequenceStep::Pause(guard) => {
                _ = guards().pauses.insert((name, guard), sequence.pause())
            }
            SequenceStep::Resume(guard) => _ = guards().pauses.remove(&(name, guard)),
            SequenceStep::Raise(barrier) => {
                guards().barriers.insert((name, barrier), sequence.task_runner().raise_barrier());
            }
            SequenceStep::Lift(barrier) => _ = guards().barriers.remove(&(name, barrier)),
            SequenceStep::SetPriority(priority) => sequence.set_priority(priority),
            SequenceStep::Close => sequence.close(),
        }
    }
}
