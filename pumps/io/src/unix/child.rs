//! The exit of a child process, delivered on the loop.

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::process::{Child, ExitStatus};
use std::rc::Rc;
use std::{io, thread};

use rustix::process::Pid;

use crate::{Fd, Interest, IoPump, Watch};

impl IoPump {
    /// Reaps `child` when it exits, and calls `on_exit` with its status.
    ///
    /// Take the child's pipes first. A stdin that is still in it is closed, as by `Child::wait`.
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
        let child = Rc::new(ReapOnDrop(RefCell::new(Some(child))));
        let exit = match child.with(Child::try_wait)? {
            // The child has been reaped, so another process may have its id by now. Watch a pipe
            // with no writer instead, which is readable at once.
            Some(_) => io::pipe()?.0.into(),
            None => readable_at_exit(pid)?,
        };
        let exited = Rc::clone(&child);
        let watch = self.watch_once(Fd::new(exit)?, Interest::Read, move |_, _| {
            on_exit(exited.with(Child::wait));
        })?;
        Ok(ChildWatch { watch, child })
    }
}

/// Keeps [`IoPump::watch_child`] going, until it is dropped. That does not kill the child.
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
        self.child.with(Child::kill)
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

/// Uses a thread of its own, because children that live long would fill the `blocking` pool.
fn spawn_waiter(wait: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name("child-waiter".into()).spawn(wait).map(drop)
}

#[cfg(target_os = "linux")]
fn readable_at_exit(pid: Pid) -> io::Result<OwnedFd> {
    Ok(rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty())?)
}

#[cfg(not(target_os = "linux"))]
use pipe_closed_at_exit as readable_at_exit;

#[cfg(any(test, not(target_os = "linux")))]
fn pipe_closed_at_exit(pid: Pid) -> io::Result<OwnedFd> {
    use rustix::process::{WaitId, WaitIdOptions, waitid};

    let (reader, writer) = io::pipe()?;
    spawn_waiter(move || {
        // Only the loop's thread reaps the child. Until it does, no other process can get the
        // child's id, so `kill` cannot hit the wrong one.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        _ = rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), options));
        drop(writer);
    })?;
    Ok(reader.into())
}

#[test]
fn without_pidfd_a_pipe_closes_at_the_exit_and_the_status_is_kept() {
    use std::io::Read;
    use std::process::{Command, Stdio};

    let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let pipe = pipe_closed_at_exit(Pid::from_child(&child)).unwrap();
    let early = (&Fd::shared(&pipe)).read(&mut [0]);
    assert_eq!(early.unwrap_err().kind(), io::ErrorKind::WouldBlock);
    child.stdin = None;
    assert_eq!(io::PipeReader::from(pipe).read(&mut [0]).unwrap(), 0);
    assert!(child.try_wait().unwrap().unwrap().success());
}
