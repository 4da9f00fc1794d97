//! The watchers of one source, indexed so that no operation has to visit them all.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Interest, Ready};

/// Where a watcher is on its way from an event to its callback.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum State {
    /// For its source to become ready.
    Waiting,
    /// In the reactor's queue.
    Queued,
    /// Its callback is on the stack, or its report awaits a turn. Nothing is re-armed for it.
    Busy,
    Ended,
}

#[derive(Clone, Copy)]
pub(crate) struct Status {
    pub(crate) state: State,
    /// The readiness that the watcher asks for. It is empty while the watcher is paused.
    pub(crate) mask: Ready,
}

/// The watchers that have not ended, by keys that rise in the order in which they were added.
pub(crate) struct WatcherSet<W> {
    all: BTreeMap<u64, W>,
    next_key: u64,
    /// How many are [`State::Queued`].
    queued: usize,
    directions: [Direction; 2],
}

/// The watchers that ask to read, or those that ask to write.
struct Direction {
    mask: Ready,
    /// How many there are, in any state.
    count: usize,
    /// The keys of those that are [`State::Waiting`].
    waiting: BTreeSet<u64>,
}

impl<W: Clone> WatcherSet<W> {
    pub(crate) fn new() -> Self {
        let direction = |interest: Interest| Direction {
            mask: interest.mask(),
            count: 0,
            waiting: BTreeSet::new(),
        };
        let directions = [Interest::Read, Interest::Write].map(direction);
        Self { all: BTreeMap::new(), next_key: 0, queued: 0, directions }
    }

    /// Adds the watcher that `make` builds from its key.
    pub(crate) fn insert(&mut self, status: Status, make: impl FnOnce(u64) -> W) -> W {
        let (key, watcher) = (self.next_key, make(self.next_key));
        self.next_key += 1;
        self.all.insert(key, watcher.clone());
        self.index(key, status);
        watcher
    }

    /// Records a watcher's change of status. One that ends is removed.
    pub(crate) fn update(&mut self, key: u64, old: Status, new: Status) {
        self.unindex(key, old);
        if new.state == State::Ended {
            self.all.remove(&key);
        } else {
            self.index(key, new);
        }
    }

    fn index(&mut self, key: u64, Status { state, mask }: Status) {
        self.queued += usize::from(state == State::Queued);
        for direction in self.directions.iter_mut().filter(|it| it.mask.meets(mask)) {
            direction.count += 1;
            if state == State::Waiting {
                direction.waiting.insert(key);
            }
        }
    }

    fn unindex(&mut self, key: u64, Status { state, mask }: Status) {
        self.queued -= usize::from(state == State::Queued);
        for direction in self.directions.iter_mut().filter(|it| it.mask.meets(mask)) {
            direction.count -= 1;
            direction.waiting.remove(&key);
        }
    }

    pub(crate) fn has_queued(&self) -> bool {
        self.queued > 0
    }

    /// All that the watchers ask for.
    pub(crate) fn wanted(&self) -> Ready {
        self.mask_where(|direction| direction.count > 0)
    }

    /// All that the waiting watchers ask for.
    pub(crate) fn awaited(&self) -> Ready {
        self.mask_where(|direction| !direction.waiting.is_empty())
    }

    fn mask_where(&self, test: impl Fn(&Direction) -> bool) -> Ready {
        self.directions.iter().filter(|it| test(it)).fold(Ready::NONE, |mask, it| mask.or(it.mask))
    }

    /// The oldest watcher that is waiting for some part of `ready`.
    pub(crate) fn first_waiting_for(&self, ready: Ready) -> Option<W> {
        let directions = self.directions.iter().filter(|it| it.mask.meets(ready));
        directions.filter_map(|it| it.waiting.first()).min().map(|key| self.all[key].clone())
    }

    pub(crate) fn to_vec(&self) -> Vec<W> {
        self.all.values().cloned().collect()
    }
}
