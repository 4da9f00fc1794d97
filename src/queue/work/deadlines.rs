//! Deadlines in exact order: a timer wheel whose buckets are heaps.
//!
//! One large heap misses the cache at every level. A wheel alone rounds its deadlines. Here the
//! wheel only splits the entries into small heaps, so it changes the speed and never the order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;

use crate::collections::Key;
use crate::time::Time;

/// Orders by time, then by generation, which is the order of posting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Deadline {
    pub(super) time: Time,
    pub(super) key: Key,
}

type Heap = BinaryHeap<Reverse<Deadline>>;

/// A heap of this size is fast enough as it is.
const SMALL: usize = 64;
/// A bucket on the lowest level spans 16 µs.
const TICK_BITS: u32 = 14;
const LEVEL_BITS: u32 = 6;
const BUCKETS: usize = 1 << LEVEL_BITS;
const LEVELS: usize = (u64::BITS - TICK_BITS).div_ceil(LEVEL_BITS) as usize;

#[derive(Default)]
pub(super) struct Deadlines {
    /// All that most loops ever use. It keeps its memory.
    few: Heap,
    /// Exists only while it has entries.
    wheel: Option<Box<Wheel>>,
}

impl Deadlines {
    pub(super) fn len(&self) -> usize {
        self.few.len() + self.wheel.as_ref().map_or(0, |wheel| wheel.len)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, deadline: Deadline) {
        match &mut self.wheel {
            None if self.few.len() < SMALL * 4 => self.few.push(Reverse(deadline)),
            wheel => wheel.get_or_insert_with(|| Wheel::holding(&mut self.few)).push(deadline),
        }
    }

    #[inline]
    pub(super) fn first(&self) -> Option<Deadline> {
        let heap = self.wheel.as_ref().map_or(&self.few, |wheel| &wheel.buckets[wheel.first()]);
        heap.peek().map(|first| first.0)
    }

    /// `now` only tells the wheel how far it may turn.
    #[inline]
    pub(super) fn remove_first(&mut self, now: Time) {
        match &mut self.wheel {
            None => drop(self.few.pop()),
            Some(wheel) if wheel.len == 1 => self.wheel = None,
            Some(wheel) => wheel.remove_first(now),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Deadline> {
        let buckets = self.wheel.iter().flat_map(|wheel| &wheel.buckets);
        buckets.chain([&self.few]).flatten().map(|entry| entry.0)
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(Key) -> bool) {
        self.few.retain(|entry| keep(entry.0.key));
        self.wheel.take_if(|wheel| wheel.retain(keep) == 0);
    }
}

/// An entry's level is the highest digit in which its tick differs from `base`, and that digit
/// picks the bucket. So every entry of one bucket comes before every entry of the next.
struct Wheel {
    buckets: [Heap; LEVELS * BUCKETS],
    occupied: [u64; LEVELS],
    /// Never ahead of the clock. Overdue entries count as being on it.
    base: u64,
    len: usize,
}

impl Wheel {
    #[cold]
    fn holding(entries: &mut Heap) -> Box<Self> {
        let buckets = [const { Heap::new() }; LEVELS * BUCKETS];
        let base = Time::START.0 >> TICK_BITS;
        let mut wheel = Box::new(Self { buckets, occupied: [0; LEVELS], base, len: 0 });
        entries.drain().for_each(|entry| wheel.push(entry.0));
        wheel
    }

    #[inline]
    fn push(&mut self, deadline: Deadline) {
        let tick = self.base.max(deadline.time.0 >> TICK_BITS);
        let level = ((tick ^ self.base) | 1).ilog2() / LEVEL_BITS;
        let digit = (tick >> (level * LEVEL_BITS)) as usize % BUCKETS;
        self.buckets[level as usize * BUCKETS + digit].push(Reverse(deadline));
        self.occupied[level as usize] |= 1 << digit;
        self.len += 1;
    }

    /// The index of the first bucket with entries.
    #[inline]
    fn first(&self) -> usize {
        let level = self.occupied.iter().position(|&digits| digits != 0).expect("it has entries");
        level * BUCKETS + self.occupied[level].trailing_zeros() as usize
    }

    #[inline]
    fn remove_first(&mut self, now: Time) {
        let index = self.first();
        let bucket = &mut self.buckets[index];
        let Some(Reverse(removed)) = bucket.pop() else { return };
        self.len -= 1;
        if bucket.is_empty() {
            self.take_bucket(index);
        } else if index >= BUCKETS && bucket.len() > SMALL && removed.time <= now {
            self.turn_to(removed.time, index);
        }
    }

    /// Spreads the first bucket, whose span `time` is in, over the levels below it.
    fn turn_to(&mut self, time: Time, index: usize) {
        self.base = time.0 >> TICK_BITS;
        let entries = self.take_bucket(index);
        self.len -= entries.len();
        entries.into_iter().for_each(|entry| self.push(entry.0));
    }

    fn take_bucket(&mut self, index: usize) -> Heap {
        self.occupied[index / BUCKETS] &= !(1 << (index % BUCKETS));
        mem::take(&mut self.buckets[index])
    }

    /// Returns how many entries remain.
    fn retain(&mut self, mut keep: impl FnMut(Key) -> bool) -> usize {
        self.len = 0;
        for index in 0..self.buckets.len() {
            let bucket = &mut self.buckets[index];
            bucket.retain(|entry| keep(entry.0.key));
            bucket.shrink_to(bucket.len() * 4);
            self.len += bucket.len();
            if bucket.is_empty() {
                self.take_bucket(index);
            }
        }
        self.len
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::collections::Table;

    /// Deadlines from nanoseconds to years away, and overdue, in clusters that fill buckets.
    #[test]
    fn deadlines_come_out_in_order_at_every_scale() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut deadlines, mut sorted) = (Deadlines::default(), BTreeSet::new());
            let (mut keys, mut now) = (Table::default(), Time::START);
            for round in 0..40 {
                let span = 1 << random.u32(0..56);
                for number in 0..random.u64(0..400) {
                    let time = Time(now.0 - span / 8 + random.u64(0..span));
                    let deadline = Deadline { time, key: keys.insert(round * 400 + number, ()) };
                    deadlines.push(deadline);
                    sorted.insert(deadline);
                }
                if round % 16 == 15 {
                    deadlines.retain(|key| key.generation % 3 != 0);
                    sorted.retain(|deadline| deadline.key.generation % 3 != 0);
                }
                for _ in 0..random.usize(0..=sorted.len().min(500)) {
                    let first = sorted.pop_first();
                    assert_eq!(deadlines.first(), first, "seed {seed}");
                    // A cancelled deadline is removed before its time.
                    now = first.filter(|_| random.bool()).map_or(now, |first| now.max(first.time));
                    deadlines.remove_first(now);
                }
                assert_eq!(deadlines.len(), sorted.len(), "seed {seed}");
            }
        }
    }

    #[test]
    fn a_crowd_is_split_into_small_heaps_as_the_clock_reaches_it() {
        let (mut deadlines, mut keys) = (Deadlines::default(), Table::default());
        for number in 0..20_000 {
            let time = Time(Time::START.0 + 1_000_000_000 + number * 1_000);
            deadlines.push(Deadline { time, key: keys.insert(number, ()) });
        }
        let mut taken_from_large_heaps = 0;
        while let (Some(first), Some(wheel)) = (deadlines.first(), &deadlines.wheel) {
            taken_from_large_heaps += usize::from(wheel.buckets[wheel.first()].len() > SMALL + 1);
            deadlines.remove_first(first.time);
        }
        assert!(taken_from_large_heaps < 200, "{taken_from_large_heaps}");
    }
}
