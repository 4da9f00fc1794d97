//! A window whose messages call functions, and a log. Each test has a thread to itself.

use std::cell::RefCell;
use std::ptr::{null, null_mut};
use std::sync::Once;
use std::time::Duration;
use std::{mem, process, thread};

use message_loop::{LocalRunner, MessageLoop};
use message_loop_win32::{MSG, Win32Pump};
use windows_sys::Win32::Foundation::{HWND, LPARAM, LRESULT, WPARAM};
use windows_sys::Win32::UI::WindowsAndMessaging::*;
use windows_sys::w;

thread_local! {
    static LOG: RefCell<Vec<&'static str>> = RefCell::default();
    static WINDOW: HWND = unsafe {
        let (style, none) = (WS_OVERLAPPEDWINDOW, null_mut());
        let window =
            CreateWindowExW(0, w!("STATIC"), null(), style, 0, 0, 99, 99, none, none, none, null());
        assert!(!window.is_null(), "the tests need a display");
        SetWindowLongPtrW(window, GWLP_WNDPROC, window_proc as *const () as _);
        window
    };
}

pub fn note(event: &'static str) {
    LOG.with_borrow_mut(|log| log.push(event));
}

pub fn has_noted(event: &'static str) -> bool {
    LOG.with_borrow(|log| log.contains(&event))
}

/// Takes what has been noted.
pub fn log() -> Vec<&'static str> {
    LOG.take()
}

pub fn local() -> LocalRunner {
    LocalRunner::current().unwrap()
}

pub fn window() -> HWND {
    WINDOW.with(|&window| window)
}

extern "system" fn window_proc(window: HWND, message: u32, w: WPARAM, l: LPARAM) -> LRESULT {
    if message != WM_APP {
        return unsafe { DefWindowProcW(window, message, w, l) };
    }
    unsafe { mem::transmute::<WPARAM, fn()>(w)() };
    0
}

/// Posts a window message whose handler is `handler`.
pub fn post_message(handler: fn()) {
    assert_ne!(unsafe { PostMessageW(window(), WM_APP, handler as WPARAM, 0) }, 0);
}

pub fn take_message() -> Option<MSG> {
    let mut message = MSG::default();
    (unsafe { PeekMessageW(&mut message, null_mut(), 0, 0, PM_REMOVE) } != 0).then_some(message)
}

pub fn quit() {
    unsafe { PostQuitMessage(0) };
}

pub fn host_loop() {
    let mut message = MSG::default();
    while unsafe { GetMessageW(&mut message, null_mut(), 0, 0) } > 0 {
        unsafe { DispatchMessageW(&message) };
    }
}

pub fn new_loop() -> MessageLoop<Win32Pump> {
    static WATCHDOG: Once = Once::new();
    WATCHDOG.call_once(|| {
        thread::spawn(|| {
            thread::sleep(Duration::from_secs(180));
            eprintln!("a test hangs");
            process::exit(1);
        });
    });
    MessageLoop::with_pump(Win32Pump::new().unwrap())
}

#[derive(Clone, Copy, Debug)]
pub enum Owner {
    RunLoop,
    Host,
}

impl Owner {
    pub const BOTH: [Self; 2] = [Self::RunLoop, Self::Host];

    /// Runs a new loop, which `start` prepares, until `WM_QUIT`.
    pub fn run(self, start: impl FnOnce()) {
        let main = new_loop();
        start();
        match self {
            Self::RunLoop => assert_eq!(main.pump().run_until_quit_message().unwrap(), 0),
            Self::Host => host_loop(),
        }
    }
}
