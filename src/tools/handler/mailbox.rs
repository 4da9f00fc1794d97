//! One handler's pending messages.
//!
//! A message and its task are queued under the same lock, so the two orders agree. Messages are
//! dropped, and pumps woken, only after that lock is released.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::mem;
use std::panic::Location;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::queue::Signal;
use crate::runner::When;
use crate::sync::Lock;
use crate::table::{Key, Table};
use crate::task::{Charge, Closure, Flag, Header, Local, Meter, Pool};
use crate::tools::store::Contained;
use crate::{PostError, TaskRunner};

/// The options of a message.
#[derive(Clone, Copy)]
pub(super) struct Envelope {
    pub(super) header: Header,
    /// `None` for the front of the queue.
    pub(super) when: Option<When>,
    pub(super) key: Option<u64>,
}

impl Envelope {
    fn can_stand_in_for(&self, other: &Self) -> bool {
        [self, other].iter().all(|envelope| envelope.when.is_some_and(When::is_now))
            && self.header.is(Flag::PassesBarriers) == other.header.is(Flag::PassesBarriers)
    }
}

/// Plain messages in order. Their tasks run in that order too, so a count pairs them up.
struct Tray<M> {
    messages: VecDeque<(u64, M)>,
    meter: Meter,
    /// The number of the next message to be sent, or of the next task to run.
    count: u64,
}

impl<M> Tray<M> {
    const ENTRY_BYTES: usize = size_of::<(u64, M)>();
    /// It keeps this much room once a burst is over.
    const ENTRIES_AT_REST: usize = 64 * 1024 / Self::ENTRY_BYTES;

    /// Moves the messages that match to `removed`. If `matches` panics, none is moved.
    fn extract(&mut self, matches: &mut impl FnMut(&M) -> bool, mut removed: impl FnMut(M)) {
        let verdicts: Vec<_> = self.messages.iter().map(|(_, message)| matches(message)).collect();
        for ((number, message), matched) in mem::take(&mut self.messages).into_iter().zip(verdicts)
        {
            if matched {
                self.meter.remove(Self::ENTRY_BYTES);
                removed(message);
            } else {
                self.messages.push_back((number, message));
            }
        }
    }
}

/// A message with options.
struct Filed<M> {
    message: M,
    envelope: Envelope,
    task: Option<Key>,
}

struct Cabinet<M> {
    filed: Table<Filed<M>>,
    by_key: HashMap<u64, Key>,
    generation: u64,
    meter: Meter,
}

impl<M> Cabinet<M> {
    fn remove(&mut self, address: Key) -> Option<Filed<M>> {
        let filed = self.filed.remove(address)?;
        self.meter.remove(size_of::<Filed<M>>());
        if let Some(key) = filed.envelope.key {
            self.by_key.remove(&key);
            if self.by_key.capacity() > 8 * self.by_key.len() + 64 {
                self.by_key.shrink_to(2 * self.by_key.len());
            }
        }
        Some(filed)
    }
}

impl<M> Filed<M> {
    fn cancel(self, runner: &TaskRunner) -> M {
        drop(self.task.and_then(|task| runner.incoming.cancel(task)));
        self.message
    }
}

/// Like the loop's queue, the plain messages are swapped whole from the senders' tray to the
/// loop's, so that the two sides rarely touch the same memory. Locks are taken in field order.
pub(super) struct Mailbox<M> {
    cabinet: Lock<Cabinet<M>>,
    taken: CachePadded<Lock<Tray<M>>>,
    incoming: CachePadded<Lock<Tray<M>>>,
}

impl<M> Mailbox<M> {
    pub(super) fn new(pool: &Arc<Pool>) -> Self {
        let tray = || {
            Lock::new(Tray { messages: VecDeque::new(), meter: Meter::new(pool), count: 0 }).into()
        };
        let cabinet = Cabinet {
            filed: Table::default(),
            by_key: HashMap::new(),
            generation: 0,
            meter: Meter::new(pool),
        };
        Self { cabinet: Lock::new(cabinet), taken: tray(), incoming: tray() }
    }

