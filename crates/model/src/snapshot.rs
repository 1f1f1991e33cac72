//! The whole question put to the solver.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{Labels, Name, Node, PodTerm, Pool, Quota, Resident, Shape, Taint};

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub demands: Vec<Demand>,
    /// In the order in which they should be filled. Shared, so that a snapshot copies no node.
    pub nodes: Vec<Arc<Node>>,
    /// The nodes that stay, but must get none of the demand.
    pub closed: BTreeSet<usize>,
    pub pools: Vec<Pool>,
    pub quotas: Vec<Quota>,
    pub daemons: Vec<Daemon>,
    /// The labels of each namespace that has pods.
    pub namespaces: BTreeMap<Name, Labels>,
    pub policy: Policy,
    /// The workloads that a move need not spread any better than they are now.
    pub concentrated: Arc<BTreeMap<Name, Concentration>>,
}

/// Where all of a workload's replicas are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Concentration {
    OneZone,
    OneNode,
}

impl Snapshot {
    /// Adds pods to a node.
    pub fn settle(&mut self, node: usize, shape: &Arc<Shape>, count: u32) {
        let residents = &mut Arc::make_mut(&mut self.nodes[node]).residents;
        for _ in 0..count {
            residents.push(Resident { shape: shape.clone(), terminating: false });
        }
    }

    /// Whether a pod of this shape is one that the term is about.
    pub fn term_selects(&self, term: &PodTerm, pod: &Shape) -> bool {
        let in_scope = term.namespaces.names.contains(&pod.namespace)
            || term.namespaces.selector.as_ref().is_some_and(|selector| {
                selector.matches(self.namespaces.get(&pod.namespace).unwrap_or(&Labels::default()))
            });
        in_scope && term.selector.matches(&pod.labels)
    }
}

/// Identical pods that need a node.
#[derive(Clone, Debug)]
pub struct Demand {
    /// `Kind/namespace/name`.
    pub workload: Name,
    pub shape: Arc<Shape>,
    pub count: u32,
}

/// A pod that comes with every node that it accepts.
#[derive(Clone, Debug)]
pub struct Daemon {
    /// `namespace/name` of its DaemonSet.
    pub name: Name,
    pub shape: Arc<Shape>,
}

impl Daemon {
    pub fn runs_on(&self, labels: &Labels, taints: &[Taint]) -> bool {
        self.shape.node_rules.selects(labels) && self.shape.node_rules.repelled_by(taints).is_none()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// How hard to search: 0 takes the first valid plan, and each step up tries more.
    pub effort: u32,
    pub preferences: PreferencePolicy,
    pub min_values: MinValuesPolicy,
    /// Whether a workload's replicas are kept on two nodes and in two zones.
    pub spreads_replicas: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            effort: 1,
            preferences: PreferencePolicy::default(),
            min_values: MinValuesPolicy::default(),
            spreads_replicas: true,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PreferencePolicy {
    #[default]
    Respect,
    Ignore,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MinValuesPolicy {
    #[default]
    Strict,
    BestEffort,
}
