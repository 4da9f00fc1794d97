//! Signals, delivered on the loop.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::ffi::c_int;
use std::rc::{Rc, Weak};
use std::{fmt, io};

use mio::event::Source;
use mio::{Registry, Token};

use super::signal::{SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSTOP};
use super::signal_handler::SIGNAL_LIMIT;
use super::signal_pipe::SignalPipe;
use crate::registration::ALWAYS_READY;
use crate::watcher::{Watched, Watcher};
use crate::{Interest, Reactor, Ready, Watch};

/// The first two cannot be caught. After a handler for the others, the fault would only repeat.
const FORBIDDEN: [c_int; 5] = [SIGKILL, SIGSTOP, SIGILL, SIGFPE, SIGSEGV];

impl Reactor {
    /// Calls `callback` with each of `signals` that the process receives. Several of one kind in
    /// quick succession may arrive as one. Every watch of a signal, on any loop, is told.
    ///
    /// Once the process's last watch of a signal has ended, the signal does again what it did
    /// before: `SIGINT` kills the process. A handler that was installed earlier is called throughout.
    ///
    /// ```
    /// use message_loop::{MessageLoop, RunLoop};
    /// use message_loop_io::{IoPump, signal::{SIGINT, SIGTERM}};
    ///
    /// let main = MessageLoop::with_pump(IoPump::new()?);
    /// let run = RunLoop::new();
    /// let quit = run.quit_handle();
    /// let _signals = main.pump().watch_signals(&[SIGINT, SIGTERM], move |_signal| quit.quit())?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidInput` for a number that is no signal, and for `SIGKILL`, `SIGSTOP`, `SIGILL`,
    /// `SIGFPE` and `SIGSEGV`. Otherwise as for [`watch`](Self::watch).
    #[track_caller]
    pub fn watch_signals(
        &self,
        signals: &[c_int],
        mut callback: impl FnMut(c_int) + 'static,
    ) -> io::Result<SignalWatch> {
        let is_refused =
            |signal: &&c_int| FORBIDDEN.contains(signal) || !(1..SIGNAL_LIMIT).contains(*signal);
        if let Some(signal) = signals.iter().find(is_refused) {
            let message = format!("signal {signal} cannot be watched");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let pipe = SignalPipe::get_or_open(self)?;
        let watched = Watched::new(self, AlwaysReady, Ready::NONE)?;
        let inbox = Rc::new(Inbox::default());
        let (filled, emptied) = (Rc::clone(&inbox), Rc::clone(&inbox));
        let notify = Rc::new(move |signal| filled.push(signal));
        let subscription = pipe.subscribe(signals.iter().copied().collect(), notify)?;
        // One signal for each call, so that the pump can give tasks their turn between two.
        let watch = Watch::start(&watched, Ready::NONE, move |_, _| {
            let _kept_until_the_watch_ends = &subscription;
            if let Some(signal) = emptied.pop() {
                callback(signal);
            }
        })?;
        inbox.watcher.get_or_init(|| Rc::downgrade(&watch.watcher));
        Ok(SignalWatch(watch))
    }
}

/// The signals that one watch has yet to deliver. The watch's source is always ready, and the
/// watch is paused whenever this is empty.
#[derive(Default)]
struct Inbox {
    signals: RefCell<VecDeque<c_int>>,
    watcher: OnceCell<Weak<Watcher<AlwaysReady>>>,
}

impl Inbox {
    fn push(&self, signal: c_int) {
        if !self.signals.borrow().contains(&signal) {
            self.signals.borrow_mut().push_back(signal);
            self.pause_or_resume();
        }
    }

    fn pop(&self) -> Option<c_int> {
        let signal = self.signals.borrow_mut().pop_front();
        self.pause_or_resume();
        signal
    }

    fn pause_or_resume(&self) {
        let is_empty = self.signals.borrow().is_empty();
        if let Some(watcher) = self.watcher.get().and_then(Weak::upgrade) {
            watcher.set_mask(if is_empty { Ready::NONE } else { Interest::Read.mask() });
        }
    }
}

/// A source with no descriptor.
struct AlwaysReady;

impl Source for AlwaysReady {
    fn register(&mut self, _: &Registry, _: Token, _: mio::Interest) -> io::Result<()> {
        Err(ALWAYS_READY.into())
    }

    fn reregister(&mut self, _: &Registry, _: Token, _: mio::Interest) -> io::Result<()> {
        Ok(())
    }

    fn deregister(&mut self, _: &Registry) -> io::Result<()> {
        Ok(())
    }
}

/// Keeps [`Reactor::watch_signals`] going, until it is dropped.
#[must_use = "dropping it ends the watch; call `detach` to keep it going"]
pub struct SignalWatch(Watch<AlwaysReady>);

impl SignalWatch {
    /// Keeps the watch for the life of the loop.
    pub fn detach(self) {
        self.0.detach();
    }
}

impl fmt::Debug for SignalWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SignalWatch").field(&self.0).finish()
    }
}
