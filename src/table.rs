//! Values found by key, in memory that follows their number down as well as up.

use slab::Slab;

const PAGE_LEN: usize = 512;

/// Slots are reused, so a key also names its value's generation. Keys order by generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) generation: u64,
    index: usize,
}

/// A slab in pages: growth copies nothing, and one late value pins one page and not the whole peak.
pub(crate) struct Table<T> {
    pages: Vec<Slab<(u64, T)>>,
    /// The pages that are not full.
    open: Vec<usize>,
    /// The page that emptied last. It keeps its memory, so that a steady state allocates nothing.
    spare: usize,
    len: usize,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { pages: Vec::new(), open: Vec::new(), spare: 0, len: 0 }
    }
}

impl<T> Table<T> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The caller never gives one table the same `generation` twice.
    #[inline]
    pub(crate) fn insert(&mut self, generation: u64, value: T) -> Key {
        let number = self.open.last().copied().unwrap_or_else(|| self.add_page());
        let page = &mut self.pages[number];
        if number != 0 && page.capacity() == 0 {
            page.reserve_exact(PAGE_LEN);
        }
        let index = number * PAGE_LEN + page.insert((generation, value));
        if page.len() == PAGE_LEN {
            self.open.pop();
        }
        self.len += 1;
        Key { generation, index }
    }

    #[cold]
    fn add_page(&mut self) -> usize {
        self.open.push(self.pages.len());
        self.pages.push(Slab::new());
        self.pages.len() - 1
    }

    #[inline]
    pub(crate) fn get(&self, key: Key) -> Option<&T> {
        let (generation, value) =
            self.pages.get(key.index / PAGE_LEN)?.get(key.index % PAGE_LEN)?;
        (*generation == key.generation).then_some(value)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let page = self.pages.get_mut(key.index / PAGE_LEN)?;
        let (generation, value) = page.get_mut(key.index % PAGE_LEN)?;
        (*generation == key.generation).then_some(value)
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: Key) -> Option<T> {
        self.get(key)?;
        let number = key.index / PAGE_LEN;
        let page = &mut self.pages[number];
        if page.len() == PAGE_LEN {
            self.open.push(number);
        }
        let (_, value) = page.remove(key.index % PAGE_LEN);
        if page.is_empty() && number != self.spare {
            self.replace_spare(number);
        }
        self.len -= 1;
        Some(value)
    }

    #[cold]
    fn replace_spare(&mut self, number: usize) {
        let old = &mut self.pages[std::mem::replace(&mut self.spare, number)];
        if old.is_empty() {
            *old = Slab::new();
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Key, &T)> {
        self.pages.iter().enumerate().flat_map(|(number, page)| {
            page.iter().map(move |(index, (generation, value))| {
                (Key { generation: *generation, index: number * PAGE_LEN + index }, value)
            })
        })
    }

    /// Empties the table, and returns its values from the oldest to the newest.
    pub(crate) fn take_all(&mut self) -> impl Iterator<Item = T> + use<T> {
        let pages = std::mem::take(self).pages;
        let mut entries: Vec<_> = pages.into_iter().flatten().map(|(_, entry)| entry).collect();
        entries.sort_unstable_by_key(|(generation, _)| *generation);
        entries.into_iter().map(|(_, value)| value)
    }
}
