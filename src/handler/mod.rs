//! Android's `Handler`.
//!
//! Messages wait in the handler's own mailbox, where any thread can query and remove them. For
//! each one a task waits in the loop's order, and delivers it if it is still there.

mod builder;
mod mailbox;
mod recipient;

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

pub use self::builder::MessageBuilder;
use self::mailbox::Mailbox;
use self::recipient::{Delivery, Recipient, deliver};
use crate::collections::Key;
use crate::runner::When;
use crate::task::{Flag, Header, Origin};
use crate::{LocalRunner, PostError, TaskRunner};

/// Sends messages of type `M`, from any thread, to one callback on a loop.
///
/// Messages take their place among the loop's tasks. Until it is delivered, a message can be found
/// and removed from any thread. The callback is never re-entered, and is dropped
/// once every handle is gone and no message is pending.
///
/// ```
/// use message_loop::{MessageLoop, RunLoop};
///
/// #[derive(Debug)]
/// enum Message { Key(char), Redraw }
/// const REDRAW: u64 = 0;
///
/// let ui = MessageLoop::new();
/// let mut text = String::new();
/// let handler = ui.local_runner().handler(move |message, _| match message {
///     Message::Key(key) => text.push(key),
///     Message::Redraw => assert_eq!(text, "heo"), // Once, after the last key.
/// });
/// for key in "hello".chars() {
///     handler.send(Message::Key(key))?;
///     handler.message(Message::Redraw).key(REDRAW).send()?;
/// }
/// assert_eq!(handler.remove(|message| matches!(message, Message::Key('l'))), 2);
/// RunLoop::new().run_until_idle()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Handler<M: Send + 'static> {
    shared: Arc<Shared<M>>,
    /// False for the one that is lent to the callback.
    is_counted: bool,
}

struct Shared<M> {
    mailbox: Mailbox<M>,
    runner: TaskRunner,
    origin: Origin,
    passes_barriers: bool,
    /// Where the loop keeps the [`Recipient`].
    recipient: Key,
    handles: AtomicUsize,
}

impl LocalRunner {
    /// Makes a [`Handler`] that delivers to `callback` on this loop. The callback is also given
    /// the handler, to send or remove messages of its own.
    #[track_caller]
    pub fn handler<M: Send + 'static>(
        &self,
        callback: impl FnMut(M, &Handler<M>) + 'static,
    ) -> Handler<M> {
        Recipient::start(self, Location::caller(), Box::new(callback), false)
    }

    /// Like [`handler`](Self::handler), but all its messages [pass barriers](MessageBuilder::pass_barriers).
    #[track_caller]
    pub fn handler_passing_barriers<M: Send + 'static>(
        &self,
        callback: impl FnMut(M, &Handler<M>) + 'static,
    ) -> Handler<M> {
        Recipient::start(self, Location::caller(), Box::new(callback), true)
    }
}

impl<M: Send> Handler<M> {
    #[inline]
    #[track_caller]
    fn header(&self) -> Header {
        if self.shared.passes_barriers {
            Header::here().with(Flag::PassesBarriers)
        } else {
            Header::here()
        }
    }

    /// Sends `message`, to be delivered after the tasks and messages before it.
    ///
    /// # Errors
    /// If the loop is closed or its backlog is full. The message is then dropped here.
    #[inline]
    #[track_caller]
    pub fn send(&self, message: M) -> Result<(), PostError> {
        let Shared { mailbox, runner, recipient, .. } = &*self.shared;
        if !mailbox.takes_plain() {
            return self.message(message).send();
        }
        runner.submit_with(self.header(), || {
            let (recipient, delivery) = (*recipient, Delivery::Plain(mailbox.push_plain(message)));
            move || deliver::<M>(recipient, delivery)
        })
    }

    /// Sends `message`, to be delivered once `delay` has passed.
    ///
    /// # Errors
    /// As for [`send`](Self::send).
    #[track_caller]
    pub fn send_delayed(&self, delay: Duration, message: M) -> Result<(), PostError> {
        self.message(message).delay(delay).send()
    }

    /// Starts a send with options.
    #[track_caller]
    pub fn message(&self, message: M) -> MessageBuilder<'_, M> {
        MessageBuilder::new(self, message)
    }

    /// Whether any pending message matches.
    ///
    /// # Panics
    /// If `matches` searches a handler, or runs a loop that has a message to deliver. The messages
    /// are lent to it, so nothing can remove them meanwhile.
    #[track_caller]
    pub fn contains(&self, matches: impl FnMut(&M) -> bool) -> bool {
        self.shared.mailbox.contains(&self.shared.runner, matches)
    }

    /// Whether a message with this [key](MessageBuilder::key) is pending.
    #[track_caller]
    pub fn contains_key(&self, key: u64) -> bool {
        self.shared.mailbox.with_cancelable(&self.shared.runner, |items| items.contains_key(key))
    }

    /// Drops the pending messages that match, here and now, and returns their number.
    ///
    /// None of them will be delivered. It takes time in proportion to this handler's messages.
    ///
    /// # Panics
    /// If `matches` searches a handler, or runs a loop that has a message to deliver. The messages
    /// are lent to it, so nothing can remove them meanwhile.
    #[track_caller]
    pub fn remove(&self, matches: impl FnMut(&M) -> bool) -> usize {
        self.shared.mailbox.remove(&self.shared.runner, matches)
    }

    /// Takes back the pending message with this [key](MessageBuilder::key), in constant time.
    #[track_caller]
    pub fn remove_key(&self, key: u64) -> Option<M> {
        self.shared.mailbox.remove_key(&self.shared.runner, key)
    }
}

impl<M: Send> Clone for Handler<M> {
    fn clone(&self) -> Self {
        self.shared.handles.fetch_add(1, Ordering::Relaxed);
        Self { shared: Arc::clone(&self.shared), is_counted: true }
    }
}

impl<M: Send> Drop for Handler<M> {
    fn drop(&mut self) {
        if self.is_counted && self.shared.handles.fetch_sub(1, Ordering::Release) == 1 {
            let recipient = self.shared.recipient;
            let check = move || deliver::<M>(recipient, Delivery::NoMessage);
            let header = Header::at(self.shared.origin).with(Flag::Essential);
            // A closed loop drops the callback by itself.
            let _ = self.shared.runner.submit(header, When::Now, check);
        }
    }
}

impl<M: Send> fmt::Debug for Handler<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handler").field("runner", &self.shared.runner).finish_non_exhaustive()
    }
}
