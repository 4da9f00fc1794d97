//! A Wayland client on any loop, with `wayland-client`.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::task::{Poll, Waker};

use message_loop::LocalRunner;
use wayland_client::backend::{ReadEventsGuard, WaylandError};
use wayland_client::{Connection, DispatchError, EventQueue};

use crate::unix::ensure_ready;
use crate::{Fd, Interest, Reactor, Watch};

/// Dispatches the events of `queue` to `state`, until `is_done` holds after some of them.
///
/// While this future lives, the loop flushes `connection` before each sleep and reads it after.
/// So tasks and timers can borrow `state` and make requests, and other threads can read the same
/// connection, for queues of their own.
///
/// Let nothing else on this thread read the connection: two such readers wait for each other. So
/// for a second queue, or one on a toolkit's connection, await [`EventQueue::poll_dispatch_pending`].
///
/// ```no_run
/// use std::cell::RefCell;
/// use message_loop::MessageLoop;
/// use message_loop_io::wayland::dispatch_until;
///
/// struct App { is_closed: bool }
///
/// let main = MessageLoop::new();
/// let connection = wayland_client::Connection::connect_to_env()?;
/// let (queue, app) = (connection.new_event_queue(), RefCell::new(App { is_closed: false }));
/// main.local_runner().block_on(dispatch_until(&connection, queue, &app, |app| app.is_closed))??;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// If the connection fails or is closed, or as for [`Reactor::current`] and [`Reactor::watch`].
///
/// # Panics
/// If it is polled while `state` is borrowed, as in a run that a borrower has nested.
pub async fn dispatch_until<State>(
    connection: &Connection,
    mut queue: EventQueue<State>,
    state: &RefCell<State>,
    mut is_done: impl FnMut(&State) -> bool,
) -> Result<(), DispatchError> {
    let socket = Rc::new(Socket::new(connection).map_err(WaylandError::Io)?);
    let (before, after) = (Rc::clone(&socket), Rc::clone(&socket));
    let _hooks = LocalRunner::current().expect("it has a reactor").around_sleep(
        move || before.check(before.prepare()),
        move |guard| _ = guard.map(|guard| after.check(after.read(guard))),
    );
    poll_fn(|context| {
        // Whichever thread reads an event for the queue wakes this future.
        let state = &mut *state.borrow_mut();
        let dispatched = queue.poll_dispatch_pending(context, state);
        if let Poll::Ready(Err(DispatchError::Backend(_))) = dispatched {
            // Over libwayland, that error comes ahead of the events that were read before it.
            queue.dispatch_pending(state)?;
        }
        if is_done(state) {
            // The last requests get a chance, but their failure is of no interest now.
            _ = connection.flush();
            return Poll::Ready(Ok(()));
        }
        let Poll::Pending = dispatched?;
        socket.dispatcher.set(Some(context.waker().clone()));
        socket.failure.take().map_or(Poll::Pending, |error| Poll::Ready(Err(error.into())))
    })
    .await
}

struct Socket {
    connection: Connection,
    /// It only ends the loop's sleep. The hooks read and write.
    watch: Watch<Fd<Connection>>,
    is_full: Cell<bool>,
    failure: Cell<Option<WaylandError>>,
    dispatcher: Cell<Option<Waker>>,
}

impl Socket {
    fn new(connection: &Connection) -> io::Result<Self> {
        let source = Fd::shared(connection.clone());
        Ok(Self {
            connection: connection.clone(),
            watch: Reactor::current()?.watch(source, Interest::Read, |_, _| {})?,
            is_full: Cell::new(false),
            failure: Cell::new(None),
            dispatcher: Cell::new(None),
        })
    }

    /// While the guard lives no other thread reads, so none can take the event that would wake us.
    fn prepare(&self) -> Result<ReadEventsGuard, WaylandError> {
        let is_full = unless_blocked(self.connection.flush())?.is_none();
        if self.is_full.replace(is_full) != is_full {
            self.watch.set_interest(if is_full { Interest::ReadWrite } else { Interest::Read });
        }
        loop {
            match self.connection.prepare_read() {
                Some(guard) => return Ok(guard),
                // libwayland holds events that C code has read. They go to their queues first.
                None => self.connection.backend().dispatch_inner_queue()?,
            };
        }
    }

    /// A read waits for the other threads that have prepared one, and they wait for an event. So
    /// without an event, the guard is only dropped.
    fn read(&self, guard: ReadEventsGuard) -> Result<(), WaylandError> {
        if ensure_ready(self.connection.as_fd(), Interest::Read).is_ok() {
            unless_blocked(guard.read())?;
        }
        Ok(())
    }

    /// Hands an error to the future.
    fn check<T>(&self, result: Result<T, WaylandError>) -> Option<T> {
        let fail = |error| {
            // A socket that has failed is always ready.
            self.watch.end();
            self.failure.set(self.failure.take().or(Some(error)));
            self.dispatcher.take().into_iter().for_each(Waker::wake);
        };
        result.map_err(fail).ok()
    }
}

fn unless_blocked<T>(result: Result<T, WaylandError>) -> Result<Option<T>, WaylandError> {
    match result {
        Err(WaylandError::Io(error)) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
