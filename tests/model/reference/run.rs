//! Runs, modal loops and quits.

use std::sync::Arc;

use message_loop::RunLoop;

use super::queue::{Entry, Place, Work};
use super::{Model, State, bound, future, idle, mailbox, posts, timer};
use crate::program::Run;
use crate::trace::{RunId, panic_as};
use crate::world::World;

#[derive(Clone, Copy)]
pub struct Quit {
    /// The run takes only tasks from before this place.
    cut: Option<Place>,
    pub when_idle: bool,
}

pub fn quit(state: &mut State, run: RunId) {
    if state.has_host {
        state.quits[run].when_idle = true;
    } else {
        let cut = if state.is_elsewhere { state.queue.cut() } else { 0 };
        let quit = &mut state.quits[run];
        quit.cut = Some(quit.cut.map_or(cut, |earlier| earlier.min(cut)));
    }
}

pub fn run(model: &Model, world: &Arc<World>, run: &Run, before: &dyn Fn()) -> bool {
    let id = model.state().quits.len();
    model.state().quits.push(Quit { cut: None, when_idle: run.until_idle });
    before();
    let level = Level::enter(model, run.allows_tasks);
    // Nobody can refuse a host its own loop.
    if level.is_refused && !model.state().has_host {
        return false;
    }
    let mut has_slept = true;
    loop {
        let Quit { cut, when_idle } = model.state().quits[id];
        if std::mem::take(&mut has_slept) && level.runs_tasks && cut.is_none() {
            model.state().queue.look_at_clock();
        }
        let panic = model.state().first_panic.take_if(|_| !level.is_nested);
        if let Some(task) = panic {
            panic_as(task);
        }
        if level.work(cut) {
            continue;
        }
        if world.has_ready_event() {
            world.dispatch_ready_event();
            continue;
        }
        if cut.is_some() || when_idle {
            return true;
        }
        if world.sleep() {
            // The pump says that it dispatched something, though maybe not as a callback.
            model.state().idle.note_bookkeeping();
        }
        has_slept = true;
    }
}

pub fn modal(model: &Model, allows_tasks: bool) {
    let level = Level::enter(model, allows_tasks);
    while level.work(None) {}
}

/// A run or a modal loop that is under way.
struct Level<'a> {
    model: &'a Model,
    is_nested: bool,
    is_refused: bool,
    runs_tasks: bool,
}

impl<'a> Level<'a> {
    fn enter(model: &'a Model, allows_tasks: bool) -> Self {
        let mut state = model.state();
        let is_nested = !state.queue.stack.is_empty();
        state.nested_runs += usize::from(is_nested);
        let is_refused = state.queue.is_closed || state.nested_runs > RunLoop::MAX_NESTING;
        let runs_tasks = !is_refused && (allows_tasks || !is_nested);
        Self { model, is_nested, is_refused, runs_tasks }
    }

    /// Runs one task or idle handler, if there is one.
    fn work(&self, cut: Option<Place>) -> bool {
        let go_idle = || {
            self.model.state().queue.look_at_clock();
            idle::call_next(self.model)
        };
        self.runs_tasks && (self.model.run_one(cut) || cut.is_none() && go_idle())
    }
}

impl Drop for Level<'_> {
    fn drop(&mut self) {
        self.model.state().nested_runs -= usize::from(self.is_nested);
    }
}

impl Model {
    pub(super) fn run_one(&self, cut: Option<Place>) -> bool {
        let next = self.state().queue.take_next(cut.unwrap_or(Place::MAX));
        let Some(Entry { work, target, options, .. }) = next else { return false };
        match work {
            Work::Task(_) | Work::Reply(..) | Work::Message(_) | Work::Build(_) | Work::Tick => {
                self.state().idle.note_work();
            }
            // A call and a poll count as work once they turn out to reach user code.
            _ => self.state().idle.note_bookkeeping(),
        }
        let id = || target.expect("this kind of work has a target");
        self.on_stack(target, options, || match work {
            Work::Task(job) => posts::run_task(self, job),
            Work::Reply(task, fate) => posts::run_reply(self, task, fate),
            Work::Message(message) => mailbox::deliver(self, id(), message),
            Work::RememberedPlace(key) => mailbox::make_final(&mut self.state().queue, id(), key),
            Work::ReleaseMailbox(id) => mailbox::release(self, id),
            Work::Build(build) => _ = self.register(build.run()),
            Work::Call(job) => bound::call(self, id(), job),
            Work::ReleaseValue => self.drop_callback(id()),
            Work::Tick => timer::tick(self, id()),
            Work::Poll => future::poll(self, id()),
            Work::Alarm(_, waker) => waker.wake(),
            Work::Flush => self.state().flush_result = Some(true),
            Work::DropFutures(sequence) => future::drop_those_of(self, sequence, |_| true),
            Work::Nothing => {}
        });
        true
    }
}
