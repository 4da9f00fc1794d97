//! The pump.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Instant;
use std::{fmt, io};

use glib::{MainContext, Priority};
use message_loop::{Driver, Pacer, Pump, PumpWaker, TaskPanic, Wait};

use crate::ffi::{Ownership, Source};
use crate::schedule::{Overdue, Schedule};
use crate::sleep::Sleep;

/// Runs a loop's tasks on a GLib main context, whoever iterates it.
///
/// A loop that a task or a signal handler enters, such as a modal dialog's, runs no task unless
/// it is [allowed to](message_loop::LocalRunner::allow_nested_tasks):
///
/// ```
/// use message_loop::{MessageLoop, RunLoop};
/// use message_loop_glib::GlibPump;
///
/// let main = MessageLoop::with_pump(GlibPump::new()?);
/// let ui = main.local_runner();
/// main.local_runner().post_task(move || {
///     let dialog = glib::MainLoop::new(None, false);
///     let close = dialog.clone();
///     ui.post_task(move || close.quit()).unwrap();
///     ui.allow_nested_tasks(|| dialog.run());
/// })?;
/// RunLoop::new().run_until_idle()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct GlibPump {
    context: MainContext,
    /// Kept here until `attach` gives it to the sources.
    ownership: Cell<Option<Rc<Ownership>>>,
    schedule: Rc<Schedule>,
    sleep: Rc<Sleep>,
    /// The first is that of `sleep`.
    sources: RefCell<Vec<Source>>,
}

impl GlibPump {
    /// Makes a pump on this thread's default context, which unless it was changed is the global
    /// one that GTK uses. The thread owns that context for as long as the loop lives.
    ///
    /// # Errors
    /// If another thread owns the context.
    pub fn new() -> io::Result<Self> {
        Self::on(MainContext::ref_thread_default())
    }

    /// Makes a pump on a context of its own, which is this thread's default for as long as the
    /// loop lives. That suits a thread for GIO or GStreamer.
    ///
    /// ```
    /// use message_loop::Thread;
    /// use message_loop_glib::GlibPump;
    ///
    /// let gio = Thread::spawn_with_pump("gio", GlibPump::with_new_context)?;
    /// gio.typed_runner().post_task(|local| assert!(local.pump().context().is_owner()))?;
    /// gio.stop()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// None today. It has the signature that `Thread::spawn_with_pump` takes.
    pub fn with_new_context() -> io::Result<Self> {
        Self::on(MainContext::new())
    }

    fn on(context: MainContext) -> io::Result<Self> {
        let woken = context.clone();
        let pacer = Pacer::new(PumpWaker::new(move || {
            woken.wakeup();
            Ok(())
        }));
        let schedule = Rc::new(Schedule::new(pacer));
        Ok(Self {
            ownership: Cell::new(Some(Ownership::claim(&context)?)),
            context,
            sleep: Rc::new(Sleep {
                schedule: Rc::clone(&schedule),
                descriptors: RefCell::default(),
            }),
            schedule,
            sources: RefCell::default(),
        })
    }

    /// The context, to attach other sources to.
    pub fn context(&self) -> &MainContext {
        &self.context
    }

    /// Takes the first panic of a task that ran while GLib or GTK owned the thread.
    ///
    /// No panic crosses C, so the loop keeps it and goes on. If it is not taken, dropping the
    /// [`MessageLoop`](message_loop::MessageLoop) resumes it.
    pub fn take_panic(&self) -> Option<TaskPanic> {
        self.schedule.pacer.take_panic()
    }
}

impl Pump for GlibPump {
    fn waker(&self) -> PumpWaker {
        self.schedule.pacer.waker()
    }

    fn as_wait(&self) -> Option<&dyn Wait> {
        Some(self)
    }

    fn attach(&self, driver: Driver) {
        let ownership = self.ownership.take().expect("a pump is attached once");
        let schedule = &self.schedule;
        schedule.pacer.attach(driver);
        let mut sources = vec![
            Source::attach(&ownership, Priority::from(i32::MIN), self.sleep.clone()),
            Source::attach(&ownership, Priority::DEFAULT_IDLE, schedule.clone()),
            Source::attach(&ownership, Priority::HIGH, Rc::new(Overdue(schedule.clone()))),
        ];
        // GDK uses only the global context, so on any other, tasks need never wait for it.
        if self.context == MainContext::default() {
            sources.push(Source::attach(
                &ownership,
                Priority::DEFAULT,
                schedule.pending_check.clone(),
            ));
        }
        self.sources.replace(sources);
    }

    fn detach(&self) {
        self.sources.take();
        self.sleep.descriptors.take();
        // If a callback destroyed the loop, `wait` must not expect a check of the detached source.
        self.schedule.pending_check.clear();
        self.schedule.pacer.detach();
    }

    fn native_depth(&self) -> usize {
        self.schedule.native_depth()
    }

    #[cfg(unix)]
    fn watch_descriptor(&self, descriptor: std::os::fd::BorrowedFd<'_>) -> io::Result<bool> {
        let mut sources = self.sources.borrow_mut();
        let source = sources.first_mut().ok_or_else(|| io::Error::other("the pump has no loop"))?;
        self.sleep.descriptors.borrow_mut().push(source.poll(descriptor.try_clone_to_owned()?));
        Ok(true)
    }
}

impl Wait for GlibPump {
    fn wait(&self, deadline: Option<Instant>) -> io::Result<bool> {
        Ok(self.schedule.wait(&self.context, deadline))
    }
}

impl fmt::Debug for GlibPump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GlibPump").field("context", &self.context).finish_non_exhaustive()
    }
}
