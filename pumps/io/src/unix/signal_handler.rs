//! The process's signal handler, which is installed for a signal only while a loop wants it.
//!
//! signal-hook cannot uninstall its handler. It can imitate the default action, but that would kill
//! the process while another of its users, such as tokio, waits for the same signal.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, AtomicUsize};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{iter, mem, ptr, thread};

use libc::{SA_RESTART, SA_SIGINFO, SIG_DFL, SIG_IGN, sigaction, siginfo_t};
use mio::event::Source;
use mio::net::UnixStream;
use mio::{Interest, Registry, Token};

/// Every system's signals are below this.
pub(super) const SIGNAL_LIMIT: c_int = 128;
const SIGNALS: usize = SIGNAL_LIMIT as usize;

/// A set of signals, as a source that is readable when one of them has arrived.
pub(super) struct Signals {
    slot: &'static Slot,
    reader: UnixStream,
    /// The handler finds its number in the slot.
    _writer: UnixStream,
}

impl Signals {
    pub(super) fn new() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        let mut slot = &FIRST_SLOT;
        while slot.is_taken.swap(true, SeqCst) {
            slot = slot.next.get_or_init(|| Box::new(Slot::new()));
        }
        slot.writer.store(writer.as_raw_fd(), SeqCst);
        Ok(Self { slot, reader, _writer: writer })
    }

    pub(super) fn add(&self, signal: c_int) -> io::Result<()> {
        let state = &self.slot.states[signal as usize];
        if state.compare_exchange(UNWANTED, WANTED, SeqCst, SeqCst).is_err() {
            return Ok(());
        }
        update_handler(signal).inspect_err(|_| state.store(UNWANTED, SeqCst))
    }

    pub(super) fn remove(&self, signal: c_int) {
        if self.slot.states[signal as usize].swap(UNWANTED, SeqCst) != UNWANTED {
            update_handler(signal).expect("the system has accepted this signal before");
        }
    }

    /// The signals that have arrived since the last call, in the order of their numbers.
    pub(super) fn take_arrived(&self) -> Vec<c_int> {
        // Emptied first, so that a signal which is missed below leaves it readable.
        while let Ok(1..) = (&self.reader).read(&mut [0; SIGNALS]) {}
        let take = |state: &AtomicU8| {
            state.load(SeqCst) == ARRIVED && state.swap(WANTED, SeqCst) == ARRIVED
        };
        (1..SIGNAL_LIMIT).filter(|&signal| take(&self.slot.states[signal as usize])).collect()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        (1..SIGNAL_LIMIT).for_each(|signal| self.remove(signal));
        // A handler on another thread may have seen a signal as wanted, and be about to write.
        while self.slot.handlers_inside.load(SeqCst) > 0 {
            thread::yield_now();
        }
        self.slot.is_taken.store(false, SeqCst);
    }
}

impl Source for Signals {
    fn register(
        &mut self,
        registry: &Registry,
        token: Token,
        interest: Interest,
    ) -> io::Result<()> {
        self.reader.register(registry, token, interest)
    }

    fn reregister(
        &mut self,
        registry: &Registry,
        token: Token,
        interest: Interest,
    ) -> io::Result<()> {
        self.reader.reregister(registry, token, interest)
    }

    fn deregister(&mut self, registry: &Registry) -> io::Result<()> {
        self.reader.deregister(registry)
    }
}

// The states of a signal in a slot.
const UNWANTED: u8 = 0;
const WANTED: u8 = 1;
const ARRIVED: u8 = 2;

/// What the handler knows of one [`Signals`]. A handler can take no lock, so the slots are in a list
/// that only grows, and are reused.
struct Slot {
    is_taken: AtomicBool,
    states: [AtomicU8; SIGNALS],
    writer: AtomicI32,
    handlers_inside: AtomicUsize,
    next: OnceLock<Box<Self>>,
}

static FIRST_SLOT: Slot = Slot::new();

impl Slot {
    const fn new() -> Self {
        Self {
            is_taken: AtomicBool::new(false),
            states: [const { AtomicU8::new(UNWANTED) }; SIGNALS],
            writer: AtomicI32::new(-1),
            handlers_inside: AtomicUsize::new(0),
            next: OnceLock::new(),
        }
    }

