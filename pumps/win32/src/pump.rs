//! The pump, and its own message loop.

use std::cell::{Cell, OnceCell};
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use message_loop::{Driver, Pump, PumpWaker, RunError, RunLoop, TaskPanic, Wait};
use windows_sys::Win32::UI::WindowsAndMessaging::WM_QUIT;

use crate::foreign::ForeignLoopDriver;
use crate::observers::{Entry, MessageObserver, MessageSubscription, Observers};
use crate::sys::{self, Message, MessageWindow, PoolTimer};
use crate::wake::WakeMessage;

/// How long messages are dispatched before tasks get a turn.
const BATCH: Duration = Duration::from_millis(1);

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
    timer: Rc<PoolTimer>,
    window: Cell<Option<MessageWindow>>,
    foreign: OnceCell<Rc<ForeignLoopDriver>>,
    observers: Rc<Observers>,
}

impl Win32Pump {
    /// Makes a pump for this thread.
    ///
    /// # Errors
    /// If Windows cannot make a window or a timer.
    pub fn new() -> io::Result<Self> {
        let window = MessageWindow::new::<ForeignLoopDriver>()?;
        let wake = Arc::new(WakeMessage::new(window.target()));
        let timer_wake = Arc::clone(&wake);
        Ok(Self {
            wake,
            // If the queue is full, the next tick tries again.
            timer: Rc::new(PoolTimer::new(move || drop(timer_wake.post_even_if_deferred()))?),
            window: Cell::new(Some(window)),
            foreign: OnceCell::new(),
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
        let error = RunLoop::new().run().expect_err("nobody has its quit handle");
        let RunError::Pump(cause) = &error else { return Err(error) };
        let Some(&QuitMessage(code)) = cause.get_ref().and_then(|cause| cause.downcast_ref())
        else {
            return Err(error);
        };
        sys::discard_quit_message();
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
        self.foreign.get()?.driver.take_panic()
    }

    fn acknowledge_wake(&self) {
        self.wake.acknowledge();
        self.timer.stop();
    }

    fn driver(&self) -> &Driver {
        &self.foreign.get().expect("the loop attaches the pump first").driver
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
        let wake = Arc::clone(&self.wake);
        PumpWaker::new(move || wake.post())
    }

    fn as_wait(&self) -> Option<&dyn Wait> {
        Some(self)
    }

    fn attach(&self, driver: Driver) {
        self.foreign
            .get_or_init(|| ForeignLoopDriver::bind(driver, self.wake.clone(), self.timer.clone()));
    }

    fn detach(&self) {
        self.wake.close();
        self.timer.stop();
        self.window.take();
        self.observers.close(self.driver());
    }
}

impl Wait for Win32Pump {
    fn wait(&self, deadline: Option<Instant>) -> io::Result<bool> {
        let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let was_pending = self.wake.is_pending();
        if !was_pending && timeout != Some(Duration::ZERO) {
            sys::wait_for_message(timeout)?;
        }
        let (start, mut dispatched) = (Instant::now(), false);
        while let Some(message) = self.take_message(&mut dispatched) {
            if self.wake.target().is_wake(message.get()) {
                self.acknowledge_wake();
            } else if message.get().message == WM_QUIT {
                let code = message.get().wParam as i32;
                sys::post_quit_message(code);
                return Err(io::Error::other(QuitMessage(code)));
            } else {
                self.dispatch(&message);
                dispatched = true;
            }
            if dispatched && start.elapsed() >= BATCH {
                return Ok(true);
            }
        }
        if was_pending {
            // The queue is empty, yet the wake may still count as pending: it was deferred, or a
            // foreign loop took the message without dispatching it.
            self.acknowledge_wake();
        }
        Ok(dispatched)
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
