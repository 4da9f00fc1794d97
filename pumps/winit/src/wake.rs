//! Waking winit through the application's own user events.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use winit::event_loop::EventLoopProxy;

/// A user event type that has a value to spare for waking the loop.
///
/// A user event is winit's only way in from another thread. The pump keeps the ones that it
/// sent, so the application sees exactly its own. `()` and `Option<T>` work as they are.
///
/// ```
/// enum UserEvent {
///     Wake,
///     Open(std::path::PathBuf),
/// }
///
/// impl message_loop_winit::WakeEvent for UserEvent {
///     const WAKE: Self = Self::Wake;
///
///     fn is_wake(&self) -> bool {
///         matches!(self, Self::Wake)
///     }
/// }
/// ```
pub trait WakeEvent: Send + 'static {
    /// The event that the pump sends.
    const WAKE: Self;

    /// Whether this is [`WAKE`](Self::WAKE).
    fn is_wake(&self) -> bool;
}

impl WakeEvent for () {
    const WAKE: Self = ();

    fn is_wake(&self) -> bool {
        true
    }
}

impl<T: Send + 'static> WakeEvent for Option<T> {
    const WAKE: Self = None;

    fn is_wake(&self) -> bool {
        self.is_none()
    }
}

/// Keeps at most one wake in winit's queue, which on Windows is bounded.
pub(crate) struct Wake {
    is_pending: AtomicBool,
    send: Box<dyn Fn() + Send + Sync>,
}

impl Wake {
    pub(crate) fn new<T: WakeEvent>(proxy: EventLoopProxy<T>) -> Self {
        // It fails only once the event loop has ended for good, when nobody is left to wake.
        let send = Box::new(move || drop(proxy.send_event(T::WAKE)));
        Self { is_pending: AtomicBool::new(false), send }
    }

    pub(crate) fn send(&self) {
        if !self.is_pending.swap(true, SeqCst) {
            (self.send)();
        }
    }

    /// Returns whether `event` is the pump's wake, and if so allows the next to be sent.
    ///
    /// The application may send an equal event. The pump then takes whichever comes first, and the
    /// application gets the other.
    pub(crate) fn acknowledge(&self, event: &impl WakeEvent) -> bool {
        event.is_wake() && self.is_pending.swap(false, SeqCst)
    }
}
