//! Safe forms of the Win32 calls that the pump makes.

#![allow(unsafe_code)]

use std::io;
use std::marker::PhantomData;
use std::ptr::{null, null_mut};
use std::time::Instant;

use windows_sys::Win32::Foundation::{HWND, LPARAM, LRESULT, WAIT_FAILED, WPARAM};
use windows_sys::Win32::System::Threading::INFINITE;
use windows_sys::Win32::UI::WindowsAndMessaging::{
    CreateWindowExW, DefWindowProcW, DestroyWindow, DispatchMessageW, GWLP_WNDPROC, GetQueueStatus,
    HWND_MESSAGE, MSG, MWMO_INPUTAVAILABLE, MsgWaitForMultipleObjectsEx, PM_REMOVE, PeekMessageW,
    PostMessageW, PostQuitMessage, QS_ALLINPUT, QS_SENDMESSAGE, SetWindowLongPtrW,
    TranslateMessage, WM_USER,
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
pub(crate) fn wait_for_message(deadline: Option<Instant>) -> io::Result<()> {
    wait(deadline, MWMO_INPUTAVAILABLE)
}

/// Sleeps until the queue holds a message that came after the last peek.
pub(crate) fn wait_for_new_message(deadline: Option<Instant>) -> io::Result<()> {
    wait(deadline, 0)
}

fn wait(deadline: Option<Instant>, flags: u32) -> io::Result<()> {
    let millis = deadline.map_or(INFINITE, |deadline| {
        let left = deadline.saturating_duration_since(Instant::now());
        left.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128) as u32
    });
    // SAFETY: With a count of zero it reads no handles.
    let result = unsafe { MsgWaitForMultipleObjectsEx(0, null(), millis, QS_ALLINPUT, flags) };
    if result == WAIT_FAILED { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Whether another thread has sent a message, which the next `PeekMessage` will dispatch.
pub(crate) fn has_sent_message() -> bool {
    // SAFETY: It takes no pointer.
    unsafe { GetQueueStatus(QS_SENDMESSAGE) >> 16 != 0 }
}

pub(crate) fn post_quit_message(exit_code: i32) {
    // SAFETY: It takes no pointer.
    unsafe { PostQuitMessage(exit_code) };
}
