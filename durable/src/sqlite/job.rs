//! The work that the store's thread is given, and how it is handed over.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::tx::Tx;
use crate::error::{Error, ErrorKind, Result};
use crate::pending::{Pending, Reply};

/// The wait before a job that must not be given up is tried again.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// How far a job has come.
pub(super) enum Step<T> {
    Done(T),
    /// It is done, and this is its answer although its changes are to be kept.
    Refused(Error),
    /// It has more to do. Once this step has committed, the next is given this cursor.
    Continue(i64),
    /// It has nothing to do until this instant. A pull also wakes when its topic changes.
    Sleep(Instant),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Ordinary,
    Send,
    UsersSql,
    /// It is dropped once nobody wants its answer, and at the close.
    Pull,
    /// Like a pull, but it never answers, and outlasts errors.
    Upkeep,
    /// It is tried until it commits, as nobody else may take a message from a live store. It runs
    /// even just after the close, as the last pull's answer may have found no taker.
    Settle,
}

/// A job runs again if its transaction is rolled back, so it must not use up its input.
pub(super) trait Job: Send {
    fn kind(&self) -> Kind;
    /// The topic that the job may change, or is waiting for. `None` is any.
    fn topic(&self) -> Option<i64>;
    fn is_abandoned(&self) -> bool;
    /// When it next runs, if it has taken a step and is not done.
    fn next_step(&self) -> Option<Instant>;
    /// Takes a step. An error ends the whole transaction.
    fn run(&mut self, tx: &Tx) -> Result<()>;
    /// Forgets the latest step, which was rolled back.
    fn undo(&mut self);
    /// Answers if it can, now that the transaction has ended. Returns itself if it is to go on.
    fn conclude(self: Box<Self>, committed: Result<()>) -> Option<Box<dyn Job>>;
}

struct Work<T, F> {
    kind: Kind,
    topic: Option<i64>,
    take_step: F,
    cursor: i64,
    latest: Option<Step<T>>,
    next_step: Option<Instant>,
    reply: Option<Reply<T>>,
}

impl<T, F> Job for Work<T, F>
where
    T: Send + 'static,
    F: FnMut(&Tx, i64) -> Result<Step<T>> + Send + 'static,
{
    fn kind(&self) -> Kind {
        self.kind
    }

    fn topic(&self) -> Option<i64> {
        self.topic
    }

    fn is_abandoned(&self) -> bool {
        matches!(self.kind, Kind::Pull | Kind::Upkeep)
            && self.reply.as_ref().is_none_or(Reply::is_canceled)
    }

    fn next_step(&self) -> Option<Instant> {
        self.next_step
    }

    fn run(&mut self, tx: &Tx) -> Result<()> {
        let step = match (self.take_step)(tx, self.cursor) {
            Err(error) if may_be_half_done(&error) => return Err(error),
            step => step.unwrap_or_else(Step::Refused),
        };
        self.next_step = match step {
            Step::Done(_) | Step::Refused(_) => None,
            Step::Continue(_) => Some(Instant::now()),
            Step::Sleep(until) => Some(until),
        };
        self.latest = Some(step);
        Ok(())
    }

    fn undo(&mut self) {
        self.latest = None;
    }

    fn conclude(mut self: Box<Self>, committed: Result<()>) -> Option<Box<dyn Job>> {
        let answer = match (committed, self.latest.take()) {
            (Ok(()), Some(Step::Done(value))) => Ok(value),
            (Ok(()), Some(Step::Refused(error))) => Err(error),
            (Ok(()), step) => {
                self.cursor = if let Some(Step::Continue(cursor)) = step { cursor } else { 0 };
                return Some(self);
            }
            (Err(error), _)
                if matches!(self.kind, Kind::Upkeep | Kind::Settle) && !is_fatal(&error) =>
            {
                if self.kind == Kind::Settle {
                    self.reply.take().map(|reply| reply.send(Err(error)));
                }
                self.next_step = Some(Instant::now() + RETRY_PAUSE);
                return Some(self);
            }
            (Err(error), _) => Err(error),
        };
        // A sender that wakes must find its room given back.
        let reply = self.reply.take();
        drop(self);
        drop(reply?.send(answer));
        None
    }
}

/// SQLite can fail anywhere in a job, whereas our own refusals leave the tables consistent.
fn may_be_half_done(error: &Error) -> bool {
    use ErrorKind::{Damaged, Engine, Foreign, StorageFull};
    matches!(error.kind(), Damaged | Engine | Foreign | StorageFull)
}

/// Whether the store must write nothing more.
pub(super) fn is_fatal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Moved)
}

pub(super) enum Command {
    Run(Box<dyn Job>),
    Backup(PathBuf, Reply<()>),
    Close(Reply<()>),
}

/// Gives jobs to the store's thread.
#[derive(Clone)]
pub(super) struct Jobs(Sender<Command>);

impl Jobs {
    pub fn channel() -> (Self, Receiver<Command>) {
        let (sender, receiver) = crossbeam_channel::unbounded();
        (Self(sender), receiver)
    }

    /// Runs `work` in the next transaction, and answers once that has committed.
    pub fn run<T: Send + 'static>(
        &self,
        topic: Option<i64>,
        work: impl Fn(&Tx) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        self.run_in_steps(Kind::Ordinary, topic, move |tx, _| work(tx).map(Step::Done))
    }

    /// Takes a step in one transaction after another, until it is done. The first cursor is 0.
    pub fn run_in_steps<T: Send + 'static>(
        &self,
        kind: Kind,
        topic: Option<i64>,
        take_step: impl FnMut(&Tx, i64) -> Result<Step<T>> + Send + 'static,
    ) -> Pending<T> {
        self.request(|reply| {
            let (latest, next_step, reply) = (None, None, Some(reply));
            Command::Run(Box::new(Work {
                kind,
                topic,
                take_step,
                cursor: 0,
                latest,
                next_step,
                reply,
            }))
        })
    }

    pub fn request<T: Send + 'static>(
        &self,
        command: impl FnOnce(Reply<T>) -> Command,
    ) -> Pending<T> {
        let (reply, pending) = Pending::channel();
        let _ = self.0.send(command(reply));
        pending
    }
}
