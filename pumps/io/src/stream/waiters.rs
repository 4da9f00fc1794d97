//! The futures that wait on one source.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::{io, iter};

use mio::event::Event;

use crate::Interest;
use crate::budget::{Budget, MAX_OPERATIONS};
use crate::reactor::{Listener, Origin, Reactor, Subscriber};
use crate::registration::Registration;

/// How many futures one direction wakes in one round of the pump. No more than these could make an
/// operation in that round. Waking all would poll every future again for each datagram or client.
const WAKES_PER_ROUND: usize = MAX_OPERATIONS as usize;

pub(super) struct Waiters {
    pub(super) registration: Registration,
    pub(super) origin: Origin,
    reading: Side,
    writing: Side,
    is_queued: Cell<bool>,
}

/// The waiters for one direction.
#[derive(Default)]
struct Side {
    /// The waker of the last caller of `poll_read` or `poll_write`.
    last_poller: Cell<Option<Waker>>,
    /// The wakers of `read_with` or `write_with` futures, in the order in which those were made.
    futures: RefCell<BTreeMap<u64, Waker>>,
    next_key: Cell<u64>,
    /// An operation returned `Pending`, and its caller may not have been woken yet.
    is_awaited: Cell<bool>,
    /// The [round](Reactor::round) that `budget` is for. Each round gets a new one.
    round: Cell<u32>,
    budget: Cell<Budget>,
    /// The descriptor is not open in this direction, so no event may ever come for it.
    #[cfg(unix)]
    is_closed: Cell<bool>,
}

impl Side {
    #[inline]
    fn spend(&self, round: u32) -> bool {
        let is_same_round = self.round.replace(round) == round;
        let mut budget = if is_same_round { self.budget.get() } else { Budget::default() };
        let is_allowed = budget.spend();
        self.budget.set(budget);
        is_allowed
    }

    /// Takes the wakers of the last poller and of the `limit` oldest futures.
    fn take_wakers(&self, limit: usize) -> impl Iterator<Item = Waker> + use<> {
        let mut futures = self.futures.borrow_mut();
        let oldest: Vec<_> = iter::from_fn(|| Some(futures.pop_first()?.1)).take(limit).collect();
        self.is_awaited.set(!futures.is_empty());
        self.last_poller.take().into_iter().chain(oldest)
    }
}

/// One future's entry among the waiters. Dropping it removes the future's waker.
pub(super) struct WakerSlot<'a> {
    side: &'a Side,
    key: u64,
}

impl WakerSlot<'_> {
    pub(super) fn set(&self, waker: &Waker) {
        // Cloning and dropping a waker may run user code, so both happen outside the borrow.
        let waker = waker.clone();
        let old = self.side.futures.borrow_mut().insert(self.key, waker);
        drop(old);
    }
}

impl Drop for WakerSlot<'_> {
    fn drop(&mut self) {
        let waker = self.side.futures.borrow_mut().remove(&self.key);
        drop(waker);
    }
}

impl Waiters {
    pub(super) fn new(registration: Registration, origin: Origin) -> Rc<Self> {
        Rc::new(Self {
            registration,
            origin,
            reading: Side::default(),
            writing: Side::default(),
            is_queued: Cell::new(false),
        })
    }

    #[inline]
    fn side(&self, direction: Interest) -> &Side {
        if direction == Interest::Read { &self.reading } else { &self.writing }
    }

    pub(super) fn new_slot(&self, direction: Interest) -> WakerSlot<'_> {
        let side = self.side(direction);
        WakerSlot { side, key: side.next_key.replace(side.next_key.get() + 1) }
    }

    #[inline]
    pub(super) fn set_last_poller(&self, direction: Interest, waker: &Waker) {
        self.side(direction).last_poller.set(Some(waker.clone()));
    }

    /// Tries `operation` if the source may be ready. After `Pending`, the caller must store a waker.
    #[inline]
    pub(super) fn attempt<T>(
        self: &Rc<Self>,
        direction: Interest,
        mut operation: impl FnMut() -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        let (side, reactor) = (self.side(direction), &self.registration.reactor);
        reactor.ensure_open()?;
        while self.may_be_ready(direction) && side.spend(reactor.round()) {
            match self.registration.attempt(direction, &mut operation) {
                Err(error) if is_retried(&error) => {}
                result => return Poll::Ready(result),
            }
        }
        #[cfg(unix)]
        if side.is_closed.get() {
            return Poll::Ready(Err(rustix::io::Errno::BADF.into()));
        }
        side.is_awaited.set(true);
        self.queue_if_due();
        Poll::Pending
    }

    /// Makes operations in `direction` fail instead of waiting, those that wait already included.
    #[cfg(unix)]
    pub(super) fn close_side(&self, direction: Interest) {
        let side = self.side(direction);
        side.is_closed.set(true);
        side.take_wakers(usize::MAX).for_each(Waker::wake);
    }

    #[inline]
    fn may_be_ready(&self, direction: Interest) -> bool {
        self.registration.ready().meets(direction.mask())
    }

    /// Whether a future waits for `direction` although the source may be ready for it.
    #[inline]
    fn is_due(&self, direction: Interest) -> bool {
        self.side(direction).is_awaited.get() && self.may_be_ready(direction)
    }

    #[inline]
    fn any_is_due(&self) -> bool {
        self.is_due(Interest::Read) || self.is_due(Interest::Write)
    }

    #[inline]
    fn queue_if_due(self: &Rc<Self>) {
        if self.any_is_due() && !self.is_queued.replace(true) {
            self.registration.reactor.enqueue(Rc::<Self>::downgrade(self));
        }
    }

    /// A waker that panics does not keep the others from being woken.
    fn wake(&self, mut wakers: impl Iterator<Item = Waker>) {
        let reactor = &self.registration.reactor;
        reactor.run_user_code(self.origin, || wakers.by_ref().for_each(Waker::wake));
    }
}

fn is_retried(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

impl Subscriber for Waiters {
    fn on_event(self: Rc<Self>, event: &Event) {
        self.registration.note(event);
        self.queue_if_due();
    }

    fn close(self: Rc<Self>, _: &Reactor) {
        for side in [&self.reading, &self.writing] {
            if side.is_awaited.get() {
                self.wake(side.take_wakers(usize::MAX));
            }
        }
    }
}

impl Listener for Waiters {
    fn fire(self: Rc<Self>, _: &Reactor) -> bool {
        self.is_queued.set(false);
        if !self.any_is_due() {
            return false;
        }
        let due = [Interest::Read, Interest::Write].map(|direction| {
            self.is_due(direction).then(|| self.side(direction).take_wakers(WAKES_PER_ROUND))
        });
        // The next round wakes more futures, unless these have used up the readiness by then.
        self.queue_if_due();
        self.wake(due.into_iter().flatten().flatten());
        true
    }
}
