//! The exit of a child process, delivered on the loop.

use std::cell::RefCell;
use std::ffi::c_int;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::process::{Child, ExitStatus};
use std::rc::Rc;
use std::thread;

use rustix::process::Pid;

use super::child_exit::{readable_at_exit, readable_now};
use crate::{Fd, Interest, Reactor, Watch};

impl Reactor {
    /// Reaps `child` when it exits, and calls `on_exit` with its status.
    ///
    /// Take the child's pipes first. A stdin that is still in it is closed, as by `Child::wait`, and
    /// the output to a pipe that is still in it is discarded.
    ///
    /// If the watch ends first, or fails to start, the child runs on, and a thread reaps it.
    ///
    /// ```
    /// use std::process::Command;
    /// use message_loop::{MessageLoop, RunLoop};
    /// use message_loop_io::IoPump;
    ///
    /// let main = MessageLoop::with_pump(IoPump::new()?);
    /// let run = RunLoop::new();
    /// let quit = run.quit_handle();
    /// let _child = main.pump().watch_child(Command::new("true").spawn()?, move |status| {
    ///     assert!(status.unwrap().success());
    ///     quit.quit();
    /// })?;
    /// run.run()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// As for [`watch`](Self::watch), and on Linux before 5.3.
    #[track_caller]
    pub fn watch_child(
        &self,
        mut child: Child,
        on_exit: impl FnOnce(io::Result<ExitStatus>) + 'static,
    ) -> io::Result<ChildWatch> {
        child.stdin = None;
        let pid = Pid::from_child(&child);
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let child = Rc::new(ReapOnDrop(RefCell::new(Some(child))));
        discard(stdout).and(discard(stderr))?;
        let exit = match child.with(Child::try_wait)? {
            // The child has been reaped, so another process may have its id by now.
            Some(_) => readable_now()?,
            None => readable_at_exit(pid)?,
        };
        let exited = Rc::clone(&child);
        // Nothing is read from it, so its mode does not matter, and a kqueue has none to set.
        let watch = self.watch_once(Fd::shared(exit), Interest::Read, move |_, _| {
            on_exit(exited.with(Child::wait));
        })?;
        Ok(ChildWatch { watch, child })
    }
}

/// Keeps [`Reactor::watch_child`] going, until it is dropped. That does not kill the child.
#[derive(Debug)]
#[must_use = "dropping it ends the watch; call `detach` to keep it going"]
pub struct ChildWatch {
    watch: Watch<Fd<OwnedFd>>,
    child: Rc<ReapOnDrop>,
}

impl ChildWatch {
    /// Sends the child `SIGKILL`, unless it has exited. The callback then gets its status.
    ///
    /// # Errors
    /// If the system refuses.
    pub fn kill(&self) -> io::Result<()> {
        self.signal(super::signal::SIGKILL)
    }

    /// Sends the child `signal`, unless it has exited. It never reaches another process that has
    /// been given the child's id.
    ///
    /// ```
    /// # use message_loop_io::{IoPump, signal::SIGTERM};
    /// # let pump = IoPump::new()?;
    /// let child = std::process::Command::new("sleep").arg("60").spawn()?;
    /// let child = pump.watch_child(child, |status| println!("{status:?}"))?;
    /// println!("asking process {} to exit", child.id());
    /// child.signal(SIGTERM)?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the system refuses, as it does a number that is no signal.
    pub fn signal(&self, signal: c_int) -> io::Result<()> {
        // Only this thread reaps the child, so one that is not reaped here still has its id below.
        if self.child.with(Child::try_wait)?.is_some() {
            return Ok(());
        }
        // SAFETY: `kill` takes only numbers. rustix's safe form has no real-time signals.
        #[allow(unsafe_code)]
        let result = unsafe { libc::kill(self.id().cast_signed(), signal) };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    /// The child's process id. Once the child has exited, another process may be given it.
    pub fn id(&self) -> u32 {
        self.child.with(|child| child.id())
    }

    /// Keeps the watch until the child exits or the loop is destroyed.
    pub fn detach(self) {
        self.watch.detach();
    }
}

/// A child that leaves no zombie: if it still runs when this is dropped, a thread waits for it.
#[derive(Debug)]
struct ReapOnDrop(RefCell<Option<Child>>);

impl ReapOnDrop {
    fn with<T>(&self, action: impl FnOnce(&mut Child) -> T) -> T {
        action(self.0.borrow_mut().as_mut().expect("only the drop takes it"))
    }
}

impl Drop for ReapOnDrop {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take()
            && let Ok(None) = child.try_wait()
            && let Err(error) = spawn_waiter(move || drop(child.wait()))
        {
            tracing::warn!(%error, "could not start a thread to reap a child");
        }
    }
}

/// Reads and discards a child's output, which would otherwise stop the child once the pipe is full.
/// Closing the pipe would kill it. A thread does the reading, since the child may outlive the loop.
fn discard(output: Option<impl Read + Send + 'static>) -> io::Result<()> {
    let Some(mut pipe) = output else { return Ok(()) };
    spawn_waiter(move || drop(io::copy(&mut pipe, &mut io::sink())))
}

/// Uses a thread of its own, because children that live long would fill a pool.
pub(super) fn spawn_waiter(wait: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name("child-waiter".into()).spawn(wait).map(drop)
}
