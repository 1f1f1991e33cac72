//! What the updater would do now, and what holds it back.

use jiff::Timestamp;
use tonnage_model::Name;
use tonnage_state::vertical::{Link, Pair, RESOURCES};
use tonnage_state::{ClusterState, ControllerPods, Key, PodRecord};

use crate::{Action, Attempts, Proposal, Tolerance, UpdateRules, propose};

pub struct Forecast {
    pub pod: Key,
    pub autoscaler: Key,
    /// `resize`, `evict`, `unboost`, or `move` for a pod that makes way for a neighbour.
    pub action: &'static str,
    /// The pod's requests in all.
    pub from: Pair,
    pub to: Pair,
    /// The end of a sentence about the pod.
    pub hold: Option<String>,
}

/// The end of a sentence about the pod, if more than waiting its turn keeps the change from being made.
pub fn why_held(
    cluster: &ClusterState,
    (controller, siblings): (&(Name, Link), &ControllerPods),
    tolerance: &Tolerance,
    proposal: &Proposal,
    pod: &PodRecord,
) -> Option<String> {
    let fails_job = controller.1.kind == "Job" && proposal.action.evicts();
    let too_few = tolerance.lacks_replicas.filter(|_| proposal.disturbs && siblings.configured.is_some());
    (fails_job.then(|| "belongs to a Job, which would count it as failed".into()))
        .or_else(|| proposal.action.restarts().then(|| cluster.why_kept(pod))?)
        .or_else(|| too_few.map(|least| format!("is one of fewer than {least}; see updatePolicy.minReplicas")))
        .or_else(|| proposal.obstacle.clone())
}

pub fn forecast(cluster: &ClusterState, rules: &UpdateRules, now: Timestamp) -> Vec<Forecast> {
    let mut all = Vec::new();
    for (controller, siblings) in cluster.controller_pods() {
        let mut tolerance = Tolerance::of(&siblings, cluster, rules, |_| false);
        for proposal in propose(&siblings, cluster, rules, &Attempts::default(), now) {
            let Some(pod) = cluster.pod(&proposal.pod) else { continue };
            let hold = why_held(cluster, (&controller, &siblings), &tolerance, &proposal, pod).or_else(|| {
                let waits = proposal.disturbs && !tolerance.take(pod, &proposal.action);
                waits.then(|| "waits for its turn, so that enough replicas stay ready".into())
            });
            let action = match proposal.action {
                _ if proposal.makes_way => "move",
                Action::Evict { .. } => "evict",
                Action::Resize { .. } => "resize",
                Action::Unboost { .. } => "unboost",
            };
            let (autoscaler, from) =
                (siblings.autoscaler.key.clone(), RESOURCES.map(|it| pod.shape().requests.get(it)));
            all.push(Forecast { pod: proposal.pod, autoscaler, action, from, to: proposal.total, hold });
        }
    }
    all
}

impl Forecast {
    /// Such as `0.5 cpu and 1Gi memory`.
    pub fn describe(requests: Pair) -> String {
        [0, 1].map(|at| tonnage_model::Resources::describe(RESOURCES[at], requests[at])).join(" and ")
    }
}
