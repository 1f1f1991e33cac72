//! Which replicas serve, so that no eviction takes a workload down.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;
use tonnage_model::{Name, keys};

use super::{ClusterState, Key, Mount, PodRecord};

/// An eviction that has had its effect shows in the watch long before this.
const EVICTION_SHOWS_WITHIN: SignedDuration = SignedDuration::from_mins(1);

/// For a rollout to make room for it.
const SURGE_WAITS: SignedDuration = SignedDuration::from_mins(2);

#[derive(Default)]
struct Counts {
    /// With those that are stopping.
    pods: u32,
    living: u32,
    serving: u32,
    bound: u32,
}

/// By workload.
#[derive(Default)]
pub(super) struct Serving {
    counts: FxHashMap<Name, Counts>,
    /// The pods whose eviction has been asked for, and when.
    evicting: FxHashMap<Name, Vec<(Key, Name, Timestamp)>>,
}

impl PodRecord {
    /// Whether it is Ready, and is to stay.
    pub fn is_serving(&self) -> bool {
        self.is_ready && self.deleted.is_none() && !self.is_released
    }

    /// Whether its affinity keeps the next replica from starting anywhere but beside it.
    pub(super) fn draws_siblings(&self) -> bool {
        let shape = self.shape();
        shape.affinity.iter().any(|term| term.topology_key == keys::HOSTNAME && term.selector.matches(&shape.labels))
    }
}

impl Serving {
    /// For a pod that enters the cluster state, or with -1 leaves it.
    pub fn count_pod(&mut self, pod: &PodRecord, change: i32) {
        let Some(workload) = &pod.shape().replica_of else { return };
        let counts = self.counts.entry(workload.clone()).or_default();
        counts.pods = counts.pods.saturating_add_signed(change);
        counts.living = counts.living.saturating_add_signed(if pod.deleted.is_none() { change } else { 0 });
        counts.serving = counts.serving.saturating_add_signed(if pod.is_serving() { change } else { 0 });
        counts.bound = counts.bound.saturating_add_signed(if pod.node.is_some() { change } else { 0 });
        if counts.pods == 0 {
            self.counts.remove(workload);
        }
    }

    pub fn serving_of(&self, workload: &Name) -> u32 {
        self.counts.get(workload).map_or(0, |counts| counts.serving)
    }

    /// Without those that are stopping.
    pub fn pods_of(&self, workload: &Name) -> u32 {
        self.counts.get(workload).map_or(0, |counts| counts.living)
    }
}

impl ClusterState {
    /// Stops counting on a pod that is about to be evicted, or with `false` counts on it again.
    pub fn note_evicting(&mut self, key: &Key, is_evicting: bool) {
        let Some((pod, workload)) =
            self.pods.all.get(key).and_then(|pod| Some((pod, pod.shape().replica_of.as_ref()?)))
        else {
            return;
        };
        let (all, now) = (&mut self.serving.evicting, self.now);
        let is_recent = |since: &Timestamp| now.duration_since(*since) < EVICTION_SHOWS_WITHIN;
        if all.len() == all.capacity() {
            all.retain(|_, pods| pods.iter().any(|(.., since)| is_recent(since)));
        }
        let pods = all.entry(workload.clone()).or_default();
        pods.retain(|(other, _, since)| other != key && is_recent(since));
        pods.extend(is_evicting.then(|| (key.clone(), pod.uid.clone(), now)));
    }

    /// Whether another of its workload's pods serves, and is not being evicted.
    pub fn has_serving_sibling(&self, pod: &PodRecord) -> bool {
        let Some(workload) = &pod.shape().replica_of else { return false };
        let evicting = self.serving.evicting.get(workload).into_iter().flatten().filter(|(key, uid, since)| {
            *uid != pod.uid
                && self.now.duration_since(*since) < EVICTION_SHOWS_WITHIN
                && self.pod(key).is_some_and(|other| other.uid == *uid && other.is_serving())
        });
        self.serving.serving_of(workload) as usize > usize::from(pod.is_serving()) + evicting.count()
    }

    /// How many replicas its workload wants, if that is known.
    pub(super) fn wanted_replicas(&self, shared: &Arc<super::pods::SharedPodSpec>) -> Option<i64> {
        self.owner(&shared.shape.namespace, &self.workload_of(shared))?.wanted()
    }

    /// A test, for each pending pod in turn, of whether it is a rollout's surge and will get the room of an old pod.
    ///
    /// That is so while its workload serves, has room for all its replicas, and some of those are starting or stopping.
    pub(super) fn surge_filter(&self) -> impl FnMut(&PodRecord) -> bool {
        let (mut seen, rollouts) = (FxHashMap::<Name, i64>::default(), std::cell::OnceCell::new());
        move |pod| {
            let Some((workload, counts)) =
                pod.shape().replica_of.as_ref().and_then(|name| self.serving.counts.get_key_value(name))
            else {
                return false;
            };
            let is_changing = (1..counts.bound).contains(&counts.serving);
            if pod.is_successor || !is_changing || self.now.duration_since(pod.created) >= SURGE_WAITS {
                return false;
            }
            let earlier = seen.entry(workload.clone()).or_default();
            *earlier += 1;
            self.wanted_replicas(&pod.shared).is_some_and(|wanted| i64::from(counts.bound) + *earlier > wanted)
                && self.workload_of(&pod.shared).kind == "Deployment"
                && rollouts.get_or_init(|| self.rollouts(self.now)).contains(workload)
        }
    }

    /// Whether it is the one serving pod of a workload that has others, or is about to. It leaves only once another serves.
    pub fn is_last_serving(&self, pod: &PodRecord) -> bool {
        let Some(workload) = pod.shape().replica_of.as_ref().filter(|_| pod.is_ready && pod.deleted.is_none()) else {
            return false;
        };
        // A ReplicaSet's pods share its claims, so no other could start elsewhere before this one has left.
        let holds_disk = |mount: &Mount| matches!(mount, Mount::Claim(name) if !self.storage.is_for_many_nodes(&pod.shape().namespace, name));
        let is_of_set = pod.shared.owner.as_ref().is_some_and(|(kind, _)| kind == "ReplicaSet");
        if self.has_serving_sibling(pod) || pod.draws_siblings() || (is_of_set && pod.mounts.iter().any(holds_disk)) {
            return false;
        }
        let has_others = || self.wanted_replicas(&pod.shared) > Some(1) || self.serving.pods_of(workload) > 1;
        !self.is_unwanted(pod) && (pod.is_released || has_others())
    }

    /// Whether its workload has been scaled to zero, or has been deleted since the pod's release.
    pub fn is_unwanted(&self, pod: &PodRecord) -> bool {
        self.wanted_replicas(&pod.shared).map_or(pod.is_released && self.are_listed("Deployment"), |count| count == 0)
    }
}