    fn all() -> impl Iterator<Item = &'static Self> {
        iter::successors(Some(&FIRST_SLOT), |slot| slot.next.get().map(Box::as_ref))
    }

    fn notify(&self, signal: usize) {
        self.handlers_inside.fetch_add(1, SeqCst);
        if self.states[signal].compare_exchange(WANTED, ARRIVED, SeqCst, SeqCst).is_ok() {
            // SAFETY: the buffer has the one byte, and the socket stays open while a handler is inside.
            #[allow(unsafe_code)]
            unsafe {
                libc::write(self.writer.load(SeqCst), [0_u8].as_ptr().cast(), 1)
            };
        }
        self.handlers_inside.fetch_sub(1, SeqCst);
    }
}

/// For each signal, the address of the handler that ours replaced, or zero. The first is for one that
/// takes only the signal, and the second for one that was installed with `SA_SIGINFO`.
static CHAINED: [[AtomicUsize; 2]; SIGNALS] =
    [const { [const { AtomicUsize::new(0) }; 2] }; SIGNALS];

type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

extern "C" fn handle(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let interrupted_codes_errno = errno::errno();
    let [plain, with_info] = CHAINED[signal as usize].each_ref().map(|it| it.load(SeqCst));
    // SAFETY: an address that is not zero came from `sigaction`, as a handler of that very type.
    #[allow(unsafe_code)]
    let (plain, with_info) = unsafe {
        (
            mem::transmute::<usize, Option<extern "C" fn(c_int)>>(plain),
            mem::transmute::<usize, Option<Handler>>(with_info),
        )
    };
    plain.inspect(|handler| handler(signal));
    with_info.inspect(|handler| handler(signal, info, context));
    Slot::all().for_each(|slot| slot.notify(signal as usize));
    errno::set_errno(interrupted_codes_errno);
}

/// Installs the handler if any slot wants `signal`, and otherwise puts back what it replaced.
fn update_handler(signal: c_int) -> io::Result<()> {
    static REPLACED: Mutex<BTreeMap<c_int, sigaction>> = Mutex::new(BTreeMap::new());
    let mut replaced = REPLACED.lock().unwrap_or_else(PoisonError::into_inner);

    let is_wanted = Slot::all().any(|slot| slot.states[signal as usize].load(SeqCst) != UNWANTED);
    let (current, ours) = (swap_action(signal, None)?, handle as Handler as usize);
    let is_function = ![SIG_DFL, SIG_IGN].contains(&current.sa_sigaction);
    if current.sa_sigaction == ours {
        if !is_wanted && let Some(action) = replaced.remove(&signal) {
            swap_action(signal, Some(&action))?;
        }
    } else if is_function
        && replaced.get(&signal).is_some_and(|it| it.sa_sigaction != current.sa_sigaction)
    {
        // A later handler has replaced ours, and calls it. Removing that one would break its owner,
        // and putting ours in front of it would make the two call each other for ever.
    } else if is_wanted {
        let [plain, with_info] = &CHAINED[signal as usize];
        let takes_info = current.sa_flags & SA_SIGINFO != 0;
        plain.store(if is_function && !takes_info { current.sa_sigaction } else { 0 }, SeqCst);
        with_info.store(if is_function && takes_info { current.sa_sigaction } else { 0 }, SeqCst);
        let mut action = current;
        action.sa_sigaction = ours;
        action.sa_flags = SA_SIGINFO | SA_RESTART | current.sa_flags & libc::SA_ONSTACK;
        swap_action(signal, Some(&action))?;
        replaced.insert(signal, current);
    }
    Ok(())
}

/// Returns what `signal` does, after which it does `new`, if that is given.
#[allow(unsafe_code)]
fn swap_action(signal: c_int, new: Option<&sigaction>) -> io::Result<sigaction> {
    // SAFETY: all zeros is a valid `sigaction`, and both pointers are valid or null. `new` is what
    // the system gave earlier, or has `handle`, which only uses atomics and `write`.
    unsafe {
        let mut old = mem::zeroed();
        let result = sigaction(signal, new.map_or(ptr::null(), ptr::from_ref), &raw mut old);
        if result == 0 { Ok(old) } else { Err(io::Error::last_os_error()) }
    }
}
