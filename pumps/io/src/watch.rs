//! The user's side of a watch.

use std::cell::{Ref, RefMut};
use std::fmt;
use std::io::{self, IoSlice, Read, Write};
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use mio::event::Source;

use crate::watcher::{Action, Watched, Watcher};
use crate::{Interest, IoPump, Reactor, Ready};

impl Reactor {
    /// Calls `callback` again and again while `source` is ready for `interest`, has hung up or
    /// has an error. The watch owns the source.
    ///
    /// The callback is given its own watch, through which it can read, write, change its interest
    /// or end. It is never re-entered. If it panics, its watch ends.
    ///
    /// ```
    /// use std::io::{Read, Write};
    /// use message_loop::{MessageLoop, RunLoop};
    /// use message_loop_io::{Interest, IoPump, net::TcpStream};
    ///
    /// let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    /// let stream = TcpStream::connect(listener.local_addr()?)?;
    /// listener.accept()?.0.write_all(b"hello")?;
    ///
    /// let main = MessageLoop::with_pump(IoPump::new()?);
    /// let run = RunLoop::new();
    /// let quit = run.quit_handle();
    /// let _watch = main.pump().watch(stream, Interest::Read, move |mut watch, _ready| {
    ///     match watch.read(&mut [0; 1024]) {
    ///         Ok(len @ 1..) => println!("{len} bytes"),
    ///         Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
    ///         Ok(0) | Err(_) => {
    ///             watch.end();
    ///             quit.quit();
    ///         }
    ///     }
    /// })?;
    /// run.run()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If the system refuses the source, or the loop is gone.
    #[track_caller]
    pub fn watch<S: Source + 'static>(
        &self,
        source: S,
        interest: Interest,
        callback: impl FnMut(&Watch<S>, Ready) + 'static,
    ) -> io::Result<Watch<S>> {
        let mask = interest.mask();
        Watch::start(&Watched::new(self, source, mask)?, mask, callback)
    }

    /// Like [`watch`](Self::watch), but the watch ends as its callback is called.
    ///
    /// # Errors
    /// As for `watch`.
    #[track_caller]
    pub fn watch_once<S: Source + 'static>(
        &self,
        source: S,
        interest: Interest,
        callback: impl FnOnce(&Watch<S>, Ready) + 'static,
    ) -> io::Result<Watch<S>> {
        let mut callback = Some(callback);
        self.watch(source, interest, move |watch, ready| {
            watch.end();
            if let Some(callback) = callback.take() {
                callback(watch, ready);
            }
        })
    }
}

impl IoPump {
    /// Like [`watch`](Reactor::watch), with no callback: each [`turn`](Self::turn) reports `id` while
    /// the source is ready. A [`RunLoop`](message_loop::RunLoop) ignores it.
    ///
    /// # Errors
    /// As for `watch`.
    #[track_caller]
    pub fn watch_with_id<S: Source + 'static>(
        &self,
        source: S,
        interest: Interest,
        id: u64,
    ) -> io::Result<Watch<S>> {
        let mask = interest.mask();
        let watched = Watched::new(&self.reactor, source, mask)?;
        Ok(Watch { watcher: watched.add(mask, Action::Report(id))?, ends_on_drop: true })
    }
}

/// Owns a source, and keeps a callback watching it. Made by [`Reactor::watch`].
///
/// Dropping it ends the watch and closes the source. Reading and writing through it, rather than
/// through [`source`](Self::source), tells the pump when an operation would block, which saves a system
/// call after the callback.
#[must_use = "dropping it ends the watch; call `detach` to keep it going"]
pub struct Watch<S: Source + 'static> {
    pub(crate) watcher: Rc<Watcher<S>>,
    ends_on_drop: bool,
}

