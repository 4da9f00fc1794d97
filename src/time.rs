//! A loop's clock, its instants packed into one word, and a cheap way to follow real time.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use crate::sync::real_now;

/// Nanoseconds on a [`Clock`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(pub(crate) u64);

impl Time {
    /// Where a clock starts: far from zero, so that deadlines in the past keep their order.
    pub(crate) const START: Self = Self(1 << 62);
    pub(crate) const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub(crate) fn after(self, delay: Duration) -> Self {
        Self(self.0.saturating_add(nanos(delay)))
    }

    #[inline]
    pub(crate) fn before(self, lead: Duration) -> Self {
        if self == Self::NEVER { self } else { Self(self.0.saturating_sub(nanos(lead))) }
    }

    /// `Duration::MAX` if this is never.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        if self == Self::NEVER {
            Duration::MAX
        } else {
            Duration::from_nanos(self.0.saturating_sub(earlier.0))
        }
    }

    /// The first of `self`, `self + step`, `self + 2 * step`, … that is after `now`.
    pub(crate) fn first_step_after(self, now: Self, step: Duration) -> Self {
        let behind = now.0.saturating_add(1).saturating_sub(self.0);
        Self(self.0.saturating_add(behind.div_ceil(nanos(step)).saturating_mul(nanos(step))))
    }
}

#[inline]
fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

/// What deadlines count on: real time, or a mock time that a test moves.
#[derive(Clone, Debug)]
pub(crate) struct Clock {
    start: Instant,
    mock: Option<Arc<AtomicU64>>,
}

impl Clock {
    pub(crate) fn real() -> Self {
        Self { start: real_now(), mock: None }
    }

    #[cfg(feature = "testing")]
    pub(crate) fn mock() -> Self {
        Self { mock: Some(Arc::new(AtomicU64::new(Time::START.0))), ..Self::real() }
    }

    #[cfg(feature = "testing")]
    pub(crate) fn move_mock_to(&self, time: Time) {
        self.mock.as_ref().expect("it is a mock").fetch_max(time.0, Ordering::Release);
    }

    pub(crate) fn is_mock(&self) -> bool {
        self.mock.is_some()
    }

    #[inline]
    pub(crate) fn now(&self) -> Time {
        self.mock_now().unwrap_or_else(|| self.time_of(real_now()))
    }

    /// Like [`now`](Self::now), for a caller that has just read the real clock.
    #[inline]
    pub(crate) fn now_given(&self, real: Instant) -> Time {
        self.mock_now().unwrap_or_else(|| self.time_of(real))
    }

    pub(crate) fn now_as_instant(&self) -> Instant {
        self.mock_now().and_then(|now| self.instant_of(now)).unwrap_or_else(real_now)
    }

    #[inline]
    fn mock_now(&self) -> Option<Time> {
        self.mock.as_ref().map(|now| Time(now.load(Ordering::Acquire)))
    }

    #[inline]
    pub(crate) fn time_of(&self, instant: Instant) -> Time {
        match instant.checked_duration_since(self.start) {
            Some(since) => Time::START.after(since),
            None => Time(Time::START.0.saturating_sub(nanos(self.start - instant))),
        }
    }

    /// `None` means never. Times before the clock's start come out as its start.
    pub(crate) fn instant_of(&self, time: Time) -> Option<Instant> {
        let since = Duration::from_nanos(time.0.saturating_sub(Time::START.0));
        self.start.checked_add(since).filter(|_| time != Time::NEVER)
    }
}

/// A reading of the real clock that is renewed only once it is some microseconds old.
///
/// Reading the clock costs as much as two empty tasks. The processor's cycle counter is cheaper,
/// and its rate need not be known, since it only decides when to read the clock.
#[derive(Clone, Copy)]
pub(crate) struct RecentTime {
    pub(crate) instant: Instant,
    cycles: Option<u64>,
}

impl RecentTime {
    /// From 1 to 4 µs on today's processors.
    const STALE_AFTER_CYCLES: u64 = 5_000;

    #[inline]
    pub(crate) fn now() -> Self {
        Self { cycles: cycles(), instant: real_now() }
    }

    /// Always true on processors whose cycle counter we do not read.
    #[inline]
    pub(crate) fn is_stale(&self) -> bool {
        let elapsed = cycles().zip(self.cycles).map(|(now, then)| now.wrapping_sub(then));
        elapsed.is_none_or(|elapsed| elapsed >= Self::STALE_AFTER_CYCLES)
    }
}

/// Measures tens of microseconds roughly, and as cheaply as the processor allows.
#[derive(Clone, Copy)]
pub(crate) struct Stopwatch(u64);

impl Stopwatch {
    /// 3 GHz is right to within a factor of two.
    const CYCLES_PER_NANOSECOND: u64 = 3;

    #[inline]
    pub(crate) fn start() -> Self {
        static EPOCH: LazyLock<Instant> = LazyLock::new(real_now);
        Self(cycles().unwrap_or_else(|| Self::CYCLES_PER_NANOSECOND * nanos(real_now() - *EPOCH)))
    }

    #[inline]
    pub(crate) fn has_passed(self, time: Duration) -> bool {
        Self::start().0.wrapping_sub(self.0) >= Self::CYCLES_PER_NANOSECOND * nanos(time)
    }
}

#[inline]
#[allow(unsafe_code, unreachable_code)]
fn cycles() -> Option<u64> {
    #[cfg(all(target_arch = "x86_64", not(message_loop_loom)))]
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    return Some(unsafe { std::arch::x86_64::_rdtsc() });
    None
}
