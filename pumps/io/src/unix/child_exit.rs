//! A descriptor that becomes readable when a child exits. None of these reaps the child.

use std::io;
use std::os::fd::OwnedFd;

use rustix::process::Pid;

/// For a child that has exited already: a pipe with no writer.
pub(super) fn readable_now() -> io::Result<OwnedFd> {
    Ok(io::pipe()?.0.into())
}

#[cfg(target_os = "linux")]
pub(super) fn readable_at_exit(pid: Pid) -> io::Result<OwnedFd> {
    Ok(rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty())?)
}

/// A kqueue of the child's own. `waitid` would not do, since here it also returns for a child that
/// has only been stopped.
#[cfg(target_vendor = "apple")]
pub(super) fn readable_at_exit(pid: Pid) -> io::Result<OwnedFd> {
    use rustix::event::kqueue::{Event, EventFilter, EventFlags, ProcessEvents, kevent, kqueue};

    let (queue, filter) = (kqueue()?, EventFilter::Proc { pid, flags: ProcessEvents::EXIT });
    let change = Event::new(filter, EventFlags::ADD, std::ptr::null_mut());
    let no_events: &mut [Event] = &mut [];
    // SAFETY: `kevent` needs the descriptors in a change to stay open, and this one has none.
    #[allow(unsafe_code)]
    match unsafe { kevent(&queue, &[change], no_events, Some(std::time::Duration::ZERO)) } {
        Ok(_) => Ok(queue),
        // A process cannot be found once it has begun to exit.
        Err(rustix::io::Errno::SRCH) => readable_now(),
        Err(error) => Err(error.into()),
    }
}

#[cfg(not(any(target_os = "linux", target_vendor = "apple")))]
pub(super) use pipe_closed_at_exit as readable_at_exit;

#[cfg(any(test, not(any(target_os = "linux", target_vendor = "apple"))))]
pub(super) fn pipe_closed_at_exit(pid: Pid) -> io::Result<OwnedFd> {
    use rustix::process::{WaitId, WaitIdOptions, waitid};

    let (reader, writer) = io::pipe()?;
    super::child::spawn_waiter(move || {
        // Only the loop's thread reaps the child. Until it does, no other process can get the
        // child's id, so a signal cannot hit the wrong one.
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
    let early = (&crate::Fd::shared(pipe.try_clone().unwrap())).read(&mut [0]);
    assert_eq!(early.unwrap_err().kind(), io::ErrorKind::WouldBlock);
    child.stdin = None;
    assert_eq!(io::PipeReader::from(pipe).read(&mut [0]).unwrap(), 0);
    assert!(child.try_wait().unwrap().unwrap().success());
}