impl<S: Source + 'static> Watch<S> {
    #[track_caller]
    pub(crate) fn start(
        watched: &Rc<Watched<S>>,
        mask: Ready,
        mut callback: impl FnMut(&Self, Ready) + 'static,
    ) -> io::Result<Self> {
        let call = move |watcher: &Rc<Watcher<S>>, ready| {
            callback(&Self { watcher: Rc::clone(watcher), ends_on_drop: false }, ready);
        };
        Ok(Self { watcher: watched.add(mask, Action::Call(Box::new(call)))?, ends_on_drop: true })
    }

    /// Starts another watch on the same source, such as a writer beside a reader, or a successor
    /// to this one. The source stays open until both are gone.
    ///
    /// # Errors
    /// If the loop is gone.
    #[track_caller]
    pub fn also(
        &self,
        interest: Interest,
        callback: impl FnMut(&Self, Ready) + 'static,
    ) -> io::Result<Self> {
        Self::start(&self.watcher.watched, interest.mask(), callback)
    }

    /// Borrows the source. Let go of it before you run the loop: until then it is not re-armed.
    ///
    /// # Panics
    /// If it is borrowed by [`source_mut`](Self::source_mut).
    #[track_caller]
    pub fn source(&self) -> impl Deref<Target = S> {
        let watched = &*self.watcher.watched;
        let source = Ref::map(watched.source.borrow(), |source| source.as_ref().expect(OWNED));
        Borrowed { source, _rearm: Rearm(watched) }
    }

    /// Borrows the source exclusively. Do not put another in its place: that one is not watched.
    ///
    /// # Panics
    /// If it is borrowed already.
    #[track_caller]
    pub fn source_mut(&self) -> impl DerefMut<Target = S> {
        let watched = &*self.watcher.watched;
        let source = RefMut::map(watched.source.borrow_mut(), |s| s.as_mut().expect(OWNED));
        Borrowed { source, _rearm: Rearm(watched) }
    }

    /// Changes what the watch waits for, and resumes it if it was paused.
    pub fn set_interest(&self, interest: Interest) {
        self.watcher.set_mask(interest.mask());
    }

    /// Stops the calls, for hang-up and errors too, until [`set_interest`](Self::set_interest).
    pub fn pause(&self) {
        self.watcher.set_mask(Ready::NONE);
    }

    /// Stops the calls for good and drops the callback, once it has returned if it is running.
    ///
    /// The source of a detached watch is closed then. Otherwise it stays with the guard.
    pub fn end(&self) {
        self.watcher.end();
    }

    /// Whether the watch has ended, by [`end`](Self::end), by a panic or with its loop.
    pub fn has_ended(&self) -> bool {
        self.watcher.has_ended()
    }

    /// Keeps the watch going until its callback [ends](Self::end) it, or the loop is destroyed.
    pub fn detach(mut self) {
        self.ends_on_drop = false;
    }

    /// Ends the watch, and gives the source back.
    ///
    /// # Errors
    /// Changes nothing and returns the watch if its callback is running, or if
    /// [another watch](Self::also) shares the source.
    pub fn into_source(self) -> Result<S, Self> {
        if !self.watcher.is_sole_user() {
            return Err(self);
        }
        self.end();
        Ok(self.watcher.watched.take_source().expect(OWNED))
    }

    #[inline]
    fn attempt<T>(
        &self,
        direction: Interest,
        operation: impl FnOnce(&S) -> io::Result<T>,
    ) -> io::Result<T> {
        let Watched { registration, source, .. } = &*self.watcher.watched;
        registration.attempt(direction, || operation(source.borrow().as_ref().expect(OWNED)))
    }
}

const OWNED: &str = "only the last watch gives its source away";

// These two stand for the bounds `&S: Read` and `&S: Write`. With those written out, a compiler that
// does not know `S` yet tries `Watch<Watch<..>>` for it, without end.

pub trait ReadShared {
    fn reader(&self) -> impl Read;
}

impl<S> ReadShared for S
where
    for<'a> &'a S: Read,
{
    fn reader(&self) -> impl Read {
        self
    }
}

pub trait WriteShared {
    fn writer(&self) -> impl Write;
}

impl<S> WriteShared for S
where
    for<'a> &'a S: Write,
{
    fn writer(&self) -> impl Write {
        self
    }
}

/// For any source `S` whose `&S` is `Read`.
impl<S: Source + ReadShared + 'static> Read for &Watch<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.attempt(Interest::Read, |source| source.reader().read(buffer))?;
        self.watcher.watched.registration.note_read(len, buffer.len());
        Ok(len)
    }
}

/// For any source `S` whose `&S` is `Write`.
impl<S: Source + WriteShared + 'static> Write for &Watch<S> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.attempt(Interest::Write, |source| source.writer().write(data))
    }

    fn write_vectored(&mut self, data: &[IoSlice<'_>]) -> io::Result<usize> {
        self.attempt(Interest::Write, |source| source.writer().write_vectored(data))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(Interest::Write, |source| source.writer().flush())
    }
}

impl<S: Source + 'static> Drop for Watch<S> {
    fn drop(&mut self) {
        if self.ends_on_drop {
            self.end();
        }
    }
}

impl<S: Source + 'static> fmt::Debug for Watch<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch")
            .field("origin", &format_args!("{}", self.watcher.origin))
            .field("ended", &self.watcher.has_ended())
            .finish()
    }
}

/// The user's borrow of the source. Re-arming needs `&mut` access, so it is put off until this is
/// dropped. The fields are dropped in order: first the borrow ends, and then the source is re-armed.
struct Borrowed<'a, B, S: Source + 'static> {
    source: B,
    _rearm: Rearm<'a, S>,
}

struct Rearm<'a, S: Source + 'static>(&'a Watched<S>);

impl<S: Source + 'static> Drop for Rearm<'_, S> {
    fn drop(&mut self) {
        self.0.rearm();
    }
}

impl<B: Deref<Target = S>, S: Source + 'static> Deref for Borrowed<'_, B, S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.source
    }
}

impl<B: DerefMut<Target = S>, S: Source + 'static> DerefMut for Borrowed<'_, B, S> {
    fn deref_mut(&mut self) -> &mut S {
        &mut self.source
    }
}
