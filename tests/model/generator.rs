//! Makes random programs whose outcome the contract fixes.
//!
//! The contract leaves two things open, and programs stay clear of both. A busy loop may look at
//! the clock late, so deadlines pass only just before a run starts or while it sleeps. Teardown
//! may drop tasks in any order, so destructors only post.

use std::time::Duration;

use fastrand::Rng;
use message_loop::Priority;

use crate::program::{Ending, Panics, Program, Run, Step, Task, TaskId, When};

const MAX_DEPTH: usize = 6;
const BARRIERS: usize = 3;

pub fn generate(rng: &mut Rng) -> Program {
    let ending = [Ending::Stop, Ending::StopNow].get(rng.usize(..10)).copied();
    let ending = ending.unwrap_or(Ending::Drop);
    let is_large = rng.usize(..500) == 0;
    // Each program leaves some features out, so that the others meet more often.
    let mut rate = |most| if rng.usize(..3) == 0 { 0 } else { rng.u32(1..=most) };
    let rates = Rates {
        priority: rate(70),
        timer: rate(70).max(if is_large { 50 } else { 0 }),
        non_nestable: rate(50),
        passes: rate(40),
        cancelable: rate(90),
        local: rate(100),
        destructor: rate(20),
        panic: rate(10),
        barrier: rate(30),
        quit: rate(10),
        nest: rate(30),
        elsewhere: rate(30).saturating_sub(10),
    };
    let mut generator = Generator {
        rates,
        time_bits: rng.u32(2..52),
        tasks_left: if is_large { rng.usize(2000..8000) } else { rng.usize(2..100) },
        next_id: 0,
        rng,
    };
    let nested = ending != Ending::Drop;
    let mut steps = Vec::new();
    for _ in 0..generator.rng.usize(1..8) {
        if is_large {
            steps.extend(generator.flood());
        }
        steps.extend(generator.steps(0, 8));
        steps.push(generator.run(0, nested));
    }
    steps.extend(generator.steps(0, 8));
    Program { ending, steps: steps.into() }
}

/// In percent.
struct Rates {
    priority: u32,
    timer: u32,
    non_nestable: u32,
    passes: u32,
    cancelable: u32,
    local: u32,
    destructor: u32,
    panic: u32,
    barrier: u32,
    quit: u32,
    nest: u32,
    elsewhere: u32,
}

struct Generator<'a> {
    rng: &'a mut Rng,
    rates: Rates,
    /// Delays are below two to this power, in nanoseconds.
    time_bits: u32,
    tasks_left: usize,
    next_id: TaskId,
}

