//! How long each refused request waits before its next try.

use std::time::Duration;

use lru::LruCache;
use tonnage_model::Name;

use crate::settings::requests::RequestRules;

/// By UID. A request without an entry has the first wait.
pub struct Backoffs {
    waits: LruCache<Name, Duration>,
    first: Duration,
    longest: Duration,
}

impl Backoffs {
    pub fn new(rules: &RequestRules) -> Self {
        let mut waits = LruCache::unbounded();
        // Sized afterwards, since a size at the start would be allocated whole.
        waits.resize(rules.backoffs_kept);
        Self { waits, first: rules.first_backoff, longest: rules.longest_backoff.max(rules.first_backoff) }
    }

    pub fn wait(&self, uid: &str) -> Duration {
        self.waits.peek(uid).copied().unwrap_or(self.first)
    }

    /// For a request that is being tried again.
    pub fn double(&mut self, uid: &str) {
        self.waits.put(uid.into(), self.wait(uid).saturating_mul(2).min(self.longest));
    }

    pub fn forget(&mut self, uid: &str) {
        self.waits.pop(uid);
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    #[test]
    fn a_wait_doubles_to_its_cap_and_starts_over_once_it_is_crowded_out_or_forgotten() {
        let flags = ["", "--provisioning-request-max-backoff-cache-size=2"];
        let matches = RequestRules::augment_args(Command::new("")).get_matches_from(flags);
        let mut backoffs = Backoffs::new(&RequestRules::from_arg_matches(&matches).unwrap());
        let minutes = |backoffs: &Backoffs, uid| backoffs.wait(uid).as_secs() / 60;
        let waits = [(); 6].map(|()| (minutes(&backoffs, "a"), backoffs.double("a")).0);
        assert_eq!(waits, [1, 2, 4, 8, 10, 10]);
        for uid in &["b", "a", "c"] {
            backoffs.double(uid);
        }
        assert_eq!(["a", "b", "c"].map(|uid| minutes(&backoffs, uid)), [10, 1, 2]);
        backoffs.forget("a");
        assert_eq!(minutes(&backoffs, "a"), 1);
    }
}
