//! One turn at a time, for a program that keeps its own main loop.

use std::io;
use std::time::{Duration, Instant};

use message_loop::NextWork;

use crate::{IoPump, Ready};

/// All that happened in one [`IoPump::turn`]. Any mix of these can be true, or none, as when a
/// signal interrupts the wait.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Turn {
    /// The loop was woken, as a post to an idle loop does.
    pub woken: bool,
    /// A delayed task came due, or the last turn left tasks over.
    pub tasks_were_due: bool,
    /// How many callbacks of watches ran, and how many streams woke their futures.
    pub callbacks: u64,
    /// The timeout had passed when the wait and its callbacks were over.
    pub timed_out: bool,
    /// The ready sources of [`IoPump::watch_with_id`], in the order of their identifiers.
    pub ready: Vec<(u64, Ready)>,
}

impl IoPump {
    /// Waits once, for at most `timeout`, until there is IO or a task. Then runs the callbacks
    /// and the tasks that are ready, for about a millisecond each, and says what happened.
    ///
    /// This is Android's `ALooper_pollOnce`. Inside a task or a callback it serves only IO.
    ///
    /// ```
    /// use std::time::Duration;
    /// use message_loop::MessageLoop;
    /// use message_loop_io::{Interest, IoPump, net::UdpSocket};
    ///
    /// let main = MessageLoop::with_pump(IoPump::new()?);
    /// let socket = UdpSocket::bind("127.0.0.1:0".parse()?)?;
    /// let _watch = main.pump().watch_with_id(socket, Interest::Write, 7)?;
    /// let turn = main.pump().turn(Some(Duration::from_secs(10)))?;
    /// assert!(matches!(turn.ready[..], [(7, ready)] if ready.is_writable()));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If the pump is not in a loop, or fails to wait.
    ///
    /// # Panics
    /// The outermost turn resumes the panic of a task or a callback. The loop can go on.
    pub fn turn(&self, timeout: Option<Duration>) -> io::Result<Turn> {
        let reactor = &*self.reactor;
        reactor.ensure_open()?;
        let driver = reactor.driver.get().ok_or_else(|| {
            io::Error::other("the pump has no loop: give it to MessageLoop::with_pump first")
        })?;
        // Reports that were made under a `RunLoop` may be out of date. Discard them: that re-arms
        // their sources, so those that are still ready are reported again.
        self.take_reports();

        let limit = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let due = self.tasks_due_at().filter(|_| driver.may_run_tasks());
        let calls = reactor.calls.get();
        // The caller's own code has run since the last turn ended.
        driver.before_sleep();
        let waited = reactor.wait(limit.into_iter().chain(due).min());
        driver.after_sleep();
        waited?;
        let (now, callbacks) = (Instant::now(), reactor.calls.get() - calls);
        let woken = reactor.woken.take();

        self.next_work.set(driver.do_work());
        let ready = self.take_reports();
        let next = if reactor.has_queued() { Some(now) } else { self.tasks_due_at() };
        reactor.alarm.set(next)?;
        reactor.host_may_sleep.set(true);
        if !driver.is_nested()
            && let Some(panic) = driver.take_panic()
        {
            panic.resume();
        }
        let has_come = |at: Option<Instant>| at.is_some_and(|at| at <= now);
        Ok(Turn {
            woken,
            tasks_were_due: has_come(due),
            callbacks,
            timed_out: has_come(limit),
            ready,
        })
    }

    fn tasks_due_at(&self) -> Option<Instant> {
        match self.next_work.get() {
            NextWork::Now => Some(Instant::now()),
            NextWork::At(deadline) => Some(deadline),
            NextWork::WhenWoken => None,
        }
    }

    fn take_reports(&self) -> Vec<(u64, Ready)> {
        let reports = self.reactor.reports.take().into_values();
        let mut ready: Vec<_> = reports
            .filter_map(|it| Some((it.id, it.ready.within(it.watcher.upgrade()?.resume()))))
            .filter(|&(_, ready)| ready != Ready::NONE)
            .collect();
        ready.sort_by_key(|&(id, _)| id);
        ready
    }
}

/// A descriptor for a host loop to watch. It is readable while [`turn`](IoPump::turn) has IO,
/// a task or a timer to serve. Watch it level-triggered, and answer with a zero timeout.
#[cfg(any(target_os = "linux", target_os = "android", target_vendor = "apple"))]
impl std::os::fd::AsFd for IoPump {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.reactor.registry.as_fd()
    }
}