    /// Queues a plain message, and the task that delivers it.
    #[inline]
    #[track_caller]
    pub(super) fn push(
        &self,
        runner: &TaskRunner,
        header: Header,
        message: M,
        delivery: impl FnOnce() + Send + 'static,
    ) -> Result<(), PostError> {
        Predicate::forbid();
        let mut tray = self.incoming.lock();
        let signal = runner.enqueue(header, delivery)?;
        let number = tray.count;
        tray.count += 1;
        tray.messages.push_back((number, message));
        tray.meter.add(Tray::<M>::ENTRY_BYTES);
        drop(tray);
        signal.send();
        Ok(())
    }

    /// Queues a message with options, and the task that `delivery` makes for it.
    #[track_caller]
    pub(super) fn file<F: FnOnce() + Send + 'static>(
        &self,
        runner: &TaskRunner,
        envelope: Envelope,
        message: M,
        delivery: impl FnOnce(Key) -> F,
    ) -> Result<(), PostError> {
        Predicate::forbid();
        let mut cabinet = self.cabinet.lock();
        let previous = envelope.key.and_then(|key| cabinet.by_key.get(&key).copied());
        if let Some(previous) = previous.and_then(|address| cabinet.filed.get_mut(address))
            && envelope.can_stand_in_for(&previous.envelope)
            && !runner.incoming.is_closed()
        {
            let _replaced = mem::replace(&mut previous.message, message);
            drop(cabinet);
            return Ok(());
        }

        cabinet.generation += 1;
        let generation = cabinet.generation;
        let address = cabinet.filed.insert(generation, Filed { message, envelope, task: None });
        let (task, signal) = match post(runner, envelope, delivery(address)) {
            Ok(posted) => posted,
            Err(error) => {
                let _refused = cabinet.filed.remove(address);
                drop(cabinet);
                return Err(error);
            }
        };
        cabinet.filed.get_mut(address).expect("it was just inserted").task = task;
        cabinet.meter.add(size_of::<Filed<M>>());
        let replaced = previous.and_then(|address| cabinet.remove(address));
        cabinet.by_key.extend(envelope.key.map(|key| (key, address)));
        drop(cabinet);
        if let Some(signal) = signal {
            signal.send();
        }
        drop(replaced.map(|filed| filed.cancel(runner)));
        Ok(())
    }

    /// `None` if the message was removed.
    pub(super) fn take_filed(&self, address: Key) -> Option<M> {
        self.cabinet.lock().remove(address).map(|filed| filed.message)
    }

    /// Takes the plain message whose turn it is, unless that was removed.
    #[inline]
    pub(super) fn take_next(&self) -> Option<M> {
        let tray = &mut *self.taken.lock();
        let turn = tray.count;
        tray.count += 1;
        if tray.messages.is_empty() {
            let mut incoming = self.incoming.lock();
            mem::swap(&mut tray.messages, &mut incoming.messages);
            mem::swap(&mut tray.meter, &mut incoming.meter);
        }
        tray.messages.front().filter(|(number, _)| *number == turn)?;
        let (_, message) = tray.messages.pop_front()?;
        tray.meter.remove(Tray::<M>::ENTRY_BYTES);
        if tray.messages.is_empty() && tray.messages.capacity() > Tray::<M>::ENTRIES_AT_REST {
            self.trim(tray);
        }
        Some(message)
    }

    /// Gives back the memory of a burst, unless that goes on.
    #[cold]
    fn trim(&self, taken: &mut Tray<M>) {
        let mut incoming = self.incoming.lock();
        if incoming.messages.is_empty() {
            (taken.messages, incoming.messages) = Default::default();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.cabinet.lock().filed.len() == 0
            && self.taken.lock().messages.is_empty()
            && self.incoming.lock().messages.is_empty()
    }

    #[track_caller]
    pub(super) fn contains_key(&self, key: u64) -> bool {
        Predicate::forbid();
        self.cabinet.lock().by_key.contains_key(&key)
    }

    #[track_caller]
    pub(super) fn remove_key(&self, runner: &TaskRunner, key: u64) -> Option<M> {
        Predicate::forbid();
        let mut cabinet = self.cabinet.lock();
        let filed = cabinet.by_key.get(&key).copied().and_then(|address| cabinet.remove(address));
        drop(cabinet);
        filed.map(|filed| filed.cancel(runner))
    }

    #[track_caller]
    pub(super) fn contains(&self, matches: impl FnMut(&M) -> bool) -> bool {
        let _predicate = Predicate::begin();
        let (cabinet, taken, incoming) =
            (self.cabinet.lock(), self.taken.lock(), self.incoming.lock());
        let filed = cabinet.filed.iter().map(|(_, filed)| &filed.message);
        taken
            .messages
            .iter()
            .chain(&incoming.messages)
            .map(|(_, message)| message)
            .chain(filed)
            .any(matches)
    }

    #[track_caller]
    pub(super) fn remove(&self, runner: &TaskRunner, mut matches: impl FnMut(&M) -> bool) -> usize {
        let origin = Location::caller();
        let contained = |message| Contained::new(origin, message);
        // Declared before the locks, to be dropped after them even if `matches` panics.
        let mut plain = Vec::new();
        let predicate = Predicate::begin();
        let mut locks = (self.cabinet.lock(), self.taken.lock(), self.incoming.lock());
        let (cabinet, taken, incoming) = &mut locks;
        for tray in [taken, incoming] {
            tray.extract(&mut matches, |message| plain.push(contained(message)));
        }
        let filed = cabinet.filed.iter().filter(|(_, filed)| matches(&filed.message));
        let addresses: Vec<_> = filed.map(|(address, _)| address).collect();
        let filed: Vec<_> =
            addresses.into_iter().filter_map(|address| cabinet.remove(address)).collect();
        drop((locks, predicate));
        let filed: Vec<_> =
            filed.into_iter().map(|filed| contained(filed.cancel(runner))).collect();
        plain.len() + filed.len()
    }

    pub(super) fn take_all(&self) -> impl Iterator<Item = M> + use<M> {
        let mut cabinet = self.cabinet.lock();
        cabinet.by_key = HashMap::new();
        let [taken, incoming] =
            [&self.taken, &self.incoming].map(|tray| mem::take(&mut tray.lock().messages));
        taken
            .into_iter()
            .chain(incoming)
            .map(|(_, message)| message)
            .chain(cabinet.filed.take_all().map(|filed| filed.message))
    }
}

