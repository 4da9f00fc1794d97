//! Bounds the memory that a store's unconfirmed sends hold.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use futures_util::TryFutureExt;

use crate::error::{Error, ErrorKind, Result};
use crate::message::Receipt;
use crate::pending::{Pending, Reply};

const LIMIT: usize = 256 << 20;
/// What each send is taken to hold beside its message.
const BOOKKEEPING: usize = 256;

/// Counts the memory held by a store's unconfirmed sends, and lines up those that wait for room.
#[derive(Clone, Default)]
pub(crate) struct Unconfirmed(Arc<Shared>);

#[derive(Default)]
struct Shared {
    bytes: AtomicUsize,
    /// Whether a send waits, or is being started. It spares other sends the lock.
    has_line: AtomicBool,
    line: Mutex<Line>,
}

#[derive(Default)]
struct Line {
    waiters: VecDeque<Waiter>,
    /// Whether some thread is starting the waiters. Only one does, which keeps their order.
    is_moving: bool,
}

struct Waiter {
    size: usize,
    start: Box<dyn FnOnce(Room) -> Pending<Receipt> + Send>,
    started: Reply<Pending<Receipt>>,
}

/// One send's share of [`Unconfirmed`]. The engine drops it before it answers.
pub(crate) struct Room {
    total: Unconfirmed,
    bytes: usize,
}

impl Unconfirmed {
    /// Takes room for a message, if there is some and no earlier send waits for it.
    pub fn reserve(&self, size: usize) -> Result<Room> {
        let room = if self.0.has_line.load(SeqCst) { None } else { self.take(size) };
        room.ok_or_else(|| {
            let text =
                "256 MiB of sends await confirmation; wait for some, or use `send_when_room`";
            Error::new(ErrorKind::Busy, text)
        })
    }

    /// Starts a send once there is room, after those that already wait.
    pub fn when_room(
        &self,
        size: usize,
        start: impl FnOnce(Room) -> Pending<Receipt> + Send + 'static,
    ) -> Pending<Receipt> {
        if let Ok(room) = self.reserve(size) {
            return start(room);
        }
        let (started, sending) = Pending::channel();
        let mut line = self.0.line.lock().unwrap();
        line.waiters.push_back(Waiter { size, start: Box::new(start), started });
        self.0.has_line.store(true, SeqCst);
        drop(line);
        self.move_line();
        Pending::new(sending.try_flatten())
    }

    fn take(&self, size: usize) -> Option<Room> {
        let bytes = size + BOOKKEEPING;
        let add = |before| Some(before + bytes).filter(|after| *after <= LIMIT);
        self.0.bytes.fetch_update(SeqCst, SeqCst, add).ok()?;
        Some(Room { total: self.clone(), bytes })
    }

    fn move_line(&self) {
        let mut line = self.0.line.lock().unwrap();
        if line.is_moving {
            return;
        }
        line.is_moving = true;
        while let Some(room) = line.waiters.front().and_then(|first| self.take(first.size)) {
            let Waiter { start, started, .. } = line.waiters.pop_front().expect("it has a front");
            // A send that is refused drops its room at once, which comes back here.
            drop(line);
            if started.is_canceled() {
                drop((room, start));
            } else {
                drop(started.send(Ok(start(room))));
            }
            line = self.0.line.lock().unwrap();
        }
        line.is_moving = false;
        self.0.has_line.store(!line.waiters.is_empty(), SeqCst);
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.total.0.bytes.fetch_sub(self.bytes, SeqCst);
        if self.total.0.has_line.load(SeqCst) {
            self.total.move_line();
        }
    }
}
