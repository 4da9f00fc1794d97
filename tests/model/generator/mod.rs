//! Makes random programs whose outcome the contract fixes.
//!
//! Programs stay clear of what the contract leaves open. A busy loop may look at the clock or poll
//! its pump late, so deadlines pass only just before a run starts or while it sleeps, and the pump
//! has events only when no task is ready. Teardown may drop tasks in any order, so destructors only post.

mod features;

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use message_loop::Priority;

use self::features::Feature;
use crate::program::{Ending, Host, Options, Panics, Post, Program, Run, Step, Task, TaskId, When};

const MAX_DEPTH: usize = 6;
const BARRIERS: usize = 3;

pub fn generate(rng: &mut Rng) -> Program {
    let ending = [Ending::Stop, Ending::StopNow].get(rng.usize(..10)).copied();
    let ending = ending.unwrap_or(Ending::Drop);
    let host = (ending == Ending::Drop && rng.usize(..5) == 0).then(|| Host {
        uses_host_loop: rng.bool(),
        budget: if rng.bool() { Duration::ZERO } else { Duration::from_secs(1) },
    });
    let is_large = rng.usize(..500) == 0;
    let has_driver = host.is_none_or(|host| !host.uses_host_loop);
    let has_zero_delays = rng.usize(..8) == 0;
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
        native: if has_driver { rate(30) } else { 0 },
        keyed: rate(100),
        front: rate(30),
        in_sequence: rate(90).max(20),
        close: rate(10).saturating_sub(3),
        skipped: rate(30),
        zero_delay: if has_zero_delays { rate(30) } else { 0 },
    };
    let mut generator = Generator {
        rates,
        features: Feature::choose(rng, is_large),
        feature_rate: rng.u32(20..90),
        names: rng.usize(1..=3),
        time_bits: rng.u32(2..52),
        tasks_left: if is_large { rng.usize(2000..8000) } else { rng.usize(2..150) },
        next_id: 0,
        rng,
    };
    let is_nested = ending != Ending::Drop;
    let mut steps = generator.first_objects();
    for rounds_left in (1..=generator.rng.usize(1..6)).rev() {
        if is_large {
            steps.extend(generator.flood());
        }
        generator.with_share(rounds_left, |generator| {
            steps.extend(generator.steps(0, 12));
            steps.push(generator.run(0, is_nested));
        });
    }
    steps.extend(generator.steps(0, 8));
    Program { ending, host, steps: steps.into() }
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
    native: u32,
    keyed: u32,
    front: u32,
    in_sequence: u32,
    close: u32,
    skipped: u32,
    /// Of timers and sleeps. It is unspecified where in the order those go, so few programs have any.
    zero_delay: u32,
}

struct Generator<'a> {
    rng: &'a mut Rng,
    rates: Rates,
    features: Vec<Feature>,
    feature_rate: u32,
    /// How many variables of each kind, and how many keys, the features use.
    names: usize,
    /// Delays are below two to this power, in nanoseconds.
    time_bits: u32,
    tasks_left: usize,
    next_id: TaskId,
}

