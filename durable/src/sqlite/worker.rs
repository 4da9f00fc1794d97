//! The store's thread. All the jobs that are waiting share one transaction, and so one sync.

use std::collections::HashSet;
use std::mem;
use std::time::Instant;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::file::keep_log_apart;
use super::renewals::Renewals;
use super::tx::Tx;
use crate::error::{Error, ErrorKind, Result};
use crate::pending::{Pending, Reply};

/// Bounds how long a transaction keeps its first job, and other processes, waiting.
const MAX_BATCH: usize = 1024;

/// How far a job has come.
pub(super) enum Step<T> {
    Done(T),
    /// It has more to do, in the next transaction.
    Continue,
    /// It has nothing to do until this instant, or until its topic changes.
    Sleep(Instant),
}

/// What becomes of a job that nobody waits for, or that comes after the close.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Ordinary,
    /// It is dropped once nobody wants its answer.
    Pull,
    /// It runs even just after the close, as the last pull's answer may have found no taker.
    Release,
}

trait Job: Send {
    fn kind(&self) -> Kind;
    /// The topic that the job may change, or is waiting for.
    fn topic(&self) -> Option<i64>;
    fn is_abandoned(&self) -> bool;
    /// Takes a step, and returns when to take another. An error ends the whole transaction.
    fn run(&mut self, tx: &Tx, renewals: &mut Renewals) -> Result<Option<Instant>>;
    /// Answers, now that the transaction has ended.
    fn finish(self: Box<Self>, committed: Result<()>);
}

struct Work<T, F> {
    topic: Option<i64>,
    step: F,
    kind: Kind,
    result: Option<Result<T>>,
    reply: Reply<T>,
}

impl<T: Send, F: FnMut(&Tx, &mut Renewals) -> Result<Step<T>> + Send> Job for Work<T, F> {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn topic(&self) -> Option<i64> {
        self.topic
    }

    fn is_abandoned(&self) -> bool {
        self.kind == Kind::Pull && self.reply.is_canceled()
    }

    fn run(&mut self, tx: &Tx, renewals: &mut Renewals) -> Result<Option<Instant>> {
        self.result = Some(match (self.step)(tx, renewals) {
            Ok(Step::Continue) => return Ok(Some(Instant::now())),
            Ok(Step::Sleep(until)) => return Ok(Some(until)),
            Ok(Step::Done(value)) => Ok(value),
            Err(error) if may_be_half_done(&error) => return Err(error),
            Err(refusal) => Err(refusal),
        });
        Ok(None)
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        let Self { result, reply, .. } = *self;
        let _ = reply.send(committed.and_then(|()| result.expect("a job that committed is done")));
    }
}

/// SQLite can fail anywhere in a job, whereas our own refusals leave the tables consistent.
fn may_be_half_done(error: &Error) -> bool {
    use ErrorKind::{Damaged, Engine, Foreign, StorageFull};
    matches!(error.kind(), Damaged | Engine | Foreign | StorageFull)
}

enum Command {
    Run(Box<dyn Job>),
    Close(Reply<()>),
}

/// Gives jobs to the store's thread.
#[derive(Clone)]
pub(super) struct Jobs(Sender<Command>);

/// The thread's end of [`Jobs`].
pub(super) struct Inbox(Receiver<Command>);

impl Jobs {
    pub fn channel() -> (Self, Inbox) {
        let (sender, receiver) = crossbeam_channel::unbounded();
        (Self(sender), Inbox(receiver))
    }

    /// Runs `work` in the next transaction, and answers once that has committed.
    pub fn run<T: Send + 'static>(
        &self,
        topic: Option<i64>,
        work: impl FnOnce(&Tx) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        self.run_as(Kind::Ordinary, topic, work)
    }

    pub fn run_as<T: Send + 'static>(
        &self,
        kind: Kind,
        topic: Option<i64>,
        work: impl FnOnce(&Tx) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let mut work = Some(work);
        self.run_in_steps(kind, topic, move |tx, _| {
            work.take().expect("a job that is done never runs again")(tx).map(Step::Done)
        })
    }

    /// Runs `step` in one transaction after another, until it is done.
    pub fn run_in_steps<T: Send + 'static>(
        &self,
        kind: Kind,
        topic: Option<i64>,
        step: impl FnMut(&Tx, &mut Renewals) -> Result<Step<T>> + Send + 'static,
    ) -> Pending<T> {
        let (reply, pending) = Pending::channel();
        let work = Work { topic, step, kind, result: None, reply };
        let _ = self.0.send(Command::Run(Box::new(work)));
        pending
    }

    pub fn close(&self) -> Pending<()> {
        let (reply, pending) = Pending::channel();
        let _ = self.0.send(Command::Close(reply));
        pending
    }
}

