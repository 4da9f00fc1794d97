//! A map for keys that arrive in increasing order, or nearly so.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::backlog::{Backlog, Meter};

/// A sorted deque, in which a removed value leaves a gap until the gaps outnumber the values.
///
/// Unlike a `BTreeMap` it allocates nothing in a steady state, and unlike a `HashMap` it keeps
/// values that are used one after another next to each other.
pub(crate) struct IdMap<T> {
    entries: VecDeque<(u64, Option<T>)>,
    len: usize,
    /// What one value counts toward the backlog.
    bytes_each: usize,
    meter: Meter,
}

impl<T> IdMap<T> {
    /// It keeps this much room however few values it has.
    const MIN_CAPACITY: usize = 32 * 1024 / size_of::<(u64, Option<T>)>();

    /// `extra_bytes` is what each value causes to be allocated elsewhere.
    pub(crate) fn new(backlog: &Arc<Backlog>, extra_bytes: usize) -> Self {
        // Half as much again allows for gaps and spare capacity.
        let bytes_each = size_of::<(u64, Option<T>)>() * 3 / 2 + extra_bytes;
        Self { entries: VecDeque::new(), len: 0, bytes_each, meter: Meter::new(backlog) }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// `id` was never inserted before.
    #[inline]
    pub(crate) fn insert(&mut self, id: u64, value: T) {
        self.len += 1;
        self.meter.add(self.bytes_each);
        if self.entries.back().is_none_or(|last| last.0 < id) {
            self.entries.push_back((id, Some(value)));
        } else {
            self.entries.insert(self.position(id), (id, Some(value)));
        }
    }

    /// Where `id` is, or where it belongs.
    #[inline]
    fn position(&self, id: u64) -> usize {
        // Unless ids are missing in between, the distance from either end tells.
        let from_front = self.entries.front().map_or(0, |first| id.wrapping_sub(first.0));
        let from_back = self.entries.back().map_or(0, |last| last.0.wrapping_sub(id));
        [from_front as usize, self.entries.len().wrapping_sub(from_back as usize).wrapping_sub(1)]
            .into_iter()
            .find(|&guess| self.entries.get(guess).is_some_and(|entry| entry.0 == id))
            .unwrap_or_else(|| self.entries.partition_point(|entry| entry.0 < id))
    }

    #[inline]
    fn entry(&mut self, id: u64) -> Option<&mut Option<T>> {
        let position = self.position(id);
        self.entries.get_mut(position).filter(|entry| entry.0 == id).map(|entry| &mut entry.1)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: u64) -> Option<&mut T> {
        self.entry(id)?.as_mut()
    }

    #[inline]
    pub(crate) fn remove(&mut self, id: u64) -> Option<T> {
        let value = self.entry(id)?.take()?;
        self.len -= 1;
        self.meter.remove(self.bytes_each);
        while self.entries.front().is_some_and(|first| first.1.is_none()) {
            self.entries.pop_front();
        }
        if self.entries.len() > 2 * self.len + 16 {
            self.entries.retain(|entry| entry.1.is_some());
        }
        if self.entries.capacity() > 4 * self.entries.len() + Self::MIN_CAPACITY {
            self.entries.shrink_to(2 * self.entries.len());
        }
        Some(value)
    }

    /// The values whose ids are at least `first`, in order.
    pub(crate) fn iter_from(&mut self, first: u64) -> impl Iterator<Item = (u64, &mut T)> {
        let entries = self.entries.range_mut(self.position(first)..);
        entries.filter_map(|(id, value)| Some((*id, value.as_mut()?)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_holds_what_a_set_would_whatever_the_order_of_ids() {
        let (backlog, mut random) = (Backlog::new(usize::MAX), fastrand::Rng::with_seed(0));
        let (mut map, mut set) = (IdMap::new(&backlog, 0), BTreeSet::new());
        for round in 0..100 {
            let mut ids: Vec<u64> = (round * 300..(round + 1) * 300).collect();
            ids.chunks_mut(random.usize(1..5)).for_each(|few| random.shuffle(few));
            ids.iter().for_each(|&id| map.insert(id, id));
            set.extend(ids);
            for _ in 0..random.usize(..3_000) {
                let id = random.u64(round.saturating_sub(3) * 300..(round + 2) * 300);
                assert_eq!(map.remove(id), set.take(&id));
            }
            let first = random.u64(..(round + 2) * 300);
            assert!(map.iter_from(first).map(|(_, id)| *id).eq(set.range(first..).copied()));
            assert!(map.entries.len() <= 2 * set.len() + 16);
        }
    }
}
