//! No eviction leaves a replicated workload, or one that was surging, with no serving pod.

use std::time::Duration;

use rustc_hash::FxHashMap;
use tonnage_model::keys::HOSTNAME;

use super::delays::Delays;
use super::pods::{claim_of, has_deadline};
use super::violation::{Finding, Rule};
use crate::store::{Change, OwnerId, OwnerKind, Pod};
use crate::time::Time;
use crate::world::World;

/// An eviction is checked just before it is sent, so only the watch's latency excuses it.
const BEFORE_AN_EVICTION: Duration = Duration::from_secs(1);

/// By workload, when it last lost a serving pod or was scaled by no doing of the autoscaler.
#[derive(Default)]
pub struct Outages(FxHashMap<OwnerId, Time>);

impl Outages {
    pub fn note(&mut self, now: Time, change: &Change, is_autoscalers: bool) {
        let workload = match change {
            Change::Pod { before: Some(before), after } if before.is_serving() && !is_autoscalers => {
                after.as_ref().is_none_or(|pod| !pod.is_serving()).then_some(before.workload)
            }
            // Nor can it know at once that a pod has come to serve.
            Change::Pod { before: Some(before), after: Some(pod) } if pod.is_serving() && !before.is_serving() => {
                Some(pod.workload)
            }
            Change::Owner { before: Some(before), after: Some(owner) } if before.replicas != owner.replicas => {
                Some(owner.workload)
            }
            _ => None,
        };
        self.0.extend(workload.map(|workload| (workload, now)));
    }

    /// For a pod that the autoscaler has just evicted, as it was before.
    pub fn check_eviction(&self, world: &World, delays: &Delays, pod: &Pod) -> Option<Finding> {
        let workload = world.store.owners.get(pod.workload).filter(|_| pod.is_serving())?;
        let is_replicated = workload.replicas > u32::from(!pod.is_orphan)
            && !matches!(workload.kind, OwnerKind::Job | OwnerKind::DaemonSet);
        let mut siblings =
            workload.replica_sets.iter().chain([&workload.id]).flat_map(|id| world.store.pods.of_owner(*id));
        // No other could start while it runs.
        let shape = &pod.template.shape;
        let draws_siblings =
            shape.affinity.iter().any(|term| term.topology_key == HOSTNAME && term.selector.matches(&shape.labels));
        if !is_replicated || draws_siblings || siblings.any(|other| other.is_serving()) {
            return None;
        }
        // Whoever deletes a node or gives its drain a deadline overrides this. A vanished machine serves nothing.
        let node = pod.node.as_ref().filter(|node| world.cloud.machines.named(node).is_some())?;
        let claim = claim_of(world, node);
        let is_forced = claim.is_some_and(|claim| {
            super::budgets::is_interrupted(claim)
                || (crate::store::is_deleting(claim)
                    && super::budgets::disruption_reason(claim).is_none()
                    && !super::budgets::has_expired(claim, world.now()))
        });
        let is_known =
            delays.has_had(BEFORE_AN_EVICTION, self.0.get(&pod.workload).copied().unwrap_or_default(), world.now());
        (is_known && !is_forced && !has_deadline(claim))
            .then(|| (Rule::Outage, format!("pod {} was the last of its workload that served", pod.key)))
    }
}
