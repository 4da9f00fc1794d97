//! A value that is never re-entered: what arrives for it while it is in use waits, in order.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use super::store::{Contained, Store};
use crate::queue::IncomingQueue;
use crate::runtime::Core;
use crate::table::Key;
use crate::task::{Header, Meter};

type Job<T> = Box<dyn FnOnce(&RefCell<T>)>;

pub(super) struct Exclusive<T> {
    /// Dropped before the value, as tasks are.
    waiting: RefCell<Option<Waiting<T>>>,
    /// Borrowed only inside a turn.
    pub(super) value: RefCell<T>,
    /// A turn is on the stack, or the next one is at the front of the queue.
    taken: Cell<bool>,
}

/// Exists only while it has jobs.
struct Waiting<T> {
    jobs: VecDeque<Contained<Job<T>>>,
    /// They have left the loop's queue, but are still a part of its backlog.
    meter: Meter,
    home: Arc<IncomingQueue>,
}

fn bytes_of<T>(job: &Job<T>) -> usize {
    size_of::<Contained<Job<T>>>() + size_of_val(&**job)
}

impl<T: 'static> Exclusive<T> {
    pub(super) fn new(value: T) -> Rc<Self> {
        Rc::new(Self {
            value: RefCell::new(value),
            taken: Cell::new(false),
            waiting: RefCell::default(),
        })
    }

    /// Finds one in this thread's loop.
    #[inline]
    pub(super) fn find(key: Key) -> Option<Rc<Self>> {
        Store::<Rc<Self>>::current()?.with(key, |this| Rc::clone(this))
    }

    /// Drops the loop's reference.
    pub(super) fn release(key: Key) {
        drop(Store::<Rc<Self>>::current().and_then(|store| store.remove(key)));
    }

    /// Runs `job` now or, if a nested run brought it here during another, after that one.
    #[inline]
    pub(super) fn take_turn(self: Rc<Self>, job: impl FnOnce(&RefCell<T>) + 'static) {
        if self.taken.replace(true) {
            self.wait(Box::new(job));
        } else {
            job(&Turn(self).0.value);
        }
    }

    #[cold]
    fn wait(&self, job: Job<T>) {
        let (core, mut waiting) = (Core::expect_current(), self.waiting.borrow_mut());
        let empty = || Waiting {
            jobs: VecDeque::new(),
            meter: Meter::new(&core.incoming.pool),
            home: Arc::clone(&core.incoming),
        };
        let Waiting { jobs, meter, .. } = waiting.get_or_insert_with(empty);
        meter.add(bytes_of(&job));
        jobs.push_back(Contained::new(core.running.get(), job));
    }

    fn next_job(&self) -> Option<Job<T>> {
        let mut waiting = self.waiting.take()?;
        let job = waiting.jobs.pop_front()?.into_inner();
        waiting.meter.remove(bytes_of(&job));
        self.waiting.replace(Some(waiting).filter(|waiting| !waiting.jobs.is_empty()));
        Some(job)
    }

    /// Each waiting job is a task of its own, so that a quit or a slice's end can come between two.
    #[cold]
    fn pass_turn(self: Rc<Self>, waiting: &Waiting<T>) {
        let Some(core) = Core::owning(&waiting.home) else { return };
        core.work.borrow_mut().resume(Header::at(waiting.jobs[0].origin), move || {
            let turn = Turn(self);
            if let Some(job) = turn.0.next_job() {
                job(&turn.0.value);
            }
        });
    }
}

/// Ends a turn, even one that panics.
struct Turn<T: 'static>(Rc<Exclusive<T>>);

impl<T> Drop for Turn<T> {
    #[inline]
    fn drop(&mut self) {
        match &*self.0.waiting.borrow() {
            None => self.0.taken.set(false),
            Some(waiting) => Rc::clone(&self.0).pass_turn(waiting),
        }
    }
}
