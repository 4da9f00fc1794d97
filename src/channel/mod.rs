//! A bounded channel whose receiver is a callback on a loop.
//!
//! A sender may be a real-time thread, so it cannot post, which may allocate. It writes its value
//! into the channel's own ring with a place in the loop's order, and the loop makes the task.

mod error;
mod ring;

use std::cell::RefCell;
use std::fmt;
use std::panic::Location;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_channel::Select;
use crossbeam_utils::Backoff;

pub use self::error::SendError;
use self::ring::{Reader, Ring};
use crate::collections::Key;
use crate::queue::{Notifier, Source, WorkQueue};
use crate::runner::{SourceGuard, When};
use crate::runtime::{LoopLocals, NonReentrant, catch};
use crate::sync::AtomicU32;
use crate::task::{Flag, Header, Origin};
use crate::thread_pool::blocking;
use crate::{LocalRunner, TaskRunner};

/// Sends values to a callback on a loop, through a buffer of fixed size.
///
/// Each value is a task of normal priority, which takes its place in the loop's order as it is
/// sent. The callback is never re-entered, and is dropped after the last value once every sender is
/// gone. A loop that closes drops the values that it does not deliver.
///
/// ```
/// use message_loop::{MessageLoop, RunLoop};
///
/// let ui = MessageLoop::new();
/// let levels = ui.local_runner().channel(64, |peak: f32| println!("peak {peak}"));
/// let audio = std::thread::spawn(move || levels.try_send(0.8).is_ok());
/// assert!(audio.join().unwrap());
/// RunLoop::new().run_until_idle()?;
/// # Ok::<(), message_loop::RunError>(())
/// ```
pub struct ChannelSender<T> {
    ring: Arc<Ring<T>>,
    link: Arc<Link>,
}

/// What the senders of one channel know of its loop. Dropping it tells the loop that they are gone.
struct Link {
    runner: TaskRunner,
    notifier: Notifier,
    origin: Origin,
    receiver: Key,
    release: fn(Key),
    blocked: Arc<BlockedSenders>,
}

/// How the loop tells senders in a blocking `send` that there is room.
struct BlockedSenders {
    count: AtomicU32,
    signal: (crossbeam_channel::Sender<()>, crossbeam_channel::Receiver<()>),
}

impl BlockedSenders {
    #[inline]
    fn wake_one(&self) {
        if self.count.load(SeqCst) > 0 {
            let _ = self.signal.0.try_send(());
        }
    }
}

impl LocalRunner {
    /// Makes a channel that holds `capacity` values and delivers them to `callback` on this loop.
    ///
    /// # Panics
    /// If `capacity` is zero.
    #[track_caller]
    pub fn channel<T: Send + 'static>(
        &self,
        capacity: usize,
        callback: impl FnMut(T) + 'static,
    ) -> ChannelSender<T> {
        assert!(capacity > 0, "a channel needs a capacity above zero");
        let (origin, ring) = (Location::caller(), Arc::new(Ring::new(capacity)));
        let signal = crossbeam_channel::bounded(1);
        let blocked = Arc::new(BlockedSenders { count: AtomicU32::new(0), signal });
        let mut notifier = None;
        let receiver = self.locals().insert_with(origin, |key| {
            Rc::new_cyclic(|this: &Weak<Receiver<T>>| {
                let source = self.add_source(this.clone());
                notifier = Some(source.notifier.clone());
                Receiver {
                    reader: RefCell::new(Reader::new(&ring)),
                    callback: NonReentrant::new(origin, Box::new(callback)),
                    blocked: Arc::clone(&blocked),
                    origin,
                    key,
                    _source: source,
                }
            })
        });
        let link = Link {
            runner: self.task_runner(),
            notifier: notifier.expect("the receiver was made"),
            origin,
            receiver,
            release: |key| drop(LoopLocals::with_current(|all| all.remove::<Rc<Receiver<T>>>(key))),
            blocked,
        };
        ChannelSender { ring, link: Arc::new(link) }
    }
}

