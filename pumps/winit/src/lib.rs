//! Tasks and timers on winit's event loop.
//!
//! ```no_run
//! use message_loop::{MessageLoop, Thread};
//! use message_loop_winit::WinitPump;
//! use winit::application::ApplicationHandler;
//! use winit::event::WindowEvent;
//! use winit::event_loop::{ActiveEventLoop, EventLoop};
//! use winit::window::WindowId;
//!
//! struct App {
//!     answer: u32,
//! }
//!
//! impl ApplicationHandler for App {
//!     fn resumed(&mut self, _: &ActiveEventLoop) {}
//!     fn window_event(&mut self, _: &ActiveEventLoop, _: WindowId, _: WindowEvent) {}
//! }
//!
//! let event_loop = EventLoop::new()?;
//! let main = MessageLoop::with_pump(WinitPump::<App>::new(&event_loop));
//!
//! let (ui, worker) = (main.typed_runner(), Thread::spawn("worker")?);
//! worker.task_runner().post_task(move || {
//!     let answer = 6 * 7;
//!     let _ = ui.post_task(move |ui| {
//!         ui.pump().with_app(|app, event_loop| {
//!             app.answer = answer;
//!             event_loop.exit();
//!         })
//!     });
//! })?;
//!
//! let app = main.pump().run_app(event_loop, App { answer: 0 })?;
//! assert_eq!(app.answer, 42);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod adapter;
mod control_flow;
#[cfg(windows)]
mod modal_timer;
mod pump;
mod wake;

pub use pump::WinitPump;
pub use wake::WakeEvent;
