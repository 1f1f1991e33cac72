//! Finds every pod selector that a pod matches, without trying them all.

use std::borrow::Cow;

use rustc_hash::FxHashMap;
use tonnage_model::{Name, Operator, PodTerm, Requirement, Shape, Snapshot};

/// Terms that a pod must all match.
pub type Matcher<'a> = Cow<'a, [PodTerm]>;

/// A term with a `NotIn`, as a wider term and the pods that the `NotIn` takes out of it.
///
/// With `mismatchLabelKeys`, each of a thousand tenants has a term that selects all the others. Taken apart, they
/// share the wider term, and each pod matches two selectors instead of a thousand.
pub struct Exclusion<'a> {
    pub wider: PodTerm,
    pub key: &'a Name,
    pub values: &'a [Name],
}

impl<'a> Exclusion<'a> {
    pub fn of(term: &'a PodTerm) -> Option<Self> {
        // The requirements of `mismatchLabelKeys` come last.
        term.selector.0.iter().enumerate().rev().find_map(|(at, requirement)| {
            let Operator::NotIn(values) = &requirement.operator else { return None };
            let mut wider = term.clone();
            wider.selector.0.remove(at);
            Some(Self { wider, key: &requirement.key, values })
        })
    }

    /// The pods of the wider term that have one of these values.
    pub fn with_values(&self, values: &[Name]) -> PodTerm {
        let mut term = self.wider.clone();
        term.selector.0.push(Requirement { key: self.key.clone(), operator: Operator::In(values.to_vec()) });
        term
    }
}

#[derive(Default)]
pub struct MatcherIndex<'a> {
    matchers: Vec<Matcher<'a>>,
    by_label: FxHashMap<Name, FxHashMap<Name, Vec<usize>>>,
    unanchored: Vec<usize>,
}

fn anchors(matcher: &[PodTerm]) -> impl Iterator<Item = (&Name, &[Name])> {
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
                    let by_value = index.by_label.entry(key.clone()).or_default();
                    for value in values {
                        by_value.entry(value.clone()).or_default().push(id);
                    }
                }
                None => index.unanchored.push(id),
            }
        }
        Self { matchers, ..index }
    }

    pub fn matched_by(&self, snapshot: &Snapshot, pod: &Shape) -> Vec<usize> {
        let anchored = pod.labels.iter().filter_map(|(key, value)| self.by_label.get(key)?.get(value)).flatten();
        let matches = |id: &usize| self.matchers[*id].iter().all(|term| snapshot.term_selects(term, pod));
        let mut found: Vec<usize> = anchored.chain(&self.unanchored).copied().filter(matches).collect();
        found.sort_unstable();
        found.dedup();
        found
    }
}
