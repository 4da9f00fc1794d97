//! Open file description locks, which conflict with other processes' POSIX locks.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::wait_for_lock;

/// The start and the length of a lock.
type Range = (libc::off_t, libc::off_t);

/// Each connection shares these bytes of the database. One that can have them alone is the last.
const DATABASE_IN_USE: Range = (0x4000_0002, 510);
/// Each connection shares this byte of the `-shm` file. One that can have it alone is the first.
const MEMORY_IN_USE: Range = (128, 1);
/// A byte that SQLite does not lock. Stores take turns at it to write or merge.
const WRITING: Range = (0x4000_0200, 1);
const EVERYTHING: Range = (0, 0);

/// Every descriptor that has been opened for locking, and the `-shm` file of its database.
///
/// Closing one would cancel the locks of the application's own connections to that database. So it
/// is kept, for the next store to reuse, until the last connection has removed the `-shm` file.
static DESCRIPTORS: Mutex<Vec<(Arc<File>, PathBuf)>> = Mutex::new(Vec::new());

pub(in crate::sqlite) struct Locks {
    database: Arc<File>,
    memory: Arc<File>,
    // Fields drop in order, so the two above are idle by the time this runs.
    _close_idle: CloseIdle,
}

impl Locks {
    /// Marks the database and its `-shm` file as in use.
    pub fn take(database: &Path, memory: &Path) -> io::Result<Self> {
        let locks = Self {
            database: descriptor(database, memory)?,
            memory: descriptor(memory, memory)?,
            _close_idle: CloseIdle,
        };
        wait_for(&locks.database, libc::F_RDLCK, DATABASE_IN_USE)?;
        wait_for(&locks.memory, libc::F_RDLCK, MEMORY_IN_USE)?;
        Ok(locks)
    }

    pub fn begin_writing(&self) -> io::Result<()> {
        wait_for(&self.database, libc::F_WRLCK, WRITING)
    }

    pub fn end_writing(&self) {
        let _ = set_lock(&self.database, libc::F_UNLCK, WRITING);
    }

    /// Call it before the connection closes, which could otherwise never be the last.
    pub fn release(&self) {
        for file in [&self.database, &self.memory] {
            let _ = set_lock(file, libc::F_UNLCK, EVERYTHING);
        }
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        self.release();
    }
}

struct CloseIdle;

impl Drop for CloseIdle {
    fn drop(&mut self) {
        let is_linked = |file: &File| file.metadata().is_ok_and(|file| file.nlink() > 0);
        DESCRIPTORS.lock().unwrap().retain(|(file, memory)| {
            Arc::strong_count(file) > 1 || is_linked(file) && memory.exists()
        });
    }
}

/// A descriptor of the file that no other store is using.
fn descriptor(path: &Path, memory: &Path) -> io::Result<Arc<File>> {
    let wanted = fs::metadata(path)?;
    let is_wanted = |file: fs::Metadata| (file.dev(), file.ino()) == (wanted.dev(), wanted.ino());
    let mut descriptors = DESCRIPTORS.lock().unwrap();
    let mut idle = descriptors.iter().filter(|(file, _)| Arc::strong_count(file) == 1);
    if let Some((file, _)) = idle.find(|(file, _)| file.metadata().is_ok_and(is_wanted)) {
        return Ok(file.clone());
    }
    let file = Arc::new(File::options().read(true).write(true).open(path)?);
    descriptors.push((file.clone(), memory.to_owned()));
    Ok(file)
}

fn wait_for(file: &File, kind: libc::c_int, range: Range) -> io::Result<()> {
    let mut tries = 0;
    loop {
        match set_lock(file, kind, range) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => tries += 1,
            result => return result,
        }
        if !wait_for_lock(tries) {
            return Err(io::Error::other("another process has kept the store locked for 30 s"));
        }
    }
}

#[allow(unsafe_code)]
fn set_lock(file: &File, kind: libc::c_int, (start, length): Range) -> io::Result<()> {
    // SAFETY: A `flock` holds only integers, so zeroes are valid. The call reads one, and the
    // descriptor is open while `file` is borrowed.
    let result = unsafe {
        let mut lock: libc::flock = std::mem::zeroed();
        (lock.l_type, lock.l_start, lock.l_len) = (kind as _, start, length);
        libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw const lock)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
