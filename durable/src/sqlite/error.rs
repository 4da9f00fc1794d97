//! Turns SQLite's and the system's errors into ours. They are not `From`s, which would be public.

use std::{fmt, io};

use rusqlite::ErrorCode;

use crate::error::{Error, ErrorKind};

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
        Some(ErrorCode::NotADatabase) => foreign(),
        Some(ErrorCode::DiskFull) => disk_full(),
        Some(ErrorCode::ReadOnly) => read_only(),
        _ => Error::new(ErrorKind::Engine, format_args!("SQLite failed: {error}")),
    }
}

pub(super) fn io_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => disk_full(),
        _ => Error::new(ErrorKind::Engine, error),
    }
}

pub(super) fn damaged(detail: impl fmt::Display) -> Error {
    let text = format!(
        "the store is damaged ({detail}); close it in every process, move the file and any -wal \
         and -shm files aside, and put a copy made by `Store::backup` in its place"
    );
    Error::new(ErrorKind::Damaged, text)
}

pub(super) fn foreign() -> Error {
    let text = "it is not a message-loop store; choose another path, or use \
                `Store::open_in_database` to add a store to a SQLite database of your own";
    Error::new(ErrorKind::Foreign, text)
}

pub(super) fn disk_full() -> Error {
    Error::new(ErrorKind::StorageFull, "the disk is full; free some space and try again")
}

pub(super) fn read_only() -> Error {
    let text = "the file or its folder is read-only, and even receiving writes to both";
    Error::new(ErrorKind::Denied, text)
}
