//! A file as a stream.

use std::io::{self, Cursor, Read};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_io::AsyncRead;

use super::File;
use crate::blocking::Job;
use crate::budget::Budget;

/// The most that a reader holds: one chunk that is being taken, and the next.
pub(super) const READ_AHEAD: usize = 256 * 1024;
const CHUNK: usize = READ_AHEAD / 2;

pub(super) struct Reader {
    file: File,
    chunk: Cursor<Vec<u8>>,
    /// Where `chunk` ends in the file, and the read from there, if it has started.
    offset: u64,
    next: Option<Job<io::Result<Vec<u8>>>>,
    /// Renewed whenever a read returns `Pending`.
    budget: Budget,
}

impl Reader {
    pub(super) fn new(file: File, offset: u64) -> Self {
        Self { file, chunk: Cursor::default(), offset, next: None, budget: Budget::default() }
    }

    /// Reuses the buffer of the chunk that has been taken.
    fn start_next(&mut self) -> io::Result<Job<io::Result<Vec<u8>>>> {
        let mut buffer = std::mem::take(&mut self.chunk).into_inner();
        buffer.resize(CHUNK, 0);
        Job::start(self.file.refill(self.offset, buffer))
    }

    fn poll_chunk(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.chunk.position() < self.chunk.get_ref().len() as u64 {
            return Poll::Ready(Ok(()));
        }
        let next = self.next.take().map_or_else(|| self.start_next(), Ok)?;
        let result = ready!(Pin::new(self.next.insert(next)).poll(context));
        self.next = None;
        let chunk = result??;
        self.offset += chunk.len() as u64;
        if chunk.len() == CHUNK {
            // If this fails, the next poll tries again, and reports it.
            self.next = self.start_next().ok();
        }
        self.chunk = Cursor::new(chunk);
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Reader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if buffer.is_empty() {
            return Poll::Ready(Ok(0));
        }
        let mut budget = self.budget;
        let poll = budget.poll(context, |context| self.poll_chunk(context));
        self.budget = budget;
        poll.map(|result| result.and_then(|()| self.chunk.read(buffer)))
    }
}
