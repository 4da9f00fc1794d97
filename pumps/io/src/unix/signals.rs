//! Signals, delivered on the loop.

use std::cmp::Reverse;
use std::ffi::c_int;
use std::{fmt, io};

use signal_hook::consts::FORBIDDEN;
use signal_hook_mio::v1_0::Signals;

use crate::{Interest, IoPump, Watch};

/// signal-hook panics at numbers from here on.
const SIGNAL_LIMIT: c_int = 128;

impl IoPump {
    /// Calls `callback` with each of `signals` that the process receives. Several of one kind in
    /// quick succession may arrive as one. Every watch of a signal, on any loop, is told.
    ///
    /// A signal that has once been watched never has its default action again, even after the
    /// watch has ended: `SIGINT` no longer kills the process.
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
        // A handler cannot be taken back, so install none for a watch that is sure to be refused.
        self.reactor.ensure_open()?;
        // For the same reason the highest go first: those are the ones that a system may not have.
        let mut signals = signals.to_vec();
        signals.sort_unstable_by_key(|&signal| Reverse(signal));
        let watch = self.watch(Signals::new(signals)?, Interest::Read, move |watch, _| {
            let pending = watch.source_mut().pending();
            pending.take_while(|_| !watch.has_ended()).for_each(&mut callback);
        });
        watch.map(SignalWatch)
    }
}

/// Keeps [`IoPump::watch_signals`] going, until it is dropped.
#[must_use = "dropping it ends the watch; call `detach` to keep it going"]
pub struct SignalWatch(Watch<Signals>);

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
