//! The pump, and its own message loop.

use std::cell::Cell;
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use message_loop::{Driver, Pacer, Pump, PumpWaker, RunError, RunLoop, TaskPanic, Wait};
use windows_sys::Win32::UI::WindowsAndMessaging::WM_QUIT;

use crate::foreign::ForeignLoop;
use crate::observers::{Entry, MessageObserver, MessageSubscription, Observers};
use crate::sys::{self, Message, MessageWindow, WakeTarget};
use crate::wake::WakeMessage;

/// How long messages or tasks have the thread before the others get a turn.
pub(crate) const SLICE: Duration = Duration::from_millis(1);

/// Runs a loop's tasks between a thread's window messages.
///
/// When a window message leads into a modal loop, such as a drag, a menu or a message box, tasks
/// and timers go on there, and non-nestable tasks wait. A modal loop that a *task* enters runs no
/// task unless it is [allowed to](message_loop::LocalRunner::allow_nested_tasks).
///
/// ```
/// use message_loop::Thread;
/// use message_loop_win32::Win32Pump;
///
/// let ui = Thread::spawn_with_pump("ui", Win32Pump::new)?;
/// ui.task_runner().post_task(|| println!("windows made here get their messages"))?;
/// ui.stop()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Win32Pump {
    wake: Arc<WakeMessage>,
    target: WakeTarget,
    window: Cell<Option<MessageWindow>>,
    pacer: Rc<Pacer>,
    /// The nesting depth of the innermost `run_until_quit_message`.
    quit_depth: Cell<Option<usize>>,
    observers: Rc<Observers>,
}

impl Win32Pump {
    /// Makes a pump for this thread.
    ///
    /// # Errors
    /// If Windows cannot make a window.
    pub fn new() -> io::Result<Self> {
        let window = MessageWindow::new::<ForeignLoop>()?;
        let wake = Arc::new(WakeMessage::new(window.target()));
        let message = Arc::clone(&wake);
        Ok(Self {
            wake,
            target: window.target(),
            window: Cell::new(Some(window)),
            pacer: Rc::new(Pacer::new(PumpWaker::new(move || message.post()))),
            quit_depth: Cell::new(None),
            observers: Rc::default(),
        })
    }

