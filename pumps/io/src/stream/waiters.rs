//! The futures that wait on one source.

use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::rc::Rc;
use std::task::{Poll, Waker};

use message_loop::Driver;
use mio::event::Event;
use slab::Slab;

use crate::Interest;
use crate::reactor::{Listener, Origin, Subscriber};
use crate::registration::Registration;

/// How many operations one direction may make between two rounds of the pump. Without a limit,
/// a future that loops on a source that is always ready would never return to the loop.
const BUDGET: u8 = 32;

pub(super) struct Waiters {
    pub(super) registration: Registration,
    pub(super) origin: Origin,
    reading: Side,
    writing: Side,
    is_queued: Cell<bool>,
}

type Seats = RefCell<Slab<Option<Waker>>>;

#[derive(Default)]
struct Side {
    /// Of the last caller of `poll_read` or `poll_write`.
    last_poller: Cell<Option<Waker>>,
    /// Of futures, any number of which may wait at once. Most streams have none.
    futures: OnceCell<Box<Seats>>,
    is_awaited: Cell<bool>,
    /// A round of the pump, and the operations made since.
    round: Cell<u32>,
    spent: Cell<u8>,
}

impl Side {
    #[inline]
    fn spend(&self, round: u32) -> bool {
        let spent = if self.round.replace(round) == round { self.spent.get() } else { 0 };
        self.spent.set(BUDGET.min(spent + 1));
        spent < BUDGET
    }

    fn wake(&self) {
        self.is_awaited.set(false);
        self.last_poller.take().into_iter().for_each(Waker::wake);
        if let Some(seats) = self.futures.get() {
            let wakers: Vec<_> =
                seats.borrow_mut().iter_mut().filter_map(|it| it.1.take()).collect();
            wakers.into_iter().for_each(Waker::wake);
        }
    }
}

/// Where one future keeps its waker. It leaves nothing behind when it is dropped.
pub(super) struct Seat<'a> {
    seats: &'a Seats,
    key: Option<usize>,
}

impl Seat<'_> {
    pub(super) fn keep(&mut self, waker: &Waker) {
        let waker = waker.clone();
        let mut seats = self.seats.borrow_mut();
        let key = *self.key.get_or_insert_with(|| seats.insert(None));
        let old = seats[key].replace(waker);
        // A waker's destructor may be user code.
        drop(seats);
        drop(old);
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let waker = self.key.map(|key| self.seats.borrow_mut().remove(key));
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

    pub(super) fn seat(&self, direction: Interest) -> Seat<'_> {
        Seat { seats: self.side(direction).futures.get_or_init(Box::default), key: None }
    }

    #[inline]
    pub(super) fn keep_poller(&self, direction: Interest, waker: &Waker) {
        self.side(direction).last_poller.set(Some(waker.clone()));
    }

    /// Tries `operation` if the source may be ready. After `Pending`, the caller leaves a waker.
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
        side.is_awaited.set(true);
        self.queue_if_due();
        Poll::Pending
    }

    #[inline]
    fn may_be_ready(&self, direction: Interest) -> bool {
        self.registration.ready().meets(direction.mask())
    }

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
}

fn is_retried(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

impl Subscriber for Waiters {
    fn notice(self: Rc<Self>, event: &Event) {
        self.registration.note(event);
        self.queue_if_due();
    }

    fn close(self: Rc<Self>, _: Option<&Driver>) {
        self.reading.wake();
        self.writing.wake();
    }
}

impl Listener for Waiters {
    fn fire(self: Rc<Self>, driver: &Driver) -> bool {
        self.is_queued.set(false);
        let is_due = self.any_is_due();
        if is_due {
            driver.callback(self.origin, || {
                for direction in [Interest::Read, Interest::Write] {
                    if self.is_due(direction) {
                        self.side(direction).wake();
                    }
                }
            });
        }
        is_due
    }
}
