//! A program is a tree: steps post tasks and make callbacks, whose bodies are more steps.

use std::sync::Arc;
use std::time::Duration;

use message_loop::Priority;

pub type TaskId = usize;

/// A variable that holds one barrier, group, handler and so on. Each kind has its own.
///
/// A step on an empty variable does nothing, and filling a full one drops what it held.
pub type Name = usize;

/// In the body of a handler or a timer, this name stands for the one that is lent to it.
pub const LENT: Name = 0;

#[derive(Debug)]
pub struct Program {
    pub ending: Ending,
    pub host: Option<Host>,
    pub steps: Arc<[Step]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// The steps are outside any run of the loop, which is then dropped.
    Drop,
    /// The steps are the first task of a `Thread`, which then stops itself.
    Stop,
    StopNow,
}

/// With a host, each run is the host's own loop, or its modal loop, and ends only once it is idle.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    /// Otherwise the host calls a `Driver`, and has native events.
    pub uses_host_loop: bool,
    pub budget: Duration,
}

/// A step that needs the loop's thread does nothing on another.
#[derive(Debug)]
pub enum Step {
    Post(Post),
    Cancel(TaskId),
    AskIfPending(TaskId),
    DropGroup(Name),
    Raise(Name),
    Lift(Name),
    /// Quits the run that is this many levels out, or else the newest, which may be over.
    Quit(usize),
    QuitWhenIdle(usize),
    /// Takes the steps on another thread, and joins it.
    Elsewhere(Vec<Step>),
    Advance(Duration),
    Run(Run),
    /// A foreign modal loop that calls `do_work` until nothing is ready.
    Modal {
        allows_tasks: bool,
    },
    /// The pump dispatches a native event.
    Native(Arc<Task>),
    /// Another thread begins to flush, unless one is flushing already.
    Flush,
    Handler(Name, HandlerStep),
    Channel(Name, ChannelStep),
    Bound(Name, BoundStep),
    Timer(Name, TimerStep),
    Future(Name, FutureStep),
    Idle(Name, IdleStep),
    /// Each name stands for one sequence, from the program's start to its end.
    Sequence(Name, SequenceStep),
}

#[derive(Debug)]
pub struct Post {
    pub task: Arc<Task>,
    pub reply: Option<Reply>,
    pub group: Option<Name>,
}

#[derive(Debug)]
pub struct Reply {
    pub task: Arc<Task>,
    /// The task before it goes to a new `Thread`, which is stopped at once. So it runs there
    /// if it is immediate, and is dropped there if not.
    pub from_worker: bool,
}

#[derive(Debug)]
pub enum HandlerStep {
    Make(Arc<Callback>),
    Send(Arc<Task>, Option<u64>),
    Contains(Filter),
    Remove(Filter),
    ContainsKey(u64),
    RemoveKey(u64),
    CloneTo(Name),
    Drop,
}

#[derive(Debug)]
pub enum ChannelStep {
    Make { callback: Arc<Callback>, capacity: usize },
    Send(Arc<Task>),
    CloneTo(Name),
    Drop,
}

#[derive(Debug)]
pub enum BoundStep {
    Make { build: Arc<Task>, value: Arc<Callback> },
    Call(Arc<Task>),
    Drop,
}

#[derive(Debug)]
pub enum TimerStep {
    Make(Arc<Callback>),
    Start(Duration),
    StartRepeating(Duration),
    Stop,
    AskIfRunning,
    Detach,
    Drop,
}

#[derive(Debug)]
pub enum FutureStep {
    /// The future makes the callback's calls, with one suspension between each two.
    Spawn(Arc<Callback>, Arc<[Suspension]>),
    Wake,
    Cancel,
    AskForResult,
}

#[derive(Clone, Copy, Debug)]
pub enum Suspension {
    Yield,
    UntilWoken,
    Sleep(Duration),
    /// Drops the sleep at the next poll, as a timeout does.
    SleepUnlessWoken(Duration),
}

#[derive(Debug)]
pub enum IdleStep {
    Make { callback: Arc<Callback>, breaks_at_call: usize },
    Detach,
    Drop,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SequenceStep {
    Pause(Name),
    Resume(Name),
    Raise(Name),
    Lift(Name),
    SetPriority(Priority),
    Close,
}

#[derive(Debug)]
pub struct Run {
    pub is_nested: bool,
    pub allows_tasks: bool,
    pub until_idle: bool,
    /// Taken once the run has a quit handle, before it starts.
    pub before: Vec<Step>,
    /// One is taken each time the run sleeps. When none is left, the run is quit.
    ///
    /// A run until idle never sleeps. These are the native events that it finds ready instead.
    pub while_asleep: Arc<[Step]>,
}

/// Anything that runs at most once: a task, a reply, a message, or one call of a callback.
#[derive(Debug)]
pub struct Task {
    pub id: TaskId,
    pub options: Options,
    pub when: When,
    pub cancelable: bool,
    /// Goes through the `LocalRunner`, if it is posted on the loop's thread.
    pub local: bool,
    pub body: Vec<Step>,
    pub posts_when_dropped: Option<Post>,
    pub panics: Option<Panics>,
}

#[derive(Debug)]
pub struct Callback {
    /// It never runs. It gives the callback its id, its options and its destructor.
    pub capture: Arc<Task>,
    /// The first calls of a timer, a future or an idle handler. Later ones do nothing.
    pub calls: Vec<Arc<Task>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Options {
    pub priority: Priority,
    pub non_nestable: bool,
    pub passes_barriers: bool,
    /// Only posts and futures have these two.
    pub sequence: Option<Name>,
    pub is_skipped_by_stop: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    Now,
    Delay(Duration),
    /// A deadline this far ahead.
    Ahead(Duration),
    /// A deadline this far back.
    Overdue(Duration),
    /// Only for a handler's message.
    AtFront,
}

impl When {
    pub fn is_immediate(self) -> bool {
        matches!(self, Self::Now | Self::Delay(Duration::ZERO))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Panics {
    InBody,
    InDestructor,
}

/// Picks messages. They are removed in any order, so at most one has a destructor that posts.
#[derive(Clone, Copy, Debug)]
pub struct Filter {
    pub id: TaskId,
    pub modulus: usize,
}

impl Filter {
    pub fn matches(self, task: &Task) -> bool {
        let is_alike = task.id % self.modulus == self.id % self.modulus;
        task.panics != Some(Panics::InDestructor)
            && (task.id == self.id || is_alike && task.posts_when_dropped.is_none())
    }
}
