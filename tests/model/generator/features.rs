//! The steps that use what is built on top of plain tasks.
//!
//! Where one call may drop several things, their order is unspecified, and so is where a panic
//! goes. So keyed messages, replies, the members of a group and the tasks of a sequence that may be
//! closed have quiet destructors.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use message_loop::Priority;

use super::{Generator, bare};
use crate::program::{
    BoundStep, Callback, ChannelStep, Filter, FutureStep, HandlerStep, IdleStep, Name, Options,
    Panics, Post, Reply, SequenceStep, Step, Suspension, Task, TimerStep, When,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Feature {
    Reply,
    Group,
    Flush,
    Handler,
    Channel,
    Bound,
    Timer,
    Future,
    Idle,
    Sequence,
}

impl Feature {
    /// From none to all of them. One that is listed more often is used more often.
    pub fn choose(rng: &mut Rng, is_large: bool) -> Vec<Self> {
        use Feature::*;
        let all = [
            Flush, Reply, Group, Handler, Handler, Channel, Bound, Timer, Future, Idle, Sequence,
            Sequence,
        ];
        // Each task that begins during a flush lists all the others, which is too slow for a flood.
        let allowed = &all[usize::from(is_large)..];
        let count = [0, 1, 1, 2, 2, 3, 3, 4, 6, 20][rng.usize(..10)];
        (0..count).map(|_| *rng.choice(allowed).unwrap()).collect()
    }
}

impl Generator<'_> {
    /// Fills the variables, so that the steps that follow find something in them.
    pub(super) fn first_objects(&mut self) -> Vec<Step> {
        let mut steps = Vec::new();
        for (index, feature) in self.features.clone().into_iter().enumerate() {
            if !self.features[..index].contains(&feature) {
                for name in 0..self.names {
                    let shares = 2 * self.names * self.features.len();
                    steps.extend(self.with_share(shares, |g| g.make(feature, name, 0)));
                }
            }
        }
        steps
    }

    pub(super) fn feature_step(&mut self, depth: usize) -> Option<Step> {
        let feature = *self.rng.choice(&self.features)?;
        if !self.chance(self.feature_rate) {
            return None;
        }
        let name = self.name();
        let may_add_task = self.may_add_task(depth);
        let makes_often = matches!(feature, Feature::Future | Feature::Idle);
        if may_add_task && self.chance(if makes_often { 30 } else { 10 }) {
            return self.make(feature, name, depth);
        }
        let adds_task = may_add_task && self.chance(80);
        Some(match feature {
            Feature::Reply if adds_task => Step::Post(self.post(depth, true, None)),
            Feature::Reply => Step::Cancel(self.some_id()),
            Feature::Group if adds_task => {
                let has_reply = self.chance(40);
                Step::Post(self.post(depth, has_reply, Some(name)))
            }
            Feature::Group => self.chance(60).then_some(Step::DropGroup(name))?,
            Feature::Flush => self.chance(30).then_some(Step::Flush)?,
            Feature::Handler if adds_task => Step::Handler(name, self.message(depth)),
            Feature::Handler => Step::Handler(name, self.handler_step()),
            Feature::Channel if adds_task => {
                Step::Channel(name, ChannelStep::Send(self.task(depth).into()))
            }
            Feature::Channel if self.rng.bool() => {
                Step::Channel(name, ChannelStep::CloneTo(self.name()))
            }
            Feature::Channel => {
                self.chance(40).then_some(Step::Channel(name, ChannelStep::Drop))?
            }
            Feature::Bound if adds_task => {
                Step::Bound(name, BoundStep::Call(self.task(depth).into()))
            }
            Feature::Bound => self.chance(30).then_some(Step::Bound(name, BoundStep::Drop))?,
            Feature::Sequence if adds_task && self.rng.bool() => {
                let task = self.task(depth);
                Step::Post(bare(self.with_destination(task)))
            }
            Feature::Sequence => Step::Sequence(name, self.sequence_step()),
            Feature::Timer => Step::Timer(name, self.timer_step()),
            Feature::Future => Step::Future(name, self.future_step()),
            Feature::Idle if self.rng.bool() => Step::Idle(name, IdleStep::Detach),
            Feature::Idle => self.chance(30).then_some(Step::Idle(name, IdleStep::Drop))?,
        })
    }

    fn name(&mut self) -> Name {
        self.rng.usize(..self.names)
    }

    fn make(&mut self, feature: Feature, name: Name, depth: usize) -> Option<Step> {
        Some(match feature {
            Feature::Reply | Feature::Group | Feature::Flush | Feature::Sequence => return None,
            Feature::Handler => {
                Step::Handler(name, HandlerStep::Make(self.callback(depth, 0, true)))
            }
            Feature::Channel => {
                let capacity = [1, 2, 3, 5, 64, 1000][self.rng.usize(..6)];
                let callback = self.callback(depth, 0, true);
                Step::Channel(name, ChannelStep::Make { callback, capacity })
            }
            Feature::Bound => {
                let (build, value) = (self.task(depth).into(), self.callback(depth, 0, true));
                Step::Bound(name, BoundStep::Make { build, value })
            }
            Feature::Timer => {
                let calls = self.rng.usize(..4);
                Step::Timer(name, TimerStep::Make(self.callback(depth, calls, false)))
            }
            Feature::Future => {
                let count = self.rng.usize(..5);
                let suspensions = (0..count).map(|_| self.suspension()).collect();
                let Callback { capture, calls } =
                    Arc::into_inner(self.callback(depth, count + 1, true)).unwrap();
                let capture = self.with_destination(Arc::into_inner(capture).unwrap());
                let callback = Callback { capture: capture.into(), calls }.into();
                Step::Future(name, FutureStep::Spawn(callback, suspensions))
            }
            Feature::Idle => {
                let calls = self.rng.usize(..4);
                let breaks_at_call = if self.chance(30) { self.rng.usize(1..4) } else { 1000 };
                let callback = self.callback(depth, calls, false);
                Step::Idle(name, IdleStep::Make { callback, breaks_at_call })
            }
        })
    }

    /// Its destructor may panic only if it is always the loop that drops it.
    fn callback(&mut self, depth: usize, calls: usize, is_dropped_by_loop: bool) -> Arc<Callback> {
        let capture = self.empty_task();
        let mut capture = self.with_destructor(capture, depth);
        capture.panics = capture.panics.filter(|_| is_dropped_by_loop);
        let calls = (0..calls).map_while(|_| self.may_add_task(depth).then(|| self.task(depth)));
        Arc::new(Callback { calls: calls.map(Arc::new).collect(), capture: capture.into() })
    }

    fn post(&mut self, depth: usize, has_reply: bool, group: Option<Name>) -> Post {
        let task = self.quiet_task(depth);
        let reply = has_reply.then(|| Reply {
            task: self.quiet_task(depth).into(),
            from_worker: self.chance(self.rates.elsewhere * 2),
        });
        let stays = reply.as_ref().is_none_or(|reply| !reply.from_worker);
        Post { task: if stays { self.with_destination(task) } else { task }.into(), reply, group }
    }

    /// Gives a post or a future the options that only those have.
    pub(super) fn with_destination(&mut self, mut task: Task) -> Task {
        task.options.is_skipped_by_stop = self.chance(self.rates.skipped);
        if self.features.contains(&Feature::Sequence) && self.chance(self.rates.in_sequence) {
            task.options.sequence = Some(self.name());
            if self.rates.close > 0 {
                task.posts_when_dropped = None;
                task.panics.take_if(|panics| *panics == Panics::InDestructor);
            }
        }
        task
    }

    fn sequence_step(&mut self) -> SequenceStep {
        let guard = usize::from(self.chance(20));
        match self.rng.usize(..16) {
            _ if self.chance(self.rates.close) => SequenceStep::Close,
            0..2 => SequenceStep::Pause(guard),
            2..6 => SequenceStep::Resume(guard),
            6..8 => SequenceStep::Raise(guard),
            8..11 => SequenceStep::Lift(guard),
            11..13 => SequenceStep::SetPriority(Priority::Normal),
            _ if self.rng.bool() => SequenceStep::SetPriority(Priority::High),
            _ => SequenceStep::SetPriority(Priority::Idle),
        }
    }

    fn key(&mut self) -> u64 {
        self.name() as u64 / 2
    }

    fn message(&mut self, depth: usize) -> HandlerStep {
        let key = self.chance(self.rates.keyed).then(|| self.key());
        let task = if key.is_some() { self.quiet_task(depth) } else { self.task(depth) };
        let (options, when) = match task.when {
            // A place is remembered only among immediate messages with the same options.
            _ if key.is_some() && self.chance(60) => (Options::default(), When::Now),
            _ if self.chance(self.rates.front) => (task.options, When::AtFront),
            When::Ahead(delay) => (task.options, When::Delay(delay)),
            when => (task.options, when),
        };
        HandlerStep::Send(Task { options, when, ..task }.into(), key)
    }

    fn handler_step(&mut self) -> HandlerStep {
        let filter = Filter { id: self.some_id(), modulus: self.rng.usize(1..6) };
        match self.rng.usize(..12) {
            0..2 => HandlerStep::Contains(filter),
            2..5 => HandlerStep::Remove(filter),
            5..7 => HandlerStep::ContainsKey(self.key()),
            7..9 => HandlerStep::RemoveKey(self.key()),
            9..11 => HandlerStep::CloneTo(self.name()),
            _ => HandlerStep::Drop,
        }
    }

    fn timer_step(&mut self) -> TimerStep {
        match self.rng.usize(..20) {
            0..8 => TimerStep::Start(self.delay()),
            8..12 => TimerStep::StartRepeating(self.duration()),
            12..14 => TimerStep::Stop,
            14..17 => TimerStep::AskIfRunning,
            17..19 => TimerStep::Detach,
            _ => TimerStep::Drop,
        }
    }

    fn future_step(&mut self) -> FutureStep {
        match self.rng.usize(..10) {
            0..7 => FutureStep::Wake,
            7..9 => FutureStep::AskForResult,
            _ => FutureStep::Cancel,
        }
    }

    fn suspension(&mut self) -> Suspension {
        match self.rng.usize(..7) {
            0..2 => Suspension::Yield,
            2..4 => Suspension::UntilWoken,
            4..6 => Suspension::Sleep(self.delay()),
            _ => Suspension::SleepUnlessWoken(self.delay()),
        }
    }

    /// For a timer or a sleep.
    fn delay(&mut self) -> Duration {
        if self.chance(self.rates.zero_delay) { Duration::ZERO } else { self.duration() }
    }
}
