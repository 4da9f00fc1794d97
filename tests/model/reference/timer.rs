//! `Timer`.

use std::rc::Rc;
use std::time::Duration;

use super::queue::{Time, Work};
use super::{Model, State};
use crate::program::{Options, TaskId};
use crate::scheduler::Timer;
use crate::world::{Callback, Lent};

pub struct TimerState {
    options: Options,
    /// `None` while it is stopped.
    deadline: Option<Time>,
    period: Option<Time>,
    guard: Guard,
}

/// What has become of the `Timer` that the program was given.
#[derive(PartialEq)]
enum Guard {
    Held,
    Detached,
    Dropped,
}

struct Handle {
    model: Model,
    id: TaskId,
    is_guard: bool,
}

pub fn new(model: &Model, callback: Callback) -> Rc<dyn Timer> {
    let options = callback.task().options;
    let id = model.register(callback);
    let timer = TimerState { options, deadline: None, period: None, guard: Guard::Held };
    model.state().timers.insert(id, timer);
    Rc::new(Handle { model: model.clone(), id, is_guard: true })
}

pub fn tick(model: &Model, id: TaskId) {
    let lent = Handle { model: model.clone(), id, is_guard: false };
    lent.change(|timer, _| timer.deadline = timer.deadline.filter(|_| timer.period.is_some()));
    model.with_callback(id, |callback| callback.call(Lent::Timer(&lent)));
    lent.change(|timer, now| {
        // A repeating timer keeps its phase, and skips the ticks that it has missed.
        if let (Some(deadline), Some(period)) = (&mut timer.deadline, timer.period)
            && *deadline <= now
        {
            *deadline += ((now - *deadline) / period + 1) * period;
        }
    });
    lent.rearm();
    lent.release_if_done();
}

impl Handle {
    fn change(&self, change: impl FnOnce(&mut TimerState, Time)) {
        let State { timers, queue, .. } = &mut *self.model.state();
        change(timers.get_mut(&self.id).unwrap(), queue.now);
    }

    /// Takes back the tick that waits, and arms the next unless the callback is being called.
    fn rearm(&self) {
        let State { timers, queue, callbacks, .. } = &mut *self.model.state();
        let timer = &timers[&self.id];
        queue.remove(|entry| entry.target == Some(self.id));
        if let Some(deadline) = timer.deadline
            && timer.guard != Guard::Dropped
            && callbacks.contains_key(&self.id)
        {
            queue.arm(Work::Tick, Some(self.id), timer.options, deadline);
        }
    }

    fn release_if_done(&self) {
        let is_done = match &self.model.state().timers[&self.id] {
            TimerState { guard: Guard::Held, .. } => false,
            TimerState { guard: Guard::Detached, deadline, .. } => deadline.is_none(),
            TimerState { guard: Guard::Dropped, .. } => true,
        };
        if is_done {
            self.model.drop_callback(self.id);
        }
    }

    fn restart(&self, delay: Option<Duration>, repeats: bool) {
        let delay = delay.map(|delay| delay.as_nanos() as Time);
        self.change(|timer, now| {
            timer.deadline = delay.map(|delay| now + delay);
            timer.period = delay.filter(|_| repeats);
        });
        self.rearm();
    }
}

impl Timer for Handle {
    fn start(&self, delay: Duration) {
        self.restart(Some(delay), false);
    }

    fn start_repeating(&self, period: Duration) {
        self.restart(Some(period), true);
    }

    fn stop(&self) {
        self.restart(None, false);
    }

    /// "Whether it will fire again", which one that is dropped will not, whatever its callback does.
    fn is_running(&self) -> bool {
        let state = self.model.state();
        let timer = &state.timers[&self.id];
        timer.deadline.is_some() && timer.guard != Guard::Dropped && !state.queue.is_closed
    }

    fn detach(self: Rc<Self>) {
        let mut this = Rc::into_inner(self).unwrap();
        this.is_guard = false;
        this.change(|timer, _| timer.guard = Guard::Detached);
        this.release_if_done();
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.is_guard {
            self.change(|timer, _| timer.guard = Guard::Dropped);
            self.stop();
            self.release_if_done();
        }
    }
}
