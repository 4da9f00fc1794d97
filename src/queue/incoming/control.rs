//! What other threads tell a loop besides posting: quits, barriers, changes to sequences, and stops.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;

use slab::Slab;

use super::{IncomingQueue, News};
use crate::sequence::SequenceState;
use crate::task::{Flag, Header, Origin, Place};
use crate::time::Time;

/// What becomes of the accepted tasks when a loop closes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Shutdown {
    RunAccepted,
    DropAccepted,
}

impl Shutdown {
    pub(crate) fn drops(self, header: Header) -> bool {
        self == Self::DropAccepted || header.is(Flag::SkippedByStop)
    }
}

/// A quit or a barrier, as a point in the order. Delayed tasks that were due at `time` are before it.
#[derive(Clone, Copy)]
pub(in crate::queue) struct Cut {
    pub(in crate::queue) place: Place,
    pub(in crate::queue) time: Time,
}

/// Quits, barriers and stops. They are rare and are not posts, so a mutex will do.
pub(in crate::queue) struct Control {
    /// Those that the loop has not seen yet.
    pub(in crate::queue) cuts: Vec<Cut>,
    /// The places of the barriers that are up.
    pub(in crate::queue) barriers: BTreeSet<Place>,
    /// Sequences whose pause, barriers or priority have changed since the loop last looked.
    pub(in crate::queue) changed_sequences: Vec<Arc<SequenceState>>,
    /// Where the guards that defer a stop were made.
    stop_guards: Slab<Origin>,
    /// The loop closes as soon as there is no such guard.
    is_stop_requested: bool,
    /// How the loop is to stop, and when it was first told to.
    pub(in crate::queue) shutdown: Option<(Shutdown, Time)>,
    open: Option<crossbeam_channel::Sender<Infallible>>,
}

impl Control {
    pub(super) fn new(open: crossbeam_channel::Sender<Infallible>) -> Self {
        Self {
            cuts: Vec::new(),
            barriers: BTreeSet::new(),
            changed_sequences: Vec::new(),
            stop_guards: Slab::new(),
            is_stop_requested: false,
            shutdown: None,
            open: Some(open),
        }
    }
}

impl IncomingQueue {
    /// Cuts the order. `mark` is given the cut's place before the loop can learn of the cut.
    pub(crate) fn cut(&self, mark: impl FnOnce(Place)) {
        self.change(|control| mark(self.add_cut(control)));
    }

    /// Returns the place from which tasks are held.
    pub(crate) fn raise_barrier(&self) -> Place {
        self.change(|control| {
            let place = self.add_cut(control);
            control.barriers.insert(place);
            place
        })
    }

    pub(crate) fn lift_barrier(&self, place: Place) {
        self.change(|control| control.barriers.remove(&place));
    }

    /// Has the loop look at the settings of `sequence` again, once `change` has changed them. That
    /// is given a cut's place, for a barrier.
    pub(crate) fn change_sequence<R>(
        &self,
        sequence: &Arc<SequenceState>,
        change: impl FnOnce(Place) -> R,
    ) -> R {
        self.change(|control| {
            let is_known =
                control.changed_sequences.last().is_some_and(|it| Arc::ptr_eq(it, sequence));
            if control.shutdown.is_none() && !is_known {
                control.changed_sequences.push(Arc::clone(sequence));
            }
            change(self.add_cut(control))
        })
    }

    /// Returns the guard's key, or `None` if a stop has been asked for.
    pub(crate) fn add_stop_guard(&self, origin: Origin) -> Option<usize> {
        let mut control = self.control.lock();
        (!control.is_stop_requested && control.shutdown.is_none())
            .then(|| control.stop_guards.insert(origin))
    }

    pub(crate) fn remove_stop_guard(&self, key: usize) {
        self.close_if_unguarded(|control| _ = control.stop_guards.remove(key));
    }

    pub(crate) fn any_stop_guard(&self) -> Option<Origin> {
        self.control.lock().stop_guards.iter().next().map(|(_, origin)| *origin)
    }

    /// Closes the loop once no guard defers that.
    pub(crate) fn request_stop(&self) {
        self.close_if_unguarded(|control| control.is_stop_requested = true);
    }

    fn close_if_unguarded(&self, change: impl FnOnce(&mut Control)) {
        let mut control = self.control.lock();
        change(&mut control);
        if control.is_stop_requested && control.stop_guards.is_empty() {
            drop(control);
            self.close(Shutdown::RunAccepted);
        }
    }

    /// How the loop has been closed, if it has.
    pub(crate) fn shutdown(&self) -> Option<Shutdown> {
        self.wake_state.is_closed().then(|| self.control.lock().shutdown)?.map(|(how, _)| how)
    }

    pub(crate) fn close(&self, how: Shutdown) {
        drop(self.change(|control| {
            self.wake_state.close();
            let (earlier, _) = control.shutdown.get_or_insert_with(|| (how, self.clock.now()));
            *earlier = how.max(*earlier);
            control.open.take()
        }));
    }

    fn change<R>(&self, change: impl FnOnce(&mut Control) -> R) -> R {
        let mut control = self.control.lock();
        // Raised first, so that a loop that sees a later place also comes for this lock.
        self.wake_state.raise(News::CONTROL);
        let result = change(&mut control);
        drop(control);
        self.wake_state.wake();
        result
    }

    fn add_cut(&self, control: &mut Control) -> Place {
        let cut = Cut { place: self.unique_place(), time: self.clock.now() };
        if control.shutdown.is_none() {
            control.cuts.push(cut);
        }
        cut.place
    }
}