/// A job, and when it next runs: `None` once it is done.
type Scheduled = (Box<dyn Job>, Option<Instant>);

pub(super) struct Worker {
    tx: Tx,
    renewals: Renewals,
    unfinished: Vec<Scheduled>,
    /// Once set, this is the answer to everything.
    damage: Option<Error>,
}

impl Worker {
    pub fn new(tx: Tx) -> Self {
        Self { tx, renewals: Renewals::default(), unfinished: Vec::new(), damage: None }
    }

    pub fn serve(mut self, Inbox(inbox): Inbox) {
        loop {
            let steps = self.unfinished.iter().filter_map(|(_, when)| *when);
            let first = match steps.chain(self.renewals.next()).min() {
                Some(deadline) => inbox.recv_deadline(deadline),
                None => inbox.recv().map_err(RecvTimeoutError::from),
            };
            if matches!(first, Err(RecvTimeoutError::Disconnected)) {
                return;
            }
            let mut batch = Vec::new();
            for command in first.into_iter().chain(inbox.try_iter()).take(MAX_BATCH) {
                match command {
                    Command::Run(job) => batch.push((job, None)),
                    Command::Close(reply) => {
                        self.transact(batch);
                        self.close(&inbox);
                        let _ = reply.send(Ok(()));
                        return;
                    }
                }
            }
            self.transact(batch);
        }
    }

    fn close(mut self, inbox: &Receiver<Command>) {
        self.unfinished.retain(|(job, _)| job.kind() != Kind::Pull);
        let release = |command| match command {
            Command::Run(job) if job.kind() == Kind::Release => Some((job, None)),
            _ => None,
        };
        let mut releases: Vec<_> = inbox.try_iter().take(inbox.len()).filter_map(release).collect();
        while !(releases.is_empty() && self.unfinished.is_empty()) {
            self.transact(mem::take(&mut releases));
        }
    }

    fn transact(&mut self, mut batch: Vec<Scheduled>) {
        for jobs in [&mut batch, &mut self.unfinished] {
            jobs.retain(|(job, _)| !job.is_abandoned());
        }
        let committed = match self.damage.clone() {
            Some(damage) => Err(damage),
            None => self.run_and_commit(&mut batch),
        };
        if let Err(error) = &committed {
            // This fails only where SQLite has rolled back by itself.
            let _ = self.tx.execute("ROLLBACK", []);
            self.renewals.postpone(&self.tx);
            batch.append(&mut self.unfinished);
            if error.kind() == ErrorKind::Damaged {
                let _ = keep_log_apart(&self.tx.db, true);
                self.damage = Some(error.clone());
            }
        }
        for (job, when) in batch {
            match when {
                Some(_) if committed.is_ok() => self.unfinished.push((job, when)),
                _ => job.finish(committed.clone()),
            }
        }
    }

    /// Runs the new jobs, then the unfinished ones that have cause to, which join the batch.
    fn run_and_commit(&mut self, batch: &mut Vec<Scheduled>) -> Result<()> {
        self.tx.begin()?;
        self.renewals.renew_if_due(&self.tx)?;
        let mut changed = HashSet::new();
        self.run(batch, &mut changed)?;

        // A new job that fell asleep may be waiting for a later one of the same batch.
        self.unfinished.extend(batch.extract_if(.., |(_, when)| when.is_some()));
        let (now, done) = (Instant::now(), batch.len());
        let has_cause =
            |(job, when): &mut Scheduled| *when <= Some(now) || changed.contains(&job.topic());
        batch.extend(self.unfinished.extract_if(.., has_cause));
        self.run(&mut batch[done..], &mut changed)?;
        self.tx.execute("COMMIT", []).map(drop)
    }

    fn run(&mut self, jobs: &mut [Scheduled], changed: &mut HashSet<Option<i64>>) -> Result<()> {
        for (job, when) in jobs {
            let changes = self.tx.db.total_changes();
            *when = job.run(&self.tx, &mut self.renewals)?;
            if self.tx.db.total_changes() != changes {
                changed.insert(job.topic());
            }
        }
        Ok(())
    }
}
