//! Features that keep what is sent to them in a buffer of their own, such as channels.
//!
//! A sender gives its item a unique place, and sets its source's bit. That takes bounded time and
//! allocates nothing. The loop then asks the source for a task for each new item, and merges those
//! into its order by their places.

use std::rc::Weak;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_utils::CachePadded;

use super::WorkQueue;
use crate::collections::{Key, Table};
use crate::queue::incoming::News;
use crate::sync::{AtomicU64, fence};

pub(crate) trait Source {
    /// Gives `work` a task for each new item. It runs no user code. Returns false if a sender that
    /// was accepted has yet to finish.
    fn collect(&self, work: &mut WorkQueue) -> bool;
}

type Bits = Arc<CachePadded<AtomicU64>>;

#[derive(Default)]
pub(super) struct Sources {
    all: Table<Weak<dyn Source>>,
    len: usize,
    /// A bit for each source that may have new items.
    notified: Vec<Bits>,
    /// A bit for each word of `notified`, so that the loop finds one source among many quickly.
    summary: Vec<Bits>,
}

/// Sets one source's bits, from any thread.
#[derive(Clone)]
pub(crate) struct Notifier {
    index: usize,
    notified: Bits,
    summary: Bits,
}

impl Notifier {
    /// Call it after a `SeqCst` fence, and before raising news.
    #[inline]
    pub(crate) fn notify(&self) {
        // Each bit is checked by itself, since whoever set the first may have been pre-empted.
        for (bits, index) in [(&self.notified, self.index), (&self.summary, self.index / 64)] {
            if bits.load(SeqCst) & 1 << (index % 64) == 0 {
                bits.fetch_or(1 << (index % 64), SeqCst);
            }
        }
    }
}

/// Clears `bits`, and returns the positions that were set, counting from `64 * word`.
fn take_bits(bits: &Bits, word: usize) -> impl Iterator<Item = usize> + use<> {
    let mut left = if bits.load(SeqCst) == 0 { 0 } else { bits.swap(0, SeqCst) };
    fence(SeqCst);
    std::iter::from_fn(move || {
        let bit = (left != 0).then(|| left.trailing_zeros())?;
        left &= left - 1;
        Some(64 * word + bit as usize)
    })
}

impl WorkQueue {
    pub(crate) fn add_source(&mut self, source: Weak<dyn Source>) -> Notifier {
        let Sources { all, len, notified, summary } = &mut self.sources;
        let index = all.insert_with(0, |_| source).index();
        *len += 1;
        let word = |words: &mut Vec<Bits>, word: usize| {
            words.resize_with(words.len().max(word + 1), Bits::default);
            Arc::clone(&words[word])
        };
        Notifier {
            index,
            notified: word(notified, index / 64),
            summary: word(summary, index / 4096),
        }
    }

    pub(crate) fn remove_source(&mut self, notifier: &Notifier) {
        let Sources { all, len, .. } = &mut self.sources;
        all.remove(Key::from_index(notifier.index));
        *len -= 1;
        if *len == 0 {
            self.sources = Sources::default();
        }
    }

    /// For a source that cannot be collected just now.
    pub(crate) fn collect_again(&self, notifier: &Notifier) {
        notifier.notify();
        self.incoming.wake_state.raise(News::ARRIVAL);
    }

    pub(super) fn collect_notified_sources(&mut self) {
        for group in 0..self.sources.summary.len() {
            for word in take_bits(&self.sources.summary[group], group) {
                for index in take_bits(&self.sources.notified[word], word) {
                    let key = Key::from_index(index);
                    if let Some(source) = self.sources.all.get(key).and_then(Weak::upgrade) {
                        source.collect(self);
                    }
                }
            }
        }
    }

    /// Returns false if a sender that was accepted has yet to finish.
    pub(super) fn collect_all_sources(&mut self) -> bool {
        let all: Vec<_> = self.sources.all.values().filter_map(Weak::upgrade).collect();
        all.iter().filter(|source| !source.collect(self)).count() == 0
    }
}
