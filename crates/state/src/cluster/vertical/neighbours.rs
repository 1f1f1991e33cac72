//! The pod that makes way for another, whose resize in place waits for room on their node.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::SignedDuration;
use tonnage_model::Name;

use crate::cluster::{ClusterState, Key, PodRecord, Role};
use crate::vertical::{Autoscaler, MEMORY, Pair, RESOURCES, Resizing};

/// For CPU and memory. A burst of CPU often passes, and meanwhile only slows its pod.
const WAITS: [SignedDuration; 2] = [SignedDuration::from_mins(15), SignedDuration::from_secs(30)];

fn requests(pod: &PodRecord) -> Pair {
    RESOURCES.map(|resource| pod.shape().requests.get(resource))
}

fn deferred_since(pod: &PodRecord) -> Option<jiff::Timestamp> {
    if let Some(Resizing::Deferred(since)) = pod.vitals.as_ref()?.resizing { Some(since) } else { None }
}

impl ClusterState {
    /// What the node's pods ask for beyond what it has, and what it has.
    fn overdraft(&self, node: &Name) -> Option<[Pair; 2]> {
        let has = RESOURCES.map(|resource| self.nodes.get(node).map_or(0, |node| node.allocatable.get(resource)));
        let staying = || self.pods_on(node).filter(|(_, pod)| pod.deleted.is_none());
        let asked = [0, 1].map(|at| staying().map(|(_, pod)| requests(pod)[at]).fold(0, i64::saturating_add));
        Some([[0, 1].map(|at| (asked[at] - has[at]).max(0)), has]).filter(|[lacking, _]| *lacking != [0, 0])
    }

    /// How long a resize that waits for room on the pod's node is left to itself.
    pub fn deferral_wait(&self, pod: &PodRecord) -> SignedDuration {
        let lacks_memory =
            pod.node.as_ref().and_then(|node| self.overdraft(node)).is_some_and(|[lacking, _]| lacking[MEMORY] > 0);
        let autoscaler = pod.sizing().and_then(|sizing| self.autoscaler_of(&pod.shape().namespace, sizing));
        WAITS[usize::from(lacks_memory || !autoscaler.is_some_and(|autoscaler| autoscaler.wants_adaptive))]
    }

    /// Whether a pod on its node is stopping, and so about to leave room.
    pub fn awaits_neighbour(&self, pod: &PodRecord) -> bool {
        let is_stopping = |other: &PodRecord| other.deleted.is_some() && !other.is_long_gone(self.now);
        pod.node.iter().flat_map(|node| self.pods_on(node)).any(|(_, other)| is_stopping(other))
    }

    /// The smallest pod whose room is enough, of those that have another replica and may be evicted.
    fn cheapest_neighbour(&self, node: &Name) -> Option<&Key> {
        let [lacking, has] = self.overdraft(node)?;
        let has_siblings = |pod: &PodRecord| {
            let owner = pod.sizing().and_then(|sizing| self.owner(&pod.shape().namespace, &sizing.owner));
            owner.is_some_and(|owner| owner.replicas > Some(1))
        };
        let candidates = self.pods_on(node).filter(|(_, pod)| {
            pod.deleted.is_none()
                && pod.comes_back()
                && pod.role != Role::Daemon
                && (0..2).all(|at| requests(pod)[at] >= lacking[at])
                && has_siblings(pod)
                && (pod.is_outgrowing || (self.why_kept(pod).is_none() && self.why_not_replaced(pod).is_none()))
        });
        let share =
            |pod: &PodRecord| (0..2).map(|at| requests(pod)[at].saturating_mul(1000) / has[at].max(1)).sum::<i64>();
        // One that already has room elsewhere stays the choice.
        let cheapest =
            candidates.min_by_key(|(key, pod)| (!pod.is_outgrowing, pod.role == Role::Stateful, share(pod), *key));
        cheapest.map(|(key, _)| key)
    }

    /// At most one for each node, with the autoscaler of the pod that it makes way for. It may be that very pod.
    pub(super) fn displaced(&self) -> BTreeMap<&Key, &Arc<Autoscaler>> {
        let waiting = self.pods.all.iter().filter_map(|(key, pod)| {
            let since = deferred_since(pod).filter(|_| pod.deleted.is_none())?;
            let autoscaler = self.autoscaler_of(&key.namespace, pod.sizing()?).filter(|it| it.resizes_in_place())?;
            let is_evictable = autoscaler.mode == crate::vertical::Mode::InPlaceOrRecreate;
            (is_evictable && self.now.duration_since(since) >= self.deferral_wait(pod))
                .then_some((pod.node.as_ref()?, autoscaler))
        });
        let by_node: BTreeMap<_, _> = waiting.collect();
        by_node
            .into_iter()
            .filter_map(|(node, autoscaler)| Some((self.cheapest_neighbour(node)?, autoscaler)))
            .collect()
    }
}
