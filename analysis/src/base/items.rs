//! Grouping, ordering and the median, for plain lists.

/// Splits items by a key. The groups come in the order of their first items.
pub(crate) fn grouped<T, K: std::hash::Hash + Eq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let (mut places, mut groups) = (rustc_hash::FxHashMap::default(), Vec::<Vec<T>>::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}

/// Sorts the `count` first items to the front. Returns them, and the rest in any order.
pub(crate) fn split_first<T, K: Ord>(items: &mut [T], count: usize, key: impl Fn(&T) -> K) -> (&[T], &[T]) {
    if count < items.len() {
        items.select_nth_unstable_by_key(count, &key);
    }
    let (first, rest) = items.split_at_mut(count.min(items.len()));
    first.sort_unstable_by_key(key);
    (first, rest)
}

/// Sorted, and without repeats.
pub(crate) fn distinct<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort_unstable();
    items.dedup();
    items
}

/// Of an even number, the higher of the middle two.
pub(crate) fn median<T: Ord + Copy>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut items = Vec::from_iter(items);
    let middle = items.len() / 2;
    (!items.is_empty()).then(|| *items.select_nth_unstable(middle).1)
}
