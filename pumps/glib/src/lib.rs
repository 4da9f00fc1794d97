//! Tasks and timers on a GLib main context, and so in GTK.
//!
//! ```
//! use std::time::Duration;
//! use message_loop::MessageLoop;
//! use message_loop_glib::GlibPump;
//!
//! let main = MessageLoop::with_pump(GlibPump::new()?);
//! let host = glib::MainLoop::new(None, false);
//! let quit = host.clone();
//! main.task_runner().post_delayed_task(Duration::from_millis(1), move || quit.quit())?;
//! host.run(); // Or `gtk::Application::run`, or a `RunLoop`.
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod ffi;
mod pending_check;
mod pump;
mod schedule;
mod sleep;

pub use pump::GlibPump;
