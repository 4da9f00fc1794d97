//! A bounded channel whose receiver is a callback on a loop.
//!
//! A sender may be a real-time thread, so it cannot post, which takes a lock. It sets its channel's
//! bit and rings the loop's doorbell instead. The loop then posts one task for each new value.

use std::cell::{Cell, RefCell};
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{fmt, iter};

use crossbeam_channel::{Receiver, Select, Sender, TrySendError};
use crossbeam_utils::{Backoff, CachePadded};
use slab::Slab;

use super::SendError;
use super::exclusive::Exclusive;
use super::store::{Contained, contain};
use crate::queue::News;
use crate::runner::When;
use crate::runtime::Core;
use crate::task::{Flag, Header, Origin};
use crate::{LocalRunner, TaskRunner};

/// Sends values to a callback on a loop, through a buffer of fixed size.
///
/// Values arrive in order, each as a task of normal priority. The callback is never re-entered,
/// and is dropped after the last value once every sender is gone. A value joins the loop's order
/// when the loop notices it: after the tasks posted before it, but a later task may overtake it. A
/// loop that closes drops the values that it does not deliver.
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
    values: Sender<T>,
    bell: Arc<Bell>,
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
        let (sender, values) = crossbeam_channel::bounded(capacity);
        let origin = Location::caller();
        let buffer = Rc::new(Buffer { origin, values, posted: Cell::new(0) });
        let inlet = Inlet { buffer, callback: Exclusive::new(callback) };
        let (index, rung) =
            self.core.values.get::<Channels>().unwrap_or_default().add(origin, Box::new(inlet));
        self.core.work.borrow_mut().doorbell = Some((Header::here(), answer_doorbell));
        ChannelSender {
            values: sender,
            bell: Arc::new(Bell { runner: self.task_runner(), rung, index, origin }),
        }
    }
}

impl<T> ChannelSender<T> {
    /// Sends `value` if there is room. It takes no lock and allocates nothing, as long as the
    /// pump's waker does not, which holds for the default and IO pumps.
    ///
    /// # Errors
    /// Gives the value back if the channel is full or the loop is closed.
    #[inline]
    pub fn try_send(&self, value: T) -> Result<(), SendError<T>> {
        if self.bell.runner.incoming.is_closed() {
            return Err(SendError::Closed(value));
        }
        self.values.try_send(value).map(|()| self.bell.ring()).map_err(|error| match error {
            TrySendError::Full(value) => SendError::Full(value),
            TrySendError::Disconnected(value) => SendError::Closed(value),
        })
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
                Err(SendError::Full(back)) if !self.bell.runner.is_current() => value = back,
                result => return result,
            }
            self.await_room();
        }
    }

    /// Refilling each place as it frees would take the cache line from the loop for every value.
    fn await_room(&self) {
        let (backoff, half) = (Backoff::new(), self.values.capacity().unwrap_or(0) / 2);
        while !backoff.is_completed() && self.values.len() > half {
            backoff.snooze();
        }
        // Not a blocking send, which would take the room that a closing loop makes.
        if self.values.is_full() {
            let mut room_or_end = Select::new();
            room_or_end.send(&self.values);
            room_or_end.recv(&self.bell.runner.incoming.closing);
            room_or_end.ready();
        }
    }
}

impl<T> Clone for ChannelSender<T> {
    fn clone(&self) -> Self {
        Self { values: self.values.clone(), bell: Arc::clone(&self.bell) }
    }
}

impl<T> fmt::Debug for ChannelSender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChannelSender").field("runner", &self.bell.runner).finish_non_exhaustive()
    }
}

/// One bit for each of 64 channels, set while it may have values that no task is posted for.
type Rung = Arc<CachePadded<AtomicU64>>;

/// What the senders of one channel share.
struct Bell {
    runner: TaskRunner,
    rung: Rung,
    index: usize,
    origin: Origin,
}

