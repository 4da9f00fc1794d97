//! Copying a store that is in use.

use std::fs::File;
use std::io;
use std::path::Path;

use rusqlite::backup::{Backup, StepResult};
use rusqlite::{Connection, OpenFlags};

use super::error::{io_error, sql_error};
use super::file::{side_file, wait_when_busy};
use crate::error::{Error, ErrorKind, Result, ensure};

/// Copies a file through a connection of its own, which holds up no writer.
pub(super) fn copy_file(database: &Path, to: &Path) -> Result<()> {
    let flags = OpenFlags::default().difference(OpenFlags::SQLITE_OPEN_CREATE);
    let mut db = Connection::open_with_flags(database, flags).map_err(sql_error)?;
    wait_when_busy(&mut db)?;
    copy(&db, to)
}

pub(super) fn copy(db: &Connection, to: &Path) -> Result<()> {
    copy_to_new_file(db, to).map_err(|error| {
        Error::new(error.kind(), format_args!("cannot back up to {}: {error}", to.display()))
    })
}

fn copy_to_new_file(db: &Connection, to: &Path) -> Result<()> {
    let to = std::path::absolute(to).map_err(io_error)?;
    // SQLite would apply a log that some earlier database of this name has left.
    let is_free = !to.exists() && !side_file(&to, "-wal").exists();
    ensure(is_free, ErrorKind::Invalid, "it, or its -wal file, exists; choose a new path")?;
    let folder = to.parent().unwrap_or(&to);
    let draft = tempfile::NamedTempFile::new_in(folder).map_err(io_error)?;
    let step = || {
        let mut copy = Connection::open(draft.path())?;
        copy.pragma_update(None, "journal_mode", "OFF")?;
        // One step reads one snapshot. Smaller ones would start again at every write.
        Backup::new(db, &mut copy)?.step(-1)
    };
    let is_done = step().map_err(sql_error)? == StepResult::Done;
    ensure(is_done, ErrorKind::Engine, "another process has kept the store locked")?;
    let publish = || -> io::Result<()> {
        draft.as_file().sync_all()?;
        draft.persist_noclobber(&to)?;
        if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
    };
    publish().map_err(io_error)
}
