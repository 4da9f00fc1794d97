//! The parts of SQLite's C interface that rusqlite lacks, or has not in every version we accept.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr;

use rusqlite::{Connection, ffi};

/// SQLite rounds a file's size up to a multiple of this, even where a merge means to shorten it.
/// So it is no larger than the smallest page.
const CHUNK: c_int = 512;

pub(super) fn is_read_only(db: &Connection) -> bool {
    // SAFETY: The handle is open while `db` is borrowed, and the name ends in a zero.
    unsafe { ffi::sqlite3_db_readonly(db.handle(), c"main".as_ptr()) == 1 }
}

/// Does some work, and leaves `last_insert_rowid` as it was.
pub(super) fn keeping_last_rowid<T>(db: &Connection, work: impl FnOnce() -> T) -> T {
    let (rowid, result) = (db.last_insert_rowid(), work());
    // SAFETY: The handle is open while `db` is borrowed.
    unsafe { ffi::sqlite3_set_last_insert_rowid(db.handle(), rowid) };
    result
}

/// A file as SQLite has it open. A descriptor of our own would cancel SQLite's locks when closed.
#[derive(Clone, Copy)]
pub(super) enum OpenFile {
    Database,
    Log,
}

impl OpenFile {
    /// Calls one of the file's methods, and returns whether it succeeded.
    fn call(
        self,
        db: &Connection,
        method: impl FnOnce(*mut ffi::sqlite3_file, &ffi::sqlite3_io_methods) -> Option<c_int>,
    ) -> bool {
        let request = match self {
            Self::Database => ffi::SQLITE_FCNTL_FILE_POINTER,
            Self::Log => ffi::SQLITE_FCNTL_JOURNAL_POINTER,
        };
        let mut file: *mut ffi::sqlite3_file = ptr::null_mut();
        // SAFETY: Both requests store one `sqlite3_file*` through their argument. It stays valid
        // until the connection is next used, and its methods are null unless the file is open.
        let methods = unsafe {
            ffi::sqlite3_file_control(db.handle(), ptr::null(), request, (&raw mut file).cast());
            file.as_ref().and_then(|file| file.pMethods.as_ref())
        };
        methods.and_then(|methods| method(file, methods)) == Some(ffi::SQLITE_OK)
    }

    pub fn size(self, db: &Connection) -> Option<i64> {
        let mut size = 0;
        // SAFETY: The method is the open file's own, and stores one integer.
        let known = self.call(db, |file, io| Some(unsafe { io.xFileSize?(file, &mut size) }));
        known.then_some(size)
    }

    /// Has the disk give the file room for at least `size` bytes, and returns whether it did.
    pub fn allocate(self, db: &Connection, mut size: i64) -> bool {
        let mut chunk = CHUNK;
        // SAFETY: The method is the open file's own. The first request reads an `int`, and the
        // second, which does nothing without the first, a 64-bit integer.
        self.call(db, |file, io| unsafe {
            io.xFileControl?(file, ffi::SQLITE_FCNTL_CHUNK_SIZE, (&raw mut chunk).cast());
            Some(io.xFileControl?(file, ffi::SQLITE_FCNTL_SIZE_HINT, (&raw mut size).cast()))
        })
    }
}
