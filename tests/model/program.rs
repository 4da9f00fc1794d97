//! A program is a tree: steps post tasks, whose bodies are more steps.

use std::sync::Arc;
use std::time::Duration;

use message_loop::Priority;

pub type TaskId = usize;

#[derive(Debug)]
pub struct Program {
    pub ending: Ending,
    pub steps: Arc<[Step]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// The steps are outside any run of a `MessageLoop`, which is then dropped.
    Drop,
    /// The steps are the first task of a `Thread`, which then stops itself.
    Stop,
    StopNow,
}

#[derive(Debug)]
pub enum Step {
    Post(Arc<Task>),
    Cancel(TaskId),
    AskIfPending(TaskId),
    /// Raises a barrier under this name, then lifts the one that had the name.
    Raise(usize),
    Lift(usize),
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
}

#[derive(Debug)]
pub struct Run {
    pub allows_tasks: bool,
    pub until_idle: bool,
    /// Taken once the run has a quit handle, before it starts.
    pub before: Vec<Step>,
    /// One is taken each time the run sleeps. When none is left, the run is quit.
    pub while_asleep: Arc<[Step]>,
}

#[derive(Debug)]
pub struct Task {
    pub id: TaskId,
    pub priority: Priority,
    pub when: When,
    pub non_nestable: bool,
    pub passes_barriers: bool,
    pub cancelable: bool,
    /// Goes through the `LocalRunner`, if it is posted on the loop's thread.
    pub local: bool,
    pub body: Vec<Step>,
    pub posts_when_dropped: Option<Arc<Task>>,
    pub panics: Option<Panics>,
}

#[derive(Clone, Copy, Debug)]
pub enum When {
    Now,
    Delay(Duration),
    /// A deadline this far ahead.
    Ahead(Duration),
    /// A deadline this far back.
    Overdue(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Panics {
    InBody,
    InDestructor,
}
