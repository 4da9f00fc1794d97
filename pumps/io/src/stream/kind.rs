//! What an [`Async`] does differently for each kind of source.

use std::any::Any;
use std::io::{self, ErrorKind};
use std::net::Shutdown;

use mio::event::Source;
use mio::net::TcpStream;

use super::Async;
use crate::Interest;
#[cfg(unix)]
use crate::unix::{Descriptor, Downcast, downcast_for_last_registered};

/// The means to find out what an `S` is.
pub(super) struct Kind<S> {
    as_any: fn(&S) -> &dyn Any,
    #[cfg(unix)]
    as_fd: Option<Downcast>,
    /// A listener has no `try_io`, so a duplicate of it is registered to get the next event.
    #[cfg(windows)]
    armed_duplicate: std::cell::Cell<Option<mio::net::TcpListener>>,
}

impl<S: 'static> Kind<S> {
    pub(super) fn new() -> Self {
        Self {
            as_any: |source| source,
            #[cfg(unix)]
            as_fd: None,
            #[cfg(windows)]
            armed_duplicate: None.into(),
        }
    }
}

impl<S: Source> Async<S> {
    fn as_any(&self) -> &dyn Any {
        (self.kind.as_any)(self.get_ref())
    }

    /// An operation of the user's may have gone past the source's own methods, straight to the
    /// system. Some sources send no more events unless they are told of its `WouldBlock`.
    #[inline]
    pub(super) fn rearming<T>(
        &self,
        direction: Interest,
        mut operation: impl FnMut(&S) -> io::Result<T>,
    ) -> impl FnMut(&S) -> io::Result<T> {
        move |source| match operation(source) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.rearm(direction, error),
            result => result,
        }
    }

    /// Tells the peer that nothing more will be written.
    pub(super) fn close_writing(&self) -> io::Result<()> {
        let result =
            self.as_any().downcast_ref().map(|it: &TcpStream| it.shutdown(Shutdown::Write));
        #[cfg(unix)]
        let result = result.or_else(|| self.close_descriptor());
        unless_peer_is_gone(result.unwrap_or_else(|| {
            let name = std::any::type_name::<S>();
            let message = format!("`{name}` cannot be closed for writing alone: drop it");
            Err(io::Error::new(ErrorKind::Unsupported, message))
        }))
    }
}

/// The result of a shutdown. If the peer has gone, there was nobody to tell, which is no error.
pub(crate) fn unless_peer_is_gone(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == ErrorKind::NotConnected { Ok(()) } else { Err(error) })
}

#[cfg(unix)]
impl<S: Source> Async<S> {
    /// Call this as soon as the source is registered.
    pub(super) fn recognise_descriptor(&mut self) {
        let downcast = downcast_for_last_registered();
        let Some(descriptor) = downcast(self.as_any()) else { return };
        for direction in [Interest::Read, Interest::Write] {
            if !descriptor.is_open_for(direction) {
                self.waiters.close_side(direction);
            }
        }
        self.kind.as_fd = Some(downcast);
    }

    fn fd_descriptor(&self) -> Option<Descriptor<'_>> {
        self.kind.as_fd?(self.as_any())
    }

    fn rearm<T>(&self, direction: Interest, would_block: io::Error) -> io::Result<T> {
        self.fd_descriptor().inspect(|descriptor| descriptor.rearm(direction));
        Err(would_block)
    }

    fn close_descriptor(&self) -> Option<io::Result<()>> {
        use std::os::fd::AsFd;

        let source = self.as_any();
        let fd = source.downcast_ref().map(mio::net::UnixStream::as_fd);
        let fd = fd.or_else(|| source.downcast_ref().map(mio::unix::pipe::Sender::as_fd));
        let descriptor = fd.map(Descriptor::owned).or_else(|| self.fd_descriptor())?;
        Some(descriptor.close_writing(|pipe| {
            self.waiters.registration.deregister(pipe);
            self.waiters.close_side(Interest::Write);
        }))
    }
}

#[cfg(windows)]
impl<S: Source> Async<S> {
    fn rearm<T>(&self, _: Interest, would_block: io::Error) -> io::Result<T> {
        if let Some(stream) = self.as_any().downcast_ref::<TcpStream>() {
            stream.try_io(|| Err(would_block))
        } else if let Some(socket) = self.as_any().downcast_ref::<mio::net::UdpSocket>() {
            socket.try_io(|| Err(would_block))
        } else if let Some(listener) = self.as_any().downcast_ref::<mio::net::TcpListener>() {
            let socket =
                std::os::windows::io::AsSocket::as_socket(listener).try_clone_to_owned()?;
            let mut duplicate = mio::net::TcpListener::from_std(socket.into());
            self.waiters.registration.register_duplicate(&mut duplicate)?;
            self.kind.armed_duplicate.set(Some(duplicate));
            Err(would_block)
        } else {
            Err(would_block)
        }
    }
}
