//! Maps from a key to a set, which hold no empty set.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

pub(super) fn unlist<K: Eq + std::hash::Hash, T: Ord>(lists: &mut FxHashMap<K, BTreeSet<T>>, list: &K, item: &T) {
    if lists.get_mut(list).is_some_and(|list| list.remove(item) && list.is_empty()) {
        lists.remove(list);
    }
}
