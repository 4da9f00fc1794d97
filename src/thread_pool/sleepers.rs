//! Which of a pool's threads are awake, and waking one without a lock.
//!
//! A thread is asleep, **active**, or blocked. An active one that has no job is **searching**. A post
//! wakes nobody while one searches, or while as many are active as the pool has workers.
//!
//! ```text
//! poster:  reserve a slot ──▶ is none searching, and are too few active? then wake a sleeper
//! worker:  cease to search, or to be active ──▶ is a slot reserved? then do as a poster does
//! ```
//!
//! All four steps are `SeqCst`, so one side sees the other.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{PoisonError, RwLock};

use crossbeam_utils::CachePadded;

use crate::sync::{self, AtomicU64, Unparker};

/// What a thread adds to the counts.
#[derive(Clone, Copy)]
#[repr(u64)]
pub(super) enum Role {
    Inactive = 0,
    Working = ACTIVE,
    Searching = ACTIVE + SEARCHING,
}

const ACTIVE: u64 = 1;
const SEARCHING: u64 = 1 << 32;

pub(super) struct Sleepers {
    /// With the searchers in the upper half, one comparison tells a poster whether to wake anyone.
    counts: CachePadded<AtomicU64>,
    workers: u64,
    /// A bit for each thread that sleeps. The lowest is woken first, so extra threads can time out.
    asleep: Box<[AtomicU64]>,
    /// Only a thread that is starting writes its entry, so one that sleeps is always readable.
    unparkers: Box<[RwLock<Option<Unparker>>]>,
}

impl Sleepers {
    pub(super) fn new(workers: usize, most_threads: usize) -> Self {
        Self {
            counts: AtomicU64::new(0).into(),
            workers: workers as u64,
            asleep: (0..most_threads.div_ceil(64)).map(|_| AtomicU64::new(0)).collect(),
            unparkers: (0..most_threads).map(|_| RwLock::default()).collect(),
        }
    }

    /// Makes the calling thread the one with this index.
    pub(super) fn enroll(&self, index: usize) {
        let thread = sync::current_thread();
        *self.unparkers[index].write().unwrap_or_else(PoisonError::into_inner) = Some(thread);
    }

    #[inline]
    pub(super) fn change_role(&self, from: Role, to: Role) {
        self.counts.fetch_add((to as u64).wrapping_sub(from as u64), SeqCst);
    }

    pub(super) fn active(&self) -> u64 {
        self.counts.load(SeqCst) % SEARCHING
    }

    pub(super) fn searching(&self) -> u64 {
        self.counts.load(SeqCst) / SEARCHING
    }

    /// That happens when a blocked thread comes back.
    pub(super) fn too_many_are_active(&self) -> bool {
        self.active() > self.workers
    }

    /// Whether a new job needs [`wake_one`](Self::wake_one).
    #[inline]
    pub(super) fn need_waking(&self) -> bool {
        self.counts.load(SeqCst) < self.workers
    }

    /// Wakes a thread to search, if that is still needed and one sleeps.
    pub(super) fn wake_one(&self) {
        // The thread is counted before it wakes, so that a burst of posts wakes only one.
        let count = |counts| (counts < self.workers).then_some(counts + Role::Searching as u64);
        while self.asleep.iter().any(|bits| bits.load(SeqCst) != 0)
            && self.counts.fetch_update(SeqCst, SeqCst, count).is_ok()
        {
            if let Some(index) = self.claim_sleeper() {
                let thread = self.unparkers[index].try_read().ok().and_then(|it| it.clone());
                return thread.iter().for_each(|thread| thread.unpark());
            }
            // A thread that falls asleep just now may rely on that count, so we look again.
            self.change_role(Role::Searching, Role::Inactive);
        }
    }

    fn claim_sleeper(&self) -> Option<usize> {
        self.asleep.iter().enumerate().find_map(|(word, bits)| {
            let without_lowest = |bits: u64| bits.checked_sub(1).map(|less| bits & less);
            let before = bits.fetch_update(SeqCst, SeqCst, without_lowest).ok()?;
            Some(64 * word + before.trailing_zeros() as usize)
        })
    }

    /// The thread must look for jobs once more after this, and then park while it
    /// [is asleep](Self::is_asleep). Whoever wakes it counts it as searching.
    pub(super) fn mark_asleep(&self, index: usize, role: Role) {
        self.asleep[index / 64].fetch_or(1 << (index % 64), SeqCst);
        self.change_role(role, Role::Inactive);
    }

    pub(super) fn is_asleep(&self, index: usize) -> bool {
        self.asleep[index / 64].load(SeqCst) & 1 << (index % 64) != 0
    }

    /// For a sleeper that wants to exit. Returns false if it has just been woken.
    pub(super) fn withdraw(&self, index: usize) -> bool {
        let bit = 1 << (index % 64);
        self.asleep[index / 64].fetch_and(!bit, SeqCst) & bit != 0
    }

    pub(super) fn unpark_all(&self) {
        for thread in &self.unparkers {
            let thread = thread.read().unwrap_or_else(PoisonError::into_inner).clone();
            thread.iter().for_each(|thread| thread.unpark());
        }
    }
}
