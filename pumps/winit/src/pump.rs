//! The pump, and what it lends to tasks.

use std::cell::{RefCell, RefMut};
use std::fmt;
use std::panic::{self, AssertUnwindSafe, Location};

use message_loop::{Driver, Pacer, Pump, PumpWaker, Wait};
use winit::application::ApplicationHandler;
use winit::error::EventLoopError;
use winit::event_loop::{ActiveEventLoop, EventLoop};

use crate::adapter::{ACTIVE, Adapter};
use crate::wake::{self, Mute, WakeEvent, WakeFilter};

/// Runs a loop's tasks inside a winit application of type `A`.
///
/// winit owns the thread and cannot nest, so a [`RunLoop`](message_loop::RunLoop) returns
/// [`RunError::HostOwned`](message_loop::RunError::HostOwned). Start the loop with
/// [`run_app`](Self::run_app), and end it with [`ActiveEventLoop::exit`]. The
/// [crate's documentation](crate) has an example.
pub struct WinitPump<A> {
    pub(crate) pacer: Pacer,
    /// `None` if the application is given the wakes, and ignores them.
    pub(crate) wake_filter: Option<WakeFilter>,
    pub(crate) mute: Mute,
    /// Present during `run_app`.
    app: RefCell<Option<A>>,
}

impl<A: 'static> WinitPump<A> {
    /// Makes a pump for [`MessageLoop::with_pump`](message_loop::MessageLoop::with_pump).
    pub fn new<T: WakeEvent>(event_loop: &EventLoop<T>) -> Self {
        let (filter, make_event) = WakeFilter::new::<T>();
        Self { wake_filter: Some(filter), ..Self::with_wake(event_loop, make_event) }
    }

    /// Like [`new`](Self::new), for an event type that is not yours, such as eframe's.
    ///
    /// The pump wakes winit with the events that `make_event` makes, on any thread. They reach the
    /// application, so make one that it ignores.
    ///
    /// ```no_run
    /// # use message_loop::MessageLoop;
    /// # use message_loop_winit::WinitPump;
    /// # struct App;
    /// let event_loop = winit::event_loop::EventLoop::<String>::with_user_event().build()?;
    /// let main = MessageLoop::with_pump(WinitPump::<App>::with_wake(&event_loop, String::new));
    /// # Ok::<(), winit::error::EventLoopError>(())
    /// ```
    pub fn with_wake<T: Send>(
        event_loop: &EventLoop<T>,
        make_event: impl Fn() -> T + Send + Sync + 'static,
    ) -> Self {
        let mute = Mute::default();
        let pacer = Pacer::new(wake::waker(event_loop.create_proxy(), make_event, mute.clone()));
        Self { pacer, wake_filter: None, mute, app: RefCell::new(None) }
    }

    /// Runs `app` as [`EventLoop::run_app`] does, with the loop's tasks between its events, and
    /// gives it back when it exits.
    ///
    /// On macOS, Cmd-Q ends the process without this returning. So stop your threads in
    /// [`ApplicationHandler::exiting`]. Right after that method, on every system, the loop is
    /// destroyed as if the `MessageLoop` were dropped.
    ///
    /// # Errors
    /// Those of `EventLoop::run_app`.
    ///
    /// # Panics
    /// A panic in a task or in `app` makes winit exit, and is resumed here. Also if the pump is
    /// not in a `MessageLoop`.
    #[track_caller]
    pub fn run_app<T>(&self, event_loop: EventLoop<T>, app: A) -> Result<A, EventLoopError>
    where
        A: ApplicationHandler<T>,
    {
        let mut adapter = Adapter::new(self, self.pacer.driver(), Location::caller());
        self.app.replace(Some(app));
        // Take the application back even after a panic in winit: it may hold a runner, and so this.
        let result = panic::catch_unwind(AssertUnwindSafe(|| event_loop.run_app(&mut adapter)));
        let app = self.app.take().expect("only this call takes it");
        let result = result.unwrap_or_else(|payload| panic::resume_unwind(payload));
        if let Some(panic) = adapter.into_panic() {
            drop(app);
            panic.resume();
        }
        result.map(|()| app)
    }

    /// Lends the application and the event loop to a task, a reply, a timer or a future.
    ///
    /// # Panics
    /// Outside [`run_app`](Self::run_app), and where the application is already lent: in its own
    /// `ApplicationHandler` methods, and in another `with_app`.
    #[track_caller]
    pub fn with_app<R>(&self, borrower: impl FnOnce(&mut A, &ActiveEventLoop) -> R) -> R {
        let app = self.app.try_borrow_mut();
        let app = app.expect("the application is already lent: use that reference, or post a task");
        let app = RefMut::filter_map(app, Option::as_mut).ok().filter(|_| ACTIVE.is_set());
        let mut app = app.expect("the application is not running: call with_app from a task");
        ACTIVE.with(|event_loop| borrower(&mut app, event_loop))
    }
}

impl<A: 'static> Pump for WinitPump<A> {
    fn waker(&self) -> PumpWaker {
        self.pacer.waker()
    }

    fn as_wait(&self) -> Option<&dyn Wait> {
        None
    }

    fn attach(&self, driver: Driver) {
        self.pacer.attach(driver);
    }

    fn detach(&self) {
        self.pacer.detach();
    }
}

impl<A> fmt::Debug for WinitPump<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WinitPump").finish_non_exhaustive()
    }
}
