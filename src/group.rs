//! Chromium's `CancelableTaskTracker`.

use std::cell::{Cell, RefCell};
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::runtime::catch;
use crate::{
    LocalRunner, LocalTaskHandle, PostError, ReplyBuilder, ReplyHandle, TaskBuilder, TaskError,
    TaskHandle, TaskRunner,
};

/// Cancels its tasks and their replies, on whatever loops they are, when it is dropped.
///
/// Keep one in the object that the work is for, and post with `post_in`. It is not `Send`, which
/// is what makes it certain that no reply runs after the drop.
///
/// ```
/// use message_loop::{MessageLoop, TaskGroup, Thread};
///
/// let _main = MessageLoop::new();
/// let worker = Thread::spawn("search")?;
/// let search = TaskGroup::new();
/// let token = search.token();
/// let scan = move || (0_u64..).take_while(|_| !token.is_canceled()).count();
/// worker.task_runner().task(scan).reply(|_| unreachable!()).post_in(&search)?;
/// drop(search); // The user typed another letter.
/// worker.stop()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Default)]
#[must_use = "dropping it cancels its tasks"]
pub struct TaskGroup {
    members: RefCell<Vec<Member>>,
    /// How many were pending when the finished ones were last forgotten.
    survivors: Cell<usize>,
    cancelled: Arc<AtomicBool>,
}

#[derive(Debug)]
enum Member {
    Task(TaskHandle),
    LocalTask(LocalTaskHandle),
    Reply(ReplyHandle),
}

impl Member {
    fn is_pending(&self) -> bool {
        match self {
            Self::Task(handle) => handle.is_pending(),
            Self::LocalTask(handle) => handle.is_pending(),
            Self::Reply(handle) => handle.has_anything_to_cancel(),
        }
    }
}

/// A task's panicking destructor is the loop's to report, and does not spare the others.
impl Drop for Member {
    fn drop(&mut self) {
        catch(Location::caller(), || match self {
            Self::Task(handle) => handle.cancel(),
            Self::LocalTask(handle) => handle.cancel(),
            Self::Reply(handle) => handle.cancel(),
        });
    }
}

impl TaskGroup {
    /// An empty group.
    pub fn new() -> Self {
        Self::default()
    }

    /// A token that long work can check, to give up once the group is dropped.
    pub fn token(&self) -> CancelToken {
        CancelToken(Arc::clone(&self.cancelled))
    }

    fn add(&self, member: Member) {
        let mut members = self.members.borrow_mut();
        members.push(member);
        if members.len() > 2 * self.survivors.get() + 16 {
            let finished: Vec<_> = members.extract_if(.., |member| !member.is_pending()).collect();
            self.survivors.set(members.len());
            members.shrink_to(4 * self.survivors.get() + 32);
            drop((members, finished));
        }
    }
}

impl Drop for TaskGroup {
    fn drop(&mut self) {
        self.cancelled.store(true, Ordering::Release);
    }
}

/// Tells work on any thread whether its [`TaskGroup`] has been dropped.
#[derive(Clone, Debug)]
pub struct CancelToken(Arc<AtomicBool>);

impl CancelToken {
    /// Whether the group has been dropped.
    pub fn is_canceled(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

impl<F: FnOnce() + Send + 'static> TaskBuilder<'_, TaskRunner, F> {
    /// Posts the task, to be cancelled if `group` is dropped first.
    ///
    /// # Errors
    /// As for `post`.
    pub fn post_in(self, group: &TaskGroup) -> Result<(), PostError> {
        self.post_cancelable().map(|handle| group.add(Member::Task(handle)))
    }
}

impl<F: FnOnce() + 'static> TaskBuilder<'_, LocalRunner, F> {
    /// Posts the task, to be cancelled if `group` is dropped first.
    ///
    /// # Errors
    /// As for `post`.
    pub fn post_in(self, group: &TaskGroup) -> Result<(), PostError> {
        self.post_cancelable().map(|handle| group.add(Member::LocalTask(handle)))
    }
}

impl<T, F, R> ReplyBuilder<'_, F, R>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
    R: FnOnce(Result<T, TaskError>) + 'static,
{
    /// Posts the task, to be cancelled with its reply if `group` is dropped first.
    ///
    /// # Errors
    /// As for [`post`](Self::post).
    pub fn post_in(self, group: &TaskGroup) -> Result<(), PostError> {
        self.post_cancelable().map(|handle| group.add(Member::Reply(handle)))
    }
}