const FRONT_TASK_BYTES: usize = size_of::<(Header, Closure<Local>, Charge, Key, Key)>();

/// Posts a filed message's task: cancelable, so that removal leaves nothing, unless at the front.
fn post(
    runner: &TaskRunner,
    envelope: Envelope,
    task: impl FnOnce() + Send + 'static,
) -> Result<(Option<Key>, Option<Signal<'_>>), PostError> {
    let Some(when) = envelope.when else {
        // The front has no buffers for the loop to count.
        let charge = Charge::new(&runner.incoming.pool, FRONT_TASK_BYTES);
        let task = move || {
            drop(charge);
            task();
        };
        return Ok((None, Some(runner.enqueue(envelope.header.with(Flag::Front), task)?)));
    };
    let (header, deadline) =
        (envelope.header.with(Flag::Cancelable), when.deadline(&runner.incoming.clock));
    let (key, signal) = runner.incoming.push_in_slot(header, deadline, task)?;
    Ok((Some(key), signal))
}

thread_local! {
    static IN_PREDICATE: Cell<bool> = const { Cell::new(false) };
}

/// Turns the deadlock of a predicate that uses a handler into a panic.
struct Predicate;

impl Predicate {
    #[inline]
    #[track_caller]
    fn forbid() {
        assert!(
            !IN_PREDICATE.get(),
            "a handler's predicate runs under its lock, and cannot use a handler"
        );
    }

    #[track_caller]
    fn begin() -> Self {
        Self::forbid();
        IN_PREDICATE.set(true);
        Self
    }
}

impl Drop for Predicate {
    fn drop(&mut self) {
        IN_PREDICATE.set(false);
    }
}
