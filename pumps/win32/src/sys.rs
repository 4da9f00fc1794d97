//! Safe forms of the Win32 calls that the pump makes.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::io;
use std::marker::PhantomData;
use std::ptr::{null, null_mut};
use std::time::Duration;

use windows_sys::Win32::Foundation::{FILETIME, HWND, LPARAM, LRESULT, WAIT_FAILED, WPARAM};
use windows_sys::Win32::System::Threading::{
    CloseThreadpoolTimer, CreateThreadpoolTimer, INFINITE, PTP_CALLBACK_INSTANCE, PTP_TIMER,
    SetThreadpoolTimer, WaitForThreadpoolTimerCallbacks,
};
use windows_sys::Win32::UI::WindowsAndMessaging::{
    CreateWindowExW, DefWindowProcW, DestroyWindow, DispatchMessageW, GWLP_WNDPROC, GetQueueStatus,
    HWND_MESSAGE, MSG, MWMO_INPUTAVAILABLE, MsgWaitForMultipleObjectsEx, PM_NOREMOVE, PM_REMOVE,
    PeekMessageW, PostMessageW, PostQuitMessage, QS_ALLINPUT, QS_INPUT, QS_PAINT, QS_SENDMESSAGE,
    QS_TIMER, QUEUE_STATUS_FLAGS, SetWindowLongPtrW, TranslateMessage, WM_QUIT, WM_USER,
};
use windows_sys::w;

const WM_WAKE: u32 = WM_USER + 1;

/// What a [`MessageWindow`] does when a wake is dispatched to it. It must not unwind.
pub(crate) trait OnWake {
    fn on_wake();
}

/// A message-only window of this thread.
pub(crate) struct MessageWindow(WakeTarget, PhantomData<*const ()>);

/// Where any thread can post a wake.
#[derive(Clone, Copy)]
pub(crate) struct WakeTarget(usize);

impl MessageWindow {
    pub(crate) fn new<H: OnWake>() -> io::Result<Self> {
        // Use a window class of the system's. One that we registered would stay registered after a
        // plug-in's DLL was unloaded, and would clash with other copies of this crate.
        let (class, parent, none) = (w!("STATIC"), HWND_MESSAGE, null_mut());
        // SAFETY: The class name ends in NUL, and the other pointers may be null.
        let window =
            unsafe { CreateWindowExW(0, class, null(), 0, 0, 0, 0, 0, parent, none, none, null()) };
        if window.is_null() {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: The window is ours, and `window_proc` has the signature of a `WNDPROC`.
        unsafe { SetWindowLongPtrW(window, GWLP_WNDPROC, window_proc::<H> as *const () as _) };
        Ok(Self(WakeTarget(window as usize), PhantomData))
    }

    pub(crate) fn target(&self) -> WakeTarget {
        self.0
    }
}

impl Drop for MessageWindow {
    fn drop(&mut self) {
        // SAFETY: This thread made the window.
        unsafe { DestroyWindow(self.0.0 as HWND) };
    }
}

unsafe extern "system" fn window_proc<H: OnWake>(
    window: HWND,
    message: u32,
    wparam: WPARAM,
    lparam: LPARAM,
) -> LRESULT {
    if message == WM_WAKE {
        H::on_wake();
        return 0;
    }
    // SAFETY: The arguments are those that Windows passed.
    unsafe { DefWindowProcW(window, message, wparam, lparam) }
}

impl WakeTarget {
    pub(crate) fn post_wake(self) -> io::Result<()> {
        // SAFETY: The message carries no pointer, and Windows checks the handle.
        let posted = unsafe { PostMessageW(self.0 as HWND, WM_WAKE, 0, 0) };
        if posted == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }

    pub(crate) fn is_wake(self, message: &MSG) -> bool {
        message.hwnd as usize == self.0 && message.message == WM_WAKE
    }
}

/// A message that was taken from this thread's queue.
pub(crate) struct Message(MSG);

impl Message {
    pub(crate) fn take() -> Option<Self> {
        let mut message = MSG::default();
        // SAFETY: `message` is valid to write.
        let found = unsafe { PeekMessageW(&mut message, null_mut(), 0, 0, PM_REMOVE) };
        (found != 0).then_some(Self(message))
    }

    pub(crate) fn get(&self) -> &MSG {
        &self.0
    }

