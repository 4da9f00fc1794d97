//! The pump, and what it lends to tasks.

use std::cell::{OnceCell, RefCell, RefMut};
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use message_loop::{Driver, Pump, PumpWaker, Wait};
use winit::application::ApplicationHandler;
use winit::error::EventLoopError;
use winit::event_loop::{ActiveEventLoop, EventLoop};

use crate::adapter::{ACTIVE, Adapter};
use crate::wake::{Wake, WakeEvent};

/// Runs a loop's tasks inside a winit application of type `A`.
///
/// winit owns the thread and cannot nest, so a [`RunLoop`](message_loop::RunLoop) returns
/// [`RunError::HostOwned`](message_loop::RunError::HostOwned). Start the loop with
/// [`run_app`](Self::run_app), and end it with [`ActiveEventLoop::exit`]. The
/// [crate's documentation](crate) has an example.
pub struct WinitPump<A> {
    wake: Arc<Wake>,
    driver: OnceCell<Driver>,
    /// Present during `run_app`.
    app: RefCell<Option<A>>,
}

impl<A: 'static> WinitPump<A> {
    /// Makes a pump for [`MessageLoop::with_pump`](message_loop::MessageLoop::with_pump).
    pub fn new<T: WakeEvent>(event_loop: &EventLoop<T>) -> Self {
        let wake = Arc::new(Wake::new(event_loop.create_proxy()));
        Self { wake, driver: OnceCell::new(), app: RefCell::new(None) }
    }

    /// Runs `app` as [`EventLoop::run_app`] does, with the loop's tasks between its events, and
    /// gives it back when it exits.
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
        T: WakeEvent,
        A: ApplicationHandler<T>,
    {
        let driver = self.driver.get().expect("give the pump to MessageLoop::with_pump first");
        self.app.replace(Some(app));
        let mut adapter = Adapter::new(self, driver, &self.wake, Location::caller());
        let result = event_loop.run_app(&mut adapter);
        let app = self.app.take();
        if let Some(panic) = adapter.into_panic() {
            drop(app);
            panic.resume();
        }
        result.map(|()| app.expect("the MessageLoop was dropped while it ran"))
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
        let wake = Arc::clone(&self.wake);
        PumpWaker::new(move || {
            wake.send();
            Ok(())
        })
    }

    fn as_wait(&self) -> Option<&dyn Wait> {
        None
    }

    fn attach(&self, driver: Driver) {
        self.driver.get_or_init(|| driver);
    }

    fn detach(&self) {
        // `run_app` takes the application back, unless a panic in winit itself unwound through it.
        drop(self.app.take());
    }
}

impl<A> fmt::Debug for WinitPump<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WinitPump").finish_non_exhaustive()
    }
}