impl<T> ChannelSender<T> {
    /// Sends `value` if there is room. It takes bounded time whatever other threads do, and
    /// allocates nothing, as long as that holds for the pump's waker. It does for the default and
    /// the IO pump.
    ///
    /// # Errors
    /// Gives the value back if the channel is full or the loop is closed.
    #[inline]
    pub fn try_send(&self, value: T) -> Result<(), SendError<T>> {
        let Link { runner, notifier, origin, .. } = &*self.link;
        if runner.is_closed() {
            return Err(SendError::Closed(value));
        }
        let Some(slot) = self.ring.reserve() else { return Err(SendError::Full(value)) };
        // A loop that closes after this check waits for the slot to be written.
        if runner.is_closed() {
            return Err(SendError::Closed(value));
        }
        slot.publish(runner.unique_place(), value);
        runner.notify_source(notifier, Header::at(origin));
        Ok(())
    }

    /// Sends `value`, and blocks while there is no room.
    ///
    /// # Errors
    /// Gives the value back if the loop is closed, or if the channel is full and this is the
    /// loop's own thread, where blocking would never end.
    #[inline]
    pub fn send(&self, mut value: T) -> Result<(), SendError<T>> {
        loop {
            match self.try_send(value) {
                Err(SendError::Full(back)) if !self.link.runner.is_current() => value = back,
                result => return result,
            }
            self.wait_for_room();
        }
    }

    fn wait_for_room(&self) {
        // Refilling each slot as it frees would take a cache line from the loop for every value.
        let backoff = Backoff::new();
        while !backoff.is_completed() && self.ring.room() * 2 < self.ring.capacity() {
            backoff.snooze();
        }
        let Link { runner, blocked, .. } = &*self.link;
        blocked.count.fetch_add(1, SeqCst);
        if self.ring.room() == 0 {
            let mut room_or_end = Select::new();
            room_or_end.recv(&blocked.signal.1);
            room_or_end.recv(runner.closing());
            blocking(|| room_or_end.ready());
            let _ = blocked.signal.1.try_recv();
        }
        blocked.count.fetch_sub(1, SeqCst);
        // One signal may stand for several slots.
        if self.ring.room() > 0 {
            blocked.wake_one();
        }
    }
}

impl<T> Clone for ChannelSender<T> {
    fn clone(&self) -> Self {
        Self { ring: Arc::clone(&self.ring), link: Arc::clone(&self.link) }
    }
}

impl<T> fmt::Debug for ChannelSender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChannelSender").field("runner", &self.link.runner).finish_non_exhaustive()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let Self { receiver, release, origin, .. } = *self;
        // It comes after the last value. A closed loop drops the callback by itself.
        let header = Header::at(origin).with(Flag::Essential);
        let _ = self.runner.submit(header, When::Now, move || release(receiver));
    }
}

/// The loop's end of a channel.
struct Receiver<T: 'static> {
    reader: RefCell<Reader<T>>,
    callback: NonReentrant<Box<dyn FnMut(T)>>,
    blocked: Arc<BlockedSenders>,
    origin: Origin,
    /// Where the loop keeps this.
    key: Key,
    _source: SourceGuard,
}

impl<T> Source for Receiver<T> {
    fn collect(&self, work: &mut WorkQueue) -> bool {
        let key = self.key;
        self.reader.borrow_mut().find_new(|index, place| {
            work.add_arrival(Header::at(self.origin).with_place(place), move || {
                if let Some(this) = LoopLocals::with_current(|all| all.get::<Rc<Self>>(key)) {
                    this.deliver(index);
                }
            });
        })
    }
}

impl<T> Receiver<T> {
    #[inline]
    fn deliver(self: Rc<Self>, index: usize) {
        self.callback.clone().call_or_queue(move |callback| {
            let value = self.reader.borrow_mut().take(index);
            self.blocked.wake_one();
            value.into_iter().for_each(callback);
        });
    }
}

impl<T> Drop for Receiver<T> {
    /// Accepted values are dropped on the loop's thread, whoever still holds a sender.
    fn drop(&mut self) {
        for value in self.reader.get_mut().take_all() {
            catch(self.origin, || drop(value));
        }
    }
}
