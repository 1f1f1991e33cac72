//! The values that a pool may give to its custom label keys.
//!
//! A pool that says `team Exists` can label a node for any team. Only values that some pod can tell apart are
//! tried, which keeps the choice finite.

use itertools::Itertools;
use tonnage_model::{Labels, Name, NodeRules, Operator, Pool, Requirement, Shape, Snapshot};

use super::Interner;

/// Up to this many combinations are all offered. Past it, only those that some pod asks for.
const ALL_COMBINATIONS: usize = 32;
const MOST_DOMAIN_COMBINATIONS: usize = 256;

/// What the pods of a snapshot say about node labels.
#[derive(Default)]
pub struct Mentions<'a> {
    /// Each is a set of requirements that one pod would like a node to meet together.
    requirement_sets: Vec<Vec<&'a Requirement>>,
    topology_keys: Interner<&'a Name>,
    /// The keys that decide where some daemon runs.
    daemon_keys: Interner<&'a Name>,
}

impl<'a> Mentions<'a> {
    /// `repellers` are the pods in place, or to come with each node, that have anti-affinity.
    pub fn of(snapshot: &'a Snapshot, repellers: &[&'a Shape]) -> Self {
        let shapes = || snapshot.demands.iter().map(|demand| &*demand.shape);
        let of_daemons = || snapshot.daemons.iter().map(|daemon| &daemon.shape.node_rules);
        let rules: Interner<&NodeRules> = shapes().map(|shape| &shape.node_rules).chain(of_daemons()).collect();
        let daemon_keys = of_daemons().flat_map(NodeRules::required).flat_map(|term| &term.0).map(|rule| &rule.key);
        let mut requirement_sets = Vec::new();
        for rules in rules {
            let volumes = rules.volume_terms.iter().filter_map(|terms| terms.first());
            let base: Vec<_> = volumes.chain([&rules.selector]).flat_map(|selector| &selector.0).collect();
            let mut required =
                rules.terms.iter().map(|term| base.iter().copied().chain(&term.0).collect()).collect_vec();
            required.push(base);
            for (wanted, preference) in required.iter().cartesian_product(&rules.preferred) {
                requirement_sets.push(wanted.iter().copied().chain(&preference.term.0).collect());
            }
            requirement_sets.extend(required);
        }
        let terms = shapes().flat_map(Shape::terms).chain(repellers.iter().flat_map(|shape| &shape.anti_affinity));
        Self {
            requirement_sets,
            topology_keys: terms.map(|term| &term.topology_key).collect(),
            daemon_keys: daemon_keys.collect(),
        }
    }

    fn has_key(&self, key: &Name) -> bool {
        self.topology_keys.contains(key) || self.requirement_sets.iter().flatten().any(|rule| rule.key == *key)
    }
}

struct Choice<'a> {
    key: &'a Name,
    values: Interner<Option<Name>>,
    is_topology: bool,
}

impl Choice<'_> {
    /// Up to `most` of the values that the requirements allow, in the choice's own order.
    fn allowed(&self, wanted: &[&Requirement], most: usize) -> Vec<Option<Name>> {
        let on_key = || wanted.iter().filter(|requirement| requirement.key == *self.key);
        let is_allowed = |value: &&Option<Name>| on_key().all(|requirement| requirement.allows(value.as_ref()));
        let listed = on_key().find_map(|requirement| match &requirement.operator {
            Operator::In(values) => Some(values),
            _ => None,
        });
        let Some(listed) = listed else { return self.values.iter().filter(is_allowed).take(most).cloned().collect() };
        let positions = listed.iter().filter_map(|value| self.values.get_index_of(&Some(value.clone())));
        positions.sorted().dedup().map(|at| &self.values[at]).filter(is_allowed).take(most).cloned().collect()
    }
}

