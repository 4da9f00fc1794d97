//! One handler's pending messages. Sending takes no lock, and searching or removing takes one.

use std::cell::Cell;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

use crate::collections::IdMap;
use crate::collections::mpsc::{self, Receiver, Sender, Sizing};
use crate::diagnostics::Probe;
use crate::queue::{CancelableQueue, Item, Items, Notifier, Tag};
use crate::runtime::CatchOnDrop;
use crate::sync::{Mutex, MutexGuard};
use crate::task::{Header, Origin};
use crate::time::Time;
use crate::{PostError, TaskRunner};

/// A message with options has no task until the loop collects it, so it carries its own probe.
pub(super) type Probed<M> = (CatchOnDrop<M>, Option<Box<Probe>>);

pub(super) struct Mailbox<M> {
    /// Each plain message has a plain task, which knows the message's id.
    plain_sender: Sender<M>,
    plain: CachePadded<Mutex<Plain<M>>>,
    has_removed_plain: AtomicBool,
    pub(super) cancelable: CancelableQueue<Probed<M>>,
}

struct Plain<M> {
    receiver: Receiver<M>,
    /// Messages that a search has seen, or that a later one has overtaken.
    received: IdMap<M>,
}

impl<M> Mailbox<M> {
    pub(super) fn new(runner: &TaskRunner, notifier: Notifier) -> Self {
        let (plain_sender, receiver) = mpsc::queue(Sizing::SMALL, runner.backlog());
        let plain = Plain { receiver, received: IdMap::new(runner.backlog(), 0) };
        let cancelable =
            CancelableQueue::new(Sizing::SMALL, runner.backlog()).with_notifier(notifier);
        let has_removed_plain = AtomicBool::new(false);
        Self { plain_sender, plain: Mutex::new(plain).into(), has_removed_plain, cancelable }
    }

    /// A plain message that is removed leaves its task in line. So that such tasks do not pile up in
    /// a loop that is held, a handler that has removed one sends the rest as messages with options.
    #[inline]
    pub(super) fn takes_plain(&self) -> bool {
        !self.has_removed_plain.load(Relaxed)
    }

    /// Returns the message's id.
    #[inline]
    pub(super) fn push_plain(&self, message: M) -> u64 {
        self.plain_sender.reserve().publish(message)
    }

    pub(super) fn push_with_options(
        &self,
        runner: &TaskRunner,
        header: Header,
        deadline: Option<Time>,
        key: Option<u64>,
        message: M,
    ) -> Result<(), PostError> {
        let value = (CatchOnDrop::new(header.origin, message), runner.probe(header, deadline));
        runner
            .submit_item(
                &self.cancelable,
                Item { header, deadline, tag: key.map_or(Tag::None, Tag::Key), value },
            )
            .map(drop)
    }

    /// `None` if the message was removed.
    #[inline]
    pub(super) fn take_plain(&self, id: u64) -> Option<M> {
        Predicate::forbid();
        let Plain { receiver, received } = &mut *self.plain.lock();
        if receiver.has_read(id) {
            return received.remove(id);
        }
        loop {
            match receiver.pop()? {
                (next, message) if next == id => return Some(message),
                (next, message) => received.insert(next, message),
            }
        }
    }

    /// Locks the plain messages, and moves them all to where they can be searched.
    #[track_caller]
    fn all_plain(&self) -> MutexGuard<'_, Plain<M>> {
        Predicate::forbid();
        let mut plain = self.plain.lock();
        let Plain { receiver, received } = &mut *plain;
        receiver.drain().for_each(|(id, message)| received.insert(id, message));
        plain
    }

    #[track_caller]
    pub(super) fn with_cancelable<R>(
        &self,
        runner: &TaskRunner,
        access: impl FnOnce(&mut Items<Probed<M>>) -> R,
    ) -> R {
        Predicate::forbid();
        runner.with_items(&self.cancelable, access)
    }

    pub(super) fn is_empty(&self, runner: &TaskRunner) -> bool {
        let plain = self.plain.lock();
        let has_no_plain = plain.receiver.is_drained() && plain.received.is_empty();
        drop(plain);
        has_no_plain && self.with_cancelable(runner, |items| items.is_empty())
    }

    #[track_caller]
    pub(super) fn remove_key(&self, runner: &TaskRunner, key: u64) -> Option<M> {
        self.with_cancelable(runner, |items| items.remove_key(key)).map(|(it, _)| it.into_inner())
    }

    #[track_caller]
    pub(super) fn contains(
        &self,
        runner: &TaskRunner,
        mut matches: impl FnMut(&M) -> bool,
    ) -> bool {
        let mut matches = |message: &M| Predicate::call(&mut matches, message);
        let is_plain = self.all_plain().received.iter_from(0).any(|(_, message)| matches(message));
        is_plain
            || self.with_cancelable(runner, |items| items.values().any(|(_, it)| matches(&it.0)))
    }

    /// The messages are dropped once the locks are released, even if `matches` panics.
    #[track_caller]
    pub(super) fn remove(&self, runner: &TaskRunner, mut matches: impl FnMut(&M) -> bool) -> usize {
        let mut matches = |message: &M| Predicate::call(&mut matches, message);
        let plain = self.remove_plain(Location::caller(), &mut matches);
        if !plain.is_empty() {
            self.has_removed_plain.store(true, Relaxed);
        }
        let with_options = self.with_cancelable(runner, |items| {
            let ids = items.values().filter(|(_, it)| matches(&it.0)).map(|(id, _)| id);
            Vec::from_iter(Vec::from_iter(ids).into_iter().filter_map(|id| items.remove(id)))
        });
        plain.len() + with_options.len()
    }

    #[track_caller]
    fn remove_plain(
        &self,
        origin: Origin,
        mut matches: impl FnMut(&M) -> bool,
    ) -> Vec<CatchOnDrop<M>> {
        let received = &mut self.all_plain().received;
        let ids = Vec::from_iter(received.iter_from(0).filter(|it| matches(it.1)).map(|it| it.0));
        let removed = ids.into_iter().filter_map(|id| received.remove(id));
        removed.map(|message| CatchOnDrop::new(origin, message)).collect()
    }

    /// Drops the messages of a handler whose loop has closed.
    pub(super) fn clear(&self, runner: &TaskRunner, origin: Origin) {
        drop(self.remove_plain(origin, |_| true));
        drop(self.with_cancelable(runner, Items::take_all));
    }
}

thread_local! {
    static IN_PREDICATE: Cell<bool> = const { Cell::new(false) };
}

/// A predicate is lent messages, so it runs under their lock. This turns the deadlock of one that
/// needs such a lock into a panic.
pub(super) struct Predicate;

impl Predicate {
    #[inline]
    pub(super) fn is_running() -> bool {
        IN_PREDICATE.get()
    }

    #[inline]
    #[track_caller]
    fn forbid() {
        assert!(!Self::is_running(), "a handler's predicate cannot search or empty a handler");
    }

    fn call<M>(matches: &mut impl FnMut(&M) -> bool, message: &M) -> bool {
        IN_PREDICATE.set(true);
        let _reset = Self;
        matches(message)
    }
}

impl Drop for Predicate {
    fn drop(&mut self) {
        IN_PREDICATE.set(false);
    }
}
