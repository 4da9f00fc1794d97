//! A group's place in one queue, as the progress stream stores it.

use super::format::field;
use super::streams::Stamp;
use crate::attempts::History;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    Finished,
    Held,
    BackingOff,
    /// `retry_now` has asked the server to deliver it again.
    Woken,
}

const STATES: [(State, &str); 4] = [
    (State::Finished, "finished"),
    (State::Held, "held"),
    (State::BackingOff, "backing-off"),
    (State::Woken, "woken"),
];

/// All the queue's messages before `offset` are finished, and that one is in `state`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Mark {
    pub offset: u64,
    /// The message at `offset` is no younger than this. A younger one there means that the server
    /// has lost the end of the stream, and used its offsets again.
    pub stamp: Stamp,
    pub state: State,
    pub history: History,
    /// The server's count of deliveries that does not yet mean that the holder's lease ran out.
    pub deliveries: i64,
    /// Where the latest delivery is acknowledged.
    pub reply_to: String,
}

impl Mark {
    pub fn finished(offset: u64, stamp: Stamp) -> Self {
        let (history, reply_to) = (History::default(), String::new());
        Self { offset, stamp, state: State::Finished, history, deliveries: 0, reply_to }
    }

    /// The offset from which the group still needs the queue's messages.
    pub fn first_needed(&self) -> u64 {
        self.offset + u64::from(self.state == State::Finished)
    }

    pub fn to_text(&self) -> String {
        let Self { offset, stamp, deliveries, reply_to, .. } = self;
        let History { attempts, back_offs, crashes, is_suspect } = self.history;
        let (_, state) =
            STATES.iter().find(|(state, _)| *state == self.state).expect("all are listed");
        format!(
            "offset={offset} stamp={stamp} state={state} attempts={attempts} back-offs={back_offs} \
             crashes={crashes} suspect={is_suspect} deliveries={deliveries} reply-to={reply_to}"
        )
    }

    pub fn parse(text: &str) -> Option<Self> {
        let state: String = field(text, "state")?;
        Some(Self {
            offset: field(text, "offset")?,
            stamp: field(text, "stamp")?,
            state: STATES.iter().find(|(_, name)| *name == state)?.0,
            history: History {
                attempts: field(text, "attempts")?,
                back_offs: field(text, "back-offs")?,
                crashes: field(text, "crashes")?,
                is_suspect: field(text, "suspect")?,
            },
            deliveries: field(text, "deliveries")?,
            reply_to: field(text, "reply-to")?,
        })
    }
}
