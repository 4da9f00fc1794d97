//! The store's thread. All the jobs that are waiting share one transaction, and so one sync.

use std::collections::HashSet;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{mem, slice};

use crossbeam_channel::{Receiver, RecvTimeoutError};

use super::backup;
use super::job::{Command, Job, Kind, is_fatal};
use super::tx::Tx;
use crate::error::{Error, Result};
use crate::pending::Reply;

/// Bounds how long a transaction keeps its first job, and other processes, waiting.
const MAX_BATCH: usize = 1024;
/// How long what has committed may be only in the write-ahead log, and not in the database file.
const MERGE_DELAY: Duration = Duration::from_secs(1);

type Batch = Vec<Box<dyn Job>>;

pub(super) struct Worker {
    tx: Tx,
    unfinished: Batch,
    merge_at: Option<Instant>,
    backups: Vec<JoinHandle<()>>,
    /// Once set, this is the answer to everything.
    fatal: Option<Error>,
    /// The latest error that was logged, so that one that lasts is logged once.
    logged: Option<String>,
}

impl Worker {
    pub fn new(tx: Tx) -> Self {
        // A process that was killed may have left its log unmerged.
        let merge_at = Some(Instant::now() + MERGE_DELAY);
        Self {
            tx,
            unfinished: Vec::new(),
            merge_at,
            backups: Vec::new(),
            fatal: None,
            logged: None,
        }
    }

    pub fn serve(mut self, inbox: Receiver<Command>) {
        loop {
            let steps = self.unfinished.iter().filter_map(|job| job.next_step());
            let first = match steps.chain(self.merge_at).min() {
                Some(deadline) => inbox.recv_deadline(deadline),
                None => inbox.recv().map_err(RecvTimeoutError::from),
            };
            if matches!(first, Err(RecvTimeoutError::Disconnected)) {
                return drop(self.close(&inbox));
            }
            let mut batch = Vec::new();
            for command in first.into_iter().chain(inbox.try_iter()).take(MAX_BATCH) {
                match command {
                    Command::Run(job) => batch.push(job),
                    Command::Backup(to, reply) => {
                        self.transact(mem::take(&mut batch));
                        self.back_up(to, reply);
                    }
                    Command::Close(reply) => {
                        self.transact(batch);
                        return drop(reply.send(self.close(&inbox)));
                    }
                }
            }
            self.transact(batch);
            if self.merge_at.take_if(|at| *at <= Instant::now()).is_some() {
                self.merge();
            }
        }
    }

    fn close(mut self, inbox: &Receiver<Command>) -> Result<()> {
        let late = inbox.try_iter().take(inbox.len()).filter_map(|command| match command {
            Command::Run(job) => Some(job),
            _ => None,
        });
        let mut settles: Batch =
            self.unfinished.extract_if(.., |job| job.kind() == Kind::Settle).collect();
        settles.extend(late.filter(|job| job.kind() == Kind::Settle));
        loop {
            self.unfinished.retain(|job| job.kind() == Kind::Ordinary);
            if settles.is_empty() && self.unfinished.is_empty() {
                break;
            }
            self.transact(mem::take(&mut settles));
        }
        self.backups.drain(..).for_each(|backup| drop(backup.join()));
        self.guarded(|worker| worker.tx.check_in_place())
    }

