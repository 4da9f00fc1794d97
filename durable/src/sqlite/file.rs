//! The store's files: opening them, and noticing when they are no longer where they were.

use std::fs::{self, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE as NO_CHECKPOINT_ON_CLOSE;
use rusqlite::{Connection, ErrorCode};

use super::error::{foreign, io_error, read_only, sql_error};
use super::locks::{Locks, wait_for_lock};
use super::query::Query;
use super::{ffi, format};
use crate::error::{Error, ErrorKind, Result, ensure};

const SMALLEST_DATABASE: u64 = 512;

// The database, its write-ahead log, and the log's index in shared memory, as `Files` numbers them.
const DATABASE: usize = 0;
const LOG: usize = 1;
const MEMORY: usize = 2;

/// The files of an open store.
pub(super) struct Files {
    paths: [PathBuf; 3],
    identities: [Option<Identity>; 3],
    pub locks: Locks,
}

/// A file's device and inode.
type Identity = (u64, u64);

/// The path of one of SQLite's side files.
pub(super) fn side_file(database: &Path, suffix: &str) -> PathBuf {
    let mut path = database.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// Opens a file: private if it is new, and untouched unless it is ours to use and sound.
pub(super) fn open(path: &Path, is_apps_own: bool) -> Result<(Connection, Files)> {
    open_checked(path, is_apps_own).map_err(|error| {
        Error::new(error.kind(), format_args!("cannot open {}: {error}", path.display()))
    })
}

fn open_checked(path: &Path, is_apps_own: bool) -> Result<(Connection, Files)> {
    create_private(path).map_err(io_error)?;
    // SQLite gives meanings to relative names such as ":memory:" and "file:x", and it keeps the
    // side files beside a link's target.
    let path = fs::canonicalize(path).map_err(io_error)?;
    let metadata = fs::metadata(&path).map_err(io_error)?;
    // SQLite would take a file of one byte for an empty one, and overwrite it.
    if !metadata.is_file() || (1..SMALLEST_DATABASE).contains(&metadata.len()) {
        return Err(foreign());
    }
    let paths = ["", "-wal", "-shm"].map(|suffix| side_file(&path, suffix));
    let had_log = paths[LOG].exists();
    let mut db = Connection::open(&path).map_err(sql_error)?;
    // The first read would make side files with the database's mode, and could not remove them.
    if ffi::is_read_only(&db) {
        return Err(read_only());
    }
    // Any program that read the database while it was read-only has left such files.
    for side in [&paths[LOG], &paths[MEMORY]] {
        if fs::metadata(side).is_ok_and(|side| side.permissions().readonly()) {
            fs::set_permissions(side, metadata.permissions()).map_err(io_error)?;
        }
    }
    wait_when_busy(&mut db)?;
    keep_log_apart(&db, had_log)?;
    db.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON").map_err(sql_error)?;
    format::prepare(&mut db, is_apps_own)?;
    keep_log_apart(&db, false)?;
    use_write_ahead_log(&db).map_err(sql_error)?;

    // SQLite makes the side files at the first read in this mode.
    db.number("SELECT count(*) FROM ml_store", [])?;
    let locks = Locks::take(&paths[DATABASE], &paths[MEMORY]).map_err(io_error)?;
    let identities = paths.each_ref().map(|path| identity(path));
    let is_found = !cfg!(unix) || identities.iter().all(Option::is_some);
    ensure(is_found, ErrorKind::Engine, "the system cannot say where its files are")?;
    Ok((db, Files { paths, identities, locks }))
}

impl Files {
    pub fn database(&self) -> &Path {
        &self.paths[DATABASE]
    }

    /// Refuses unless the next open would find what is written now.
    pub fn check_in_place(&self) -> Result<()> {
        (0..self.paths.len()).try_for_each(|file| self.check(file))
    }

    /// The same, for the one file that a commit writes to.
    pub fn check_log_in_place(&self) -> Result<()> {
        self.check(LOG)
    }

    fn check(&self, file: usize) -> Result<()> {
        let path = &self.paths[file];
        ensure(
            identity(path) == self.identities[file],
            ErrorKind::Moved,
            format_args!(
                "{} was deleted, renamed or replaced while the store was open",
                path.display()
            ),
        )
    }

    /// Whether some other connection has begun a log in the place of ours.
    pub fn is_log_replaced(&self) -> bool {
        identity(&self.paths[LOG]).is_some_and(|now| Some(now) != self.identities[LOG])
    }
}

/// It does not ask for the file's times. Once they were asked for, Linux keeps them exactly, and the
/// log's next sync has to write them too, which nearly doubles its cost.
#[cfg(target_os = "linux")]
fn identity(path: &Path) -> Option<Identity> {
    use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};
    let file = statx(CWD, path, AtFlags::empty(), StatxFlags::INO).ok()?;
    Some((makedev(file.stx_dev_major, file.stx_dev_minor), file.stx_ino))
}

#[cfg(all(unix, not(target_os = "linux")))]
fn identity(path: &Path) -> Option<Identity> {
    use std::os::unix::fs::MetadataExt;
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

/// Windows does not let a file that SQLite has open be deleted or renamed.
#[cfg(not(unix))]
fn identity(_: &Path) -> Option<Identity> {
    None
}

pub(super) fn wait_when_busy(db: &mut Connection) -> Result<()> {
    db.busy_handler(Some(wait_for_lock)).map_err(sql_error)
}

/// Whether closing must leave the write-ahead log as it is, rather than merge it into the file.
pub(super) fn keep_log_apart(db: &Connection, apart: bool) -> Result<()> {
    db.set_db_config(NO_CHECKPOINT_ON_CLOSE, apart).map(drop).map_err(sql_error)
}

/// Makes the file if it is missing, and private if it is empty. SQLite's side files copy its mode.
fn create_private(path: &Path) -> io::Result<()> {
    // Closing any descriptor of a file drops the whole process's locks on it, so no other thread
    // may reach SQLite while ours is open.
    static CREATING: Mutex<()> = Mutex::new(());
    let _creating = CREATING.lock();
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    if !path.try_exists()? {
        options.append(true).create(true).open(path)?;
    }
    #[cfg(unix)]
    if fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() == 0) {
        fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    }
    Ok(())
}

fn use_write_ahead_log(db: &Connection) -> rusqlite::Result<()> {
    // Processes that switch modes at the same moment are refused without the busy handler.
    let mut tries = 0;
    while let Err(error) = db.pragma_update(None, "journal_mode", "WAL") {
        tries += 1;
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || !wait_for_lock(tries * 30)
        {
            return Err(error);
        }
    }
    db.pragma_update(None, "journal_size_limit", 16 << 20)
}
