//! What the loop knows about a task, apart from its closure.

use std::panic::Location;

/// Where a task was posted.
pub(crate) type Origin = &'static Location<'static>;

/// A position in a loop's one order. See [`IncomingQueue::unique_place`].
///
/// [`IncomingQueue::unique_place`]: crate::queue::IncomingQueue::unique_place
pub(crate) type Place = u64;

/// How urgent a task is.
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
    /// Whether tasks of this priority run before those of `other`.
    #[inline]
    pub(crate) fn outranks(self, other: Self) -> bool {
        (self as u8) < other as u8
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Flag {
    NonNestable = 1 << 2,
    PassesBarriers = 1 << 3,
    /// A loop needs it in order to recover, so a full backlog does not refuse it.
    Essential = 1 << 4,
    /// Runs before the other tasks of its priority, and before any barrier.
    Front = 1 << 5,
    /// Stays in the task table until it runs, so that a handle can take it back.
    Cancelable = 1 << 6,
    /// Stands for an item of a `CancelableQueue`, which counts both toward the backlog.
    Proxy = 1 << 7,
    /// A pool lets another thread work in its place while it runs.
    MayBlock = 1 << 8,
    /// A stop drops it if it has not started.
    SkippedByStop = 1 << 9,
    /// A pool's stop does not wait for it if it has.
    AbandonedByStop = 1 << 10,
}

const PRIORITY_MASK: u64 = 0b11;
const PLACE_SHIFT: u32 = 11;
const OPTIONS_MASK: u64 = (1 << PLACE_SHIFT) - 1;

/// A task's origin, options and place, in two words. Messages, timers and futures use it too.
#[derive(Clone, Copy, PartialEq)]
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
    pub(crate) fn without(self, flag: Flag) -> Self {
        Self { bits: self.bits & !(flag as u64), ..self }
    }

    #[inline]
    pub(crate) fn with_priority(self, priority: Priority) -> Self {
        Self { bits: self.bits & !PRIORITY_MASK | priority as u64, ..self }
    }

    #[inline]
    pub(crate) fn with_place(self, place: Place) -> Self {
        Self { bits: self.bits & OPTIONS_MASK | place << PLACE_SHIFT, ..self }
    }

    /// Whether the two tasks may run under the same conditions, so that neither can overtake the
    /// other.
    #[inline]
    pub(crate) fn has_same_options(self, other: Self) -> bool {
        self.conditions() == other.conditions()
    }

    /// The options that decide when the task may run, as one number.
    #[inline]
    pub(crate) fn conditions(self) -> u64 {
        const FLAGS: u64 =
            Flag::NonNestable as u64 | Flag::PassesBarriers as u64 | Flag::Front as u64;
        self.bits & (PRIORITY_MASK | FLAGS)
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
    pub(crate) fn place(self) -> Place {
        self.bits >> PLACE_SHIFT
    }
}
