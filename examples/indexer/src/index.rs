//! The index. It lives on the main loop, so it needs no lock, and a query never waits for a scan.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Bound::{Excluded, Unbounded};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use message_loop::{OnStop, PoolRunner, Sequence, TaskGroup};

use crate::scan::{Document, Found, scan};

pub type Documents = BTreeMap<PathBuf, Document>;

pub struct Index {
    pool: PoolRunner,
    pub documents: RefCell<Documents>,
    /// The paths that are being scanned.
    scans: RefCell<BTreeMap<PathBuf, Scans>>,
}

struct Scans {
    /// One path's scans run in the order of its edits, one at a time. Other paths use other cores.
    sequence: Sequence,
    /// Holds the newest scan. Dropping it cancels that scan and its reply.
    newest: TaskGroup,
}

impl Index {
    pub fn new(pool: PoolRunner, documents: Documents) -> Rc<Self> {
        Rc::new(Self { pool, documents: documents.into(), scans: RefCell::default() })
    }

    pub fn files_with(&self, word: &str) -> Vec<PathBuf> {
        let documents = self.documents.borrow();
        documents.iter().filter(|(_, it)| it.words.contains(word)).map(|it| it.0.clone()).collect()
    }

    /// Reads `path` again even if its stamp is the same, as it may be after two quick edits.
    pub fn note_edit(self: &Rc<Self>, path: PathBuf) {
        if let Some(document) = self.documents.borrow_mut().get_mut(&path) {
            document.stamp = None;
        }
        self.refresh(path);
    }

    /// Brings `path`, and all that is under it, up to date.
    pub fn refresh(self: &Rc<Self>, path: PathBuf) {
        let stale = self.scans.borrow_mut().remove(&path);
        let sequence = stale.map_or_else(|| self.pool.sequence(), |stale| stale.sequence);
        let scans = Scans { sequence, newest: TaskGroup::new() };

        let known = self.documents.borrow().get(&path).and_then(|document| document.stamp);
        let (token, index) = (scans.newest.token(), Rc::clone(self));
        let (to_scan, scanned) = (path.clone(), path.clone());
        let runner = scans.sequence.task_runner();
        let task = runner.task(move || scan(&to_scan, known, &token)).on_stop(OnStop::Abandon);
        let reply = task.reply(move |found| {
            index.take(scanned, found.map_err(io::Error::other).flatten());
        });
        match reply.post_in(&scans.newest) {
            Ok(()) => drop(self.scans.borrow_mut().insert(path, scans)),
            Err(error) => eprintln!("indexer: {}: {error}", path.display()),
        }
    }

    fn take(self: &Rc<Self>, path: PathBuf, found: io::Result<Found>) {
        let found = found.unwrap_or_else(|error| {
            eprintln!("indexer: {}: {error}", path.display());
            Found::Nothing
        });
        // What used to be under the path may be gone.
        let mut children = known_children(&self.documents.borrow(), &path);
        children.extend(known_children(&self.scans.borrow(), &path));
        match found {
            Found::File(document) => {
                eprintln!("indexed {}", path.display());
                self.documents.borrow_mut().insert(path.clone(), document);
            }
            Found::Unchanged => {}
            Found::Folder(entries) => {
                children.extend(entries);
                self.forget(&path);
            }
            Found::Nothing => self.forget(&path),
        }
        self.scans.borrow_mut().remove(&path);
        children.into_iter().for_each(|child| self.refresh(child));
        if self.scans.borrow().is_empty() {
            eprintln!("up to date");
        }
    }

    fn forget(&self, path: &Path) {
        if self.documents.borrow_mut().remove(path).is_some() {
            eprintln!("removed {}", path.display());
        }
    }
}

/// The entries of `folder` that are among `paths`, or lead to some of them.
fn known_children<T>(paths: &BTreeMap<PathBuf, T>, folder: &Path) -> BTreeSet<PathBuf> {
    let later = paths.range::<Path, _>((Excluded(folder), Unbounded));
    let names = later.map_while(|(path, _)| path.strip_prefix(folder).ok()?.iter().next());
    names.map(|name| folder.join(name)).collect()
}
