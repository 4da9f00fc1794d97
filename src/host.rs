//! A loop inside a thread that someone else owns. It uses only the crate's public API.

use std::cell::OnceCell;
use std::fmt;
use std::rc::{Rc, Weak};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use slab::Slab;

use crate::{
    Driver, LocalRunner, LoopOptions, MessageLoop, NextWork, Pacer, Pump, PumpWaker, TaskPanic,
    TaskRunner, TypedLocalRunner, Wait,
};

/// A share in this thread's loop, for a host that owns the thread: a game loop or a plug-in host.
/// For a toolkit, a [`DispatcherPump`](crate::DispatcherPump) is less work.
///
/// The host calls [`run_for`](Self::run_for) when it is woken, and when the last answer said.
/// That is all: it needs no backup timer, whoever posts from wherever.
///
/// Every `HostLoop` on a thread shares one loop, and any of them runs all its tasks. Dropping the
/// last one destroys the loop, as dropping a [`MessageLoop`] does.
///
/// ```
/// use std::{thread, time::{Duration, Instant}};
/// use message_loop::{HostLoop, NextWork};
///
/// let host_thread = thread::current();
/// let host = HostLoop::new(move || host_thread.unpark());
/// host.task_runner().post_delayed_task(Duration::from_millis(5), || println!("due"))?;
/// loop {
///     match host.run_for(Duration::from_millis(1))? {
///         NextWork::Now => {}
///         NextWork::At(due) => thread::park_timeout(due.saturating_duration_since(Instant::now())),
///         NextWork::WhenWoken => break,
///     }
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping it gives up the share in the loop"]
pub struct HostLoop {
    shared: Rc<MessageLoop<HostPump>>,
    wake_key: usize,
}

impl HostLoop {
    /// Joins the loop of this thread's other `HostLoop`s, or binds a new one.
    ///
    /// `wake` is called on any thread, this one included, to ask for a call of
    /// [`run_for`](Self::run_for) soon. It must only ask: it must not block, nor make, run or
    /// drop a `HostLoop`. Joining a loop calls it at once. It is never called once this `HostLoop`
    /// has been dropped.
    ///
    /// # Panics
    /// If the thread has a loop with another pump.
    #[track_caller]
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> Self {
        Self::with_options(wake, LoopOptions::new())
    }

    /// Like [`new`](Self::new). A loop that exists already keeps the options that it has.
    ///
    /// # Panics
    /// If the thread has a loop with another pump.
    #[track_caller]
    pub fn with_options(wake: impl Fn() + Send + Sync + 'static, options: LoopOptions) -> Self {
        let current = TypedLocalRunner::<HostPump>::current();
        let shared = match current.and_then(|local| local.pump().owner.get()?.upgrade()) {
            Some(shared) => {
                // The last wake or deadline may have gone only to a plug-in that is suspended.
                wake();
                shared
            }
            None => Rc::new(MessageLoop::with_options(HostPump::new(), options)),
        };
        shared.pump().owner.get_or_init(|| Rc::downgrade(&shared));
        let wake_key = shared.pump().hosts.change(|wakes| wakes.insert(Box::new(wake)));
        Self { shared, wake_key }
    }

    /// Runs tasks until none is ready or `budget` is spent, and says when to call again.
    ///
    /// When calls have followed each other for over a millisecond, the loop pauses, so that the
    /// host's own events get a turn. It answers `At` a moment from now although tasks are ready,
    /// and its next wake comes then. A budget of `Duration::MAX` always runs all that is ready.
    ///
    /// One ready task runs even if the budget is zero, unless the call only begins a pause. A modal
    /// loop that a task has entered may call this too. It runs tasks there only if that task
    /// [allowed it](crate::LocalRunner::allow_nested_tasks).
    ///
    /// # Errors
    /// A task's panic, from the outermost call. The loop is intact, and the host has been woken
    /// to go on.
    pub fn run_for(&self, budget: Duration) -> Result<NextWork, TaskPanic> {
        let HostPump { pacer, hosts, .. } = self.shared.pump();
        let next = pacer.run_slice_ahead(budget);
        if !pacer.driver().is_nested()
            && let Some(panic) = pacer.take_panic()
        {
            hosts.wake();
            return Err(panic);
        }
        Ok(next)
    }

    /// Posts to this loop from any thread.
    pub fn task_runner(&self) -> TaskRunner {
        self.shared.task_runner()
    }

    /// Posts tasks that need not be `Send`, from this thread.
    pub fn local_runner(&self) -> LocalRunner {
        LocalRunner::clone(&self.shared.local_runner())
    }
}

impl Drop for HostLoop {
    fn drop(&mut self) {
        let hosts = &self.shared.pump().hosts;
        drop(hosts.change(|wakes| wakes.remove(self.wake_key)));
        // This share's host may have been the only one that knew when to call again.
        hosts.wake();
    }
}

impl fmt::Debug for HostLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HostLoop").field(&self.task_runner()).finish()
    }
}

struct HostPump {
    hosts: Arc<Hosts>,
    pacer: Pacer,
    owner: OnceCell<Weak<MessageLoop<Self>>>,
}

impl HostPump {
    fn new() -> Self {
        let hosts = Arc::<Hosts>::default();
        let woken = Arc::clone(&hosts);
        let pacer = Pacer::new(PumpWaker::new(move || {
            woken.wake();
            Ok(())
        }));
        Self { hosts, pacer, owner: OnceCell::new() }
    }
}

impl Pump for HostPump {
    fn waker(&self) -> PumpWaker {
        self.pacer.waker()
    }

    fn as_wait(&self) -> Option<&dyn Wait> {
        None
    }

    fn attach(&self, driver: Driver) {
        self.pacer.attach(driver);
    }

    fn detach(&self) {
        self.pacer.detach();
    }
}

type Wakes = Slab<Box<dyn Fn() + Send + Sync>>;

/// Wakes run under the lock, so a plug-in that has closed may free what its wake points to.
#[derive(Default)]
struct Hosts(RwLock<Wakes>);

impl Hosts {
    /// Wakes them all, since a host may have suspended one of its plug-ins.
    fn wake(&self) {
        self.0.read().unwrap_or_else(PoisonError::into_inner).iter().for_each(|(_, wake)| wake());
    }

    fn change<R>(&self, change: impl FnOnce(&mut Wakes) -> R) -> R {
        change(&mut self.0.write().unwrap_or_else(PoisonError::into_inner))
    }
}
