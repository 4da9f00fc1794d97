//! Items that any thread can take back until they run: cancelable tasks, and messages with options.
//!
//! ```text
//! poster ──▶ lock-free queue ──▶ map, under a mutex ──▶ the loop adds a proxy task for each item
//!                                 ▲              ▲
//!                            cancel takes      the proxy takes the item when it runs
//! ```
//!
//! Posters never wait for the mutex. Whoever holds it first moves the new items into the map, so
//! cancelled items do not pile up even if the loop is stuck.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_utils::CachePadded;

use super::keys::{Keys, Replaced};
use super::{IncomingQueue, News};
use crate::backlog::{Backlog, Meter};
use crate::collections::mpsc::{self, Receiver, Sender, Sizing};
use crate::collections::{IdMap, Key as TableKey};
use crate::queue::{Notifier, WorkQueue};
use crate::sync::{Mutex, MutexGuard, fence};
use crate::task::{Flag, Header, Place};
use crate::time::Time;
use crate::{PostError, TaskRunner};

/// Names one item of one queue, for ever.
pub(crate) type ItemId = u64;

pub(crate) struct Item<T> {
    pub(crate) header: Header,
    pub(crate) deadline: Option<Time>,
    pub(crate) tag: Tag,
    pub(crate) value: T,
}

pub(crate) enum Tag {
    None,
    /// An item replaces the pending one with the same key.
    Key(u64),
    /// It was posted to a sequence or a pool, which decides when it runs. See [`super::routed`].
    Runner(TaskRunner),
}

impl<T> Item<T> {
    #[inline]
    fn key(&self) -> Option<u64> {
        if let Tag::Key(key) = self.tag { Some(key) } else { None }
    }
}

/// An item in the map. It has no value if it is a placeholder for its key.
pub(super) struct Entry<T> {
    pub(super) item: Item<Option<T>>,
    /// `None` until the loop has collected the item.
    pub(super) proxy: Option<TableKey>,
}

pub(crate) struct Collected {
    /// The place of the last item, if it stopped early.
    pub(crate) stopped_at: Option<Place>,
    /// No item waits, and none is on its way.
    pub(crate) is_complete: bool,
}

pub(crate) struct CancelableQueue<T> {
    sender: Sender<Item<T>>,
    pub(super) state: CachePadded<Mutex<Items<T>>>,
    /// `None` for the loop's own queue, which it always collects.
    notifier: Option<Notifier>,
}

pub(crate) struct Items<T> {
    receiver: Receiver<Item<T>>,
    pub(super) entries: IdMap<Entry<T>>,
    /// All entries before this one have a proxy.
    first_uncollected: ItemId,
    /// The proxies of items that were taken back, for the loop to cancel.
    pub(super) stale_proxies: Vec<TableKey>,
    keys: Keys,
    meter_of_keys: Meter,
    /// Values that were replaced. They wait here for someone who can drop them with no lock held.
    replaced: Vec<T>,
}

impl<T> CancelableQueue<T> {
    pub(crate) fn new(sizing: Sizing, backlog: &Arc<Backlog>) -> Self {
        let (sender, receiver) = mpsc::queue(sizing, backlog);
        let state = Items {
            receiver,
            entries: IdMap::new(backlog, WorkQueue::PROXY_BYTES),
            first_uncollected: 0,
            stale_proxies: Vec::new(),
            keys: Keys::default(),
            meter_of_keys: Meter::new(backlog),
            replaced: Vec::new(),
        };
        Self { sender, state: Mutex::new(state).into(), notifier: None }
    }

    /// For a queue that belongs to a [`Source`](crate::queue::Source).
    pub(crate) fn with_notifier(self, notifier: Notifier) -> Self {
        Self { notifier: Some(notifier), ..self }
    }

    #[inline]
    pub(crate) fn push(
        &self,
        incoming: &IncomingQueue,
        item: Item<T>,
    ) -> Result<ItemId, PostError> {
        let Item { header, deadline, .. } = item;
        let (has_key, needs_proxy) = (matches!(item.tag, Tag::Key(_)), item.needs_proxy());
        // The place comes before the slot. So whatever is handed over after this call has a later
        // place than any item that is ahead in the queue, and the loop may stop collecting there.
        let header = header.with_place(incoming.unique_place());
        let id = incoming.reserve(header, &self.sender)?.publish(Item { header, ..item });
        if needs_proxy {
            incoming.announce(self.notifier.as_ref(), header, deadline);
        }
        // Drops the item that this one replaces. If the lock is taken, its next holder does that.
        if has_key && let Some(mut state) = self.state.try_lock() {
            state.receive(64);
            self.unlock(incoming, state);
        }
        Ok(id)
    }

    /// Gives `access` the items that have been posted so far.
    #[inline]
    pub(crate) fn with<R>(
        &self,
        incoming: &IncomingQueue,
        access: impl FnOnce(&mut Items<T>) -> R,
    ) -> R {
        let mut state = self.state.lock();
        state.receive(usize::MAX);
        let result = access(&mut state);
        self.unlock(incoming, state);
        result
    }

    /// Takes an item back.
    #[inline]
    pub(crate) fn cancel(&self, incoming: &IncomingQueue, id: ItemId) -> Option<T> {
        let mut state = self.state.lock();
        // A timeout is often cancelled before anyone has looked at it.
        if state.receiver.is_next(id) {
            return state.receiver.pop().map(|(_, item)| item.value);
        }
        state.receive(usize::MAX);
        let value = state.remove(id);
        self.unlock(incoming, state);
        value
    }

