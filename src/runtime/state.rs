//! A loop's state on its own thread, from its binding to its destruction.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::event_sources::EventSources;
use super::idle::IdleHandlers;
use super::locals::LoopLocals;
use super::mock::{MockLoop, MockTime};
use super::nesting::NestingState;
use super::observers::Observers;
use super::panics::Panics;
use super::sleep_hooks::SleepHooks;
use super::spin::Spinner;
use super::{LoopOptions, catch};
use crate::PostError;
use crate::collections::Key;
use crate::diagnostics::Monitor;
use crate::pump::{Driver, Pump};
use crate::queue::{IncomingQueue, NO_LIMIT, Pick, RunLevel, Running, Shutdown, WorkQueue};
use crate::sync::{self, AtomicU64};
use crate::task::{Header, Local, Task};
use crate::time::{Clock, Time};

sync::thread_local! {
    /// With no destructor it is faster to reach, and stays usable while the thread exits.
    static CURRENT: ManuallyDrop<RefCell<Option<Rc<Core>>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

pub(crate) struct Core {
    pub(crate) incoming: Arc<IncomingQueue>,
    /// Never borrowed while user code runs.
    pub(crate) work: RefCell<WorkQueue>,
    pub(crate) pump: Rc<dyn Pump>,
    pub(crate) locals: LoopLocals,
    pub(crate) panics: Panics,
    pub(crate) monitor: Option<Rc<Monitor>>,
    pub(super) observers: Observers,
    pub(super) idle_handlers: IdleHandlers,
    pub(super) sleep_hooks: SleepHooks,
    pub(super) event_sources: EventSources,
    pub(super) nesting: Cell<NestingState>,
    pub(super) spinner: Spinner,
    pub(super) mock: Option<(Arc<MockTime>, Arc<MockLoop>)>,
    /// The innermost task on the stack.
    pub(crate) running: Cell<Running>,
    /// Tasks that have left the queue and wait for their observers, which may destroy the loop.
    pub(super) starting: RefCell<Vec<Task<Local>>>,
    /// The pump asked for work where none could run, so it must be woken when some can.
    pub(super) owes_wake: Cell<bool>,
    /// How many tasks and callbacks have begun.
    pub(crate) busy_count: Cell<u64>,
    /// See [`clone_incoming`](Self::clone_incoming).
    spare_references: RefCell<Vec<Arc<IncomingQueue>>>,
}

impl Core {
    /// Makes a loop and binds it to this thread.
    #[track_caller]
    pub(crate) fn bind(pump: Rc<dyn Pump>, options: LoopOptions) -> Rc<Self> {
        assert!(
            Self::current().is_none(),
            "this thread already has a MessageLoop: use LocalRunner::current(), or drop it first"
        );
        assert!(
            !crate::thread_pool::is_worker(),
            "a pool's worker cannot have a MessageLoop, since its tasks move between threads: \
             use a Thread"
        );
        let clock = options.mock.as_ref().map_or_else(Clock::real, |mock| mock.clock.clone());
        let (incoming, receivers) =
            IncomingQueue::new(pump.waker(), clock, options.backlog_limit, options.tools.probes());
        let core = Rc::new(Self {
            work: RefCell::new(WorkQueue::new(&incoming, receivers)),
            pump,
            locals: LoopLocals::default(),
            panics: Panics::default(),
            monitor: Monitor::bind(options.tools),
            observers: Observers::default(),
            idle_handlers: IdleHandlers::default(),
            sleep_hooks: SleepHooks::default(),
            event_sources: EventSources::default(),
            nesting: Cell::new(NestingState::OUTERMOST),
            spinner: Spinner::new(options.spin),
            mock: options.mock.map(|mock| (Arc::clone(&mock), mock.join(&incoming))),
            running: Cell::new(Running::new(Header::here())),
            starting: RefCell::default(),
            owes_wake: Cell::new(false),
            busy_count: Cell::new(0),
            spare_references: RefCell::default(),
            incoming,
        });
        CURRENT.with(|current| current.replace(Some(Rc::clone(&core))));
        core
    }

    pub(crate) fn attach_pump(self: &Rc<Self>) {
        self.pump.attach(Driver(Rc::<Self>::downgrade(self)));
    }

    /// Lends this thread's loop to `access`, which runs no user code.
    #[inline]
    pub(crate) fn with_current<R>(access: impl FnOnce(&Rc<Self>) -> R) -> Option<R> {
        CURRENT.with(|current| current.borrow().as_ref().map(access))
    }

    #[inline]
    pub(crate) fn current() -> Option<Rc<Self>> {
        Self::with_current(Rc::clone)
    }

    /// The loop behind `incoming`, if this is its thread.
    #[inline]
    pub(crate) fn owning(incoming: &IncomingQueue) -> Option<Rc<Self>> {
        Self::with_current(|core| std::ptr::eq(&*core.incoming, incoming).then(|| core.clone()))?
    }

    #[track_caller]
    pub(crate) fn expect_current() -> Rc<Self> {
        match Self::current() {
            Some(core) => core,
            None if crate::thread_pool::is_worker() => panic!(
                "this needs a loop, but a pool's tasks move between threads: use a Thread, or \
                 reply_on for a reply"
            ),
            None => panic!("this thread has no loop: create a MessageLoop first, or use a Thread"),
        }
    }

    /// References are made in batches. One at a time, the count's cache line would follow each
    /// reply to its worker and back, which doubles the cost of a reply.
    #[inline]
    pub(crate) fn clone_incoming(&self) -> Arc<IncomingQueue> {
        let mut spares = self.spare_references.borrow_mut();
        spares.pop().unwrap_or_else(|| {
            spares.resize(32, Arc::clone(&self.incoming));
            Arc::clone(&self.incoming)
        })
    }

    /// Posts the immediate task that `make` gives, from this thread.
    #[inline]
    pub(crate) fn push<F: FnOnce() + 'static>(
        &self,
        header: Header,
        make: impl FnOnce() -> F,
    ) -> Result<(), PostError> {
        self.incoming.admit(header)?;
        self.work.borrow_mut().push(header, make());
        self.incoming.wake_state.wake();
        Ok(())
    }

    /// Posts a task that is delayed, or cancelable, or both, from this thread.
    #[inline]
    pub(crate) fn push_to_table(
        &self,
        header: Header,
        deadline: Option<Time>,
        task: impl FnOnce() + 'static,
    ) -> Result<Key, PostError> {
        self.incoming.admit(header)?;
        let (key, is_earliest) = self.work.borrow_mut().push_to_table(header, deadline, task);
        if is_earliest {
            self.incoming.wake_state.wake();
        }
        Ok(key)
    }

    /// Runs or drops the ready and the held tasks of a closed loop.
    pub(crate) fn drain(&self) {
        let _nesting = self.enter_callback();
        let level = RunLevel { nested: false, limit: &AtomicU64::new(NO_LIMIT), thorough: true };
        loop {
            let is_complete = self.work.borrow_mut().collect_for_shutdown();
            while self.drain_one(level) {}
            if is_complete && !self.work.borrow().has_unfinished_post() {
                return;
            }
            // A poster that was accepted has been pre-empted. Sleeping lets it run, even if this
            // is a real-time thread.
            sync::sleep(Duration::from_micros(50));
        }
    }

    /// Returns false if no task is left.
    fn drain_one(&self, level: RunLevel<'_>) -> bool {
        let mut work = self.work.borrow_mut();
        let next = match work.pick(level) {
            Pick::Task(next) => next,
            Pick::AskAgain => return true,
            Pick::Nothing => return false,
        };
        if work.runs_at_stop(next) {
            self.catch_task_panic(|| self.run_task(work, next));
            return true;
        }
        let Some((running, closure)) = work.remove(next) else { return true };
        let is_dropped = work.shutdown().is_none_or(|how| how.drops(running.header));
        drop(work);
        if is_dropped {
            catch(running.header.origin, || drop(closure));
        } else {
            self.busy_count.set(self.busy_count.get() + 1);
            self.catch_task_panic(|| self.run_removed(running, closure));
        }
        true
    }

    /// Drops all that the loop owns, and unbinds it from the thread. A second call does nothing.
    pub(crate) fn destroy(&self) {
        if Self::owning(&self.incoming).is_none() {
            return;
        }
        let _nesting = self.enter_callback();
        self.after_sleep();
        self.incoming.close(Shutdown::DropAccepted);
        self.drain();
        let delayed = self.work.borrow_mut().take_delayed();
        let cancelable = self.incoming.cancelable.with(&self.incoming, |items| items.take_all());
        let cancelable = cancelable.into_iter().map(|(header, it)| (header, it.into_local()));
        let local = self.starting.take().into_iter().chain(delayed);
        for (header, closure) in local.map(|task| (task.header, task.closure)).chain(cancelable) {
            catch(header.origin, || drop(closure));
        }
        self.locals.drop_all();
        self.event_sources.detach_all();
        self.incoming.owned.end_all();
        catch(Location::caller(), || self.pump.detach());
        self.notify(|observer| observer.loop_destroyed());
        self.drop_subscribers();
        self.work.borrow_mut().trim();
        if let Some((mock, member)) = &self.mock {
            mock.leave(member);
        }
        Monitor::unbind();
        CURRENT.with(|current| current.take());
    }
}
