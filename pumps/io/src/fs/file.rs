//! An open file.

use std::fs::{Metadata, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
#[cfg(unix)]
use std::os::unix::fs::FileExt;
#[cfg(windows)]
use std::os::windows::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use futures_io::AsyncRead;

use super::reader::{READ_AHEAD, Reader};
use super::with_path;
use crate::blocking::run_to_end;
use crate::run_blocking;

/// An open file. It has no position, so clones and operations in flight do not disturb each other.
#[derive(Clone, Debug)]
pub struct File(Arc<Opened>);

#[derive(Debug)]
struct Opened {
    file: std::fs::File,
    path: PathBuf,
    /// Every write goes to the end, whatever offset it is given.
    appends: bool,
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
        run_blocking(move || {
            let file = options.open(&path).map_err(with_path(&path))?;
            let appends = appends(&file).map_err(with_path(&path))?;
            Ok(Self(Arc::new(Opened { file, path, appends })))
        })
        .await?
    }

    /// Reads `len` bytes from `offset`, or fewer if the file ends first.
    ///
    /// # Errors
    /// If the system fails to read.
    pub async fn read_at(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        run_blocking(self.job(move |opened| {
            // `len` may be far more than the file has.
            let mut data = Vec::with_capacity(len.min(READ_AHEAD));
            Cursor::new(&opened.file, offset)?.take(len as u64).read_to_end(&mut data)?;
            Ok(data)
        }))
        .await?
    }

    /// A job that reads once from `offset` into `buffer`, and cuts that to what was read.
    pub(super) fn refill(
        &self,
        offset: u64,
        mut buffer: Vec<u8>,
    ) -> impl FnOnce() -> io::Result<Vec<u8>> + use<> {
        self.job(move |opened| {
            loop {
                match Cursor::new(&opened.file, offset)?.read(&mut buffer) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    result => {
                        buffer.truncate(result?);
                        return Ok(buffer);
                    }
                }
            }
        })
    }

    /// Writes all of `data` at `offset`.
    ///
    /// # Errors
    /// `InvalidInput` if the file was opened to append, since the data would go to its end instead.
    /// Otherwise if the system fails to write. Some of the data may then have been written.
    pub async fn write_at(
        &self,
        offset: u64,
        data: impl AsRef<[u8]> + Send + 'static,
    ) -> io::Result<()> {
        run_to_end(self.job(move |opened| {
            if opened.appends {
                return Err(invalid("it was opened to append, so use `append`, not `write_at`"));
            }
            Cursor::new(&opened.file, offset)?.write_all(data.as_ref())
        }))
        .await?
    }

    /// Writes all of `data` at the end of a file that was opened to append.
    ///
    /// ```
    /// use message_loop_io::fs::File;
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("log");
    /// # message_loop::MessageLoop::new().local_runner().block_on(async {
    /// let log = File::open_with(path, std::fs::File::options().append(true).create(true)).await?;
    /// log.append("started\n").await
    /// # })??;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidInput` if the file was not opened with [`OpenOptions::append`]. Otherwise as for
    /// [`write_at`](Self::write_at).
    pub async fn append(&self, data: impl AsRef<[u8]> + Send + 'static) -> io::Result<()> {
        run_to_end(self.job(move |opened| {
            if !opened.appends {
                return Err(invalid("it was not opened to append, so use `write_at`"));
            }
            (&opened.file).write_all(data.as_ref())
        }))
        .await?
    }

    /// The file from `offset` on, as a stream that reads up to 256 KiB ahead.
    pub fn reader(&self, offset: u64) -> impl AsyncRead + Send + Unpin + use<> {
        Reader::new(self.clone(), offset)
    }

    /// The file's size, times and permissions.
    ///
    /// # Errors
    /// As for [`std::fs::File::metadata`].
    pub async fn metadata(&self) -> io::Result<Metadata> {
        run_blocking(self.job(|opened| opened.file.metadata())).await?
    }

    /// Waits until what was written is on the disk.
    ///
    /// # Errors
    /// As for [`std::fs::File::sync_all`].
    pub async fn sync_all(&self) -> io::Result<()> {
        run_to_end(self.job(|opened| opened.file.sync_all())).await?
    }

    /// `operation` in a form for another thread, with the file's name in its error.
    fn job<T, F: FnOnce(&Opened) -> io::Result<T>>(
        &self,
        operation: F,
    ) -> impl FnOnce() -> io::Result<T> + use<T, F> {
        let opened = Arc::clone(&self.0);
        move || operation(&opened).map_err(with_path(&opened.path))
    }
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, why)
}

#[cfg(unix)]
fn appends(file: &std::fs::File) -> io::Result<bool> {
    Ok(rustix::fs::fcntl_getfl(file)?.contains(rustix::fs::OFlags::APPEND))
}

/// Windows appends for a handle that has the right to append, but not the right to write.
#[cfg(windows)]
#[allow(unsafe_code)]
fn appends(file: &std::fs::File) -> io::Result<bool> {
    use std::os::windows::io::AsRawHandle;

    use windows_sys::Wdk::Storage::FileSystem::{FileAccessInformation, NtQueryInformationFile};
    use windows_sys::Win32::Foundation::RtlNtStatusToDosError;
    use windows_sys::Win32::Storage::FileSystem::{FILE_APPEND_DATA, FILE_WRITE_DATA};

    let (handle, mut block, mut rights) = (file.as_raw_handle(), Default::default(), 0_u32);
    // SAFETY: the handle is open, and this class of information is one `u32`, which is written
    // before the call returns. The second call takes only a number.
    let code = unsafe {
        let (block, rights) = (&raw mut block, (&raw mut rights).cast());
        RtlNtStatusToDosError(NtQueryInformationFile(
            handle,
            block,
            rights,
            4,
            FileAccessInformation,
        ))
    };
    if code != 0 {
        return Err(io::Error::from_raw_os_error(code.cast_signed()));
    }
    Ok(rights & (FILE_APPEND_DATA | FILE_WRITE_DATA) == FILE_APPEND_DATA)
}

/// Reads and writes a shared file from an offset that belongs to this cursor alone.
struct Cursor<'a> {
    file: &'a std::fs::File,
    offset: u64,
}

impl<'a> Cursor<'a> {
    fn new(file: &'a std::fs::File, offset: u64) -> io::Result<Self> {
        // Windows takes the largest offsets to mean the file's end, and its position.
        i64::try_from(offset).map_err(|_| invalid("the offset is too large"))?;
        Ok(Self { file, offset })
    }
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(unix)]
        let result = self.file.read_at(buffer, self.offset);
        #[cfg(windows)]
        let result = self.file.seek_read(buffer, self.offset);
        result.inspect(|&len| self.offset += len as u64)
    }
}

impl Write for Cursor<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        #[cfg(unix)]
        let result = self.file.write_at(data, self.offset);
        #[cfg(windows)]
        let result = self.file.seek_write(data, self.offset);
        result.inspect(|&len| self.offset += len as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