    #[inline]
    fn unlock(&self, incoming: &IncomingQueue, mut state: MutexGuard<'_, Items<T>>) {
        if !state.stale_proxies.is_empty() {
            fence(SeqCst);
            self.notifier.iter().for_each(Notifier::notify);
            incoming.wake_state.raise(News::CANCEL);
        }
        let replaced = (!state.replaced.is_empty()).then(|| mem::take(&mut state.replaced));
        drop((state, replaced));
    }

    /// Gives `work` the task that `proxy` makes for each new item, and cancels the stale ones.
    /// It may stop after `most` items.
    pub(crate) fn collect<F: FnOnce() + 'static>(
        &self,
        work: &mut WorkQueue,
        most: usize,
        proxy: impl Fn(ItemId) -> F,
    ) -> Collected {
        let state = &mut *self.state.lock();
        let stopped_at = state.receive(most);
        let first = mem::replace(&mut state.first_uncollected, ItemId::MAX);
        for (id, entry) in state.entries.iter_from(first).filter(|(_, it)| it.proxy.is_none()) {
            if entry.item.needs_proxy() {
                let (header, deadline) = entry.item.schedule_of_proxy();
                let header = header.with(Flag::Cancelable).with(Flag::Proxy);
                entry.proxy = Some(work.add_proxy(header, deadline, proxy(id)));
            }
        }
        state.stale_proxies.drain(..).for_each(|key| drop(work.cancel(key)));
        state.stale_proxies.shrink_to(64);
        Collected { stopped_at, is_complete: state.receiver.is_drained() }
    }

    pub(super) fn trim(&self) {
        self.state.try_lock().iter_mut().for_each(|state| state.receiver.trim());
    }
}

impl<T> Items<T> {
    /// Moves the items that have been posted into the map, but no more than `most`. If it stops
    /// there, it returns the place of the last.
    #[inline]
    fn receive(&mut self, most: usize) -> Option<Place> {
        for count in 1..=self.receiver.unread() {
            let (id, Item { header, deadline, tag, value }) = self.receiver.pop()?;
            let item = Item { header, deadline, tag, value: Some(value) };
            item.join_sequence(id);
            let key = item.key();
            self.entries.insert(id, Entry { item, proxy: None });
            self.first_uncollected = self.first_uncollected.min(id);
            if let Some(key) = key {
                self.meter_of_keys.add(Keys::BYTES_EACH);
                let replaced = self.keys.add(key, id, header, deadline.is_some());
                let newest = self.apply(replaced);
                self.replaced.extend(newest);
            }
            if count == most {
                return Some(header.place());
            }
        }
        None
    }

    /// Returns the newest of the values that are removed.
    fn apply(&mut self, Replaced { removed, placeholder }: Replaced) -> Option<T> {
        let mut newest = placeholder.and_then(|id| self.entries.get_mut(id)?.item.value.take());
        for id in removed.into_iter().flatten() {
            let value = self.remove_entry(id).and_then(|item| item.value);
            if newest.is_none() { newest = value } else { self.replaced.extend(value) }
        }
        newest
    }

    #[inline]
    fn remove_entry(&mut self, id: ItemId) -> Option<Item<Option<T>>> {
        let Entry { item, proxy } = self.entries.remove(id)?;
        self.stale_proxies.extend(proxy);
        item.leave_sequence(id);
        if item.key().is_some() {
            self.meter_of_keys.remove(Keys::BYTES_EACH);
        }
        Some(item)
    }

    /// Takes an item back.
    #[inline]
    pub(crate) fn remove(&mut self, id: ItemId) -> Option<T> {
        let item = self.remove_entry(id)?;
        if let Some(placeholder) = item.key().and_then(|key| self.keys.forget(key, id)) {
            self.remove_entry(placeholder);
        }
        item.value
    }

    /// Like [`remove`](Self::remove), for the item's proxy, which needs no cancelling.
    #[inline]
    pub(crate) fn take_to_run(&mut self, id: ItemId) -> Option<T> {
        self.entries.get_mut(id)?.proxy = None;
        self.remove(id)
    }

    /// Notes that the item's proxy had to wait, and is now another task. Returns false if the item
    /// is gone.
    pub(crate) fn set_proxy(&mut self, id: ItemId, proxy: TableKey) -> bool {
        self.entries.get_mut(id).map(|entry| entry.proxy = Some(proxy)).is_some()
    }

    /// It counts an item that has been posted since the lock was taken.
    pub(crate) fn contains(&mut self, id: ItemId) -> bool {
        self.entries.get_mut(id).is_some() || !self.receiver.has_read(id)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn values(&mut self) -> impl Iterator<Item = (ItemId, &T)> {
        self.entries.iter_from(0).filter_map(|(id, entry)| Some((id, entry.item.value.as_ref()?)))
    }

    pub(crate) fn contains_key(&self, key: u64) -> bool {
        self.keys.contains(key)
    }

    /// Takes back the items with this key, and returns the newest.
    pub(crate) fn remove_key(&mut self, key: u64) -> Option<T> {
        let removed = self.keys.remove(key);
        self.apply(removed)
    }

    /// Empties the queue of a loop that has closed.
    pub(crate) fn take_all(&mut self) -> Vec<(Header, T)> {
        let header_of = |(id, entry): (_, &mut Entry<T>)| (id, entry.item.header);
        let all: Vec<_> = self.entries.iter_from(0).map(header_of).collect();
        all.into_iter().filter_map(|(id, header)| Some((header, self.take_to_run(id)?))).collect()
    }
}
