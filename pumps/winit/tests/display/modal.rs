//! Loops of Windows' own: a resize, outside winit's handler, and a dialog inside it.

#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::time::Duration;

use message_loop::LocalRunner;
use message_loop_winit::WinitPump;
use windows_sys::Win32::Foundation::HWND;
use windows_sys::Win32::UI::WindowsAndMessaging::{
    DispatchMessageW, GetMessageW, KillTimer, MSG, PM_REMOVE, PeekMessageW, SetTimer, WM_APP,
};

use crate::support::{App, TIMEOUT, event_loop, in_own_process, on_ui, run_app_beside, run_beside};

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

/// winit keeps the events that come during a dialog, and after `about_to_wait` it does not deliver
/// them. Under Wine it never sleeps, so tasks run anyway, and the test looks at the wakes.
#[test]
#[ignore = "needs a display"]
fn a_wake_that_winit_holds_back_costs_no_later_one() {
    fn dialog() {
        let mut message = MSG::default();
        // SAFETY: `message` is valid throughout.
        unsafe {
            while PeekMessageW(&mut message, null_mut(), WM_APP, u32::MAX, PM_REMOVE) != 0 {
                DispatchMessageW(&message);
            }
        }
    }

    in_own_process(|| {
        let (event_loop, (wake, wakes)) = (event_loop(), mpsc::channel());
        let pump = WinitPump::with_wake(&event_loop, move || wake.send(()).ok().and(None));
        run_app_beside(pump, event_loop, App::default(), move |ui| {
            let (run, ran) = mpsc::channel();
            let post_behind_dialog = move || {
                LocalRunner::current().unwrap().post_task(move || run.send(()).unwrap()).unwrap();
                dialog();
            };
            on_ui(ui, |app, _| app.before_waiting = Some(Box::new(post_behind_dialog)));
            ran.recv_timeout(TIMEOUT).unwrap();
            wakes.try_iter().for_each(drop);
            // A post makes no wake while a slice runs, so it may take several.
            let is_woken = |_| {
                on_ui(ui, |_, _| ());
                wakes.try_recv().is_ok()
            };
            assert!((0..1000).any(is_woken));
        });
    });
}
