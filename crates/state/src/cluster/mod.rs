//! Everything known about a cluster, folded in one object at a time.

mod activity;
mod admitted;
mod billing;
mod binding;
mod bookings;
mod buffers;
mod candidates;
mod default_spread;
mod defaults;
mod deletion_order;
mod demand;
mod devices;
mod eviction_hints;
mod expected;
mod guards;
mod index;
mod job_runs;
mod machines;
mod made_claims;
mod market;
mod members;
mod mounts;
mod nominations;
mod nominees;
mod pod_budgets;
mod pod_security;
mod pods;
mod prices;
mod reclaims;
mod records;
mod refusals;
mod released;
mod replacement;
mod scale_down;
mod serving;
mod static_pods;
mod storage;
mod stored;
mod successors;
mod surge;
mod survey;
mod trends;
mod vertical;
mod volume_objects;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

pub use activity::Allowance;
pub use billing::StoredCommitment;
pub use binding::Binding;
pub use bookings::{Booking, Need, Unbuildable, is_spent};
pub use buffers::Blueprint;
pub use candidates::{DisruptionPolicy, KeepCause};
pub use default_spread::DefaultSpread;
pub use deletion_order::{Ranked, spare_nodes};
pub use demand::{Ignored, Pending, View, Wanted, WhyIgnored};
pub use devices::{Stage as PodStage, Unpublished};
pub use guards::Obstacle;
use jiff::Timestamp;
pub use prices::{NoPrice, PriceGap, listed_type, price_notes};
pub use released::unmarking_patch;
pub use trends::Outlook;

pub use members::{GroupDemand, Template};
pub use mounts::{Mount, mounts};
pub use pod_budgets::{BudgetState, Eviction};
pub use pods::{PodRecord, Role};
pub use records::{ClaimRecord, NodeRecord};
pub use refusals::BACKING_OFF;
use rustc_hash::FxHashMap;
pub use scale_down::{Blockers, Controller, Unremovable};
pub use stored::Stored;
pub use survey::{Kept, Survey};
use tonnage_api::crd::NodePool;
use tonnage_api::objects::PodTemplate;
use tonnage_model::{Catalog, Daemon, Labels, Name, Price};
pub use vertical::*;

use crate::Key;

/// A machine. It goes by its claim if it has one, so that it keeps one name from launch to removal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    Claim(Name),
    Node(Name),
}

#[derive(Default)]
pub struct ClusterState {
    /// The time as its owner last set it. Every age and expiry is counted from this.
    now: Timestamp,
    market: market::Market,
    pub account: billing::Account,
    pub reclaims: reclaims::ReclaimHistory,
    namespaces: BTreeMap<Name, Labels>,
    pools: BTreeMap<Name, NodePool>,
    claims: BTreeMap<Name, ClaimRecord>,
    nodes: BTreeMap<Name, NodeRecord>,
    claim_by_provider_id: FxHashMap<Name, Name>,
    nodes_by_provider_id: FxHashMap<Name, Vec<Name>>,
    daemon_sets: BTreeMap<Key, PodTemplate>,
    pod_budgets: pod_budgets::PodBudgets,
    expected: expected::Expected,
    refusals: refusals::Refusals,
    buffers: buffers::Buffers,
    bookings: bookings::Bookings,
    pub vertical: vertical::Vertical,
    replacement: replacement::Replacement,
    pub devices: devices::Devices,
    /// Whether a pod that names a ProvisioningRequest gets room only through it.
    pub serves_requests: bool,
    nominations: nominations::Nominations,
    evictions: successors::Evictions,
    activity: activity::Activity,
    trends: trends::Trends,
    job_runs: job_runs::JobRuns,
    serving: serving::Serving,
    /// Set where machines come from node groups.
    pub group_demand: Option<GroupDemand>,
    /// By node group.
    pub group_prices: BTreeMap<Name, Price>,
    pub defaults: defaults::Defaults,
    pub storage: storage::Storage,
    pub pods: pods::Pods,
    /// Pods of workloads that do not exist yet.
    pub wanted: Vec<Wanted>,
    daemons: Vec<Daemon>,
    /// Kept until a DaemonSet, one of its pods, or something that gives pods their defaults changes.
    daemons_of_sets: Option<Vec<Daemon>>,
    /// Kept until a node or a static pod changes.
    static_pods: OnceCell<Vec<Daemon>>,
    /// Kept until a node or claim changes.
    hosts: OnceCell<Arc<[Host]>>,
    /// Each machine as the solver sees it, kept until something about it changes.
    built: FxHashMap<Host, machines::Built>,
}

impl ClusterState {
    pub fn new(catalog: Arc<Catalog>, now: Timestamp) -> Self {
        Self { market: market::Market::new(catalog), now, ..Self::default() }
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn set_time(&mut self, now: Timestamp) {
        self.now = now;
    }

    /// Each one's labels.
    pub fn namespaces(&self) -> &BTreeMap<Name, Labels> {
        &self.namespaces
    }

    pub fn pools(&self) -> &BTreeMap<Name, NodePool> {
        &self.pools
    }

    pub fn claims(&self) -> &BTreeMap<Name, ClaimRecord> {
        &self.claims
    }

    pub fn nodes(&self) -> &BTreeMap<Name, NodeRecord> {
        &self.nodes
    }

    /// The nodes that have the claim's provider ID. More than one is a fault.
    pub fn nodes_of(&self, claim: &ClaimRecord) -> impl Iterator<Item = &NodeRecord> + Clone {
        let names = claim.provider_id().and_then(|id| self.nodes_by_provider_id.get(id));
        names.into_iter().flatten().filter_map(|name| self.nodes.get(name))
    }

    pub fn claim_of(&self, node: &NodeRecord) -> Option<&ClaimRecord> {
        self.claims.get(self.claim_by_provider_id.get(&node.provider_id)?)
    }

    /// Whether the machine has a claim, or a Node that has been registered or has pods.
    pub fn is_machine_in_use(&self, provider_id: &str) -> bool {
        let is_used = |node: &NodeRecord| {
            !node.has_taint(tonnage_api::marks::UNREGISTERED)
                || self.pods_on(&node.name).any(|(_, pod)| !pod.is_fixture())
        };
        let mut nodes = self.nodes_by_provider_id.get(provider_id).into_iter().flatten();
        self.claim_by_provider_id.contains_key(provider_id)
            || nodes.any(|name| self.nodes.get(name).is_none_or(is_used))
    }

    pub fn host_of(&self, node: &str) -> Host {
        let record = self.nodes.get(node);
        let is_first = |claim: &&ClaimRecord| self.nodes_of(claim).next().is_some_and(|first| first.name == node);
        match record.and_then(|record| self.claim_of(record)).filter(is_first) {
            Some(claim) => Host::Claim(claim.name.clone()),
            None => Host::Node(node.into()),
        }
    }

    /// The claim and the node of a machine, as far as it has them.
    pub fn parts_of(&self, host: &Host) -> (Option<&ClaimRecord>, Option<&NodeRecord>) {
        match host {
            Host::Claim(name) => {
                let claim = self.claims.get(name);
                (claim, claim.and_then(|claim| self.nodes_of(claim).next()))
            }
            Host::Node(name) => (None, self.nodes.get(name)),
        }
    }

    fn touch_node(&mut self, node: &str) {
        self.built.remove(&self.host_of(node));
        self.built.remove(&Host::Node(node.into()));
    }
}
