//! Opening the file: private if it is new, and untouched unless it is ours and sound.

use std::collections::BTreeSet;
use std::fs::{self, OpenOptions};
use std::io;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE as NO_CHECKPOINT_ON_CLOSE;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use crate::error::{Error, ErrorKind, Result, ensure};

/// "MLDQ", in the file's header.
const APPLICATION_ID: i32 = 0x4d4c_4451;
const FORMAT: i32 = 1;
const SCHEMA: &str = include_str!("schema.sql");
const SMALLEST_DATABASE: u64 = 512;
const FOREIGN: &str = "it is not a message-loop store; choose another path";

/// Turns SQLite's error into ours. It is not a `From`, which would be public.
pub(super) fn sql_error(error: rusqlite::Error) -> Error {
    use rusqlite::Error::{
        FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType, Utf8Error,
    };
    let is_garbled = matches!(
        error,
        FromSqlConversionFailure(..)
            | IntegralValueOutOfRange(..)
            | InvalidColumnType(..)
            | Utf8Error(..)
    );
    let code = error.sqlite_error_code();
    match code {
        _ if is_garbled || code == Some(ErrorCode::DatabaseCorrupt) => damaged(error),
        Some(ErrorCode::NotADatabase) => Error::new(ErrorKind::Foreign, FOREIGN),
        Some(ErrorCode::DiskFull) => {
            Error::new(ErrorKind::StorageFull, "the disk is full; free some space and try again")
        }
        _ => Error::new(ErrorKind::Engine, format_args!("SQLite failed: {error}")),
    }
}

pub(super) fn damaged(detail: impl std::fmt::Display) -> Error {
    let text = format!("the store is damaged ({detail}); restore it, or try sqlite3's .recover");
    Error::new(ErrorKind::Damaged, text)
}

fn io_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::StorageFull => Error::new(ErrorKind::StorageFull, error),
        _ => Error::new(ErrorKind::Engine, error),
    }
}

pub(super) fn open_in_memory() -> Result<Connection> {
    let mut db = Connection::open_in_memory().map_err(sql_error)?;
    initialise(&mut db)?;
    Ok(db)
}

pub(super) fn open(path: &Path) -> Result<Connection> {
    open_checked(path).map_err(|error| {
        Error::new(error.kind(), format_args!("cannot open {}: {error}", path.display()))
    })
}

fn open_checked(path: &Path) -> Result<Connection> {
    // SQLite gives meanings to relative names such as ":memory:" and "file:x".
    let path = std::path::absolute(path).map_err(io_error)?;
    create_private(&path).map_err(io_error)?;
    let metadata = fs::metadata(&path).map_err(io_error)?;
    // SQLite would take a file of one byte for an empty one, and overwrite it.
    let is_plausible = metadata.is_file() && !(1..SMALLEST_DATABASE).contains(&metadata.len());
    ensure(is_plausible, ErrorKind::Foreign, FOREIGN)?;

    let mut log = fs::canonicalize(&path).map_err(io_error)?.into_os_string();
    log.push("-wal");
    let had_log = Path::new(&log).exists();
    let mut db = Connection::open(&path).map_err(sql_error)?;
    db.busy_handler(Some(wait_for_lock)).map_err(sql_error)?;
    keep_log_apart(&db, had_log)?;
    let snapshot = db.transaction().map_err(sql_error)?;
    let is_new = is_blank(&snapshot)?;
    if !is_new {
        check_soundness(&snapshot)?;
    }
    drop(snapshot);
    keep_log_apart(&db, false)?;

    db.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON").map_err(sql_error)?;
    if is_new {
        initialise(&mut db)?;
    }
    use_write_ahead_log(&db).map_err(sql_error)?;
    Ok(db)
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

/// Waits for another process for about 30 s. SQLite's own handler soon sleeps 100 ms at a time,
/// and would then rarely find the gap between a busy writer's transactions.
fn wait_for_lock(tries: i32) -> bool {
    std::thread::sleep(Duration::from_millis(1));
    tries < 30_000
}

/// Whether the database holds nothing yet. If it holds anything but our format, that is an error.
fn is_blank(db: &Connection) -> Result<bool> {
    let identity = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                    FROM pragma_application_id, pragma_user_version";
    let identity = db.query_row(identity, [], |row| <(i32, i32, i64)>::try_from(row));
    match identity.map_err(sql_error)? {
        (0, 0, 0) => Ok(true),
        (APPLICATION_ID, FORMAT, _) => Ok(false),
        (APPLICATION_ID, format, _) if format > FORMAT => Err(Error::newer_format(format)),
        (APPLICATION_ID, format, _) => Err(damaged(format_args!("there is no format {format}"))),
        _ => Err(Error::new(ErrorKind::Foreign, FOREIGN)),
    }
}

/// Reads every page, since damage that is found only later is found after we have written.
fn check_soundness(db: &Connection) -> Result<()> {
    let verdict = db.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0));
    let verdict = verdict.map_err(sql_error)?;
    if verdict != "ok" {
        return Err(damaged(verdict.replace('\n', " ")));
    }
    let expected = definitions(&open_in_memory()?).map_err(sql_error)?;
    match expected.difference(&definitions(db).map_err(sql_error)?).next() {
        Some((name, _)) => Err(damaged(format_args!("{name} is missing or altered"))),
        None => Ok(()),
    }
}

/// Each table and index, with the names of its columns.
fn definitions(db: &Connection) -> rusqlite::Result<BTreeSet<(String, Option<String>)>> {
    let list = "SELECT name, (SELECT group_concat(name) FROM pragma_table_info(t.name))
                FROM sqlite_schema t WHERE name GLOB 'ml_*'";
    db.prepare(list)?.query_map([], |row| row.try_into())?.collect()
}

fn initialise(db: &mut Connection) -> Result<()> {
    let tx = db.transaction_with_behavior(TransactionBehavior::Immediate).map_err(sql_error)?;
    // Another process may have got here first.
    if is_blank(&tx)? {
        let marks =
            format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}");
        tx.execute_batch(&format!("{SCHEMA} {marks}")).map_err(sql_error)?;
    }
    tx.commit().map_err(sql_error)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_out_of_pages_is_reported_as_full_storage() {
        let db = open_in_memory().unwrap();
        db.pragma_update(None, "max_page_count", 1).unwrap();
        let error = db.execute_batch("CREATE TABLE more (x)").unwrap_err();
        assert_eq!(sql_error(error).kind(), ErrorKind::StorageFull);
    }
}