impl Bell {
    /// The send, this load, the loop's clearing of the bit and its count of the values are all
    /// `SeqCst`. So a sender that finds its bit set will have its value counted.
    #[inline]
    fn ring(&self) {
        let bit = 1 << (self.index % 64);
        if self.rung.load(SeqCst) & bit == 0 {
            self.rung.fetch_or(bit, SeqCst);
            self.runner.incoming.attention.raise(News::DOORBELL);
        }
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        let index = self.index;
        let hang_up = move || {
            let Some((core, channels)) = Channels::current() else { return };
            let inlet = channels.inlets.borrow_mut().remove(index);
            // The tasks keep the callback alive until the last value.
            inlet.into_inner().post_deliveries(&core);
        };
        // A closed loop drops the callback by itself.
        let _ =
            self.runner.submit(Header::at(self.origin).with(Flag::Essential), When::Now, hang_up);
    }
}

/// The receiving ends of one loop's channels.
#[derive(Default)]
struct Channels {
    inlets: RefCell<Slab<Contained<Box<dyn Deliver>>>>,
    rung: RefCell<Vec<Rung>>,
}

impl Channels {
    fn current() -> Option<(Rc<Core>, Rc<Self>)> {
        let core = Core::current()?;
        core.values.get().map(|channels| (core, channels))
    }

    fn add(&self, origin: Origin, inlet: Box<dyn Deliver>) -> (usize, Rung) {
        let index = self.inlets.borrow_mut().insert(Contained::new(origin, inlet));
        let mut rung = self.rung.borrow_mut();
        if rung.len() <= index / 64 {
            rung.push(Rung::default());
        }
        (index, Arc::clone(&rung[index / 64]))
    }
}

fn answer_doorbell() {
    let Some((core, channels)) = Channels::current() else { return };
    for (group, rung) in channels.rung.borrow().iter().enumerate() {
        let mut bits = if rung.load(SeqCst) == 0 { 0 } else { rung.swap(0, SeqCst) };
        while bits != 0 {
            let index = group * 64 + bits.trailing_zeros() as usize;
            bits &= bits - 1;
            if let Some(inlet) = channels.inlets.borrow_mut().get_mut(index) {
                inlet.get_mut().post_deliveries(&core);
            }
        }
    }
}

trait Deliver {
    /// Posts a task for each value that has none yet.
    fn post_deliveries(&self, core: &Core);
}

struct Inlet<T, F: 'static> {
    buffer: Rc<Buffer<T>>,
    callback: Rc<Exclusive<F>>,
}

/// Apart from the callback, since a delivery that waits for the callback must not own it.
struct Buffer<T> {
    origin: Origin,
    values: Receiver<T>,
    /// How many of the values have a task.
    posted: Cell<usize>,
}

impl<T: 'static, F: FnMut(T)> Deliver for Inlet<T, F> {
    fn post_deliveries(&self, core: &Core) {
        let waiting = self.buffer.values.len();
        let mut work = core.work.borrow_mut();
        // After the count, so that whatever was posted before one of these values goes first.
        work.take_news();
        // The values were accepted when they were sent, so these tasks need no admission.
        for _ in self.buffer.posted.replace(waiting)..waiting {
            let (buffer, callback) = (Rc::clone(&self.buffer), Rc::clone(&self.callback));
            work.push(Header::at(buffer.origin), || {
                callback.take_turn(move |callback| {
                    buffer.posted.set(buffer.posted.get() - 1);
                    if let Ok(value) = buffer.values.try_recv() {
                        callback.borrow_mut()(value);
                    }
                });
            });
        }
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        for value in iter::from_fn(|| self.values.try_recv().ok()) {
            contain(self.origin, || drop(value));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Thread;

    #[test]
    fn a_flush_or_a_stop_delivers_a_value_whose_bell_another_sender_has_yet_to_ring() {
        let (worker, (deliver, delivered)) =
            (Thread::spawn("worker").unwrap(), crossbeam_channel::unbounded());
        let runner = worker.typed_runner();
        let make = runner.task(|local| local.channel(1, move |value| deliver.send(value).unwrap()));
        let sender = make.call().unwrap().wait().unwrap();
        let send = |value| {
            // The other sender is pre-empted just after it sets the bit.
            sender.bell.rung.store(1, SeqCst);
            sender.try_send(value).unwrap();
        };
        send(1);
        worker.task_runner().flush().unwrap();
        assert_eq!(delivered.try_recv(), Ok(1));
        send(2);
        worker.stop().unwrap();
        assert_eq!(delivered.try_recv(), Ok(2));
    }
}
