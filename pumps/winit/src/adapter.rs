//! The `ApplicationHandler` that winit sees: the application's, with slices of tasks between.

use std::panic::{self, AssertUnwindSafe, Location};
use std::time::Instant;

use message_loop::{Driver, TaskPanic};
use winit::application::ApplicationHandler;
use winit::event::{DeviceEvent, DeviceId, StartCause, WindowEvent};
use winit::event_loop::{ActiveEventLoop, ControlFlow};
use winit::window::WindowId;

use crate::WinitPump;
use crate::control_flow::{cause_for, merge};
#[cfg(windows)]
use crate::modal_timer::ModalTimer;

scoped_tls::scoped_thread_local!(pub(crate) static ACTIVE: ActiveEventLoop);

pub(crate) struct Adapter<'a, A> {
    pump: &'a WinitPump<A>,
    driver: &'a Driver,
    origin: &'static Location<'static>,
    /// The application's own `ControlFlow`, or `None` before the application is first called. winit
    /// itself is given the sooner of this and the next slice.
    app_flow: Option<ControlFlow>,
    panic: Option<TaskPanic>,
    #[cfg(windows)]
    modal_timer: Option<ModalTimer>,
}

impl<'a, A: 'static> Adapter<'a, A> {
    pub(crate) fn new(
        pump: &'a WinitPump<A>,
        driver: &'a Driver,
        origin: &'static Location<'static>,
    ) -> Self {
        Self {
            pump,
            driver,
            origin,
            app_flow: None,
            panic: None,
            #[cfg(windows)]
            modal_timer: None,
        }
    }

    pub(crate) fn into_panic(self) -> Option<TaskPanic> {
        self.panic
    }

    /// Runs user code, which sees and sets only the application's own `ControlFlow`.
    fn enter(&mut self, event_loop: &ActiveEventLoop, user_code: impl FnOnce(&mut Self)) {
        if let Some(flow) = self.app_flow {
            event_loop.set_control_flow(flow);
        }
        ACTIVE.set(event_loop, || user_code(self));
        let flow = *self.app_flow.insert(event_loop.control_flow());
        // A wake that came meanwhile makes this `Poll`, since its event may never arrive. On Windows,
        // winit holds back those that come during a blocking dialog, and ignores a full queue.
        event_loop.set_control_flow(merge(flow, self.pump.pacer.next_work()));
        if let Some(panic) = self.driver.take_panic() {
            self.panic.get_or_insert(panic);
            event_loop.exit();
        }
    }

    fn run_slice(&mut self, event_loop: &ActiveEventLoop) {
        if !event_loop.exiting() {
            self.enter(event_loop, |this| this.pump.pacer.run_slice());
        }
    }

    /// Tasks normally run in `about_to_wait`, which winit calls only once its queue is empty.
    fn run_slice_if_starved(&mut self, event_loop: &ActiveEventLoop) {
        if self.pump.pacer.is_overdue() {
            self.run_slice(event_loop);
        }
    }

    /// Gives the application an event.
    fn deliver(&mut self, event_loop: &ActiveEventLoop, event: impl FnOnce(&mut A)) {
        self.enter(event_loop, |this| {
            this.driver.callback(this.origin, || this.pump.with_app(|app, _| event(app)));
        });
    }

    /// Tells the application that an iteration begins or ends.
    ///
    /// This avoids `Driver::callback`, after which the loop counts as busy and wakes winit to run
    /// its idle handlers. Each iteration would then cause another, and winit would never sleep.
    fn notify_iteration(&mut self, event_loop: &ActiveEventLoop, notify: impl FnOnce(&mut A)) {
        self.enter(event_loop, |this| {
            this.driver.after_sleep();
            let call = AssertUnwindSafe(|| this.pump.with_app(|app, _| notify(app)));
            if let Err(payload) = panic::catch_unwind(call) {
                // Hand the panic to the loop, which logs and keeps it like any other.
                this.driver.callback(this.origin, || panic::resume_unwind(payload));
            }
        });
    }
}

impl<T: 'static, A: ApplicationHandler<T> + 'static> ApplicationHandler<T> for Adapter<'_, A> {
    fn new_events(&mut self, event_loop: &ActiveEventLoop, cause: StartCause) {
        #[cfg(windows)]
        self.modal_timer.get_or_insert_with(|| ModalTimer::start(self.pump.pacer.waker()));
        let cause = self.app_flow.map_or(cause, |flow| cause_for(flow, cause, Instant::now()));
        self.notify_iteration(event_loop, |app| app.new_events(event_loop, cause));
    }

    fn about_to_wait(&mut self, event_loop: &ActiveEventLoop) {
        #[cfg(windows)]
        self.modal_timer.take();
        self.run_slice(event_loop);
        self.notify_iteration(event_loop, |app| app.about_to_wait(event_loop));
        self.enter(event_loop, |this| this.driver.before_sleep());
    }

    fn user_event(&mut self, event_loop: &ActiveEventLoop, event: T) {
        if !self.pump.wake_filter.as_ref().is_some_and(|filter| filter.take(&event)) {
            // This may be a wake, and the loop may ask for a wake after any callback. If that became
            // an event too, there would be no end to them.
            self.pump.mute.set(true);
            self.deliver(event_loop, |app| app.user_event(event_loop, event));
            self.pump.mute.set(false);
        }
        // Any event may be a wake, and no slice need follow. The next one must not be held back.
        self.pump.pacer.take_wake();
        self.run_slice_if_starved(event_loop);
    }

    fn window_event(&mut self, event_loop: &ActiveEventLoop, id: WindowId, event: WindowEvent) {
        self.deliver(event_loop, |app| app.window_event(event_loop, id, event));
        self.run_slice_if_starved(event_loop);
    }

    fn device_event(&mut self, event_loop: &ActiveEventLoop, id: DeviceId, event: DeviceEvent) {
        self.deliver(event_loop, |app| app.device_event(event_loop, id, event));
        self.run_slice_if_starved(event_loop);
    }

    fn resumed(&mut self, event_loop: &ActiveEventLoop) {
        self.deliver(event_loop, |app| app.resumed(event_loop));
    }

    fn suspended(&mut self, event_loop: &ActiveEventLoop) {
        self.deliver(event_loop, |app| app.suspended(event_loop));
    }

    fn memory_warning(&mut self, event_loop: &ActiveEventLoop) {
        self.deliver(event_loop, |app| app.memory_warning(event_loop));
    }

    fn exiting(&mut self, event_loop: &ActiveEventLoop) {
        self.deliver(event_loop, |app| app.exiting(event_loop));
        // After Cmd-Q, macOS ends the process as soon as this returns.
        self.enter(event_loop, |this| this.driver.destroy_loop());
    }
}
