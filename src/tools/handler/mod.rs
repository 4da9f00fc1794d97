//! Android's `Handler`.
//!
//! Messages wait in the handler's own mailbox, where any thread can query and remove them. For
//! each one a task waits in the loop's order, and delivers it if it is still there.

mod builder;
mod mailbox;

use std::fmt;
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

pub use self::builder::MessageBuilder;
use self::mailbox::Mailbox;
use super::exclusive::Exclusive;
use super::store::{Store, contain};
use crate::runner::When;
use crate::table::Key;
use crate::task::{Flag, Header, Origin};
use crate::{LocalRunner, PostError, TaskRunner};

/// Sends messages of type `M`, from any thread, to one callback on a loop.
///
/// Messages take their place among the loop's tasks of normal priority. Until it is delivered, a
/// message can be found and removed from any thread. The callback is never re-entered, and is
/// dropped once every handle is gone and no message is pending.
///
/// ```
/// use message_loop::{MessageLoop, RunLoop};
///
/// #[derive(Debug)]
/// enum Message { Key(char), Redraw }
/// const REDRAW: u64 = 0;
///
/// let ui = MessageLoop::new();
/// let mut redraws = 0;
/// let handler = ui.local_runner().handler(move |message, _| {
///     redraws += u32::from(matches!(message, Message::Redraw));
///     assert!(redraws <= 1);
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
        self.make_handler(Box::new(callback), false)
    }

    /// Like [`handler`](Self::handler), but all its messages [pass barriers](MessageBuilder::pass_barriers).
    #[track_caller]
    pub fn handler_passing_barriers<M: Send + 'static>(
        &self,
        callback: impl FnMut(M, &Handler<M>) + 'static,
    ) -> Handler<M> {
        self.make_handler(Box::new(callback), true)
    }

    #[track_caller]
    fn make_handler<M: Send + 'static>(
        &self,
        callback: Box<Callback<M>>,
        passes_barriers: bool,
    ) -> Handler<M> {
        let origin = Location::caller();
        let recipient = Exclusive::new(None);
        let key = Store::of(&self.core).unwrap_or_default().insert(origin, Rc::clone(&recipient));
        let shared = Arc::new(Shared {
            mailbox: Mailbox::new(&self.core.incoming.pool),
            runner: self.task_runner(),
            origin,
            passes_barriers,
            recipient: key,
            handles: AtomicUsize::new(1),
        });
        let handler = Handler { shared: Arc::clone(&shared), is_counted: false };
        recipient.value.replace(Some(Recipient { handler, callback }));
        Handler { shared, is_counted: true }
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
        mailbox.push(runner, self.header(), message, delivery(*recipient, Mailbox::<M>::take_next))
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
    /// If `matches`, which runs under the handler's lock, uses a handler.
    #[track_caller]
    pub fn contains(&self, matches: impl FnMut(&M) -> bool) -> bool {
        self.shared.mailbox.contains(matches)
    }

    /// Whether a message with this [key](MessageBuilder::key) is pending.
    #[track_caller]
    pub fn contains_key(&self, key: u64) -> bool {
        self.shared.mailbox.contains_key(key)
    }

    /// Drops the pending messages that match, here and now, and returns their number.
    ///
    /// None of them will be delivered. It takes time in proportion to this handler's messages.
    ///
    /// # Panics
    /// If `matches`, which runs under the handler's lock, uses a handler.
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
            let check = delivery::<M, _>(self.shared.recipient, |_| None);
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

type Callback<M> = dyn FnMut(M, &Handler<M>);

/// The loop's end of a handler.
struct Recipient<M: Send + 'static> {
    handler: Handler<M>,
    callback: Box<Callback<M>>,
}

/// The task that delivers the message that `take` finds, and releases a recipient that is done.
#[inline]
fn delivery<M: Send + 'static, F>(key: Key, take: F) -> impl FnOnce() + Send + use<M, F>
where
    F: FnOnce(&Mailbox<M>) -> Option<M> + Send + 'static,
{
    move || {
        let Some(recipient) = Exclusive::<Option<Recipient<M>>>::find(key) else { return };
        recipient.take_turn(move |recipient| {
            let Some(Recipient { handler, callback, .. }) = &mut *recipient.borrow_mut() else {
                return;
            };
            let _release = ReleaseIfDone(&handler.shared);
            if let Some(message) = take(&handler.shared.mailbox) {
                callback(message, handler);
            }
        });
    }
}

/// Checks even if the callback panics.
struct ReleaseIfDone<'a, M: Send + 'static>(&'a Shared<M>);

impl<M: Send> Drop for ReleaseIfDone<'_, M> {
    #[inline]
    fn drop(&mut self) {
        if self.0.handles.load(Ordering::Acquire) == 0 && self.0.mailbox.is_empty() {
            Exclusive::<Option<Recipient<M>>>::release(self.0.recipient);
        }
    }
}

impl<M: Send> Drop for Recipient<M> {
    /// Accepted messages are dropped on the loop's thread, whoever still holds a handle.
    fn drop(&mut self) {
        for message in self.handler.shared.mailbox.take_all() {
            contain(self.handler.shared.origin, || drop(message));
        }
    }
}