/// The labellings worth offering, and whether no other could make a plan cheaper.
///
/// There are none if the pool's own requirements contradict each other.
pub fn labellings(pool: &Pool, mentions: &Mentions) -> (Vec<Labels>, bool) {
    // An option that nobody mentions is left to the provider.
    let options = pool.catalog.options.iter().map(|option| &option.key).filter(|key| mentions.has_key(key));
    let keys = pool.requirements.0.iter().map(|requirement| &requirement.key).chain(options).unique();
    let custom = keys.filter(|key| !pool.catalog.sets(key) && pool.labels.get(key).is_none());
    let choices = custom.map(|key| choice(pool, key, mentions)).collect_vec();
    let combine = |narrow: &dyn Fn(&Choice) -> Vec<Option<Name>>| {
        let each = choices.iter().map(narrow).multi_cartesian_product().take(MOST_DOMAIN_COMBINATIONS);
        each.map(|values| {
            choices.iter().zip(values).filter_map(|(choice, value)| Some((choice.key, value?))).collect::<Labels>()
        })
        .collect_vec()
    };
    if choices.iter().fold(1_usize, |product, choice| product.saturating_mul(choice.values.len())) <= ALL_COMBINATIONS {
        return (combine(&|choice| choice.values.iter().cloned().collect()), true);
    }
    let mut found = Interner::default();
    for wanted in std::iter::once(&Vec::new()).chain(&mentions.requirement_sets) {
        found.extend(combine(&|choice| choice.allowed(wanted, if choice.is_topology { usize::MAX } else { 1 })));
    }
    // Pods that each name all their values, or none, have no other labelling that they could share.
    let open = choices.iter().filter(|choice| choice.values.len() > 1).collect_vec();
    let is_decided = |wanted: &Vec<&Requirement>| {
        let is_free = |choice: &&Choice| {
            let mut on_key = wanted.iter().filter(|requirement| requirement.key == *choice.key);
            on_key.all(|requirement| choice.values.iter().all(|value| requirement.allows(value.as_ref())))
        };
        open.iter().all(|choice| choice.allowed(wanted, 2).len() <= 1) || open.iter().all(is_free)
    };
    let matters_otherwise = |choice: &&Choice| choice.is_topology || mentions.daemon_keys.contains(choice.key);
    (
        found.into_iter().collect(),
        mentions.requirement_sets.iter().all(is_decided) && !open.iter().any(matters_otherwise),
    )
}

fn choice<'a>(pool: &Pool, key: &'a Name, mentions: &Mentions) -> Choice<'a> {
    let of_pool = pool.requirements.0.iter().filter(|requirement| requirement.key == *key).collect_vec();
    let asked =
        mentions.requirement_sets.iter().flatten().copied().filter(|requirement| requirement.key == *key).collect_vec();
    let is_topology = mentions.topology_keys.contains(key);

    let named = |value: &Name| {
        let lists = |requirement: &&Requirement| match &requirement.operator {
            Operator::In(values) | Operator::NotIn(values) => values.contains(value),
            _ => false,
        };
        of_pool.iter().chain(&asked).any(lists)
    };
    let unnamed = |from: i64, step: i64| {
        let numbers = std::iter::successors(from.checked_add(step), move |number| number.checked_add(step));
        numbers.take_while(|number| *number >= 0).map(|number| Name::from(number.to_string())).find(|n| !named(n))
    };
    let suggested = |requirement: &&Requirement| match &requirement.operator {
        Operator::In(values) => values.clone(),
        Operator::Gt(bound) => unnamed(*bound, 1).into_iter().collect(),
        Operator::Lt(bound) => unnamed(*bound, -1).into_iter().collect(),
        _ => Vec::new(),
    };
    let candidates = match pool.catalog.options.iter().find(|option| option.key == *key) {
        Some(option) => option.values.iter().cloned().map(Some).collect_vec(),
        None => {
            let named = of_pool.iter().flat_map(suggested).chain(unnamed(0, 1)).chain(asked.iter().flat_map(suggested));
            named.unique().map(Some).chain([None]).collect_vec()
        }
    };
    let allowed = candidates.into_iter().filter(|value| of_pool.iter().all(|rule| rule.allows(value.as_ref())));
    let values = allowed.take(if is_topology || !asked.is_empty() { usize::MAX } else { 1 }).collect();
    Choice { key, values, is_topology }
}
