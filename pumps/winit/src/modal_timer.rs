//! Keeps tasks and timers going while Windows drags or resizes a window, or shows its menu.
//!
//! Windows does that in a loop of its own, so winit never reaches `about_to_wait` and ignores
//! `ControlFlow`. That loop does dispatch timers and user events.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ptr::null_mut;
use std::sync::{Arc, Weak};

use windows_sys::Win32::Foundation::HWND;
use windows_sys::Win32::UI::WindowsAndMessaging::{KillTimer, SetTimer, USER_TIMER_MINIMUM};

use crate::wake::Wake;

thread_local! {
    static WAKE: RefCell<Weak<Wake>> = const { RefCell::new(Weak::new()) };
}

/// Sends a wake every 10 ms until it is dropped. One is made for each iteration of winit's loop.
/// An ordinary iteration ends before the first tick, so in effect it ticks only in a modal loop.
pub(crate) struct ModalTimer(usize);

impl ModalTimer {
    pub(crate) fn start(wake: &Arc<Wake>) -> Self {
        WAKE.set(Arc::downgrade(wake));
        // SAFETY: A timer needs no window, and `tick` has the signature of a `TIMERPROC`.
        Self(unsafe { SetTimer(null_mut(), 0, USER_TIMER_MINIMUM, Some(tick)) })
    }
}

impl Drop for ModalTimer {
    fn drop(&mut self) {
        // SAFETY: It takes no pointer, and the id is ours.
        unsafe { KillTimer(null_mut(), self.0) };
    }
}

extern "system" fn tick(_: HWND, _: u32, _: usize, _: u32) {
    if let Some(wake) = WAKE.with_borrow(Weak::upgrade) {
        wake.send();
    }
}
