//! The items of a loop's [`CancelableQueue`] that were posted to a sequence or a pool.
//!
//! | Posted to | What is here | What its proxy does |
//! |---|---|---|
//! | A sequence on this loop | Every task | Runs it, or waits while the sequence holds it back |
//! | A pool that this loop serves, or a sequence there | Delayed and cancelable tasks | Gives the pool a ticket for it once it is due |
//!
//! Either way the task stays here until it runs, so one kind of handle cancels them all. Each
//! sequence lists its items, so that closing it or changing its priority searches no others.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use super::{CancelableQueue, Item, ItemId, Items, Tag};
use crate::TaskRunner;
use crate::collections::Key;
use crate::queue::{Running, WorkQueue};
use crate::sequence::SequenceState;
use crate::task::Header;
use crate::time::Time;

/// What a proxy is to do.
pub(crate) enum Start<T> {
    Run(T),
    RunIn(Arc<SequenceState>, T),
    HandOver(TaskRunner),
    /// Its sequence has been closed.
    Drop(T),
    /// The item was taken back just now, or waits for its sequence.
    Nothing,
}

impl<T> Item<T> {
    #[inline]
    fn sequence(&self) -> Option<&Arc<SequenceState>> {
        if let Tag::Runner(runner) = &self.tag { runner.as_sequence() } else { None }
    }

    /// False if a pool has a ticket for it.
    #[inline]
    pub(super) fn needs_proxy(&self) -> bool {
        !matches!(&self.tag, Tag::Runner(it) if self.deadline.is_none() && it.is_on_pool())
    }

    #[inline]
    pub(super) fn schedule_of_proxy(&self) -> (Header, Option<Time>) {
        match self.sequence() {
            None => (self.header, self.deadline),
            // Its post raced with the close, and so it must not stay until its deadline.
            Some(sequence) if sequence.is_closed() => (self.header, None),
            Some(sequence) => (sequence.prioritize(self.header), self.deadline),
        }
    }

    fn index_key(&self, id: ItemId) -> (Time, ItemId) {
        (self.deadline.unwrap_or(Time::NEVER), id)
    }

    #[inline]
    pub(super) fn join_sequence(&self, id: ItemId) {
        if let Some(sequence) = self.sequence() {
            sequence.items.lock().insert(self.index_key(id));
        }
    }

    #[inline]
    pub(super) fn leave_sequence(&self, id: ItemId) {
        if let Some(sequence) = self.sequence() {
            let mut items = sequence.items.lock();
            items.remove(&self.index_key(id));
            if items.is_empty() {
                // An emptied set would keep its last node.
                items.clear();
            }
        }
    }
}

impl<T> CancelableQueue<T> {
    /// For the proxy of `id`, which is the task that is `running`.
    #[inline]
    pub(crate) fn start(
        &self,
        id: ItemId,
        work: &RefCell<WorkQueue>,
        running: &Cell<Running>,
    ) -> Start<T> {
        let mut items = self.state.lock();
        let Some(entry) = items.entries.get_mut(id) else { return Start::Nothing };
        entry.proxy = None;
        let sequence = match &entry.item.tag {
            Tag::Runner(runner) if runner.is_on_pool() => return Start::HandOver(runner.clone()),
            _ => entry.item.sequence().cloned(),
        };
        let Some(sequence) = sequence else {
            return items.remove(id).map_or(Start::Nothing, Start::Run);
        };
        if sequence.is_closed() {
            return items.remove(id).map_or(Start::Nothing, Start::Drop);
        }
        entry.proxy = work.borrow_mut().wait_if_held(&sequence, running.get(), id);
        match entry.proxy {
            Some(_) => Start::Nothing,
            None => items.remove(id).map_or(Start::Nothing, |task| Start::RunIn(sequence, task)),
        }
    }

    /// Shows `visit` the header and the proxy of each item of `sequence` that has one.
    pub(crate) fn for_each_proxy(
        &self,
        sequence: &SequenceState,
        mut visit: impl FnMut(ItemId, Header, Key),
    ) {
        let mut items = self.state.lock();
        for &(_, id) in sequence.items.lock().iter() {
            let entry = items.entries.get_mut(id).expect("a sequence lists only live items");
            entry.proxy.into_iter().for_each(|proxy| visit(id, entry.item.header, proxy));
        }
    }

    /// The sequences that items belong to, by the generation of each item's proxy.
    pub(crate) fn sequences_by_proxy(&self) -> HashMap<u64, Arc<SequenceState>> {
        let mut items = self.state.lock();
        let entries = items.entries.iter_from(0);
        entries
            .filter_map(|(_, it)| Some((it.proxy?.generation, it.item.sequence()?.clone())))
            .collect()
    }

    /// Gives the items other proxies, unless they have been taken back.
    pub(crate) fn replace_proxies(&self, proxies: impl Iterator<Item = (ItemId, Key)>) {
        let mut items = self.state.lock();
        for (id, proxy) in proxies {
            if !items.set_proxy(id, proxy) {
                items.stale_proxies.push(proxy);
            }
        }
    }
}

impl<T> Items<T> {
    /// Takes back all items of `sequence`, in the order of posting.
    pub(crate) fn take_those_of(&mut self, sequence: &SequenceState) -> Vec<(Header, T)> {
        let mut ids: Vec<_> = sequence.items.lock().iter().map(|&(_, id)| id).collect();
        ids.sort_unstable();
        self.take(ids)
    }

    /// Takes back all items that wait for a deadline, in the order of posting.
    pub(crate) fn take_delayed(&mut self) -> Vec<(Header, T)> {
        let delayed = self.entries.iter_from(0).filter(|(_, it)| it.item.deadline.is_some());
        let ids = delayed.map(|(id, _)| id).collect();
        self.take(ids)
    }

    fn take(&mut self, ids: Vec<ItemId>) -> Vec<(Header, T)> {
        let take = |id| Some((self.entries.get_mut(id)?.item.header, self.remove(id)?));
        ids.into_iter().filter_map(take).collect()
    }

    /// Ends the wait of a delayed item of a pool. Returns the header for its ticket, unless the
    /// item is gone or already has one.
    pub(crate) fn release(&mut self, id: ItemId) -> Option<Header> {
        let entry = self.entries.get_mut(id).filter(|entry| entry.item.deadline.is_some())?;
        entry.item.leave_sequence(id);
        entry.item.deadline = None;
        entry.item.join_sequence(id);
        self.stale_proxies.extend(entry.proxy.take());
        Some(entry.item.header)
    }

    /// The items that wait for a deadline.
    pub(crate) fn delayed(&mut self) -> impl Iterator<Item = (Time, Header)> {
        self.entries.iter_from(0).filter_map(|(_, it)| Some((it.item.deadline?, it.item.header)))
    }
}
