//! What a sequence or a pool owns besides tasks: suspended futures, and bound values. It ends
//! them when it closes, as a loop drops its locals.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::Arc;

use crate::sync::Mutex;

pub(crate) trait Owned: Send + Sync {
    /// Drops the user's value, and does not unwind. No task of its sequence is running, unless a
    /// stop has abandoned it.
    fn end(&self);
}

#[derive(Default)]
pub(crate) struct OwnedValues(Mutex<State>);

#[derive(Default)]
struct State {
    /// By their owner's id, and then by age.
    values: BTreeMap<(usize, u64), Arc<dyn Owned>>,
    last_number: u64,
    have_ended: bool,
}

impl OwnedValues {
    /// Returns the value's number. If all have been ended, this one is not kept.
    pub(crate) fn insert(&self, owner: usize, value: Arc<dyn Owned>) -> u64 {
        let mut state = self.0.lock();
        state.last_number += 1;
        let number = state.last_number;
        if !state.have_ended {
            state.values.insert((owner, number), value);
        }
        number
    }

    pub(crate) fn remove(&self, owner: usize, number: u64) {
        let value = self.0.lock().values.remove(&(owner, number));
        drop(value);
    }

    /// Ends the values of one owner, the newest first.
    pub(crate) fn end_those_of(&self, owner: usize) {
        self.end_some((owner, 0)..=(owner, u64::MAX), &[]);
    }

    pub(crate) fn end_all_but_those_of(&self, owners: &[usize]) {
        self.end_some(.., owners);
    }

    fn end_some(&self, range: impl RangeBounds<(usize, u64)>, spared: &[usize]) {
        let is_ended = |(owner, _): &_, _: &mut _| !spared.contains(owner);
        let values: Vec<_> = self.0.lock().values.extract_if(range, is_ended).collect();
        values.iter().rev().for_each(|(_, value)| value.end());
    }

    pub(crate) fn end_all(&self) {
        let mut state = self.0.lock();
        state.have_ended = true;
        let values = std::mem::take(&mut state.values);
        drop(state);
        values.values().rev().for_each(|value| value.end());
    }
}
