//! Keeps tasks and timers going while Windows drags or resizes a window, or shows its menu.
//!
//! Windows does that in a loop of its own, so winit never reaches `about_to_wait` and ignores
//! `ControlFlow`. That loop does dispatch timers and user events.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ptr::null_mut;

use message_loop::PumpWaker;
use windows_sys::Win32::Foundation::HWND;
use windows_sys::Win32::UI::WindowsAndMessaging::{KillTimer, SetTimer, USER_TIMER_MINIMUM};

thread_local! {
    static WAKER: RefCell<Option<PumpWaker>> = const { RefCell::new(None) };
}

/// Sends a wake every 10 ms until it is dropped. One is made for each iteration of winit's loop.
/// An ordinary iteration ends before the first tick, so in effect it ticks only in a modal loop.
pub(crate) struct ModalTimer(usize);

impl ModalTimer {
    pub(crate) fn start(waker: PumpWaker) -> Self {
        WAKER.set(Some(waker));
        // SAFETY: A timer needs no window, and `tick` has the signature of a `TIMERPROC`.
        Self(unsafe { SetTimer(null_mut(), 0, USER_TIMER_MINIMUM, Some(tick)) })
    }
}

impl Drop for ModalTimer {
    fn drop(&mut self) {
        // SAFETY: It takes no pointer, and the id is ours.
        unsafe { KillTimer(null_mut(), self.0) };
        WAKER.take();
    }
}

extern "system" fn tick(_: HWND, _: u32, _: usize, _: u32) {
    // If it fails, the next tick tries again.
    _ = WAKER.with_borrow(|waker| waker.as_ref().map(PumpWaker::wake));
}
