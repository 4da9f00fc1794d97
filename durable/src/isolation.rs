//! Runs a suspect alone, so that a crash can be blamed on the right message.
//!
//! A suspect is a message that was in flight when its consumer died. A store hands out one suspect
//! at a time, and nothing else of the same group meanwhile. Other groups go on with their ordinary
//! messages, unless they have a suspect waiting too: such a group stalls until the one that is out
//! has been settled, and its own has had its turn.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

/// The names of a topic and a group.
type GroupKey = Arc<(String, String)>;

/// What one store has handed out and not got back.
#[derive(Clone, Default)]
pub(crate) struct InFlight(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    counts: HashMap<GroupKey, usize>,
    /// The group whose suspect is out.
    suspect: Option<GroupKey>,
}

/// One group's view of [`InFlight`].
#[derive(Clone)]
pub(crate) struct Isolation {
    store: InFlight,
    group: GroupKey,
}

/// Counts one message as in flight until it is dropped.
pub(crate) struct Permit(Isolation);

impl InFlight {
    pub fn of(&self, topic: &str, group: &str) -> Isolation {
        Isolation { store: self.clone(), group: Arc::new((topic.to_owned(), group.to_owned())) }
    }
}

impl Isolation {
    fn state(&self) -> MutexGuard<'_, State> {
        self.store.0.lock().unwrap()
    }

    /// Lets a message go out, unless it has to wait for others to come back.
    pub fn admit(&self, is_suspect: bool) -> Option<Permit> {
        let mut state = self.state();
        if is_suspect {
            if state.suspect.is_some() || state.counts.contains_key(&self.group) {
                return None;
            }
            state.suspect = Some(self.group.clone());
        } else if state.suspect.as_ref() == Some(&self.group) {
            return None;
        }
        *state.counts.entry(self.group.clone()).or_default() += 1;
        Some(Permit(self.clone()))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let (mut state, group) = (self.0.state(), &self.0.group);
        let count = state.counts.get_mut(group).expect("a permit is counted");
        *count -= 1;
        if *count == 0 {
            state.counts.remove(group);
            state.suspect.take_if(|suspect| suspect == group);
        }
    }
}
