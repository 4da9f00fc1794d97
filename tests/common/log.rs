//! A record of what ran and what was dropped, and on which thread.

use std::sync::Mutex;

/// Kept here so that a [`Log`] is `Copy`, and any closure can take it.
static LOGS: Mutex<Vec<Vec<String>>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, Debug)]
pub struct Log(usize);

impl Log {
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        let mut logs = LOGS.lock().unwrap();
        logs.push(Vec::new());
        Self(logs.len() - 1)
    }

    pub fn push(self, event: impl ToString) {
        let event = event.to_string();
        LOGS.lock().unwrap()[self.0].push(event);
    }

    /// Logs "`event` on THREAD".
    pub fn push_with_thread(self, event: &str) {
        self.push(format!("{event} on {}", std::thread::current().name().unwrap_or("?")));
    }

    /// A task that logs `event`.
    pub fn task(self, event: &'static str) -> impl Fn() + Copy + Send {
        move || self.push(event)
    }

    pub fn probe(self, name: &'static str) -> Probe {
        Probe { log: self, name }
    }

    pub fn take(self) -> Vec<String> {
        std::mem::take(&mut LOGS.lock().unwrap()[self.0])
    }

    /// Asserts that exactly these events came since the last check.
    #[track_caller]
    pub fn expect(self, events: &[&str]) {
        assert_eq!(self.take(), events);
    }

    #[track_caller]
    pub fn expect_in_any_order(self, events: &[&str]) {
        let (mut seen, mut expected) = (self.take(), events.to_vec());
        seen.sort();
        expected.sort();
        assert_eq!(seen, expected);
    }
}

/// Logs "NAME dropped on THREAD".
#[derive(Debug)]
pub struct Probe {
    log: Log,
    pub name: &'static str,
}

impl Probe {
    /// Logs "NAME ran on THREAD".
    pub fn ran(&self) {
        self.log.push_with_thread(&format!("{} ran", self.name));
    }

    /// A task that logs its run, and its drop.
    pub fn task(self) -> impl FnOnce() + Send {
        move || self.ran()
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.log.push_with_thread(&format!("{} dropped", self.name));
    }
}
