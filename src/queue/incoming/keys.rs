//! Which item replaces which, among the items of a queue that have a key.
//!
//! A new item goes to the back, and the one that it replaces is dropped. By that rule alone,
//! constant requests could put a key off for ever. So the first item to be replaced stays in line
//! as a placeholder. When the loop reaches it, the key's newest item becomes final: it keeps its
//! place, and the next request starts over behind it.

use std::collections::HashMap;

use super::ItemId;
use crate::task::{Flag, Header};

#[derive(Default)]
pub(super) struct Keys(HashMap<u64, Pending>);

/// The items of one key, from the oldest to the newest.
struct Pending {
    /// The options that they all share, if they join the back of the line at once.
    options: Option<Header>,
    finalized: Option<ItemId>,
    placeholder: Option<ItemId>,
    replaceable: Option<ItemId>,
}

/// What a change does to a key's other items.
#[derive(Default)]
pub(super) struct Replaced {
    /// These leave the queue. The newest is first.
    pub(super) removed: [Option<ItemId>; 3],
    /// This one loses its value, and stays in line.
    pub(super) placeholder: Option<ItemId>,
}

impl Keys {
    pub(super) const BYTES_EACH: usize = 2 * size_of::<(u64, Pending)>();

    pub(super) fn add(
        &mut self,
        key: u64,
        id: ItemId,
        header: Header,
        is_delayed: bool,
    ) -> Replaced {
        let options = Some(header).filter(|header| !is_delayed && !header.is(Flag::Front));
        let is_alike = |pending: &&mut Pending| {
            pending.options.zip(options).is_some_and(|(old, new)| old.has_same_options(new))
        };
        let Some(pending) = self.0.get_mut(&key).filter(is_alike) else {
            let new =
                Pending { options, finalized: None, placeholder: None, replaceable: Some(id) };
            return self.0.insert(key, new).map(Pending::into_removal).unwrap_or_default();
        };
        let old = pending.replaceable.replace(id);
        if pending.placeholder.is_some() {
            return Replaced { removed: [old, None, None], placeholder: None };
        }
        pending.placeholder = old;
        Replaced { placeholder: old, ..Replaced::default() }
    }

    pub(super) fn contains(&self, key: u64) -> bool {
        self.0.contains_key(&key)
    }

    pub(super) fn remove(&mut self, key: u64) -> Replaced {
        let removed = self.0.remove(&key).map(Pending::into_removal).unwrap_or_default();
        if self.0.capacity() > 8 * self.0.len() + 64 {
            self.0.shrink_to(2 * self.0.len());
        }
        removed
    }

    /// Notes that an item has left the queue. Returns a placeholder that has lost its purpose.
    pub(super) fn forget(&mut self, key: u64, id: ItemId) -> Option<ItemId> {
        let pending = self.0.get_mut(&key)?;
        let mut useless = None;
        if pending.placeholder == Some(id) {
            (pending.placeholder, pending.finalized) = (None, pending.replaceable.take());
        } else if pending.replaceable == Some(id) {
            (pending.replaceable, useless) = (None, pending.placeholder.take());
        } else if pending.finalized == Some(id) {
            pending.finalized = None;
        }
        if pending.finalized.or(pending.replaceable).is_none() {
            self.remove(key);
        }
        useless
    }
}

impl Pending {
    fn into_removal(self) -> Replaced {
        Replaced {
            removed: [self.replaceable, self.finalized, self.placeholder],
            placeholder: None,
        }
    }
}