impl Generator<'_> {
    fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(..100) < percent
    }

    fn steps(&mut self, depth: usize, most: usize) -> Vec<Step> {
        (0..self.rng.usize(..=most)).map(|_| self.step(depth)).collect()
    }

    fn step(&mut self, depth: usize) -> Step {
        if depth == 0 || !self.chance(self.rates.nest) {
            self.step_on_either_thread(depth)
        } else if self.chance(20) {
            Step::Modal { allows_tasks: self.chance(75) }
        } else {
            self.run(depth, true)
        }
    }

    fn step_on_either_thread(&mut self, depth: usize) -> Step {
        if self.chance(self.rates.elsewhere) {
            Step::Elsewhere((0..self.rng.usize(1..5)).map(|_| self.plain_step(depth)).collect())
        } else {
            self.plain_step(depth)
        }
    }

    fn plain_step(&mut self, depth: usize) -> Step {
        if self.chance(self.rates.barrier) {
            let name = self.rng.usize(..BARRIERS);
            if self.chance(40) { Step::Raise(name) } else { Step::Lift(name) }
        } else if self.chance(self.rates.quit) {
            let level = self.rng.usize(..3);
            if self.chance(75) { Step::Quit(level) } else { Step::QuitWhenIdle(level) }
        } else if self.tasks_left == 0 || depth >= MAX_DEPTH || self.chance(15) {
            let id = self.rng.usize(..self.next_id + 3);
            if self.chance(70) { Step::Cancel(id) } else { Step::AskIfPending(id) }
        } else {
            Step::Post(self.task(depth, if depth == 0 { 4 } else { 2 }).into())
        }
    }

    /// Enough tasks, and often enough cancels, to fill buffers and to set off sweeps.
    fn flood(&mut self) -> Vec<Step> {
        let (first, count) = (self.next_id, self.rng.usize(..=self.tasks_left));
        let cancels = self.rng.usize(..4);
        let mut steps = Vec::new();
        for _ in 0..count {
            let most_steps = if self.chance(3) { 3 } else { 0 };
            steps.push(Step::Post(self.task(0, most_steps).into()));
            steps.extend((0..cancels).map(|_| Step::Cancel(self.rng.usize(first..self.next_id))));
        }
        if self.rng.bool() { vec![Step::Elsewhere(steps)] } else { steps }
    }

    fn run(&mut self, depth: usize, nested: bool) -> Step {
        let allows_tasks = self.chance(80);
        let runs_tasks = allows_tasks || !nested;
        let mut before = Vec::new();
        if !runs_tasks || self.chance(40) {
            before.extend((0..self.rng.usize(..3)).map(|_| self.step_on_either_thread(depth)));
        } else {
            before.push(Step::Advance(self.duration()));
            while self.tasks_left > 0 && self.chance(self.rates.timer / 3) {
                let when = When::Overdue(self.duration() - Duration::from_nanos(1));
                before.push(Step::Post(Task { when, ..self.task(depth, 3) }.into()));
            }
        }
        let while_asleep = (0..self.rng.usize(..6)).map(|_| match runs_tasks && self.chance(40) {
            true => Step::Advance(self.duration()),
            false => self.step_on_either_thread(depth),
        });
        let while_asleep = while_asleep.collect();
        Step::Run(Run { allows_tasks, until_idle: self.chance(40), before, while_asleep })
    }

    fn task(&mut self, depth: usize, most_steps: usize) -> Task {
        let mut task = self.quiet_task(depth, most_steps);
        if self.chance(self.rates.destructor) {
            task.posts_when_dropped = Some(self.quiet_task(depth, most_steps).into());
        }
        if self.chance(self.rates.panic) {
            task.panics = self.rng.choice([Panics::InBody, Panics::InDestructor]);
        }
        task
    }

    /// A task that neither panics nor has a destructor that posts.
    fn quiet_task(&mut self, depth: usize, most_steps: usize) -> Task {
        let id = self.next_id;
        self.next_id += 1;
        self.tasks_left = self.tasks_left.saturating_sub(1);
        Task {
            id,
            priority: match self.chance(self.rates.priority) {
                true if self.rng.bool() => Priority::High,
                true => Priority::Idle,
                false => Priority::Normal,
            },
            when: if self.chance(self.rates.timer) { self.later() } else { When::Now },
            non_nestable: self.chance(self.rates.non_nestable),
            passes_barriers: self.chance(self.rates.passes),
            cancelable: self.chance(self.rates.cancelable),
            local: self.chance(self.rates.local),
            body: self.steps(depth + 1, most_steps),
            posts_when_dropped: None,
            panics: None,
        }
    }

    fn later(&mut self) -> When {
        match self.rng.usize(..20) {
            0 => When::Delay(Duration::ZERO),
            1 => When::Delay(Duration::MAX),
            2..8 => When::Ahead(self.duration()),
            _ => When::Delay(self.duration()),
        }
    }

    /// Never zero. Round values make equal deadlines, and the rest spread over every scale.
    fn duration(&mut self) -> Duration {
        Duration::from_nanos(match self.rng.usize(..3) {
            0 => self.rng.u64(1..=4) << (self.time_bits - 2),
            1 => self.rng.u64(1..1 << self.time_bits),
            _ => {
                let bits = self.rng.u32(1..=self.time_bits);
                self.rng.u64(1..1 << bits)
            }
        })
    }
}
