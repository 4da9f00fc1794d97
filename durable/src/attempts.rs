//! What becomes of a message before and after each attempt. The engines store a [`History`] and
//! carry out these decisions, and make none of their own.

use std::time::Duration;

use crate::options::GroupOptions;

/// By default, a message is given up once its back-offs add up to this. Adding them up needs no
/// clock, so neither a wrong date nor a week with the power off can cut it short.
const RETRY_PERIOD: Duration = Duration::from_secs(7 * 24 * 3600);
/// By default, a message is given up after this many panics or crashes in a row.
const MAX_CRASHES: u32 = 5;
const CRASH_REASON: &str = "its lease ran out, so its consumer died or was cut off";

/// What a group remembers about a message that it has not finished.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct History {
    /// The attempts that have begun.
    pub attempts: u32,
    /// The back-offs that have begun, less those that `retry_now` cut short.
    pub back_offs: u32,
    /// The panics and crashes in a row that the message was to blame for.
    pub crashes: u32,
    /// It was in flight when its consumer died, so it runs alone until an attempt ends normally.
    pub is_suspect: bool,
}

/// How an attempt begins.
pub(crate) enum Start {
    /// Store this history and hold the message, then hand it over.
    Hold(History),
    /// Finish the message for good, then hand it over.
    Finish,
}

/// How an attempt ended.
#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    Ack,
    Fail(String),
    Panic(String),
    /// The member that held the message is gone.
    Crash,
    DeadLetter(String),
    RetryAfter(Duration),
    /// Nobody saw the message.
    Release,
}

/// What follows an attempt.
#[derive(Debug, PartialEq)]
pub(crate) enum Next<'a> {
    Finish,
    /// Store this history, and offer the message again after the delay.
    Retry(History, Duration),
    DeadLetter(&'a str),
}

impl Outcome {
    /// What went wrong, if anything did.
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Fail(reason) | Self::Panic(reason) | Self::DeadLetter(reason) => Some(reason),
            Self::Crash => Some(CRASH_REASON),
            Self::Ack | Self::RetryAfter(_) | Self::Release => None,
        }
    }
}

impl History {
    /// The number of the attempt that would begin now.
    pub fn next_attempt(self) -> u32 {
        self.attempts.saturating_add(1)
    }

    pub fn start(self, options: &GroupOptions) -> Start {
        if options.at_most_once {
            Start::Finish
        } else {
            Start::Hold(Self { attempts: self.next_attempt(), ..self })
        }
    }

    /// Decides what follows the attempt that this history was stored for.
    pub fn after<'a>(self, outcome: &'a Outcome, options: &GroupOptions) -> Next<'a> {
        let survived = Self { crashes: 0, is_suspect: false, ..self };
        let (uncounted, crashes) =
            (self.attempts.saturating_sub(1), self.crashes.saturating_add(1));
        let back_offs = self.back_offs.saturating_add(1);
        let back_off = options.delay_after(self.attempts);
        let retry_or_give_up = |history: Self, delay, reason| {
            let is_exhausted = match options.attempts {
                Some(attempts) => self.attempts >= attempts,
                None => {
                    history.crashes >= MAX_CRASHES
                        || waited(self.back_offs, options) >= RETRY_PERIOD
                }
            };
            if is_exhausted { Next::DeadLetter(reason) } else { Next::Retry(history, delay) }
        };
        match outcome {
            Outcome::Ack => Next::Finish,
            Outcome::DeadLetter(reason) => Next::DeadLetter(reason),
            Outcome::Release => Next::Retry(Self { attempts: uncounted, ..self }, Duration::ZERO),
            Outcome::RetryAfter(delay) => {
                Next::Retry(Self { attempts: uncounted, ..survived }, *delay)
            }
            Outcome::Fail(reason) => {
                retry_or_give_up(Self { back_offs, ..survived }, back_off, reason)
            }
            Outcome::Panic(reason) => {
                retry_or_give_up(Self { back_offs, crashes, ..survived }, back_off, reason)
            }
            Outcome::Crash if self.is_suspect => {
                retry_or_give_up(Self { crashes, ..self }, Duration::ZERO, CRASH_REASON)
            }
            // Any message that was in flight may be the cause, and this one may never have reached
            // a handler. Only a crash while it runs alone can be held against it.
            Outcome::Crash => Next::Retry(Self { is_suspect: true, ..self }, Duration::ZERO),
        }
    }
}

/// The sum of a message's first back-offs. Each counts for at least a millisecond, so that retries
/// without a back-off end too.
fn waited(back_offs: u32, options: &GroupOptions) -> Duration {
    // After this many doublings, every back-off is the same.
    let growing = back_offs.min(u32::BITS);
    let delay = |attempt| options.delay_after(attempt).max(Duration::from_millis(1));
    let level = delay(back_offs).saturating_mul(back_offs - growing);
    (1..=growing).map(delay).fold(level, Duration::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ends each attempt as `outcome` says, and returns the attempts made and the time waited
    /// before the message became a dead letter.
    fn until_dead(options: GroupOptions, outcome: impl Fn(u32) -> Outcome) -> (u32, Duration) {
        let (mut history, mut clock) = (History::default(), Duration::ZERO);
        for attempt in 1..10_000 {
            let Start::Hold(held) = history.start(&options) else { panic!("it was not held") };
            match held.after(&outcome(attempt), &options) {
                Next::Retry(next, delay) => (history, clock) = (next, clock + delay),
                Next::DeadLetter(_) => return (attempt, clock),
                Next::Finish => panic!("it was finished"),
            }
        }
        panic!("it never became a dead letter");
    }

    fn error(_: u32) -> Outcome {
        Outcome::Fail(String::new())
    }

    fn panic(_: u32) -> Outcome {
        Outcome::Panic(String::new())
    }

    #[test]
    fn by_default_an_error_is_retried_for_a_week() {
        let hour = Duration::from_secs(3600);
        for options in [GroupOptions::new(), GroupOptions::new().back_off(hour, hour)] {
            let (_, waited) = until_dead(options, error);
            assert!((7 * 24 * hour..=(7 * 24 + 1) * hour).contains(&waited), "{waited:?}");
        }
    }

    #[test]
    fn by_default_only_a_few_panics_or_crashes_in_a_row_are_borne() {
        assert_eq!(until_dead(GroupOptions::new(), panic).0, 5);
        assert_eq!(until_dead(GroupOptions::new(), |_| Outcome::Crash).0, 6);
        let now_and_then = |attempt| if attempt % 9 == 0 { Outcome::Crash } else { error(attempt) };
        assert!(until_dead(GroupOptions::new(), now_and_then).1 >= RETRY_PERIOD);
    }

    #[test]
    fn explicit_attempts_count_every_kind_of_failure() {
        for attempts in [2, 3, 3000] {
            for outcome in [error, panic, |_| Outcome::Crash] {
                assert_eq!(until_dead(GroupOptions::new().attempts(attempts), outcome).0, attempts);
            }
        }
    }

    #[test]
    fn a_crash_among_other_messages_makes_no_dead_letter() {
        assert_eq!(until_dead(GroupOptions::new().attempts(1), |_| Outcome::Crash).0, 2);
    }
}
