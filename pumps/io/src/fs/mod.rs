//! Files, read and written without blocking the loop.
//!
//! A poll cannot wait for a disk, so each operation runs on [another thread](crate::run_blocking),
//! and its future completes on the loop that awaits it. An error names the file, and its `source` is
//! the system's error, with the code.
//!
//! A write, a rename or a sync starts when its future is first polled. It is then finished even if
//! the future is dropped, and a `stop` of the thread or pool that polled it waits for that.
//!
//! ```
//! use message_loop::MessageLoop;
//! use message_loop_io::{IoPump, fs};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("greeting");
//! let main = MessageLoop::with_pump(IoPump::new()?);
//! let word = main.local_runner().block_on(async {
//!     fs::write(&path, "hello, world").await?;
//!     fs::File::open(&path).await?.read_at(7, 100).await
//! })??;
//! assert_eq!(word, b"world");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod file;
mod reader;

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

pub use self::file::File;
use crate::blocking::run_to_end;
use crate::error::about;
use crate::run_blocking;

/// Reads a whole file.
///
/// # Errors
/// As for [`std::fs::read`].
pub async fn read(path: impl Into<PathBuf>) -> io::Result<Vec<u8>> {
    let path = path.into();
    run_blocking(move || std::fs::read(&path).map_err(with_path(&path))).await?
}

/// Makes `data` the whole content of a file, in place. A crash can leave a part of it: to save what
/// matters, use [`replace`].
///
/// # Errors
/// As for [`std::fs::write`].
pub async fn write(
    path: impl Into<PathBuf>,
    data: impl AsRef<[u8]> + Send + 'static,
) -> io::Result<()> {
    let path = path.into();
    run_to_end(move || std::fs::write(&path, data).map_err(with_path(&path))).await?
}

/// Makes `data` the whole content of a file, atomically and durably.
///
/// A reader, or a restart after a crash, finds the old content or the new, and after `Ok` the new is
/// on the disk. The data goes to a file beside `path`, which is then renamed. A symbolic link is
/// followed. On Unix the file keeps its mode, and its owner where the system allows that.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("settings");
/// let main = message_loop::MessageLoop::new();
/// main.local_runner().block_on(message_loop_io::fs::replace(&path, "theme = dark"))??;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// If the folder cannot be written to, or `path` is there and is not a regular file. The content
/// is then the old, unless only the last sync has failed.
pub async fn replace(
    path: impl Into<PathBuf>,
    data: impl AsRef<[u8]> + Send + 'static,
) -> io::Result<()> {
    let path = path.into();
    run_to_end(move || replace_now(&path, data.as_ref()).map_err(with_path(&path))).await?
}

fn replace_now(path: &Path, data: &[u8]) -> io::Result<()> {
    let mut file = AtomicWriteFile::open(regular_file_behind(path)?)?;
    file.write_all(data)?;
    let renamed = file.as_file().try_clone()?;
    file.commit()?;
    // The commit syncs no folder on Windows, and on macOS leaves it in the drive's cache.
    if cfg!(target_os = "linux") { Ok(()) } else { renamed.sync_all() }
}

/// Follows links, since a rename would replace the link itself, and a device or a FIFO too.
fn regular_file_behind(path: &Path) -> io::Result<PathBuf> {
    match path.metadata() {
        Ok(metadata) if metadata.is_file() => path.canonicalize(),
        Ok(_) => Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file")),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            match (path.parent(), path.read_link()) {
                (Some(folder), Ok(target)) => regular_file_behind(&folder.join(target)),
                _ => Ok(path.into()),
            }
        }
        Err(error) => Err(error),
    }
}

/// Gives a file or a folder another name, and replaces any file that has it.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let [log, old_log] = ["log", "log.1"].map(|name| folder.path().join(name));
/// # std::fs::write(&log, "")?;
/// let main = message_loop::MessageLoop::new();
/// main.local_runner().block_on(message_loop_io::fs::rename(&log, &old_log))??;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// As for [`std::fs::rename`].
pub async fn rename(from: impl Into<PathBuf>, to: impl Into<PathBuf>) -> io::Result<()> {
    let (from, to) = (from.into(), to.into());
    let rename = move || {
        std::fs::rename(&from, &to)
            .map_err(|error| about(format_args!("{} to {}", from.display(), to.display()), error))
    };
    run_to_end(rename).await?
}

fn with_path(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| about(path.display(), error)
}
