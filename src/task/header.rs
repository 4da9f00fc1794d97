//! What the loop knows about a task, apart from its closure.

use std::panic::Location;

/// Where a task was posted.
pub(crate) type Origin = &'static Location<'static>;

/// How many cuts (barriers, and quits from other threads) came before a task was queued.
pub(crate) type Epoch = u64;

/// Which line a task waits in.
///
/// Priorities are strict: a busy priority starves those below it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Priority {
    /// Runs before every other task, even those the loop has already taken.
    High,
    /// The default.
    #[default]
    Normal,
    /// Runs only when no other task is ready.
    Idle,
}

impl Priority {
    pub(crate) const HIGHEST_FIRST: [Self; 3] = [Self::High, Self::Normal, Self::Idle];
}

#[derive(Clone, Copy)]
pub(crate) enum Flag {
    NonNestable = 1 << 2,
    PassesBarriers = 1 << 3,
    /// A loop needs it in order to recover, so a full backlog does not refuse it.
    Essential = 1 << 4,
    /// Joins its line at the front.
    Front = 1 << 5,
    /// Stays in its slot until it runs, so that a handle can take it back.
    Cancelable = 1 << 6,
    /// Its slot has a ticket in a line, and no deadline.
    Ticketed = 1 << 7,
}

const PRIORITY_MASK: u64 = 0b11;
const EPOCH_SHIFT: u32 = 8;

/// Two words: the origin, then the epoch, the flags and the priority.
#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub(crate) origin: Origin,
    bits: u64,
}

impl Header {
    #[inline]
    #[track_caller]
    pub(crate) fn here() -> Self {
        Self::at(Location::caller())
    }

    #[inline]
    pub(crate) fn at(origin: Origin) -> Self {
        Self { origin, bits: Priority::Normal as u64 }
    }

    #[inline]
    pub(crate) fn with(self, flag: Flag) -> Self {
        Self { bits: self.bits | flag as u64, ..self }
    }

    #[inline]
    pub(crate) fn with_priority(self, priority: Priority) -> Self {
        Self { bits: self.bits & !PRIORITY_MASK | priority as u64, ..self }
    }

    /// Stamps a header as it joins a line, which happens once.
    #[inline]
    pub(crate) fn in_epoch(self, epoch: Epoch) -> Self {
        Self { bits: self.bits | epoch << EPOCH_SHIFT, ..self }
    }

    #[inline]
    pub(crate) fn is(self, flag: Flag) -> bool {
        self.bits & flag as u64 != 0
    }

    #[inline]
    pub(crate) fn priority(self) -> Priority {
        match self.bits & PRIORITY_MASK {
            0 => Priority::High,
            1 => Priority::Normal,
            _ => Priority::Idle,
        }
    }

    #[inline]
    pub(crate) fn epoch(self) -> Epoch {
        self.bits >> EPOCH_SHIFT
    }
}
