//! Metrics of nodes that leave.

use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounterVec};
use tonnage_model::{Reason, keys};
use tonnage_state::{ClaimRecord, ClusterState, NodeRecord};

use super::{Family, Metrics, Result, seconds_since};

const HOURS: [f64; 10] = [0.25, 0.5, 1.0, 2.0, 6.0, 12.0, 24.0, 72.0, 168.0, 720.0];
const SCORES: [f64; 8] = [0.1, 0.25, 0.5, 1.0, 2.0, 5.0, 10.0, 100.0];

pub struct Disruption {
    claims: IntCounterVec,
    pods: IntCounterVec,
    claims_terminated: IntCounterVec,
    nodes_terminated: IntCounterVec,
    nodes_drained: IntCounterVec,
    /// For the claim, its machine and its node.
    endings: [HistogramVec; 3],
    lifetime: HistogramVec,
    pub repairs: IntCounterVec,
    pub evictions: IntCounterVec,
    pub pods_drained: IntCounterVec,
    pub decisions: IntCounterVec,
    pub decisions_by_pool: IntCounterVec,
    pub failures: IntCounterVec,
    pub failed_validations: IntCounterVec,
    pub evaluation: HistogramVec,
    pub eligible: GaugeVec,
    pub scores: HistogramVec,
    pub scored_moves: IntCounterVec,
}

/// The `consolidation_type` of a move.
pub fn move_kind(reason: Reason, nodes: usize) -> &'static str {
    match reason {
        Reason::Empty => "empty",
        Reason::Drifted => "",
        Reason::Underutilized if nodes == 1 => "single",
        Reason::Underutilized => "multi",
    }
}

impl Disruption {
    pub(super) fn new(all: &Family) -> Result<Self> {
        let counter = |name: &str, help, labels: &[&str]| all.counter(&format!("karpenter_{name}_total"), help, labels);
        let seconds =
            |name: &str, help, labels| all.seconds(&format!("karpenter_{name}_duration_seconds"), help, labels);
        let histogram = |name: &str, help: &str, buckets: Vec<f64>, labels| {
            all.add("histogram", HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets), labels)?)
        };
        let disrupted = ["reason", "nodepool", "capacity_type", "consolidation_policy", "termination_mode"];
        let (decided, scored, pool) =
            (["decision", "reason", "consolidation_type"], ["decision", "nodepool", "policy"], ["nodepool"]);
        Ok(Self {
            claims: counter("nodeclaims_disrupted", "Claims that Tonnage deleted.", &disrupted)?,
            pods: counter("pods_disruption_initiated", "The pods on those, daemons aside.", &disrupted)?,
            claims_terminated: counter(
                "nodeclaims_terminated",
                "Claims finalised.",
                &["nodepool", "capacity_type", "zone"],
            )?,
            nodes_terminated: counter("nodes_terminated", "Nodes removed.", &["nodepool", "zone"])?,
            nodes_drained: counter("nodes_drained", "Nodes drained.", &pool)?,
            endings: [
                seconds("nodeclaims_termination", "From a claim's deletion until it is finalised.", &pool)?,
                seconds(
                    "nodeclaims_instance_termination",
                    "From the end of a drain until the machine is gone.",
                    &pool,
                )?,
                seconds("nodes_termination", "From a claim's deletion until its node is removed.", &pool)?,
            ],
            lifetime: histogram(
                "karpenter_nodes_lifetime_duration_seconds",
                "A node's age when it is removed.",
                HOURS.map(|hours| hours * 3600.0).into(),
                &pool,
            )?,
            repairs: counter(
                "nodeclaims_unhealthy_disrupted",
                "Claims deleted because their node stayed unhealthy.",
                &["condition", "nodepool", "capacity_type", "image_id"],
            )?,
            evictions: counter("pods_eviction_requests", "Calls to the Eviction API.", &["code"])?,
            pods_drained: counter("pods_drained", "Pods evicted or deleted by a drain.", &["reason"])?,
            decisions: counter("voluntary_disruption_decisions", "Moves begun.", &decided)?,
            decisions_by_pool: counter(
                "voluntary_disruption_decisions_by_nodepool",
                "Moves begun, once for each pool that they take nodes from.",
                &[&decided[..], &pool].concat(),
            )?,
            failures: counter("voluntary_disruption_queue_failures", "Moves rolled back.", &decided)?,
            failed_validations: counter(
                "voluntary_disruption_failed_validations",
                "Those rolled back because the cluster had changed.",
                &decided[2..],
            )?,
            evaluation: seconds("voluntary_disruption_decision_evaluation", "Time to look for moves.", &decided[1..])?,
            eligible: all.gauge(
                "karpenter_voluntary_disruption_eligible_nodes",
                "Nodes that nothing forbids removing.",
                &["reason"],
            )?,
            scores: histogram(
                "karpenter_consolidation_score",
                "Scores under the Balanced policy.",
                SCORES.into(),
                &scored,
            )?,
            scored_moves: counter("consolidation_moves", "Moves scored under the Balanced policy.", &scored)?,
        })
    }
}

