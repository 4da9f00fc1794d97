//! The contract as a scheduler: one list of tasks, searched from the start for each one to run.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use message_loop::{Priority, RunLoop};

use crate::program::{Ending, Program, Run, TaskId, When};
use crate::world::{Event, Job, RunId, Scheduler, World, catch, panic_as};

pub fn execute(program: &Program) -> Vec<Event> {
    let world = Arc::new(World::<Model>::default());
    let model = &world.scheduler;
    model.state().tasks_on_stack = usize::from(program.ending != Ending::Drop);
    world.take_steps(&program.steps);
    world.begin_stop();
    model.state().is_closed = true;
    if program.ending == Ending::Stop {
        model.state().tasks_on_stack = 0;
        while model.run_one(Place::MAX) {}
    }
    world.log(Event::TeardownBegan);
    let left = std::mem::take(&mut model.state().waiting);
    let panics = left.into_iter().filter_map(|entry| catch(|| entry.discard()).err()).count();
    if panics > 0 && program.ending == Ending::Drop {
        world.log(Event::TeardownPanicked);
    }
    world.take_events()
}

/// A position in the one order of posts, timers that fall due, barriers and quits.
type Place = u64;

#[derive(Default)]
pub struct Model(Mutex<State>);

#[derive(Default)]
struct State {
    /// In nanoseconds.
    now: i128,
    last_place: Place,
    /// In the order of their places.
    waiting: Vec<Entry>,
    barriers: HashMap<usize, Place>,
    quits: Vec<Quit>,
    tasks_on_stack: usize,
    first_panic: Option<TaskId>,
    is_elsewhere: bool,
    is_closed: bool,
}

struct Entry {
    job: Job<Model>,
    place: Place,
    /// `None` once the task stands in its line.
    deadline: Option<i128>,
    /// A `LocalTaskHandle` cannot leave the loop's thread.
    has_local_handle: bool,
}

impl Entry {
    fn discard(self) -> bool {
        true
    }
}

#[derive(Clone, Copy, Default)]
struct Quit {
    /// The run takes only tasks from before this place.
    cut: Option<Place>,
    when_idle: bool,
}

impl State {
    fn next_place(&mut self) -> Place {
        self.last_place += 1;
        self.last_place
    }

    /// Each task on the stack has opened one nesting, counting the one that is asked for.
    fn may_run(&self) -> bool {
        !self.is_closed && self.tasks_on_stack <= RunLoop::MAX_NESTING
    }

    fn move_due_tasks_to_the_back(&mut self) {
        let now = self.now;
        let is_due = |entry: &mut Entry| entry.deadline.is_some_and(|deadline| deadline <= now);
        let mut due: Vec<_> = self.waiting.extract_if(.., is_due).collect();
        due.sort_by_key(|entry| (entry.deadline, entry.place));
        for entry in due {
            let place = self.next_place();
            self.waiting.push(Entry { place, deadline: None, ..entry });
        }
    }

    fn take_next(&mut self, cut: Place) -> Option<Entry> {
        let barrier = self.barriers.values().min().filter(|_| !self.is_closed);
        let is_ready = |Entry { job, place, deadline, .. }: &Entry| {
            deadline.is_none()
                && *place < cut
                && (job.task.passes_barriers || barrier.is_none_or(|barrier| place < barrier))
                && !(job.task.non_nestable && self.tasks_on_stack > 0)
        };
        let index = [Priority::High, Priority::Normal, Priority::Idle].iter().find_map(|line| {
            self.waiting.iter().position(|e| e.job.task.priority == *line && is_ready(e))
        })?;
        Some(self.waiting.remove(index))
    }

    fn find_cancelable(&self, task: TaskId) -> Option<usize> {
        let index = self.waiting.iter().rposition(|entry| entry.job.task.id == task)?;
        let Entry { job, has_local_handle, .. } = &self.waiting[index];
        (job.task.cancelable && !(*has_local_handle && self.is_elsewhere)).then_some(index)
    }
}

impl Model {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn run_one(&self, cut: Place) -> bool {
        let Some(entry) = self.state().take_next(cut) else { return false };
        self.state().tasks_on_stack += 1;
        let outcome = catch(|| {
            entry.job.run();
            true
        });
        let mut state = self.state();
        state.tasks_on_stack -= 1;
        state.first_panic = state.first_panic.or(outcome.err());
        true
    }
}

impl Scheduler for Model {
    fn post(&self, job: Job<Self>) -> bool {
        let mut state = self.state();
        if state.is_closed {
            return false;
        }
        let deadline = match job.task.when {
            When::Now | When::Delay(Duration::ZERO) => None,
            When::Delay(ahead) | When::Ahead(ahead) => Some(state.now + ahead.as_nanos() as i128),
            When::Overdue(back) => Some(state.now - back.as_nanos() as i128),
        };
        let place = state.next_place();
        let has_local_handle = job.task.local && !state.is_elsewhere;
        state.waiting.push(Entry { job, place, deadline, has_local_handle });
        true
    }

    fn cancel(&self, task: TaskId) -> bool {
        let index = self.state().find_cancelable(task);
        let entry = index.map(|index| self.state().waiting.remove(index));
        entry.is_some_and(Entry::discard)
    }

    fn is_pending(&self, task: TaskId) -> bool {
        self.state().find_cancelable(task).is_some()
    }

    fn raise(&self, barrier: usize) {
        let mut state = self.state();
        let place = state.next_place();
        state.barriers.insert(barrier, place);
    }

    fn lift(&self, barrier: usize) {
        self.state().barriers.remove(&barrier);
    }

    fn quit(&self, run: RunId) {
        let mut state = self.state();
        let cut = if state.is_elsewhere { state.next_place() } else { 0 };
        state.quits[run].cut = Some(state.quits[run].cut.map_or(cut, |earlier| earlier.min(cut)));
    }

    fn quit_when_idle(&self, run: RunId) {
        self.state().quits[run].when_idle = true;
    }

    fn elsewhere(&self, steps: impl FnOnce() + Send) {
        self.state().is_elsewhere = true;
        steps();
        self.state().is_elsewhere = false;
    }

    fn is_on_loop_thread(&self) -> bool {
        !self.state().is_elsewhere
    }

    fn advance(&self, duration: Duration) {
        self.state().now += duration.as_nanos() as i128;
    }

    fn run(world: &Arc<World<Self>>, run: &Run, before: impl FnOnce()) -> bool {
        let model = &world.scheduler;
        let id = model.state().quits.len();
        model.state().quits.push(Quit { cut: None, when_idle: run.until_idle });
        before();
        if !model.state().may_run() {
            return false;
        }
        let is_outermost = model.state().tasks_on_stack == 0;
        model.state().move_due_tasks_to_the_back();
        loop {
            let panic = model.state().first_panic.take_if(|_| is_outermost);
            if let Some(task) = panic {
                panic_as(task);
            }
            let Quit { cut, when_idle } = model.state().quits[id];
            if (is_outermost || run.allows_tasks) && model.run_one(cut.unwrap_or(Place::MAX)) {
                continue;
            }
            if cut.is_some() || when_idle {
                return true;
            }
            world.sleep();
            model.state().move_due_tasks_to_the_back();
        }
    }

    fn modal(&self, allows_tasks: bool) {
        while allows_tasks && self.state().may_run() && self.run_one(Place::MAX) {}
    }
}
