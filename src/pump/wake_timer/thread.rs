//! An alarm on a thread of its own.

use std::io;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};

/// Empty only as it is dropped.
pub(super) struct Alarm(Option<(Sender<Option<Duration>>, JoinHandle<()>)>);

impl Alarm {
    pub(super) fn new(expire: impl Fn() + Send + Sync + 'static) -> io::Result<Self> {
        let (sender, delays) = crossbeam_channel::unbounded();
        let thread = thread::Builder::new().name("wake timer".into()).spawn(move || {
            let mut delay = None;
            loop {
                match delays.recv_timeout(delay.take().unwrap_or(Duration::MAX)) {
                    Ok(new) => delay = new,
                    Err(RecvTimeoutError::Timeout) => expire(),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        })?;
        Ok(Self(Some((sender, thread))))
    }

    pub(super) fn set(&self, delay: Option<Duration>) -> io::Result<()> {
        self.0.iter().try_for_each(|(sender, _)| sender.send(delay)).map_err(io::Error::other)
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            // A plug-in's code may be unloaded next, so the thread must be gone. It never panics.
            _ = thread.join();
        }
    }
}
