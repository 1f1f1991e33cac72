//! Finds every pod selector that a pod matches, without trying them all.

use rustc_hash::FxHashMap;
use tonnage_model::{Name, PodTerm, Shape, Snapshot};

/// Terms that a pod must all match.
pub type Matcher<'a> = &'a [PodTerm];

#[derive(Default)]
pub struct MatcherIndex<'a> {
    matchers: Vec<Matcher<'a>>,
    by_label: FxHashMap<(&'a str, &'a str), Vec<usize>>,
    unanchored: Vec<usize>,
}

fn anchors<'a>(matcher: Matcher<'a>) -> impl Iterator<Item = (&'a Name, &'a [Name])> {
    matcher.iter().flat_map(|term| term.selector.anchors())
}

impl<'a> MatcherIndex<'a> {
    pub fn new(matchers: Vec<Matcher<'a>>) -> Self {
        let mut popularity: FxHashMap<(&Name, &[Name]), usize> = FxHashMap::default();
        for anchor in matchers.iter().flat_map(|matcher| anchors(matcher)) {
            *popularity.entry(anchor).or_default() += 1;
        }
        let mut index = Self::default();
        for (id, matcher) in matchers.iter().enumerate() {
            // The rarest label, so that a label which a whole chart shares does not make one long list.
            match anchors(matcher).min_by_key(|anchor| popularity[anchor]) {
                Some((key, values)) => {
                    values.iter().for_each(|value| index.by_label.entry((key, value)).or_default().push(id));
                }
                None => index.unanchored.push(id),
            }
        }
        Self { matchers, ..index }
    }

    pub fn matched_by(&self, snapshot: &Snapshot, pod: &'a Shape) -> Vec<usize> {
        let anchored = pod.labels.iter().filter_map(|(key, value)| self.by_label.get(&(key, value))).flatten();
        let matches = |id: &usize| self.matchers[*id].iter().all(|term| snapshot.term_selects(term, pod));
        let mut found: Vec<usize> = anchored.chain(&self.unanchored).copied().filter(matches).collect();
        found.sort_unstable();
        found.dedup();
        found
    }
}
