//! Gives each distinct key a dense index, across the threads that read a table.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashMap};

/// With so many locks, two threads seldom want the same.
const SHARDS: usize = 32;

pub(crate) struct Interner<K> {
    shards: [Mutex<FxHashMap<K, u32>>; SHARDS],
    count: AtomicU32,
}

impl<K> Default for Interner<K> {
    fn default() -> Self {
        Self { shards: Default::default(), count: AtomicU32::new(0) }
    }
}

impl<K: Hash + Eq + Clone> Interner<K> {
    pub(crate) fn index(&self, key: K) -> u32 {
        // The map itself goes by the hash's lowest and highest bits.
        let shard = &self.shards[(FxBuildHasher.hash_one(&key) >> 32) as usize % SHARDS];
        let mut map = shard.lock().unwrap_or_else(PoisonError::into_inner);
        *map.entry(key).or_insert_with(|| self.count.fetch_add(1, Ordering::Relaxed))
    }

    /// The keys so far, by index.
    pub(crate) fn keys(&self) -> Vec<K> {
        let maps = self.shards.each_ref().map(|shard| shard.lock().unwrap_or_else(PoisonError::into_inner));
        let mut keys = vec![None; self.count.load(Ordering::Relaxed) as usize];
        maps.iter().flat_map(|map| map.iter()).for_each(|(key, &index)| keys[index as usize] = Some(key));
        keys.into_iter().flatten().cloned().collect()
    }
}

/// A memo that may look a key up again, as an [`Interner`] allows. Of more keys than it holds, most are rare.
pub(crate) type ShortMemo<K> = Memo<K, 1024>;

/// One reader's memory of the indexes that it has looked up, which spares it the lock.
pub(crate) struct Memo<K, const MOST: usize = { usize::MAX }> {
    known: FxHashMap<K, u32>,
    /// Row after row has the same thread or stream.
    last: Option<(K, u32)>,
}

impl<K, const MOST: usize> Default for Memo<K, MOST> {
    fn default() -> Self {
        Self { known: FxHashMap::default(), last: None }
    }
}

impl<K: Hash + Eq + Copy, const MOST: usize> Memo<K, MOST> {
    #[inline(always)]
    pub(crate) fn get(&mut self, key: K, look_up: impl FnOnce(K) -> u32) -> u32 {
        if let Some((last, index)) = self.last
            && last == key
        {
            return index;
        }
        let index = self.known.get(&key).copied().unwrap_or_else(|| self.learn(key, look_up));
        self.last.insert((key, index)).1
    }

    #[cold]
    fn learn(&mut self, key: K, look_up: impl FnOnce(K) -> u32) -> u32 {
        let index = look_up(key);
        self.known.extend((self.known.len() < MOST).then_some((key, index)));
        index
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

#[cfg(test)]
mod tests {
    use super::{Interner, Memo, ShortMemo};

    #[test]
    fn each_of_many_keys_keeps_its_index() {
        let (mut memo, mut short, interner, mut next) =
            (Memo::<u32>::default(), ShortMemo::default(), Interner::default(), 0..);
        for key in (0..5000).chain(0..5000) {
            let counted = memo.get(key, |_| next.next().unwrap());
            assert_eq!([counted, short.get(key, |key| interner.index(key))], [key, key]);
        }
        assert_eq!(interner.keys(), Vec::from_iter(0..5000));
    }
}
