//! Things to do at a later time.

use std::collections::BTreeMap;

use crate::time::Time;

/// Items that are due at the same time come out in the order in which they were added.
pub struct Timers<T> {
    items: BTreeMap<(Time, u64), T>,
    added: u64,
}

impl<T> Default for Timers<T> {
    fn default() -> Self {
        Self { items: BTreeMap::new(), added: 0 }
    }
}

impl<T> Timers<T> {
    pub fn add(&mut self, due: Time, item: T) {
        self.added += 1;
        self.items.insert((due, self.added), item);
    }

    pub fn next_due(&self) -> Option<Time> {
        self.items.first_key_value().map(|((due, _), _)| *due)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<T> {
        self.items.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}

/// The earliest of several times, of which any may be absent.
pub fn earliest(times: impl IntoIterator<Item = Option<Time>>) -> Option<Time> {
    times.into_iter().flatten().min()
}
