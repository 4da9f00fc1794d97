//! The loop's end of a handler.

use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::mailbox::{Mailbox, Predicate};
use super::{Handler, Shared};
use crate::LocalRunner;
use crate::collections::Key;
use crate::queue::{ItemId, Source, WorkQueue};
use crate::runner::SourceGuard;
use crate::runtime::{LoopLocals, NonReentrant};
use crate::task::Origin;

type Callback<M> = Box<dyn FnMut(M, &Handler<M>)>;

pub(super) struct Recipient<M: Send + 'static> {
    /// The handle that is lent to the callback.
    handler: Handler<M>,
    callback: NonReentrant<Callback<M>>,
    source: SourceGuard,
}

/// What one of a handler's tasks is for.
#[derive(Clone, Copy)]
pub(super) enum Delivery {
    Plain(u64),
    WithOptions(ItemId),
    /// The last handle is gone, and the callback may be done.
    NoMessage,
}

impl<M: Send> Recipient<M> {
    /// Gives a recipient to the loop, and returns its first handle.
    pub(super) fn start(
        local: &LocalRunner,
        origin: Origin,
        callback: Callback<M>,
        passes_barriers: bool,
    ) -> Handler<M> {
        let mut first = None;
        local.locals().insert_with(origin, |recipient| {
            Rc::new_cyclic(|this: &Weak<Self>| {
                let (source, runner) = (local.add_source(this.clone()), local.task_runner());
                let mailbox = Mailbox::new(&runner, source.notifier.clone());
                let handles = AtomicUsize::new(0);
                let shared =
                    Shared { mailbox, runner, origin, passes_barriers, recipient, handles };
                let handler = Handler { shared: Arc::new(shared), is_counted: false };
                first = Some(handler.clone());
                Self { handler, callback: NonReentrant::new(origin, callback), source }
            })
        });
        first.expect("the recipient was made")
    }

    /// Tries the delivery again once the callback has returned.
    #[cold]
    fn wait_for_callback(&self, delivery: Delivery) {
        let Shared { mailbox, runner, recipient, .. } = &*self.handler.shared;
        let recipient = *recipient;
        let task = self.callback.queue(move || deliver::<M>(recipient, delivery));
        // Removing or replacing the message then cancels that task, so that none pile up.
        if let Delivery::WithOptions(id) = delivery
            && !mailbox.with_cancelable(runner, |items| items.set_proxy(id, task))
        {
            self.source.runner.cancel(task);
        }
    }
}

/// Delivers a message, unless it was removed.
#[inline]
pub(super) fn deliver<M: Send + 'static>(recipient: Key, delivery: Delivery) {
    let found = LoopLocals::with_current(|all| all.get::<Rc<Recipient<M>>>(recipient));
    let Some(this) = found.as_deref() else { return };
    if this.callback.is_in_use() {
        return this.wait_for_callback(delivery);
    }
    let call = |message| {
        let _release = ReleaseIfDone(this);
        this.callback.call_or_skip(|callback| callback(message, &this.handler));
    };
    let Shared { mailbox, runner, .. } = &*this.handler.shared;
    match delivery {
        Delivery::Plain(id) => mailbox.take_plain(id).map_or((), call),
        Delivery::WithOptions(id) => {
            match mailbox.with_cancelable(runner, |items| items.take_to_run(id)) {
                Some((message, Some(probe))) => probe.run(|| call(message.into_inner())),
                Some((message, None)) => call(message.into_inner()),
                None => {}
            }
        }
        Delivery::NoMessage => drop(ReleaseIfDone(this)),
    }
}

/// Ends a recipient that has no handle and no message left, even after its callback has panicked.
struct ReleaseIfDone<'a, M: Send + 'static>(&'a Recipient<M>);

impl<M: Send> Drop for ReleaseIfDone<'_, M> {
    #[inline]
    fn drop(&mut self) {
        let Shared { mailbox, runner, recipient, handles, .. } = &*self.0.handler.shared;
        if handles.load(Ordering::Acquire) == 0
            && !Predicate::is_running()
            && mailbox.is_empty(runner)
        {
            drop(self.0.source.runner.locals().remove::<Rc<Recipient<M>>>(*recipient));
        }
    }
}

impl<M: Send> Source for Recipient<M> {
    fn collect(&self, work: &mut WorkQueue) -> bool {
        if Predicate::is_running() {
            // It may hold the lock. The loop comes back for these messages.
            work.collect_again(&self.source.notifier);
            return true;
        }
        let Shared { mailbox, recipient, .. } = &*self.handler.shared;
        let recipient = *recipient;
        let proxy = |id| move || deliver::<M>(recipient, Delivery::WithOptions(id));
        mailbox.cancelable.collect(work, usize::MAX, proxy).is_complete
    }
}

impl<M: Send> Drop for Recipient<M> {
    /// Accepted messages are dropped on the loop's thread, whoever still holds a handle.
    fn drop(&mut self) {
        let Shared { mailbox, runner, origin, .. } = &*self.handler.shared;
        mailbox.clear(runner, origin);
    }
}
