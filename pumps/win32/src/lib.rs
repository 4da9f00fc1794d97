//! Tasks and timers on a thread's Windows message queue.
//!
//! ```
//! # #[cfg(windows)] {
//! use message_loop::MessageLoop;
//! use message_loop_win32::Win32Pump;
//! use windows_sys::Win32::UI::WindowsAndMessaging::PostQuitMessage;
//!
//! let main = MessageLoop::with_pump(Win32Pump::new()?);
//! main.task_runner().post_task(|| unsafe { PostQuitMessage(7) })?;
//! assert_eq!(main.pump().run_until_quit_message()?, 7);
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![cfg(windows)]

mod foreign;
mod observers;
mod pump;
mod sys;
mod wake;

pub use observers::{MessageObserver, MessageSubscription};
pub use pump::Win32Pump;
pub use windows_sys::Win32::UI::WindowsAndMessaging::MSG;