impl Metrics {
    pub fn claim_disrupted(&self, inventory: &ClusterState, claim: &ClaimRecord, reason: &str) {
        let pool = claim.labels.text(keys::NODE_POOL);
        let rules = inventory.pools().get(pool).and_then(|pool| pool.spec.disruption.as_ref());
        let policy = rules.and_then(|rules| rules.consolidation_policy.as_deref());
        let policy = policy.filter(|_| reason == "empty" || reason == "underutilized").unwrap_or_default();
        let mode = match reason {
            "unhealthy" => "forceful",
            "empty" | "underutilized" | "drifted" | "expired" if claim.grace_period().is_some() => "eventual",
            "empty" | "underutilized" | "drifted" | "expired" => "graceful",
            _ => "",
        };
        let labels = [reason, pool, claim.labels.text(keys::CAPACITY_TYPE), policy, mode];
        let pods = inventory.nodes_of(claim).flat_map(|node| inventory.pods_on(&node.name));
        self.disruption.claims.with_label_values(&labels).inc();
        self.disruption
            .pods
            .with_label_values(&labels)
            .inc_by(pods.filter(|(_, pod)| !pod.is_fixture()).count() as u64);
    }

    pub fn node_drained(&self, claim: &ClaimRecord) {
        self.disruption.nodes_drained.with_label_values(&[claim.labels.text(keys::NODE_POOL)]).inc();
    }

    pub fn node_terminated(&self, claim: &ClaimRecord, node: &NodeRecord) {
        let (own, [pool, zone]) = (&self.disruption, [keys::NODE_POOL, keys::ZONE].map(|key| claim.labels.text(key)));
        own.nodes_terminated.with_label_values(&[pool, zone]).inc();
        observe(&own.endings[2], pool, deleted(claim));
        observe(&own.lifetime, pool, node.created);
    }

    pub fn claim_terminated(&self, claim: &ClaimRecord) {
        let labels = [keys::NODE_POOL, keys::CAPACITY_TYPE, keys::ZONE].map(|key| claim.labels.text(key));
        self.disruption.claims_terminated.with_label_values(&labels).inc();
        observe(&self.disruption.endings[0], labels[0], deleted(claim));
        let terminating = claim.conditions().and_then(|conditions| conditions.true_since("InstanceTerminating"));
        observe(&self.disruption.endings[1], labels[0], terminating);
    }
}

fn deleted(claim: &ClaimRecord) -> Option<jiff::Timestamp> {
    claim.object.metadata.deletion_timestamp.as_ref().map(|time| time.0)
}

fn observe(histogram: &HistogramVec, pool: &str, since: Option<jiff::Timestamp>) {
    since.inspect(|&since| histogram.with_label_values(&[pool]).observe(seconds_since(since)));
}
