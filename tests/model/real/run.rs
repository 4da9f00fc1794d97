//! Runs and modal loops: the library's own, and those of a host.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use message_loop::{Driver, NextWork, QuitHandle, RunError, RunLoop};

use super::{Real, home};
use crate::program::Run;
use crate::world::World;

pub enum Quit {
    OfRun(QuitHandle),
    OfHost(Arc<AtomicBool>),
}

impl Quit {
    /// A host knows only one way to quit, which is once it is idle.
    pub fn quit(&self, how: fn(&QuitHandle)) {
        match self {
            Self::OfRun(handle) => how(handle),
            Self::OfHost(has_quit) => has_quit.store(true, SeqCst),
        }
    }
}

impl Real {
    pub(super) fn run_loop(&self, run: &Run, before: &dyn Fn()) -> bool {
        let real =
            if run.allows_tasks { RunLoop::new().allow_nested_tasks() } else { RunLoop::new() };
        self.quits.lock().unwrap().push(Quit::OfRun(real.quit_handle()));
        before();
        let result = if run.until_idle { real.run_until_idle() } else { real.run() };
        assert!(matches!(result, Ok(()) | Err(RunError::Stopped | RunError::TooDeep)));
        result.is_ok()
    }

    /// After its first call, the host calls the loop only when it is woken or was told to.
    pub(super) fn run_host(&self, world: &Arc<World>, run: &Run, before: &dyn Fn()) {
        let has_quit = Arc::new(AtomicBool::new(run.until_idle));
        self.quits.lock().unwrap().push(Quit::OfHost(Arc::clone(&has_quit)));
        before();
        let host = || {
            let mut next = NextWork::Now;
            loop {
                let is_due = matches!(next, NextWork::At(due) if due <= self.clock.now());
                if self.woken.swap(false, SeqCst) || next == NextWork::Now || is_due {
                    next = self.do_work();
                } else if world.has_ready_event() {
                    world.dispatch_ready_event();
                } else if has_quit.load(SeqCst) {
                    return;
                } else {
                    world.sleep();
                }
                if !run.is_nested
                    && let Some(panic) = home().driver.as_ref().and_then(Driver::take_panic)
                {
                    panic.resume();
                }
            }
        };
        allowing_tasks(run.is_nested && run.allows_tasks, host);
    }

    pub(super) fn run_modal(&self, allows_tasks: bool) {
        allowing_tasks(allows_tasks, || while self.do_work() == NextWork::Now {});
    }

    fn do_work(&self) -> NextWork {
        let budget = self.host.map_or(Duration::from_millis(1), |host| host.budget);
        let home = home();
        match (&home.driver, home.host_loop.upgrade()) {
            (Some(driver), _) => driver.do_work_for(budget),
            (None, host) => host.unwrap().run_for(budget).unwrap_or_else(|panic| panic.resume()),
        }
    }
}

fn allowing_tasks(allows_tasks: bool, modal: impl FnOnce()) {
    if allows_tasks { home().runner.allow_nested_tasks(modal) } else { modal() }
}
