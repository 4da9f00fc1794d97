//! Values found by key, in memory that follows their number down as well as up.

use std::mem;

/// The most values on a page. Large values get fewer, so that a page stays within `PAGE_BYTES`.
const PAGE_LEN: usize = 512;
const PAGE_BYTES: usize = 64 * 1024;

/// Slots are reused, so a key also names its value's generation. Keys order by generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) generation: u64,
    index: usize,
}

impl Key {
    /// For a table whose user needs small numbers, and gives every value generation zero.
    pub(crate) fn from_index(index: usize) -> Self {
        Self { generation: 0, index }
    }

    pub(crate) fn index(self) -> usize {
        self.index
    }
}

/// A slab in pages: growth copies nothing, and one late value pins one page and not the whole peak.
pub(crate) struct Table<T> {
    pages: Vec<Page<T>>,
    /// The pages that are not full.
    open: Vec<usize>,
    /// The page that emptied last. It keeps its memory, so that a steady state allocates nothing.
    spare: usize,
}

struct Page<T> {
    entries: Vec<Entry<T>>,
    /// The head of the list of vacant entries, which ends at `entries.len()`.
    vacant: usize,
    len: usize,
}

struct Entry<T> {
    /// The value's generation or, if there is no value, the next vacant entry.
    tag: u64,
    value: Option<T>,
}

impl<T> Page<T> {
    const EMPTY: Self = Self { entries: Vec::new(), vacant: 0, len: 0 };
    const LEN: usize = match PAGE_BYTES / size_of::<Entry<T>>() {
        ..4 => 4,
        PAGE_LEN.. => PAGE_LEN,
        fitting => 1 << fitting.ilog2(),
    };

    /// The first page starts small, since most tables never fill it.
    #[cold]
    fn grow(&mut self, is_first: bool) {
        let old = self.entries.len();
        let new = if is_first { (2 * old).max(4) } else { Self::LEN };
        self.entries.reserve_exact(new - old);
        self.entries.extend((old..new).map(|index| Entry { tag: index as u64 + 1, value: None }));
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { pages: Vec::new(), open: Vec::new(), spare: 0 }
    }
}

impl<T> Table<T> {
    /// Makes the value in its place, which spares a copy. The caller never gives one table the same
    /// `generation` twice.
    #[inline(always)]
    pub(crate) fn insert_with(&mut self, generation: u64, value: impl FnOnce(Key) -> T) -> Key {
        let number = self.open.last().copied().unwrap_or_else(|| self.add_page());
        let page = &mut self.pages[number];
        let place = page.vacant;
        if place == page.entries.len() {
            page.grow(number == 0);
        }
        let entry = &mut page.entries[place];
        let key = Key { generation, index: number * Page::<T>::LEN + place };
        entry.value.get_or_insert_with(|| value(key));
        page.vacant = mem::replace(&mut entry.tag, generation) as usize;
        page.len += 1;
        if page.len == Page::<T>::LEN {
            self.open.pop();
        }
        key
    }

    #[cfg(test)]
    pub(crate) fn insert(&mut self, generation: u64, value: T) -> Key {
        self.insert_with(generation, |_| value)
    }

    #[cold]
    fn add_page(&mut self) -> usize {
        self.open.push(self.pages.len());
        self.pages.push(Page::EMPTY);
        self.pages.len() - 1
    }

    #[inline]
    pub(crate) fn get(&self, key: Key) -> Option<&T> {
        let entry =
            self.pages.get(key.index / Page::<T>::LEN)?.entries.get(key.index % Page::<T>::LEN)?;
        entry.value.as_ref().filter(|_| entry.tag == key.generation)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let entry = self
            .pages
            .get_mut(key.index / Page::<T>::LEN)?
            .entries
            .get_mut(key.index % Page::<T>::LEN)?;
        entry.value.as_mut().filter(|_| entry.tag == key.generation)
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, key: Key) -> Option<T> {
        self.get(key)?;
        let (number, place) = (key.index / Page::<T>::LEN, key.index % Page::<T>::LEN);
        match self.pages[number].len {
            len if len == Page::<T>::LEN => self.open.push(number),
            1 if number != self.spare => self.replace_spare(number),
            _ => {}
        }
        let page = &mut self.pages[number];
        page.len -= 1;
        let entry = &mut page.entries[place];
        entry.tag = mem::replace(&mut page.vacant, place) as u64;
        entry.value.take()
    }

    #[cold]
    fn replace_spare(&mut self, number: usize) {
        let old = &mut self.pages[mem::replace(&mut self.spare, number)];
        if old.len == 0 {
            *old = Page::EMPTY;
        }
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.pages.iter().flat_map(|page| &page.entries).filter_map(|entry| entry.value.as_ref())
    }

    /// Empties the table, and returns its values from the oldest to the newest.
    pub(crate) fn take_all(&mut self) -> impl Iterator<Item = T> + use<T> {
        let entries = mem::take(self).pages.into_iter().flat_map(|page| page.entries);
        let mut entries: Vec<_> = entries.filter(|entry| entry.value.is_some()).collect();
        entries.sort_unstable_by_key(|entry| entry.tag);
        entries.into_iter().filter_map(|entry| entry.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_find_their_values_on_every_page_and_places_are_reused() {
        const MOST: usize = 5 * PAGE_LEN;
        let (mut table, mut live) = (Table::default(), Vec::new());
        let (mut random, mut generations) = (fastrand::Rng::with_seed(0), 0..);
        for _ in 0..20 {
            for value in generations.by_ref().take(MOST - live.len()) {
                live.push((table.insert(value, value), value));
            }
            random.shuffle(&mut live);
            for (key, value) in live.split_off(random.usize(..MOST)) {
                assert_eq!((table.remove(key), table.remove(key)), (Some(value), None));
            }
            assert!(live.iter().all(|(key, value)| table.get(*key) == Some(value)));
            assert_eq!(table.pages.len(), MOST / PAGE_LEN);
        }
    }

    #[test]
    fn a_small_table_takes_little_memory() {
        let mut table = Table::default();
        for generation in 1..=100 {
            table.insert(generation, ());
            assert!(table.pages[0].entries.capacity() <= 2 * generation.max(2) as usize);
        }
    }
}
