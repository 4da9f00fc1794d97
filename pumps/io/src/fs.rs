//! Files, read and written without blocking the loop.
//!
//! A poll cannot wait for a disk, so each operation runs on the thread pool of the `blocking`
//! crate, and its future completes on the loop that awaits it. An operation whose future is
//! dropped may or may not happen. An error names the file.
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

use std::fs::{Metadata, OpenOptions};
use std::io::{self, Read, Write};
#[cfg(unix)]
use std::os::unix::fs::FileExt;
#[cfg(windows)]
use std::os::windows::fs::FileExt;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use blocking::{Unblock, unblock};
use futures_io::AsyncRead;

use crate::budget::Budget;

/// How far a [`File::reader`] reads ahead.
const READ_AHEAD: usize = 256 * 1024;

/// Reads a whole file.
///
/// # Errors
/// As for [`std::fs::read`].
pub async fn read(path: impl Into<PathBuf>) -> io::Result<Vec<u8>> {
    let path = path.into();
    unblock(move || std::fs::read(&path).map_err(with_path(&path))).await
}

/// Makes `data` the whole content of a file.
///
/// # Errors
/// As for [`std::fs::write`].
pub async fn write(
    path: impl Into<PathBuf>,
    data: impl AsRef<[u8]> + Send + 'static,
) -> io::Result<()> {
    let path = path.into();
    unblock(move || std::fs::write(&path, data).map_err(with_path(&path))).await
}

fn with_path(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// An open file. It has no position, so clones and operations in flight do not disturb each other.
#[derive(Clone, Debug)]
pub struct File(Arc<Opened>);

#[derive(Debug)]
struct Opened {
    file: std::fs::File,
    path: PathBuf,
}

impl File {
    /// Opens a file for reading.
    ///
    /// # Errors
    /// As for [`std::fs::File::open`].
    pub async fn open(path: impl Into<PathBuf>) -> io::Result<Self> {
        Self::open_with(path, OpenOptions::new().read(true)).await
    }

    /// Creates or empties a file, and opens it for reading and writing.
    ///
    /// # Errors
    /// As for [`std::fs::File::create`].
    pub async fn create(path: impl Into<PathBuf>) -> io::Result<Self> {
        Self::open_with(path, OpenOptions::new().read(true).write(true).create(true).truncate(true))
            .await
    }

    /// Opens a file as `options` say.
    ///
    /// # Errors
    /// As for [`OpenOptions::open`].
    pub async fn open_with(path: impl Into<PathBuf>, options: &OpenOptions) -> io::Result<Self> {
        let (path, options) = (path.into(), options.clone());
        unblock(move || {
            let file = options.open(&path).map_err(with_path(&path))?;
            Ok(Self(Arc::new(Opened { file, path })))
        })
        .await
    }

    /// Reads `len` bytes from `offset`, or fewer if the file ends first.
    ///
    /// # Errors
    /// If the system fails to read.
    pub async fn read_at(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let cursor = self.at(offset);
        unblock(move || {
            // `len` may be far more than the file has.
            let mut data = Vec::with_capacity(len.min(READ_AHEAD));
            cursor.take(len as u64).read_to_end(&mut data).map(|_| data)
        })
        .await
    }

    /// Writes all of `data` at `offset`.
    ///
    /// # Errors
    /// If the system fails to write. Some of the data may have been written.
    pub async fn write_at(
        &self,
        offset: u64,
        data: impl AsRef<[u8]> + Send + 'static,
    ) -> io::Result<()> {
        let mut cursor = self.at(offset);
        unblock(move || cursor.write_all(data.as_ref())).await
    }

    /// The file from `offset` on, as a stream that reads up to 256 KiB ahead.
    pub fn reader(&self, offset: u64) -> impl AsyncRead + Send + Unpin + use<> {
        let file = Unblock::with_capacity(READ_AHEAD, self.at(offset));
        Reader { file, budget: Budget::default() }
    }

    /// The file's size, times and permissions.
    ///
    /// # Errors
    /// As for [`std::fs::File::metadata`].
    pub async fn metadata(&self) -> io::Result<Metadata> {
        self.run(std::fs::File::metadata).await
    }

    /// Waits until what was written is on the disk.
    ///
    /// # Errors
    /// As for [`std::fs::File::sync_all`].
    pub async fn sync_all(&self) -> io::Result<()> {
        self.run(std::fs::File::sync_all).await
    }

    async fn run<T: Send + 'static>(
        &self,
        operation: fn(&std::fs::File) -> io::Result<T>,
    ) -> io::Result<T> {
        let opened = Arc::clone(&self.0);
        unblock(move || operation(&opened.file).map_err(with_path(&opened.path))).await
    }

    fn at(&self, offset: u64) -> Cursor {
        Cursor { opened: Arc::clone(&self.0), offset }
    }
}

/// Reads and writes a shared file from an offset that belongs to this cursor alone.
struct Cursor {
    opened: Arc<Opened>,
    offset: u64,
}

impl Cursor {
    fn advance(&mut self, result: io::Result<usize>) -> io::Result<usize> {
        result.inspect(|&len| self.offset += len as u64).map_err(with_path(&self.opened.path))
    }
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(unix)]
        let result = self.opened.file.read_at(buffer, self.offset);
        #[cfg(windows)]
        let result = self.opened.file.seek_read(buffer, self.offset);
        self.advance(result)
    }
}

impl Write for Cursor {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        #[cfg(unix)]
        let result = self.opened.file.write_at(data, self.offset);
        #[cfg(windows)]
        let result = self.opened.file.seek_write(data, self.offset);
        self.advance(result)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Reader {
    file: Unblock<Cursor>,
    /// Renewed whenever a read returns `Pending`.
    budget: Budget,
}

impl AsyncRead for Reader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        // `Unblock` would take a read into an empty buffer for the end of the file.
        if buffer.is_empty() {
            return Poll::Ready(Ok(0));
        }
        let poll = if self.budget.spend() {
            Pin::new(&mut self.file).poll_read(context, buffer)
        } else {
            context.waker().wake_by_ref();
            Poll::Pending
        };
        if poll.is_pending() {
            self.budget = Budget::default();
        }
        poll
    }
}
