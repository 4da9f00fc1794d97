//! The two things that the `glib` crate does not offer: a custom source, and ownership of a
//! context that outlasts one call.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_int;
use std::io;
use std::marker::PhantomData;
#[cfg(unix)]
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use glib::ffi::{self, GPollFD, GSource, GSourceFunc, GSourceFuncs, gboolean, gpointer};
use glib::translate::{IntoGlib, ToGlibPtr, from_glib_full};
use glib::{MainContext, Priority};

/// While it lives, this thread owns the context and has it as its default. No other thread can
/// iterate the context meanwhile.
pub(crate) struct Ownership {
    context: MainContext,
    on_this_thread: PhantomData<*const ()>,
}

impl Ownership {
    pub(crate) fn claim(context: &MainContext) -> io::Result<Rc<Self>> {
        let _acquired = context.acquire().map_err(|_| {
            let reason = "another thread owns the GLib context: use GlibPump::with_new_context";
            io::Error::new(io::ErrorKind::ResourceBusy, reason)
        })?;
        // SAFETY: The context is valid. Pushing acquires it once more, which cannot fail now.
        unsafe { ffi::g_main_context_push_thread_default(context.to_glib_none().0) };
        Ok(Rc::new(Self { context: context.clone(), on_this_thread: PhantomData }))
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        // SAFETY: This thread pushed it.
        unsafe { ffi::g_main_context_pop_thread_default(self.context.to_glib_none().0) };
    }
}

/// What a custom source does. No method may unwind, since C calls them.
pub(crate) trait Behaviour: 'static {
    /// Before GLib sleeps: whether to dispatch now, or else the longest that it may sleep.
    fn prepare(&self) -> Readiness;
    /// After GLib has slept: whether to dispatch now.
    fn check(&self) -> bool;
    fn dispatch(&self);
}

pub(crate) enum Readiness {
    Ready,
    Sleep(Option<Duration>),
}

/// A source that may be re-entered. Dropping it detaches it.
pub(crate) struct Source {
    source: glib::Source,
    _behaviour: Rc<dyn Behaviour>,
    #[cfg_attr(not(unix), expect(dead_code, reason = "only Unix has descriptors"))]
    descriptors: Vec<Rc<PolledDescriptor>>,
    _ownership: Rc<Ownership>,
}

#[repr(C)]
struct RawSource {
    base: GSource,
    /// Valid until the source is destroyed, after which GLib calls none of `FUNCTIONS`.
    behaviour: *const dyn Behaviour,
}

static FUNCTIONS: GSourceFuncs = GSourceFuncs {
    prepare: Some(prepare),
    check: Some(check),
    dispatch: Some(dispatch),
    finalize: None,
    closure_callback: None,
    closure_marshal: None,
};

impl Source {
    pub(crate) fn attach(
        ownership: &Rc<Ownership>,
        priority: Priority,
        behaviour: Rc<dyn Behaviour>,
    ) -> Self {
        // SAFETY: GLib allocates a whole `RawSource`, and never writes to `FUNCTIONS`.
        let source: glib::Source = unsafe {
            let size = size_of::<RawSource>() as u32;
            let raw = ffi::g_source_new((&raw const FUNCTIONS).cast_mut(), size);
            (&raw mut (*raw.cast::<RawSource>()).behaviour).write(Rc::as_ptr(&behaviour));
            ffi::g_source_set_name(raw, c"message-loop".as_ptr());
            ffi::g_source_set_priority(raw, priority.into_glib());
            ffi::g_source_set_can_recurse(raw, ffi::GTRUE);
            from_glib_full(raw)
        };
        source.attach(Some(&ownership.context));
        let _ownership = Rc::clone(ownership);
        Self { source, _behaviour: behaviour, descriptors: Vec::new(), _ownership }
    }

    /// Lets `descriptor` end GLib's sleep. Unlike `g_source_add_unix_fd`, this does not make the
    /// source ready, which would keep GLib from checking any source of lower priority.
    #[cfg(unix)]
    pub(crate) fn poll(&mut self, descriptor: OwnedFd) -> Rc<PolledDescriptor> {
        let entry = Cell::new(GPollFD { fd: descriptor.as_raw_fd(), events: 0, revents: 0 });
        let polled = Rc::new(PolledDescriptor { entry, _descriptor: descriptor });
        self.descriptors.push(Rc::clone(&polled));
        // SAFETY: GLib uses the entry until the source is destroyed, and `self` keeps it that long.
        // It does so only while it iterates the context, which no other thread can.
        unsafe { ffi::g_source_add_poll(self.source.to_glib_none().0, polled.entry.as_ptr()) };
        polled
    }
}

pub(crate) struct PolledDescriptor {
    entry: Cell<GPollFD>,
    #[cfg(unix)]
    _descriptor: OwnedFd,
}

impl PolledDescriptor {
    /// Says whether the coming sleep should end if the descriptor is readable.
    pub(crate) fn listen(&self, listens: bool) {
        let events = if listens { ffi::G_IO_IN as u16 } else { 0 };
        self.entry.update(|entry| GPollFD { events, revents: 0, ..entry });
    }

    /// Whether the last sleep found it so.
    pub(crate) fn is_readable(&self) -> bool {
        self.entry.get().revents != 0
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.source.destroy();
    }
}

/// Returns a new strong reference, because a task may drop the [`Source`] during its dispatch.
///
/// # Safety
/// `source` is the argument of one of `FUNCTIONS`.
unsafe fn behaviour_of(source: *mut GSource) -> Rc<dyn Behaviour> {
    // SAFETY: The source is not destroyed, so its `Source` lives and holds the `Rc`. It also holds
    // the `Ownership`, so only the thread that made the `Rc` can be iterating the context.
    unsafe {
        let behaviour = (*source.cast::<RawSource>()).behaviour;
        Rc::increment_strong_count(behaviour);
        Rc::from_raw(behaviour)
    }
}

unsafe extern "C" fn prepare(source: *mut GSource, timeout: *mut c_int) -> gboolean {
    let round_up = |sleep: Duration| sleep.as_nanos().div_ceil(1_000_000).try_into();
    // SAFETY: GLib passes the source.
    let Readiness::Sleep(sleep) = unsafe { behaviour_of(source) }.prepare() else {
        return ffi::GTRUE;
    };
    // SAFETY: GLib passes a place for the timeout.
    unsafe { timeout.write(sleep.map_or(-1, |sleep| round_up(sleep).unwrap_or(c_int::MAX))) };
    ffi::GFALSE
}

unsafe extern "C" fn check(source: *mut GSource) -> gboolean {
    // SAFETY: GLib passes the source.
    unsafe { behaviour_of(source) }.check().into_glib()
}

unsafe extern "C" fn dispatch(source: *mut GSource, _: GSourceFunc, _: gpointer) -> gboolean {
    // SAFETY: GLib passes the source.
    unsafe { behaviour_of(source) }.dispatch();
    ffi::G_SOURCE_CONTINUE
}
