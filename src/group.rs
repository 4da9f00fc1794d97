//! Chromium's `CancelableTaskTracker`.

use std::cell::RefCell;
use std::panic::Location;
use std::rc::{Rc, Weak};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{self, Arc};

use crate::backlog::{Backlog, Charge};
use crate::collections::Key;
use crate::future::Work;
use crate::runner::When;
use crate::runtime::{LoopLocals, catch};
use crate::task::{Flag, Header, Origin};
use crate::{
    LocalRunner, LocalTaskHandle, PostError, ReplyBuilder, ReplyHandle, TaskBuilder, TaskError,
    TaskHandle, TaskRunner,
};

/// Cancels its tasks, replies, calls and futures, wherever they are, when it is dropped.
///
/// Keep one in the object that the work is for. Post with `post_in`, or add a call or a future with
/// [`JoinHandle::in_group`](crate::JoinHandle::in_group). It is not `Send`, which is what makes it
/// certain that no reply runs on this thread after the drop.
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
    members: Rc<RefCell<Members>>,
    cancelled: Arc<AtomicBool>,
}

#[derive(Debug, Default)]
struct Members {
    all: Vec<Member>,
    /// How many were pending when the finished ones were last forgotten.
    survivors: usize,
    /// About how many have finished since then, going by their [`Sample`]s.
    finished: usize,
}

/// Drops the handles of finished members, once they are no longer borrowed.
fn forget_finished(cell: &RefCell<Members>) {
    let mut members = cell.borrow_mut();
    let finished: Vec<_> = members.all.extract_if(.., |member| !member.is_pending()).collect();
    let survivors = members.all.len();
    (members.survivors, members.finished) = (survivors, 0);
    members.all.shrink_to(4 * survivors + 32);
    drop((members, finished));
}

/// Travels with one task in every [`Self::STANDS_FOR`] of a large group. It counts their handles
/// toward the backlog, and tells the group's loop when it is dropped. So the group forgets a burst
/// that is over, even if nothing more is posted in it.
struct Sample {
    _charge: Option<Charge>,
    /// The group's loop, and where that keeps a reference to the members.
    home: Option<(TaskRunner, Key)>,
    origin: Origin,
}

impl Sample {
    const STANDS_FOR: usize = 256;

    fn travel_with<T>(self, task: impl FnOnce() -> T) -> impl FnOnce() -> T {
        move || (drop(self), task()).1
    }
}

impl Drop for Sample {
    fn drop(&mut self) {
        let Some((home, key)) = self.home.take() else { return };
        let tell = move || {
            let found = LoopLocals::with_current(|all| all.remove::<Weak<RefCell<Members>>>(key));
            let Some(members) = found.and_then(|members| members.upgrade()) else { return };
            members.borrow_mut().finished += Self::STANDS_FOR;
            if 2 * members.borrow().finished >= members.borrow().all.len() {
                forget_finished(&members);
            }
        };
        let _ = home.submit(Header::at(self.origin).with(Flag::Essential), When::Now, tell);
    }
}

#[derive(Debug)]
enum Member {
    Task(TaskHandle),
    LocalTask(LocalTaskHandle),
    Reply(ReplyHandle),
    Work(sync::Weak<dyn Work>),
}

impl Member {
    fn is_pending(&self) -> bool {
        match self {
            Self::Task(handle) => handle.is_pending(),
            Self::LocalTask(handle) => handle.is_pending(),
            Self::Reply(handle) => handle.has_anything_to_cancel(),
            Self::Work(work) => work.upgrade().is_some_and(|work| !work.is_finished()),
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
            Self::Work(work) => work.upgrade().inspect(|work| work.cancel()).is_some(),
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

    pub(crate) fn add_work(&self, work: sync::Weak<dyn Work>) {
        self.add(Member::Work(work));
    }

    fn add(&self, member: Member) {
        let mut members = self.members.borrow_mut();
        members.all.push(member);
        if members.all.len() > 2 * members.survivors + 16 {
            drop(members);
            forget_finished(&self.members);
        }
    }

    /// A sample for the next member, if it is to have one.
    fn sample(&self, backlog: &Arc<Backlog>, origin: Origin) -> Option<Sample> {
        // A post that is retried while it is refused must not make a sample each time.
        let is_due = (self.members.borrow().all.len() + 1).is_multiple_of(Sample::STANDS_FOR);
        (is_due && !backlog.is_full()).then(|| Sample {
            _charge: backlog.sample(Sample::STANDS_FOR * size_of::<Member>()),
            home: LocalRunner::current().map(|home| {
                (home.task_runner(), home.locals().insert(origin, Rc::downgrade(&self.members)))
            }),
            origin,
        })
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

/// For a builder that has `map` and `post_cancelable`, and whose task's builder is `$task`.
macro_rules! post_in {
    ($member:path, |$this:ident| $task:expr) => {
        /// Posts the task, to be cancelled with any reply if `group` is dropped first.
        ///
        /// # Errors
        /// As for `post`.
        pub fn post_in(self, group: &TaskGroup) -> Result<(), PostError> {
            let $this = &self;
            let handle = match group.sample($task.runner.backlog(), $task.header.origin) {
                None => self.post_cancelable(),
                Some(sample) => self.map(|task| sample.travel_with(task)).post_cancelable(),
            };
            handle.map(|handle| group.add($member(handle)))
        }
    };
}

impl<F: FnOnce() + Send + 'static> TaskBuilder<'_, TaskRunner, F> {
    post_in!(Member::Task, |this| this);
}

impl<F: FnOnce() + 'static> TaskBuilder<'_, LocalRunner, F> {
    post_in!(Member::LocalTask, |this| this);
}

impl<T, F, R> ReplyBuilder<'_, F, R>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
    R: FnOnce(Result<T, TaskError>) + 'static,
{
    post_in!(Member::Reply, |this| this.task());
}

impl<T, F, R> ReplyBuilder<'_, F, R, TaskRunner>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
    R: FnOnce(Result<T, TaskError>) + Send + 'static,
{
    post_in!(Member::Reply, |this| this.task());
}
