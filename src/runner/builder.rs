//! A task with its options, before it is posted.

use std::fmt;
use std::time::{Duration, Instant};

use super::{LocalRunner, LocalTaskHandle, TaskHandle, TaskRunner};
use crate::PostError;
use crate::task::{Flag, Header};
use crate::time::{Clock, Time};

#[derive(Clone, Copy, Debug)]
pub(crate) enum When {
    Now,
    After(Duration),
    At(Instant),
}

impl When {
    /// `None` for an immediate post.
    #[inline(always)]
    pub(crate) fn deadline(self, clock: &Clock) -> Option<Time> {
        match self {
            Self::Now | Self::After(Duration::ZERO) => None,
            Self::After(delay) => Some(clock.now().after(delay)),
            Self::At(instant) => Some(clock.time_of(instant)),
        }
    }
}

/// A task and its options, from a runner's `task` method. Options combine freely.
///
/// ```
/// use std::time::Duration;
/// use message_loop::{Priority, Thread};
///
/// let worker = Thread::spawn("worker")?;
/// let runner = worker.task_runner();
/// runner.task(|| println!("first")).priority(Priority::High).non_nestable().post()?;
///
/// let timeout = runner.task(|| println!("too late")).delay(Duration::from_secs(30)).post_cancelable()?;
/// assert!(timeout.cancel());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "the task is dropped unless it is posted"]
pub struct TaskBuilder<'a, Runner, F> {
    pub(crate) runner: &'a Runner,
    pub(crate) header: Header,
    pub(crate) when: When,
    pub(crate) task: F,
}

impl<'a, Runner, F> TaskBuilder<'a, Runner, F> {
    #[inline]
    #[track_caller]
    pub(crate) fn new(runner: &'a Runner, task: F) -> Self {
        Self { runner, header: Header::here(), when: When::Now, task }
    }

    super::task_options!();

    /// Runs the task no sooner than `delay` after it is posted, on the loop's clock.
    ///
    /// Zero is an immediate post, and a delay that overflows the clock means never.
    #[inline]
    pub fn delay(mut self, delay: Duration) -> Self {
        self.when = When::After(delay);
        self
    }

    /// Runs the task no sooner than `deadline`, on the loop's [clock](TaskRunner::now).
    #[inline]
    pub fn at(mut self, deadline: Instant) -> Self {
        self.when = When::At(deadline);
        self
    }

    /// Says that the task may block, as on a file or a lock. On a pool, another thread then works in
    /// its place, so it does not count against the workers. A loop has only its one thread.
    ///
    /// A pool starts up to 256 such extra threads, and they exit after two idle seconds.
    #[inline]
    pub fn may_block(self) -> Self {
        self.with(Flag::MayBlock)
    }

    #[inline]
    fn map_header(self, change: impl FnOnce(Header) -> Header) -> Self {
        Self { header: change(self.header), ..self }
    }

    #[inline]
    pub(crate) fn with(self, flag: Flag) -> Self {
        self.map_header(|header| header.with(flag))
    }

    /// The same options and origin around another closure.
    #[inline]
    pub(crate) fn map<G>(self, wrap: impl FnOnce(F) -> G) -> TaskBuilder<'a, Runner, G> {
        TaskBuilder {
            runner: self.runner,
            header: self.header,
            when: self.when,
            task: wrap(self.task),
        }
    }
}

impl<F: FnOnce() + Send + 'static> TaskBuilder<'_, TaskRunner, F> {
    /// Posts the task. It never runs inline.
    ///
    /// # Errors
    /// If the loop is closed or its backlog is full. The task is then dropped here.
    #[inline]
    pub fn post(self) -> Result<(), PostError> {
        self.runner.submit(self.header, self.when, self.task)
    }

    super::post_counting!();

    /// Posts the task, and returns a handle that can take it back.
    ///
    /// # Errors
    /// As for `post`.
    #[inline]
    pub fn post_cancelable(self) -> Result<TaskHandle, PostError> {
        let deadline = self.when.deadline(self.runner.clock());
        self.runner.submit_cancelable(self.header, deadline, self.task)
    }
}

impl<F: FnOnce() + 'static> TaskBuilder<'_, LocalRunner, F> {
    /// Posts the task. It never runs inline.
    ///
    /// # Errors
    /// If the loop is closed or its backlog is full. The task is then dropped.
    #[inline]
    pub fn post(self) -> Result<(), PostError> {
        self.runner.submit(self.header, self.when, self.task)
    }

    super::post_counting!();

    /// Posts the task, and returns a handle that can take it back.
    ///
    /// # Errors
    /// As for `post`.
    #[inline]
    pub fn post_cancelable(self) -> Result<LocalTaskHandle, PostError> {
        let deadline = self.when.deadline(self.runner.clock());
        let key =
            self.runner.submit_to_table(self.header.with(Flag::Cancelable), deadline, self.task)?;
        Ok(LocalTaskHandle { runner: self.runner.clone(), key })
    }
}

impl<Runner, F> fmt::Debug for TaskBuilder<'_, Runner, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskBuilder")
            .field("origin", self.header.origin)
            .field("priority", &self.header.priority())
            .field("when", &self.when)
            .finish_non_exhaustive()
    }
}
