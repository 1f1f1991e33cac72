//! The whole question put to the solver.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::devices::Stock;
use crate::{
    Billing, CapacityType, Charges, InstanceType, Labels, Name, NewNode, Node, Offer, PodTerm, Pool, Quota, Resident,
    Shape, Surplus, Taint,
};

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub demands: Vec<Demand>,
    /// In the order in which they should be filled. Shared, so that a snapshot copies no node.
    pub nodes: Vec<Arc<Node>>,
    /// The nodes that stay, but must get none of the demand.
    pub closed: BTreeSet<usize>,
    pub pools: Vec<Pool>,
    pub quotas: Vec<Quota>,
    /// With the nodes that stay.
    pub billing: Billing,
    pub daemons: Vec<Daemon>,
    /// The devices that are not any one node's.
    pub network_devices: Option<Arc<Stock>>,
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

    /// The commitments that would cover the new node, if it were this machine.
    pub fn covering(&self, new: &NewNode, kind: &InstanceType, offer: &Offer) -> Arc<[u32]> {
        let pool = &self.pools[new.pool];
        if self.billing.commitments.is_empty() || !pool.pricing.is_on_demand(offer) {
            return Arc::default();
        }
        let mut labels = new.custom_labels.clone();
        labels.extend(pool.labels.iter());
        labels.extend(kind.node_labels(offer).iter());
        self.billing.covering(&labels)
    }

    pub fn charges_of(&self, new: &NewNode) -> Charges {
        let (pool, launch) = (&self.pools[new.pool], &new.launch);
        let mut listed = new.instance_types.iter().map(|&position| &pool.catalog.types[position as usize]);
        let Some(kind) = listed.find(|kind| kind.name == launch.instance_type) else { return Charges::default() };
        let mut usage = pool.pricing.usage(kind, launch.price);
        usage.covered_by = launch.offer_among(kind).map(|offer| self.covering(new, kind, offer)).unwrap_or_default();
        let is_spot = launch.capacity_type == CapacityType::Spot;
        let premium = pool.pricing.premium(kind, &launch.zone, is_spot, launch.price);
        Charges { usage, surplus: Surplus::of(kind), premium }
    }

    /// Counts new nodes against the quotas, the caps and the commitments.
    pub fn pay_for(&mut self, new_nodes: &[NewNode]) {
        for new in new_nodes {
            for quota in &mut self.quotas {
                quota.left -= quota.charge(&self.pools[new.pool]);
            }
            if self.billing.is_kept() {
                self.billing.add(&self.charges_of(new).usage, 1);
            }
        }
    }

    /// Whether a pod of this shape is one that the term is about.
    pub fn term_selects(&self, term: &PodTerm, pod: &Shape) -> bool {
        term.selects(pod, &self.namespaces)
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
    /// Whether spot machines count as dearer by their risk, and replicas are spread over spot pools.
    pub prices_spot_risk: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            effort: 1,
            preferences: PreferencePolicy::default(),
            min_values: MinValuesPolicy::default(),
            spreads_replicas: true,
            prices_spot_risk: true,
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
