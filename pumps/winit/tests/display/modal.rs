//! A loop of Windows' own, entered from a message as a resize is, outside winit's handler.

#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::time::Duration;

use windows_sys::Win32::Foundation::HWND;
use windows_sys::Win32::UI::WindowsAndMessaging::{
    DispatchMessageW, GetMessageW, KillTimer, MSG, SetTimer,
};

use crate::support::{TIMEOUT, in_own_process, on_ui, run_beside};

static RESIZING: AtomicBool = AtomicBool::new(false);

extern "system" fn resize(_: HWND, _: u32, timer: usize, _: u32) {
    let mut message = MSG::default();
    // SAFETY: `message` is valid throughout.
    unsafe {
        KillTimer(null_mut(), timer);
        RESIZING.store(true, SeqCst);
        while RESIZING.load(SeqCst) && GetMessageW(&mut message, null_mut(), 0, 0) > 0 {
            DispatchMessageW(&message);
        }
    }
}

#[test]
#[ignore = "needs a display"]
fn tasks_and_timers_run_inside_a_modal_loop() {
    in_own_process(|| {
        run_beside(|ui, _| {
            // SAFETY: `resize` has the signature of a `TIMERPROC`.
            on_ui(ui, |_, _| unsafe { SetTimer(null_mut(), 0, 0, Some(resize)) });
            while !on_ui(ui, |_, _| RESIZING.load(SeqCst)) {}
            let (fire, fired) = mpsc::channel();
            let end_resize = move || fire.send(RESIZING.swap(false, SeqCst)).unwrap();
            ui.task_runner().post_delayed_task(Duration::from_millis(100), end_resize).unwrap();
            assert_eq!(fired.recv_timeout(TIMEOUT), Ok(true));
        });
    });
}
