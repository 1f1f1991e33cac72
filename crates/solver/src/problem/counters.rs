//! Rules between pods, all in one form: a counter of some pods in each domain, and a test on that count.
//!
//! | Rule | Counts | Test |
//! |---|---|---|
//! | Anti-affinity | the pods that it selects | `Absent` |
//! | Being selected by anti-affinity | the pods that have the term | `Absent` |
//! | Host port | the pods that bind a clashing port | `Absent` |
//! | Affinity | the pods that all its terms select | `Near` |
//! | Spread | the pods that it selects, on nodes in its scope | `Skew` |
//!
//! Anti-affinity with a `NotIn` counts the pods of a wider term, less those of a second counter.

use std::borrow::Cow;
use std::slice;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tonnage_model::{HostPort, Name, NodeRules, PreferencePolicy, Shape, Snapshot, Spread, keys};

use super::Interner;
use super::matchers::{Exclusion, Matcher, MatcherIndex};

/// The topology key for which each node is its own domain.
pub const HOST: usize = 0;
pub static ZONE: Name = Name::new_static(keys::ZONE);
static HOSTNAME: Name = Name::new_static(keys::HOSTNAME);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Subject<'a> {
    Selected {
        matcher: usize,
    },
    /// For a term with a `NotIn`, `but` is that one's key and the term's position in the pod, which keeps two terms
    /// of one pod from being counted as one.
    Repelling {
        matcher: usize,
        required: bool,
        but: Option<(&'a Name, usize)>,
    },
    /// The pods of a `Repelling` counter whose `NotIn` lists this value.
    Exempting {
        repelling: usize,
        value: &'a Name,
    },
    Binding(&'a HostPort),
    Mounting(&'a Name),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Counter<'a> {
    pub subject: Subject<'a>,
    pub key: usize,
    /// Set for spread, which counts neither terminating pods nor nodes outside its scope.
    pub scope: Option<usize>,
}

/// The nodes that take part in a spread.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Scope<'a> {
    pub key: usize,
    /// The scheduler skips a node that lacks the key of any of the pod's constraints.
    pub needs_keys: Vec<usize>,
    pub selected_by: Option<&'a NodeRules>,
    pub tolerated_by: Option<&'a NodeRules>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    Absent,
    Near,
    Skew { max: u32, min_domains: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    pub counter: usize,
    /// A counter of some of those pods, which do not count. Only for `Absent`.
    pub except: Option<usize>,
    pub test: Test,
    /// Whether the pod adds to the count that it tests.
    pub counts_self: bool,
    /// `None` if the rule is required.
    pub weight: Option<i32>,
}

impl Rule {
    /// How many pods it counts, among pods that add to these counters.
    pub fn count_in(&self, raised: &[usize]) -> u32 {
        self.count(|counter| raised.iter().filter(|id| **id == counter).count() as u32)
    }

    pub fn count(&self, of: impl Fn(usize) -> u32) -> u32 {
        of(self.counter) - self.except.map_or(0, of)
    }
}

/// `ScheduleAnyway` has no weight of its own. It outlasts every weighted preference, as in Karpenter.
const SOFT_SPREAD_WEIGHT: i32 = 101;
/// Another pod's preferred anti-affinity is the first preference to be dropped.
const COURTESY_WEIGHT: i32 = 0;

/// One anti-affinity term, as the pods that it selects meet it.
struct Repulsion<'a> {
    matcher: Matcher<'a>,
    key: &'a Name,
    required: bool,
    but: Option<(&'a Name, usize)>,
    exempt: &'a [Name],
}

#[derive(Default)]
pub struct Counters<'a> {
    pub list: Interner<Counter<'a>>,
    pub keys: Interner<&'a Name>,
    pub scopes: Interner<Scope<'a>>,
    pub matchers: Interner<Matcher<'a>>,
    /// For each demand, the rules that its own spec states.
    stated: Vec<Vec<Rule>>,
    index: MatcherIndex<'a>,
    of_matcher: Vec<Vec<usize>>,
    of_port: FxHashMap<u16, Vec<usize>>,
}

impl<'a> Counters<'a> {
    pub fn define(snapshot: &'a Snapshot, repellers: &[&'a Shape]) -> Self {
        let mut counters = Self::default();
        counters.keys.insert(&HOSTNAME);
        if snapshot.policy.spreads_replicas && snapshot.demands.iter().any(|demand| demand.shape.replica_of.is_some()) {
            counters.keys.insert(&ZONE);
        }
        let soft = snapshot.policy.preferences == PreferencePolicy::Respect;
        counters.stated = snapshot.demands.iter().map(|demand| counters.state_rules(&demand.shape, soft)).collect();

        for shape in repellers {
            counters.define_repelling(shape, false);
        }
        counters.define_shared_volumes(snapshot);

        counters.index = MatcherIndex::new(counters.matchers.iter().cloned().collect());
        counters.of_matcher = vec![Vec::new(); counters.matchers.len()];
        for (id, counter) in counters.list.iter().enumerate() {
            match counter.subject {
                Subject::Selected { matcher } | Subject::Repelling { matcher, .. } => {
                    counters.of_matcher[matcher].push(id)
                }
                Subject::Binding(port) => counters.of_port.entry(port.port).or_default().push(id),
                Subject::Mounting(_) | Subject::Exempting { .. } => {}
            }
        }
        counters
    }

    fn counter(&mut self, subject: Subject<'a>, key: &'a Name, scope: Option<usize>) -> usize {
        let key = self.keys.insert_full(key).0;
        self.list.insert_full(Counter { subject, key, scope }).0
    }

    fn selected(&mut self, matcher: Matcher<'a>, key: &'a Name, scope: Option<usize>) -> usize {
        let matcher = self.matchers.insert_full(matcher).0;
        self.counter(Subject::Selected { matcher }, key, scope)
    }

    fn state_rules(&mut self, shape: &'a Shape, soft: bool) -> Vec<Rule> {
        let mut rules = Vec::new();
        let mut add =
            |counter, except, test, weight| rules.push(Rule { counter, except, test, counts_self: false, weight });
        for (set, term) in shape.affinity_sets().flat_map(|set| set.iter().map(move |term| (set, term))) {
            add(self.selected(Cow::Borrowed(set), &term.topology_key, None), None, Test::Near, None);
        }
        let required = shape.anti_affinity.iter().map(|term| (term, Test::Absent, None));
        let near = shape.preferred_affinity.iter().map(|p| (&p.term, Test::Near, Some(p.weight)));
        let apart = shape.preferred_anti_affinity.iter().map(|p| (&p.term, Test::Absent, Some(p.weight)));
        for (term, test, weight) in required.chain(near.chain(apart).filter(|_| soft)) {
            let mut selected = |matcher| self.selected(matcher, &term.topology_key, None);
            match Exclusion::of(term).filter(|_| test == Test::Absent) {
                Some(exclusion) => {
                    let except = selected(vec![exclusion.with_values(exclusion.values)].into());
                    add(selected(vec![exclusion.wider].into()), Some(except), test, weight);
                }
                None => add(selected(slice::from_ref(term).into()), None, test, weight),
            }
        }
        for spread in shape.spreads.iter().filter(|spread| spread.required || soft) {
            let scope = self.scope(shape, spread);
            let counter = self.selected(slice::from_ref(&spread.term).into(), &spread.term.topology_key, Some(scope));
            let test = Test::Skew { max: spread.max_skew, min_domains: spread.min_domains };
            add(counter, None, test, (!spread.required).then_some(SOFT_SPREAD_WEIGHT));
        }
        self.define_repelling(shape, soft);
        rules
    }

    fn scope(&mut self, shape: &'a Shape, spread: &'a Spread) -> usize {
        let key = self.keys.insert_full(&spread.term.topology_key).0;
        let together = shape.spreads.iter().filter(|other| spread.required && other.required);
        let needs_keys = together.map(|other| self.keys.insert_full(&other.term.topology_key).0).chain([key]);
        let needs_keys = needs_keys.sorted().dedup().collect();
        let rules = &shape.node_rules;
        let narrows = !rules.selector.0.is_empty() || !rules.terms.is_empty();
        let selected_by = (spread.honors_affinity && narrows).then_some(rules);
        self.scopes
            .insert_full(Scope { key, needs_keys, selected_by, tolerated_by: spread.honors_taints.then_some(rules) })
            .0
    }

    fn repelling_terms(shape: &'a Shape, soft: bool) -> impl Iterator<Item = Repulsion<'a>> {
        let preferred = shape.preferred_anti_affinity.iter().filter(move |_| soft).map(|p| (&p.term, false));
        let terms = shape.anti_affinity.iter().map(|term| (term, true)).chain(preferred);
        terms.enumerate().map(|(position, (term, required))| {
            let (matcher, but, exempt) = match Exclusion::of(term) {
                Some(Exclusion { wider, key, values }) => (vec![wider].into(), Some((key, position)), values),
                None => (slice::from_ref(term).into(), None, &[][..]),
            };
            Repulsion { matcher, key: &term.topology_key, required, but, exempt }
        })
    }

    fn define_repelling(&mut self, shape: &'a Shape, soft: bool) {
        for Repulsion { matcher, key, required, but, exempt } in Self::repelling_terms(shape, soft) {
            let matcher = self.matchers.insert_full(matcher).0;
            let repelling = self.counter(Subject::Repelling { matcher, required, but }, key, None);
            for value in exempt {
                self.counter(Subject::Exempting { repelling, value }, key, None);
            }
        }
        for port in &shape.host_ports {
            self.counter(Subject::Binding(port), &HOSTNAME, None);
        }
    }

    /// A volume with one user needs no counter, which lets the pods of a StatefulSet stay one class.
    fn define_shared_volumes(&mut self, snapshot: &'a Snapshot) {
        let names = |shape: &'a Shape| shape.volumes.iter().filter_map(|volume| volume.shared_as.as_ref());
        let mut users: FxHashMap<&Name, u32> = FxHashMap::default();
        for demand in &snapshot.demands {
            for name in names(&demand.shape) {
                *users.entry(name).or_default() += demand.count.min(2);
            }
        }
        if users.is_empty() {
            return;
        }
        for resident in snapshot.nodes.iter().flat_map(|node| node.residents.iter()) {
            for name in names(&resident.shape) {
                users.entry(name).and_modify(|count| *count += 1);
            }
        }
        for name in snapshot.demands.iter().flat_map(|demand| names(&demand.shape)).filter(|name| users[name] > 1) {
            self.counter(Subject::Mounting(name), &HOSTNAME, None);
        }
    }

    fn find(&self, subject: Subject<'a>, key: &'a Name) -> Option<usize> {
        self.list.get_index_of(&Counter { subject, key: self.keys.get_index_of(key)?, scope: None })
    }

    /// The counter of a volume that several pods mount.
    pub fn of_volume(&self, name: &'a Name) -> Option<usize> {
        self.find(Subject::Mounting(name), &HOSTNAME)
    }

    /// The counters that a pod adds to, sorted.
    pub fn raised_by(&self, snapshot: &Snapshot, shape: &'a Shape) -> Vec<usize> {
        self.raised_with(&self.index.matched_by(snapshot, shape), shape)
    }

    fn raised_with(&self, matched: &[usize], shape: &'a Shape) -> Vec<usize> {
        let of_matched = matched.iter().flat_map(|&matcher| &self.of_matcher[matcher]).copied();
        let selected = of_matched.filter(|&id| matches!(self.list[id].subject, Subject::Selected { .. }));
        let repelling = Self::repelling_terms(shape, true).filter_map(|term| {
            let Repulsion { matcher, key, required, but, exempt } = term;
            let matcher = self.matchers.get_index_of(&matcher)?;
            let repelling = self.find(Subject::Repelling { matcher, required, but }, key)?;
            let exempting =
                exempt.iter().filter_map(move |value| self.find(Subject::Exempting { repelling, value }, key));
            Some(exempting.chain([repelling]))
        });
        let repelling = repelling.flatten();
        let ports = shape.host_ports.iter().filter_map(|port| self.find(Subject::Binding(port), &HOSTNAME));
        let volumes = shape.volumes.iter().filter_map(|volume| self.of_volume(volume.shared_as.as_ref()?));
        selected.chain(repelling).chain(ports).chain(volumes).sorted_unstable().dedup().collect()
    }

    /// The counters that a demand's pods add to, and every rule that binds them, others' included.
    pub fn for_demand(&self, snapshot: &'a Snapshot, demand: usize) -> (Vec<usize>, Vec<Rule>) {
        let shape = &*snapshot.demands[demand].shape;
        let matched = self.index.matched_by(snapshot, shape);
        let raises = self.raised_with(&matched, shape);
        let counts_self = |rule: &Rule| rule.count(|counter| raises.binary_search(&counter).is_ok().into()) > 0;
        let absent = |counter, weight| Rule { counter, except: None, test: Test::Absent, counts_self: false, weight };

        let repelled = matched.iter().flat_map(|&matcher| &self.of_matcher[matcher]).filter_map(|&repelling| {
            let Counter { subject: Subject::Repelling { required, but, .. }, key, .. } = self.list[repelling] else {
                return None;
            };
            let value = but.and_then(|(label, _)| shape.labels.get(label));
            let except = value.and_then(|value| self.find(Subject::Exempting { repelling, value }, self.keys[key]));
            let rule = Rule { except, ..absent(repelling, (!required).then_some(COURTESY_WEIGHT)) };
            (required || !counts_self(&rule)).then_some(rule)
        });
        let ports = shape.host_ports.iter().flat_map(|port| {
            let clashes =
                |id: &&usize| matches!(self.list[**id].subject, Subject::Binding(other) if other.clashes_with(port));
            self.of_port[&port.port].iter().filter(clashes).map(|&id| absent(id, None)).collect_vec()
        });
        let rules = self.stated[demand].iter().copied().chain(repelled).chain(ports);
        let rules = rules.map(|rule| Rule { counts_self: counts_self(&rule), ..rule }).collect();
        (raises, rules)
    }
}
