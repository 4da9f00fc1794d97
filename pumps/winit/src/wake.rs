//! Waking winit through the application's own user events.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use message_loop::PumpWaker;
use winit::event_loop::EventLoopProxy;

/// A user event type that has a value to spare for waking the loop.
///
/// A user event is winit's only way in from another thread. The pump keeps the ones that it
/// sent, so the application sees exactly its own. `()` and `Option<T>` work as they are. For a
/// type that is not yours, use [`WinitPump::with_wake`](crate::WinitPump::with_wake).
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

/// A waker that sends the events that `make_event` makes.
pub(crate) fn waker<T: Send>(
    proxy: EventLoopProxy<T>,
    make_event: impl Fn() -> T + Send + Sync + 'static,
    mute: Mute,
) -> PumpWaker {
    PumpWaker::new(move || {
        if !mute.0.load(SeqCst) {
            // It fails only once the event loop has ended for good, when nobody is left to wake.
            drop(proxy.send_event(make_event()));
        }
        Ok(())
    })
}

/// Keeps wakes from becoming events. The pacer still notes them.
#[derive(Clone, Default)]
pub(crate) struct Mute(Arc<AtomicBool>);

impl Mute {
    pub(crate) fn set(&self, is_muted: bool) {
        self.0.store(is_muted, SeqCst);
    }
}

/// Tells the pump's wakes from the application's own events.
pub(crate) struct WakeFilter {
    /// How many wakes winit has yet to deliver.
    in_flight: Arc<AtomicUsize>,
    is_wake: fn(&dyn Any) -> bool,
}

impl WakeFilter {
    /// Also returns the function that makes each wake, and counts it.
    pub(crate) fn new<T: WakeEvent>() -> (Self, impl Fn() -> T + Send + Sync) {
        let in_flight = Arc::<AtomicUsize>::default();
        let sent = Arc::clone(&in_flight);
        let make_event = move || {
            sent.fetch_add(1, SeqCst);
            T::WAKE
        };
        let is_wake = |event: &dyn Any| event.downcast_ref().is_some_and(T::is_wake);
        (Self { in_flight, is_wake }, make_event)
    }

    /// Whether `event` is one of the pump's wakes, which then counts as delivered.
    ///
    /// The application may send an equal event. The pump then takes whichever comes first, and the
    /// application gets the other.
    pub(crate) fn take(&self, event: &dyn Any) -> bool {
        (self.is_wake)(event)
            && self.in_flight.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1)).is_ok()
    }
}
