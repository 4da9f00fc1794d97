//! Posting from any thread.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Instant;

use super::builder::When;
use super::{LocalRunner, TaskBuilder};
use crate::PostError;
use crate::queue::{IncomingQueue, News, Signal};
use crate::runtime::Core;
use crate::table::Key;
use crate::task::Header;
use crate::time::Time;

/// Posts tasks to one loop, from any thread, whatever its pump.
///
/// It is cheap to clone, and does not keep the loop running. Two runners are equal if they post
/// to the same loop.
///
/// ```
/// use message_loop::Thread;
///
/// let worker = Thread::spawn("worker")?;
/// let runner = worker.task_runner();
/// runner.post_task(|| println!("on {:?}", std::thread::current().name()))?;
/// worker.stop()?;
/// assert!(runner.post_task(|| {}).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct TaskRunner {
    pub(crate) incoming: Arc<IncomingQueue>,
}

impl TaskRunner {
    /// The runner of this thread's loop, if it has one.
    pub fn current() -> Option<Self> {
        LocalRunner::current().map(|local| local.task_runner())
    }

    /// Whether this runner's loop belongs to the calling thread.
    pub fn is_current(&self) -> bool {
        Core::owning(&self.incoming).is_some()
    }

    /// The time on the loop's clock, which delays and deadlines count on.
    pub fn now(&self) -> Instant {
        self.incoming.clock.now_as_instant()
    }

    /// Starts a post with options.
    #[inline]
    #[track_caller]
    pub fn task<T, F: FnOnce() -> T + Send + 'static>(&self, task: F) -> TaskBuilder<'_, Self, F> {
        TaskBuilder::new(self, task)
    }

    super::post_shorthands!(FnOnce() + Send + 'static);

    #[inline]
    pub(crate) fn submit<F>(&self, header: Header, when: When, task: F) -> Result<(), PostError>
    where
        F: FnOnce() + Send + 'static,
    {
        if when.is_now() {
            return self.enqueue(header, task).map(Signal::send);
        }
        let deadline = when.deadline(&self.incoming.clock);
        match Core::owning(&self.incoming) {
            Some(core) => LocalRunner { core }.submit_in_slot(header, deadline, task).map(drop),
            None => self.submit_in_slot(header, deadline, task).map(drop),
        }
    }

    /// An immediate post, for a caller that sends the signal once it holds no lock.
    #[inline]
    pub(crate) fn enqueue<F>(&self, header: Header, task: F) -> Result<Signal<'_>, PostError>
    where
        F: FnOnce() + Send + 'static,
    {
        match Core::owning(&self.incoming) {
            Some(core) => {
                core.push(header, task)?;
                Ok(self.incoming.attention.signal(News::NONE))
            }
            None => self.incoming.push(header, task),
        }
    }

    #[inline]
    pub(crate) fn submit_in_slot<F>(
        &self,
        header: Header,
        deadline: Option<Time>,
        task: F,
    ) -> Result<Key, PostError>
    where
        F: FnOnce() + Send + 'static,
    {
        let (key, signal) = self.incoming.push_in_slot(header, deadline, task)?;
        if let Some(signal) = signal {
            signal.send();
        }
        Ok(key)
    }
}

impl PartialEq for TaskRunner {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.incoming, &other.incoming)
    }
}

impl Eq for TaskRunner {}

impl Hash for TaskRunner {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.incoming).hash(state);
    }
}

impl fmt::Debug for TaskRunner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TaskRunner").field(&Arc::as_ptr(&self.incoming)).finish()
    }
}