    /// Runs the loop until `WM_QUIT`, as a classic `GetMessage` loop does, and returns its exit
    /// code.
    ///
    /// A plain [`RunLoop`] that meets `WM_QUIT` puts it back for the loop outside it, and returns
    /// [`RunError::Pump`].
    ///
    /// # Errors
    /// As for [`RunLoop::run`], which also says when it panics.
    #[track_caller]
    pub fn run_until_quit_message(&self) -> Result<i32, RunError> {
        struct Restore<'a>(&'a Cell<Option<usize>>, Option<usize>);

        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                self.0.set(self.1);
            }
        }

        let depth = self.driver().nesting_depth() + usize::from(self.driver().is_nested());
        let _outer = Restore(&self.quit_depth, self.quit_depth.replace(Some(depth)));
        let error = RunLoop::new().run().expect_err("nobody has its quit handle");
        let RunError::Pump(cause) = &error else { return Err(error) };
        let Some(&QuitMessage(code)) = cause.get_ref().and_then(|cause| cause.downcast_ref())
        else {
            return Err(error);
        };
        Ok(code)
    }

    /// Shows `observer` each window message before and after its dispatch.
    ///
    /// ```
    /// use message_loop::MessageLoop;
    /// use message_loop_win32::{MSG, MessageObserver, Win32Pump};
    ///
    /// struct Spy;
    ///
    /// impl MessageObserver for Spy {
    ///     fn after_dispatch(&self, message: &MSG) {
    ///         println!("{:#x}", message.message);
    ///     }
    /// }
    ///
    /// let main = MessageLoop::with_pump(Win32Pump::new()?);
    /// let _subscription = main.pump().observe_messages(Spy);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn observe_messages(&self, observer: impl MessageObserver) -> MessageSubscription {
        self.observers.add(Entry { origin: Location::caller(), observer: Box::new(observer) })
    }

    /// Takes the first panic of a task that ran while a foreign loop owned the thread.
    ///
    /// No panic crosses Windows, so the loop keeps it and goes on. If it is not taken, dropping
    /// the [`MessageLoop`](message_loop::MessageLoop) resumes it.
    pub fn take_panic(&self) -> Option<TaskPanic> {
        self.pacer.take_panic()
    }

    fn driver(&self) -> &Driver {
        self.pacer.driver()
    }

    /// Dispatches messages for a slice at most. Returns whether it dispatched any, or `None` if the
    /// queue gave nothing, not even a wake.
    fn serve_queue(&self) -> io::Result<Option<bool>> {
        let (start, mut dispatched, mut was_woken) = (Instant::now(), false, false);
        while let Some(message) = self.take_message(&mut dispatched) {
            if self.target.is_wake(message.get()) {
                self.pacer.take_wake();
                was_woken = true;
            } else if message.get().message == WM_QUIT {
                let code = message.get().wParam as i32;
                // It cannot be put back now and removed later: Windows gives it out only while no
                // posted message waits, and a run that ends posts a wake.
                if self.quit_depth.get() != Some(self.driver().nesting_depth()) {
                    sys::post_quit_message(code);
                }
                return Err(io::Error::other(QuitMessage(code)));
            } else {
                self.dispatch(&message);
                dispatched = true;
            }
            if dispatched && start.elapsed() >= SLICE {
                break;
            }
        }
        Ok((dispatched || was_woken).then_some(dispatched))
    }

    /// `PeekMessage` itself dispatches the messages that other threads have sent. Their handlers may
    /// enter a modal loop too, so if there are any, the peek runs as a callback.
    fn take_message(&self, dispatched: &mut bool) -> Option<Message> {
        if !sys::has_sent_message() {
            return Message::take();
        }
        *dispatched = true;
        self.driver().modal_callback(Location::caller(), Message::take)?
    }

    fn dispatch(&self, message: &Message) {
        let driver = self.driver();
        let observers = self.observers.snapshot();
        let mut is_handled = false;
        observers.for_each(driver, |entry| {
            let before = || entry.observer.before_dispatch(message.get()).is_break();
            is_handled |= driver.modal_callback(entry.origin, before) == Some(true);
        });
        if !is_handled {
            driver.modal_callback(Location::caller(), || message.dispatch());
        }
        observers.for_each(driver, |entry| {
            driver.callback(entry.origin, || entry.observer.after_dispatch(message.get()));
        });
    }
}

impl Pump for Win32Pump {
    fn waker(&self) -> PumpWaker {
        self.pacer.waker()
    }

    fn as_wait(&self) -> Option<&dyn Wait> {
        Some(self)
    }

    fn attach(&self, driver: Driver) {
        self.pacer.attach(driver);
        ForeignLoop::bind(&self.pacer);
    }

    fn detach(&self) {
        self.wake.close();
        self.pacer.detach();
        self.window.take();
        self.observers.close(self.driver());
    }
}

impl Wait for Win32Pump {
    fn wait(&self, deadline: Option<Instant>) -> io::Result<bool> {
        let is_late = deadline.is_some_and(|deadline| deadline <= Instant::now());
        if is_late || self.pacer.has_wake() {
            let served = self.serve_queue()?;
            if served.is_none() {
                // The queue is empty, yet a wake may still count as sent: a pause holds it back, or a
                // foreign loop took the message without dispatching it.
                self.pacer.take_wake();
            }
            return Ok(served == Some(true));
        }
        sys::wait_for_message(deadline)?;
        if let Some(dispatched) = self.serve_queue()? {
            return Ok(dispatched);
        }
        // Threads whose windows are parent and child share their input. What waits there for the
        // other thread ends every such wait at once, and yet is not ours to take.
        sys::wait_for_new_message(deadline)?;
        Ok(self.serve_queue()? == Some(true))
    }
}

impl fmt::Debug for Win32Pump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Win32Pump").finish_non_exhaustive()
    }
}

#[derive(Debug)]
struct QuitMessage(i32);

impl fmt::Display for QuitMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "WM_QUIT ({}) came: return, or use Win32Pump::run_until_quit_message", self.0)
    }
}

impl std::error::Error for QuitMessage {}
