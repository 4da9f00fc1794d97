//! Tells whether the store that holds a message still lives, without any clock.
//!
//! A store that receives keeps an empty file locked beside the database. The system drops the lock
//! when the process dies, and at no other time: not in a suspend, nor while it waits for SQLite.

use std::cell::RefCell;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use super::error::io_error;
use crate::error::Result;

/// How much of the database's name a lock file's name repeats, so that it is never too long.
const MAX_STEM: usize = 200;

pub(super) struct Presence {
    /// This store's number, as `ml_heads.holder` has it. It is random, and never 0.
    pub id: i64,
    /// `None` for a store in memory, which has no other holders.
    database: Option<PathBuf>,
    lock: RefCell<Option<File>>,
}

/// How the names of a database's lock files start.
fn prefix(database: &Path) -> String {
    let name = database.file_name().unwrap_or_default().to_string_lossy();
    format!("{}-member-", &name[..name.floor_char_boundary(MAX_STEM)])
}

fn lock_file(database: &Path, id: i64) -> PathBuf {
    database.with_file_name(format!("{}{id:016x}", prefix(database)))
}

impl Presence {
    pub fn new(id: i64, database: Option<&Path>) -> Self {
        Self { id, database: database.map(Path::to_owned), lock: RefCell::new(None) }
    }

    /// Shows other processes that this store lives. Call it before holding a message, under the
    /// write lock, so that nobody removes the file before it is locked.
    pub fn announce(&self) -> Result<()> {
        let Some(database) = &self.database else { return Ok(()) };
        let path = lock_file(database, self.id);
        if self.lock.borrow().is_none() || !path.exists() {
            self.lock.replace(Some(create_locked(&path, database).map_err(io_error)?));
            self.remove_dead(database);
        }
        Ok(())
    }

    pub fn is_alive(&self, holder: i64) -> Result<bool> {
        match &self.database {
            Some(database) if holder != self.id => {
                is_locked(&lock_file(database, holder)).map_err(io_error)
            }
            _ => Ok(holder == self.id),
        }
    }

    /// Removes the files that killed processes have left. They do no harm, so errors are ignored.
    fn remove_dead(&self, database: &Path) {
        let (prefix, folder) = (prefix(database), database.parent().unwrap_or(database));
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let id = name.to_str().and_then(|name| name.strip_prefix(&prefix));
            if let Some(id) = id.and_then(|id| i64::from_str_radix(id, 16).ok())
                && self.is_alive(id).is_ok_and(|is_alive| !is_alive)
            {
                let _ = fs::remove_file(lock_file(database, id));
            }
        }
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        if let (Some(database), Some(_)) = (&self.database, self.lock.take()) {
            let _ = fs::remove_file(lock_file(database, self.id));
        }
    }
}

/// Makes a file that whoever may open the database may open too.
fn create_locked(path: &Path, database: &Path) -> io::Result<File> {
    let (file, database) = (File::create(path)?, fs::metadata(database)?);
    // Only root may give a file away, and some file systems have no modes.
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        let _ = fchown(&file, None, Some(database.gid()));
        let _ = fchown(&file, Some(database.uid()), None);
    }
    let _ = file.set_permissions(database.permissions());
    file.lock()?;
    Ok(file)
}

fn is_locked(path: &Path) -> io::Result<bool> {
    match File::open(path).map(|file| file.try_lock_shared()) {
        Ok(Ok(())) => Ok(false),
        Ok(Err(TryLockError::WouldBlock)) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) | Ok(Err(TryLockError::Error(error))) => Err(error),
    }
}
