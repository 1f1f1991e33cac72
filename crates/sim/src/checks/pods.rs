//! No pod is disrupted against its budget or its annotation, and no node gets more pods than it holds.

use std::time::Duration;

use rustc_hash::FxHashMap;
use serde_json::Value;
use tonnage_api::marks;
use tonnage_api::objects::annotation;
use tonnage_model::{Name, Taint};

use super::delays::Delays;
use super::violation::{Finding, Rule};
use crate::store::{NODE_CLAIM, Node, Pod, PodId, is_deleting, named};
use crate::time::Time;
use crate::world::World;

/// An eviction is checked just before it is sent, so only the watch's latency excuses it.
const BEFORE_AN_EVICTION: Duration = Duration::from_secs(1);
/// A few writes, which may be repeated, lie between the validation of a node's removal and the removal.
const BEFORE_A_REMOVAL: Duration = Duration::from_secs(10);

/// Since when each pod on a node, and each node, has had `do-not-disrupt`.
#[derive(Default)]
pub struct Protections {
    pods: FxHashMap<PodId, Time>,
    nodes: FxHashMap<Name, Time>,
}

/// Its machine may have vanished.
pub fn claim_of<'w>(world: &'w World, node: &str) -> Option<&'w Value> {
    let provider_id = world.store.objects.nodes().get(node)?.object.spec.provider_id.as_str();
    let mut claims = world.store.objects.list(NODE_CLAIM).map(|(_, claim)| &**claim);
    claims.find(|claim| claim["status"]["providerID"] == provider_id)
}

/// Whether the claim's drain ends at a deadline, whatever budgets and annotations say.
pub fn has_deadline(claim: Option<&Value>) -> bool {
    claim.filter(|claim| is_deleting(claim)).is_some_and(|claim| {
        claim["spec"]["terminationGracePeriod"].is_string()
            || claim["metadata"]["annotations"][marks::DRAIN_DEADLINE].is_string()
    })
}

impl Protections {
    pub fn note_pod(&mut self, now: Time, id: PodId, pod: Option<&Pod>) {
        if pod.is_some_and(|pod| pod.node.is_some() && pod.is_protected(now)) {
            self.pods.entry(id).or_insert(now);
        } else {
            self.pods.remove(&id);
        }
    }

    pub fn note_node(&mut self, now: Time, name: &Name, node: Option<&Node>) {
        if node.is_some_and(|node| annotation(&node.object.metadata, marks::DO_NOT_DISRUPT) == Some("true")) {
            self.nodes.entry(name.clone()).or_insert(now);
        } else {
            self.nodes.remove(name);
        }
    }

    fn has_been_protected(&self, pod: &Pod, time: Duration, delays: &Delays, now: Time) -> bool {
        pod.is_protected(now) && self.pods.get(&pod.id).is_some_and(|since| delays.has_had(time, *since, now))
    }

    /// For a pod that the autoscaler has just evicted or deleted, as it was before.
    pub fn check_eviction(&self, world: &World, delays: &Delays, pod: &Pod) -> Option<Finding> {
        if has_deadline(claim_of(world, pod.node.as_ref()?)) {
            return None;
        }
        if self.has_been_protected(pod, BEFORE_AN_EVICTION, delays, world.now()) {
            return Some((
                Rule::Protected,
                format!("pod {} was evicted though it has {}", pod.key, marks::DO_NOT_DISRUPT),
            ));
        }
        let budgets = world.pod_budgets.of(&world.store, pod);
        let (key, status) = budgets.iter().find(|(_, status)| pod.is_serving() && status.healthy < status.desired)?;
        let message = format!(
            "without pod {}, PodDisruptionBudget {key} has {} of the {} healthy pods that it needs",
            pod.key, status.healthy, status.desired
        );
        Some((Rule::PodDisruptionBudget, message))
    }

    /// For a claim that the autoscaler has just deleted by its own choice.
    pub fn check_disruption(&self, world: &World, delays: &Delays, claim: &Value, reason: &str) -> Option<Finding> {
        let (now, node) =
            (world.now(), &world.cloud.machines.of_claim(claim["metadata"]["name"].as_str()?).next()?.name);
        let is_protected = self.nodes.get(node).is_some_and(|since| delays.has_had(BEFORE_A_REMOVAL, *since, now));
        let overrides_pods = reason == "Drifted" && has_deadline(Some(claim));
        let mut pods = world.store.pods.on_node(node).filter(|_| !overrides_pods);
        let protected = match pods.find(|pod| self.has_been_protected(pod, BEFORE_A_REMOVAL, delays, now)) {
            Some(pod) => format!("its pod {}", pod.key),
            None if is_protected => "it".into(),
            None => return None,
        };
        Some((
            Rule::Protected,
            format!("the drain of {node} began ({reason}) though {protected} has {}", marks::DO_NOT_DISRUPT),
        ))
    }

    /// For a machine that the autoscaler has just terminated.
    pub fn check_termination(
        &self,
        world: &World,
        delays: &Delays,
        node: &Name,
        claim: Option<&Name>,
    ) -> Option<Finding> {
        let claim = claim.and_then(|claim| world.store.objects.get(NODE_CLAIM, &named(claim)));
        if has_deadline(claim.map(|claim| &**claim)) {
            return None;
        }
        let now = world.now();
        let drain_taint = Taint::no_schedule(if claim.is_some() { marks::DISRUPTED } else { marks::TO_BE_DELETED });
        let mut running = world.store.pods.on_node(node).filter(|pod| !pod.is_daemon() && !pod.is_terminating());
        running.find_map(|pod| {
            if self.has_been_protected(pod, BEFORE_A_REMOVAL, delays, now) {
                return Some((
                    Rule::Protected,
                    format!("{node} was terminated though its pod {} has {}", pod.key, marks::DO_NOT_DISRUPT),
                ));
            }
            // One that tolerates the taint would come straight back, and so ends with its node.
            let needs_eviction = !pod.template.shape.node_rules.tolerates(&drain_taint);
            let is_known = delays.has_had(BEFORE_A_REMOVAL, pod.bound?, now);
            (needs_eviction && is_known)
                .then(|| (Rule::NotDrained, format!("{node} was terminated under pod {}", pod.key)))
        })
    }
}

/// For a pod that has just been bound. A fault may have hidden from the autoscaler what others had bound or resized.
pub fn check_binding(world: &World, delays: &Delays, pod: &Pod) -> Option<Finding> {
    let (now, node) = (world.now(), world.store.objects.nodes().get(pod.node.as_ref()?)?);
    let is_hidden = |other: &Pod| other.bound.is_some_and(|bound| delays.spans(bound, now));
    node.lacks(&world.store.pods.allocated_on(&node.name, |other| other.id != pod.id), pod.allocated())?;
    let used = world.store.pods.allocated_on(&node.name, |other| other.id != pod.id && !is_hidden(other));
    let resource = node.lacks(&used, pod.allocated())?;
    Some((
        Rule::NodeOverfull,
        format!("pod {} was bound to {}, which has too little {resource} left", pod.key, node.name),
    ))
}