    /// Does something to the files, unless they must be left alone, and takes note of any error.
    fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if let Some(fatal) = &self.fatal {
            return Err(fatal.clone());
        }
        work(self).inspect_err(|error| {
            self.tx.end();
            if is_fatal(error) {
                self.tx.abandon(error);
                self.fatal = Some(error.clone());
            }
            // Whoever started the jobs may have dropped their results.
            if self.logged.replace(error.to_string()) != self.logged {
                tracing::error!(%error, "a store could not write");
            }
        })
    }

    fn transact(&mut self, mut batch: Batch) {
        for jobs in [&mut batch, &mut self.unfinished] {
            jobs.retain(|job| !job.is_abandoned());
        }
        if batch.is_empty() && !self.unfinished.iter().any(|job| is_due(&**job)) {
            return;
        }
        let begun = self.guarded(|worker| worker.tx.begin());
        let committed = match &begun {
            Ok(()) => self.guarded(|worker| worker.run_and_commit(&mut batch)),
            Err(error) => {
                batch.extend(self.unfinished.extract_if(.., |job| is_due(&**job)));
                Err(error.clone())
            }
        };
        self.merge_at.get_or_insert_with(|| Instant::now() + MERGE_DELAY);
        match committed {
            Err(error) if begun.is_ok() && !is_fatal(&error) => self.retry_each(batch, error),
            _ => {
                self.logged.take_if(|_| committed.is_ok());
                let go_on = batch.into_iter().filter_map(|job| job.conclude(committed.clone()));
                self.unfinished.extend(go_on);
            }
        }
    }

    /// Runs the new jobs, then the unfinished ones that have cause to, which join the batch.
    fn run_and_commit(&mut self, batch: &mut Batch) -> Result<()> {
        let changed = self.run(batch)?;
        // A new pull that fell asleep may be waiting for a later job of the same batch.
        let is_asleep =
            |job: &mut Box<dyn Job>| job.kind() == Kind::Pull && job.next_step().is_some();
        let is_affected = |job: &dyn Job| {
            job.kind() == Kind::Pull && (changed.contains(&job.topic()) || changed.contains(&None))
        };
        self.unfinished.extend(batch.extract_if(.., is_asleep));
        let done = batch.len();
        batch.extend(self.unfinished.extract_if(.., |job| is_due(&**job) || is_affected(&**job)));
        self.run(&mut batch[done..])?;
        self.commit(batch)
    }

    /// Returns the topics that the jobs changed.
    fn run(&self, jobs: &mut [Box<dyn Job>]) -> Result<HashSet<Option<i64>>> {
        let (mut changed, mut latest) = (HashSet::new(), None);
        for job in jobs {
            if job.kind() != Kind::Send {
                self.tx.end_sends();
            }
            let changes = self.tx.total_changes();
            job.run(&self.tx)?;
            if self.tx.total_changes() != changes && latest.replace(job.topic()) != latest {
                changed.insert(job.topic());
            }
        }
        Ok(changed)
    }

    fn commit(&mut self, jobs: &[Box<dyn Job>]) -> Result<()> {
        self.tx.commit(jobs.iter().any(|job| matches!(job.kind(), Kind::Send | Kind::UsersSql)))?;
        self.tx.end();
        Ok(())
    }

    /// Gives each job of a failed transaction one of its own. A send that finds the disk full must
    /// not fail the acknowledgements that would make room.
    fn retry_each(&mut self, mut batch: Batch, failure: Error) {
        batch.iter_mut().for_each(|job| job.undo());
        self.tx.failure = Some(failure);
        let mut begun = Ok(());
        for mut job in batch {
            // After a merge, the log starts again from the room that it already has.
            let _ = begun.clone().and_then(|()| self.guarded(|worker| worker.tx.merge()));
            begun = begun.and_then(|()| self.guarded(|worker| worker.tx.begin()));
            let committed = begun.clone().and_then(|()| {
                let job = slice::from_mut(&mut job);
                self.guarded(|worker| worker.run(job).and_then(|_| worker.commit(job)))
            });
            self.unfinished.extend(job.conclude(committed));
        }
        self.tx.failure = None;
    }

    /// Makes the database file whole by itself, so that a plain copy of it is a backup.
    fn merge(&mut self) {
        match self.guarded(|worker| worker.tx.merge()) {
            // An empty transaction takes back the disk space that the merge gave up.
            Ok(true) => drop(self.guarded(|worker| worker.tx.begin().map(|()| worker.tx.end()))),
            _ if self.fatal.is_some() => {}
            _ => self.merge_at = Some(Instant::now() + MERGE_DELAY),
        }
    }

    fn back_up(&mut self, to: PathBuf, reply: Reply<()>) {
        self.backups.retain(|backup| !backup.is_finished());
        match (self.guarded(|worker| worker.tx.check_in_place()), &self.tx.files) {
            (Err(error), _) => drop(reply.send(Err(error))),
            (Ok(()), None) => drop(reply.send(backup::copy(&self.tx, &to))),
            (Ok(()), Some(files)) => {
                let from = files.database().to_owned();
                let copy = move || drop(reply.send(backup::copy_file(&from, &to)));
                match thread::Builder::new().name("durable-backup".to_owned()).spawn(copy) {
                    Ok(backup) => self.backups.push(backup),
                    Err(error) => tracing::error!(%error, "could not start a backup"),
                }
            }
        }
    }
}

fn is_due(job: &dyn Job) -> bool {
    job.next_step().is_some_and(|at| at <= Instant::now())
}
