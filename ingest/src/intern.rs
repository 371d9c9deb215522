//! Gives each distinct key a dense index, across the threads that read a table.

use std::hash::Hash;
use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;

pub(crate) struct Interner<K>(Mutex<FxHashMap<K, u32>>);

impl<K> Default for Interner<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq + Clone> Interner<K> {
    pub(crate) fn index(&self, key: K) -> u32 {
        let mut map = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let next = map.len() as u32;
        *map.entry(key).or_insert(next)
    }

    /// The keys so far, by index.
    pub(crate) fn keys(&self) -> Vec<K> {
        let map = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut entries: Vec<_> = map.iter().collect();
        entries.sort_unstable_by_key(|&(_, &index)| index);
        entries.into_iter().map(|(key, _)| key.clone()).collect()
    }
}

/// One reader's memory of the indexes that it has looked up, which spares it the lock.
pub(crate) struct Memo<K> {
    known: FxHashMap<K, u32>,
    /// Row after row has the same thread or stream.
    last: Option<(K, u32)>,
}

impl<K> Default for Memo<K> {
    fn default() -> Self {
        Self { known: FxHashMap::default(), last: None }
    }
}

impl<K: Hash + Eq + Copy> Memo<K> {
    #[inline]
    pub(crate) fn get(&mut self, key: K, look_up: impl FnOnce(K) -> u32) -> u32 {
        match self.last {
            Some((last, index)) if last == key => index,
            _ => self.last.insert((key, *self.known.entry(key).or_insert_with(|| look_up(key)))).1,
        }
    }
}

/// The indexes of texts in `N` separate lists. Looking one up copies nothing.
pub(crate) struct Names<const N: usize> {
    lists: [FxHashMap<String, u32>; N],
    /// About how much memory they take, here and in the trace.
    pub bytes: u64,
}

impl<const N: usize> Default for Names<N> {
    fn default() -> Self {
        Self { lists: std::array::from_fn(|_| FxHashMap::default()), bytes: 0 }
    }
}

impl<const N: usize> Names<N> {
    pub(crate) fn index(&mut self, list: usize, text: &str, add: impl FnOnce() -> u32) -> u32 {
        self.lists[list].get(text).copied().unwrap_or_else(|| {
            self.bytes += 2 * text.len() as u64;
            *self.lists[list].entry(text.to_owned()).or_insert(add())
        })
    }
}
