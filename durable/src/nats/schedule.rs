//! Which queues a member asks next.
//!
//! A standing request on every queue would take more messages than the member has room for, and
//! keep them from the others. So it looks first, which takes nothing, and less and less often at a
//! queue that stays quiet.
//!
//! It also seldom fetches from a queue whose message is out. Such a fetch usually expires, and
//! server 2.9.10 repeats a message that falls due at just that moment.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::time::Duration;

use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// How long a fetch waits in vain, when the message turns out to be another member's.
const SHORT_FETCH: Duration = Duration::from_millis(25);
/// How long a fetch waits for the server to agree that this member's own retry is due.
const RETRY_FETCH: Duration = Duration::from_millis(250);

/// What a look at a queue found.
#[derive(Clone, Copy)]
pub(super) enum Sight {
    Nothing,
    Available,
    /// Delivered and not acknowledged. The server does not say whether it is due again.
    Out,
}

struct Queue {
    /// When to look. It is `None` while the queue is in line, being asked, or held by this member.
    look_at: Option<Instant>,
    pause: Duration,
    /// When a fetch is next worth trying although the message is out.
    probe_at: Instant,
    /// When the back-off that this member set ends. Another process may end it sooner.
    retry_at: Option<Instant>,
}

pub(super) struct Schedule {
    queues: Vec<Queue>,
    quiet: BTreeSet<(Instant, u32)>,
    /// The queues to fetch from, and how long each fetch may wait.
    line: VecDeque<(u32, Duration)>,
    /// The queues whose messages must run alone. They go before the line, one at a time.
    suspects: VecDeque<u32>,
    lease: Duration,
}

impl Schedule {
    pub fn new(queues: u32, lease: Duration) -> Self {
        let now = Instant::now();
        let queue =
            |_| Queue { look_at: Some(now), pause: FIRST_PAUSE, probe_at: now, retry_at: None };
        Self {
            queues: (0..queues).map(queue).collect(),
            quiet: (0..queues).map(|queue| (now, queue)).collect(),
            line: VecDeque::new(),
            suspects: VecDeque::new(),
            lease,
        }
    }

    fn look_at(&mut self, queue: u32, when: Option<Instant>) {
        if let Some(before) = mem::replace(&mut self.queues[queue as usize].look_at, when) {
            self.quiet.remove(&(before, queue));
        }
        self.quiet.extend(when.map(|when| (when, queue)));
    }

    fn is_idle(&self) -> bool {
        self.line.is_empty() && !self.has_suspect()
    }

    pub fn has_suspect(&self) -> bool {
        !self.suspects.is_empty()
    }

    /// When there is next something to do. It is `None` while the member holds every queue.
    pub fn next(&self) -> Option<Instant> {
        let quiet = self.quiet.first().map(|&(at, _)| at);
        if self.is_idle() { quiet } else { Some(Instant::now()) }
    }

    /// Whether every queue that was due by then has since been asked.
    pub fn is_past(&self, instant: Instant) -> bool {
        self.is_idle() && self.quiet.first().is_none_or(|&(at, _)| at > instant)
    }

    /// Takes queues to look at. Each must be given back through `saw`.
    pub fn take_due(&mut self, max: usize) -> Vec<u32> {
        let due = self.quiet.range(..=(Instant::now(), u32::MAX)).take(max);
        let due: Vec<_> = due.map(|&(_, queue)| queue).collect();
        due.iter().for_each(|&queue| self.look_at(queue, None));
        due
    }

    /// Takes queues to fetch from. Each must be given back through `saw`, `finished`, `retry` or
    /// `suspect`.
    pub fn take_line(&mut self, max: usize) -> Vec<(u32, Duration)> {
        match self.suspects.pop_front() {
            Some(queue) => vec![(queue, RETRY_FETCH)],
            None => self.line.drain(..max.min(self.line.len())).collect(),
        }
    }

    pub fn saw(&mut self, queue: u32, sight: Sight) {
        // However many queues there are, an idle member asks at most a thousand times a second.
        let longest = LONGEST_PAUSE.max(FIRST_PAUSE * self.queues.len() as u32);
        let (now, state) = (Instant::now(), &mut self.queues[queue as usize]);
        let pause = state.pause;
        state.pause = longest.min(pause * 2);
        let is_retry = state.retry_at.take_if(|at| *at <= now).is_some();
        let is_probe =
            state.probe_at <= now && state.retry_at.is_none_or(|at| at > now + RETRY_FETCH);
        match sight {
            // The pause grows with each fruitless try, so a slow server is given longer.
            Sight::Available => {
                self.line.push_back((queue, SHORT_FETCH.max(pause.min(RETRY_FETCH))))
            }
            Sight::Out if is_retry || is_probe => {
                state.probe_at = now + self.lease / 2;
                self.line.push_back((queue, if is_retry { RETRY_FETCH } else { SHORT_FETCH }));
            }
            Sight::Out | Sight::Nothing => {
                let next = state.retry_at.map_or(now + pause, |at| at.min(now + pause));
                self.look_at(queue, Some(next));
            }
        }
    }

    /// Gives back a queue whose message is finished.
    pub fn finished(&mut self, queue: u32, successor: Sight) {
        let state = &mut self.queues[queue as usize];
        (state.pause, state.retry_at) = (FIRST_PAUSE, None);
        state.probe_at = Instant::now() + self.lease / 2;
        self.saw(queue, successor);
    }

    /// Gives back a queue whose message is due again after a delay.
    pub fn retry(&mut self, queue: u32, delay: Duration) {
        let (now, state) = (Instant::now(), &mut self.queues[queue as usize]);
        (state.pause, state.retry_at) = (FIRST_PAUSE, Some(now + delay));
        state.probe_at = now + self.lease / 2;
        self.look_at(queue, Some(now + delay.min(LONGEST_PAUSE)));
    }

    /// Gives back a queue whose message is due, and must run alone.
    pub fn suspect(&mut self, queue: u32) {
        self.suspects.push_back(queue);
    }

    /// Notes that a queue's back-off was ended early.
    pub fn wake(&mut self, queue: u32) {
        if self.queues[queue as usize].look_at.is_some() {
            self.retry(queue, Duration::ZERO);
        }
    }

    /// Notes that a message is on its way to a queue.
    pub fn hint(&mut self, queue: u32) {
        if let Some(Queue { look_at: Some(at), pause, .. }) = self.queues.get_mut(queue as usize) {
            *pause = FIRST_PAUSE;
            let sooner = Instant::now().min(*at);
            self.look_at(queue, Some(sooner));
        }
    }

    /// Makes every quiet queue due by this instant.
    pub fn sweep(&mut self, instant: Instant) {
        for (_, queue) in self.quiet.split_off(&(instant, 0)) {
            self.look_at(queue, Some(instant));
        }
    }
}