impl Generator<'_> {
    fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(..100) < percent
    }

    fn may_add_task(&self, depth: usize) -> bool {
        self.tasks_left > 0 && depth < MAX_DEPTH
    }

    /// Lets `make` use one of so many shares of the tasks. Otherwise the first subtree would
    /// often use them all.
    fn with_share<T>(&mut self, shares: usize, make: impl FnOnce(&mut Self) -> T) -> T {
        let kept = self.tasks_left - self.tasks_left.div_ceil(shares);
        self.tasks_left -= kept;
        let made = make(self);
        self.tasks_left += kept;
        made
    }

    fn steps(&mut self, depth: usize, most: usize) -> Vec<Step> {
        let count = self.rng.usize(..=most);
        (1..=count).rev().map(|left| self.with_share(left / 2 + 1, |g| g.step(depth))).collect()
    }

    fn step(&mut self, depth: usize) -> Step {
        if depth == 0 || !self.chance(self.rates.nest) {
            self.step_on_either_thread(depth)
        } else if self.may_add_task(depth) && self.chance(self.rates.native / 2) {
            Step::Native(self.task(depth).into())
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
        } else if let Some(step) = self.feature_step(depth) {
            step
        } else if !self.may_add_task(depth) || self.chance(15) {
            let id = self.some_id();
            if self.chance(70) { Step::Cancel(id) } else { Step::AskIfPending(id) }
        } else {
            let task = self.task(depth);
            Step::Post(bare(self.with_destination(task)))
        }
    }

    /// Often a recent one, which is likely to be pending.
    fn some_id(&mut self) -> TaskId {
        let first = if self.rng.bool() { self.next_id.saturating_sub(8) } else { 0 };
        self.rng.usize(first..self.next_id + 3)
    }

    /// Enough tasks, and often enough cancels, to fill buffers and to set off sweeps.
    fn flood(&mut self) -> Vec<Step> {
        let (first, count) = (self.next_id, self.rng.usize(..=self.tasks_left));
        let cancels = self.rng.usize(..4);
        let mut steps = Vec::new();
        for _ in 0..count {
            let depth = if self.chance(3) { 0 } else { MAX_DEPTH - 1 };
            let step = self.feature_step(depth);
            steps.push(step.unwrap_or_else(|| Step::Post(bare(self.task(depth)))));
            steps.extend((0..cancels).map(|_| Step::Cancel(self.rng.usize(first..=self.next_id))));
        }
        if self.rng.bool() { vec![Step::Elsewhere(steps)] } else { steps }
    }

    fn run(&mut self, depth: usize, is_nested: bool) -> Step {
        let allows_tasks = self.chance(80);
        let runs_tasks = allows_tasks || !is_nested;
        let mut before = Vec::new();
        if !runs_tasks || self.chance(40) {
            before.extend((0..self.rng.usize(..3)).map(|_| self.step_on_either_thread(depth)));
        } else {
            before.push(Step::Advance(self.duration()));
            while self.tasks_left > 0 && self.chance(self.rates.timer / 3) {
                let when = When::Overdue(self.duration() - Duration::from_nanos(1));
                before.push(Step::Post(bare(Task { when, ..self.task(depth) })));
            }
        }
        let until_idle = self.chance(40);
        let while_asleep = (0..self.rng.usize(..6)).map_while(|_| {
            if until_idle {
                // It is unspecified whether a ready event or an idle handler comes first.
                let has_event = self.may_add_task(depth)
                    && !self.features.contains(&Feature::Idle)
                    && self.chance(self.rates.native * 2);
                return has_event.then(|| Step::Native(self.task(depth).into()));
            }
            Some(if runs_tasks && self.chance(40) {
                Step::Advance(self.duration())
            } else if self.may_add_task(depth) && self.chance(self.rates.native * 2) {
                Step::Native(self.task(depth).into())
            } else {
                self.with_share(2, |generator| generator.step_on_either_thread(depth))
            })
        });
        let while_asleep = while_asleep.collect();
        Step::Run(Run { is_nested, allows_tasks, until_idle, before, while_asleep })
    }

    fn task(&mut self, depth: usize) -> Task {
        let task = self.quiet_task(depth);
        self.with_destructor(task, depth)
    }

    fn with_destructor(&mut self, mut task: Task, depth: usize) -> Task {
        if self.chance(self.rates.destructor) {
            task.posts_when_dropped = Some(bare(Task { panics: None, ..self.quiet_task(depth) }));
        }
        if self.chance(self.rates.panic / 2) {
            task.panics = Some(Panics::InDestructor);
        }
        task
    }

    /// A task whose destructor neither posts nor panics.
    fn quiet_task(&mut self, depth: usize) -> Task {
        let task = self.empty_task();
        let most_steps = match depth {
            0 => 4,
            _ if depth + 1 < MAX_DEPTH => 3,
            _ => 0,
        };
        let panics = self.chance(self.rates.panic / 2).then_some(Panics::InBody);
        Task { body: self.steps(depth + 1, most_steps), panics, ..task }
    }

    fn empty_task(&mut self) -> Task {
        let id = self.next_id;
        self.next_id += 1;
        self.tasks_left = self.tasks_left.saturating_sub(1);
        let options = Options {
            priority: match self.chance(self.rates.priority) {
                true if self.rng.bool() => Priority::High,
                true => Priority::Idle,
                false => Priority::Normal,
            },
            non_nestable: self.chance(self.rates.non_nestable),
            passes_barriers: self.chance(self.rates.passes),
            ..Options::default()
        };
        Task {
            id,
            options,
            when: if self.chance(self.rates.timer) { self.later() } else { When::Now },
            cancelable: self.chance(self.rates.cancelable),
            local: self.chance(self.rates.local),
            body: Vec::new(),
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

/// A post with no reply and no group.
fn bare(task: Task) -> Post {
    Post { task: Arc::new(task), reply: None, group: None }
}
