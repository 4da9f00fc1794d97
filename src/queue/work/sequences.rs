//! What a loop does for its sequences. A loop that has none never comes here.
//!
//! A sequence's task has a proxy in the loop's one order, like any cancelable task. If the sequence
//! holds the task back when its turn comes, the proxy steps aside and keeps its place.

use std::sync::Arc;

use super::ready::{Body, Entry};
use super::{Running, WorkQueue};
use crate::collections::Key;
use crate::queue::ItemId;
use crate::runtime::run_cancelable;
use crate::sequence::SequenceState;
use crate::task::{Flag, Header};

impl WorkQueue {
    /// Makes the proxy that is `running` wait, if its task may not run yet. Returns the new proxy.
    #[inline]
    pub(crate) fn wait_if_held(
        &mut self,
        sequence: &Arc<SequenceState>,
        running: Running,
        id: ItemId,
    ) -> Option<Key> {
        let is_held = sequence.holds_on_loop(running.header).is_some();
        (is_held && !self.draining).then(|| self.set_aside_for(sequence, running, id))
    }

    fn set_aside_for(&mut self, sequence: &Arc<SequenceState>, proxy: Running, id: ItemId) -> Key {
        let Running { header, rank } = proxy;
        let unique = header.with_place(self.incoming.unique_place());
        let key = self.add_to_table(unique, None, move || run_cancelable(id));
        self.table.change(key, |_| header);
        self.queue_of(header).aside.push_for(
            sequence,
            Entry { header, body: Body::Ticket(key) },
            rank,
        );
        key
    }

    /// Follows a change in the settings of `sequence`.
    pub(super) fn review(&mut self, sequence: &Arc<SequenceState>) {
        if sequence.take_priority_change() {
            self.move_to_new_priority(sequence);
        }
        self.ready.iter_mut().for_each(|queue| queue.aside.review(sequence));
    }

    /// The tasks that are in line keep their places. The others only change their headers.
    fn move_to_new_priority(&mut self, sequence: &Arc<SequenceState>) {
        let (incoming, mut in_line) = (Arc::clone(&self.incoming), Vec::new());
        incoming.cancelable.for_each_proxy(sequence, |id, header, proxy| {
            let header = sequence.prioritize(header).with(Flag::Cancelable).with(Flag::Proxy);
            let place =
                self.table.change(proxy, |old: Header| old.with_priority(header.priority()));
            in_line.extend(place.map(|place| (header.with_place(place), id, proxy)));
        });
        // Tasks that fell due together share a place, and came in the order of their deadlines.
        in_line.sort_by_key(|(header, ..)| header.place());
        // An old ticket would hold up the earlier tasks that come back to its line.
        self.ready.iter_mut().for_each(|queue| queue.aside.forget(sequence));
        let mut moved = Vec::new();
        for (header, id, old) in in_line {
            drop(self.cancel(old));
            moved.push((id, self.set_aside_for(sequence, Running::new(header), id)));
        }
        incoming.cancelable.replace_proxies(moved.into_iter());
    }
}