    pub(crate) fn dispatch(&self) {
        // SAFETY: The message is as the queue gave it.
        unsafe {
            TranslateMessage(&self.0);
            DispatchMessageW(&self.0);
        }
    }
}

/// Sleeps until the queue holds a message, even one that an earlier peek saw and left there.
pub(crate) fn wait_for_message(timeout: Option<Duration>) -> io::Result<()> {
    let round_up = |time: Duration| time.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128);
    let millis = timeout.map_or(INFINITE, |timeout| round_up(timeout) as u32);
    // SAFETY: With a count of zero it reads no handles.
    let result =
        unsafe { MsgWaitForMultipleObjectsEx(0, null(), millis, QS_ALLINPUT, MWMO_INPUTAVAILABLE) };
    if result == WAIT_FAILED { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Whether another thread has sent a message, which the next `PeekMessage` will dispatch.
pub(crate) fn has_sent_message() -> bool {
    has_queued(QS_SENDMESSAGE)
}

fn has_queued(kinds: QUEUE_STATUS_FLAGS) -> bool {
    // SAFETY: It takes no pointer.
    unsafe { GetQueueStatus(kinds) >> 16 != 0 }
}

/// Whether the queue holds what Windows gives out only after all posted messages: input,
/// painting, a timer or `WM_QUIT`.
pub(crate) fn has_low_priority_message() -> bool {
    has_queued(QS_INPUT | QS_PAINT | QS_TIMER) || peek_quit_message(PM_NOREMOVE)
}

pub(crate) fn post_quit_message(exit_code: i32) {
    // SAFETY: It takes no pointer.
    unsafe { PostQuitMessage(exit_code) };
}

pub(crate) fn discard_quit_message() {
    peek_quit_message(PM_REMOVE);
}

fn peek_quit_message(removal: u32) -> bool {
    // SAFETY: The message is valid to write.
    unsafe { PeekMessageW(&mut MSG::default(), null_mut(), WM_QUIT, WM_QUIT, removal) != 0 }
}

type Tick = Box<dyn Fn() + Send + Sync>;

/// Calls a function on a thread of Windows' pool.
pub(crate) struct PoolTimer {
    timer: PTP_TIMER,
    tick: *mut Tick,
    is_set: Cell<bool>,
}

impl PoolTimer {
    /// How often it ticks once it is due.
    const PERIOD_MILLIS: u32 = 10;

    pub(crate) fn new(tick: impl Fn() + Send + Sync + 'static) -> io::Result<Self> {
        unsafe extern "system" fn call(_: PTP_CALLBACK_INSTANCE, tick: *mut c_void, _: PTP_TIMER) {
            // SAFETY: `drop` waits for this call before it frees the `Tick`.
            unsafe { (*tick.cast::<Tick>())() }
        }

        let tick = Box::into_raw(Box::new(Box::new(tick) as Tick));
        // SAFETY: `call` expects this context, and is not called until the timer is set.
        let timer = unsafe { CreateThreadpoolTimer(Some(call), tick.cast(), null()) };
        if timer == 0 {
            let error = io::Error::last_os_error();
            // SAFETY: No timer holds it.
            drop(unsafe { Box::from_raw(tick) });
            return Err(error);
        }
        Ok(Self { timer, tick, is_set: Cell::new(false) })
    }

    /// Ticks after `delay`, and goes on ticking until it is stopped.
    pub(crate) fn start(&self, delay: Duration) {
        // A negative time is relative, in units of 100 ns.
        let due = -(delay.as_nanos().div_ceil(100).clamp(1, 1 << 50) as i64);
        let due = FILETIME { dwLowDateTime: due as u32, dwHighDateTime: (due >> 32) as u32 };
        self.is_set.set(true);
        // SAFETY: The timer is open.
        unsafe { SetThreadpoolTimer(self.timer, &due, Self::PERIOD_MILLIS, 0) };
    }

    pub(crate) fn stop(&self) {
        if self.is_set.take() {
            // SAFETY: The timer is open, and no due time stops it.
            unsafe { SetThreadpoolTimer(self.timer, null(), 0, 0) };
        }
    }
}

impl Drop for PoolTimer {
    fn drop(&mut self) {
        self.stop();
        // SAFETY: The timer is open and stopped, so after the wait nothing uses the `Tick`.
        unsafe {
            WaitForThreadpoolTimerCallbacks(self.timer, 1);
            CloseThreadpoolTimer(self.timer);
            drop(Box::from_raw(self.tick));
        }
    }
}
