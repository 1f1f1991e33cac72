//! Which replicas serve, so that no eviction takes a workload down.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use rustc_hash::{FxHashMap, FxHashSet};
use tonnage_model::{Name, PodTerm, keys};

use super::{ClusterState, Key, PodRecord};

/// An eviction that has had its effect shows in the watch long before this.
const EVICTION_SHOWS_WITHIN: SignedDuration = SignedDuration::from_mins(1);

/// For a controller to replace a pod that has ended.
const REPLACED_WITHIN: SignedDuration = SignedDuration::from_mins(1);

/// For a rollout to make room for it.
const SURGE_WAITS: SignedDuration = SignedDuration::from_mins(2);

#[derive(Default)]
struct Counts {
    /// With those that are stopping.
    pods: u32,
    living: u32,
    serving: u32,
    bound: u32,
    /// The latest end of a deleted pod's grace period.
    last_end: Option<Timestamp>,
}

/// By workload.
#[derive(Default)]
pub(super) struct Serving {
    counts: FxHashMap<Name, Counts>,
    /// The pods whose eviction has been asked for, and when.
    evicting: FxHashMap<Name, Vec<(Key, Name, Timestamp)>>,
    /// The claims whose machines their cloud is about to take away.
    pub interrupted: FxHashSet<Name>,
}

impl PodRecord {
    /// Whether it is Ready, and is to stay.
    pub fn is_serving(&self) -> bool {
        self.is_ready && self.deleted.is_none() && !self.is_released
    }

    /// Its required affinities for a node that its own labels meet.
    fn terms_for_siblings(&self) -> impl Iterator<Item = &PodTerm> {
        let shape = self.shape();
        shape.affinity.iter().filter(|term| term.topology_key == keys::HOSTNAME && term.selector.matches(&shape.labels))
    }

    /// Whether its affinity may keep the next replica from starting anywhere but beside it.
    pub(super) fn draws_siblings(&self) -> bool {
        self.terms_for_siblings().next().is_some()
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
        counts.last_end = counts.last_end.max(pod.deleted);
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

    /// Whether another of its workload's pods serves, and is neither being evicted nor about to lose its machine.
    pub fn has_serving_sibling(&self, pod: &PodRecord) -> bool {
        let Some(workload) = &pod.shape().replica_of else { return false };
        let evicting = self.serving.evicting.get(workload).into_iter().flatten().filter(|(key, uid, since)| {
            *uid != pod.uid
                && self.now.duration_since(*since) < EVICTION_SHOWS_WITHIN
                && self.pod(key).is_some_and(|other| other.uid == *uid && other.is_serving())
        });
        let nodes = self.serving.interrupted.iter().flat_map(|claim| self.nodes_of(&self.claims[claim]));
        // Replicas that all lose their machines must still leave one by one.
        let is_safer = nodes.clone().all(|node| pod.node.as_ref() != Some(&node.name));
        let interrupted = nodes.take_while(|_| is_safer).flat_map(|node| self.pods_on(&node.name));
        let interrupted = interrupted.filter(|(_, other)| other.is_serving() && other.workload() == workload);
        let leaving: FxHashSet<&Key> = evicting.map(|(key, ..)| key).chain(interrupted.map(|(key, _)| key)).collect();
        self.serving.serving_of(workload) as usize > usize::from(pod.is_serving()) + leaving.len()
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
        pod.is_ready
            && pod.deleted.is_none()
            && !self.has_serving_sibling(pod)
            && self.is_one_of_several(pod)
            && !self.must_leave_first(pod)
    }

    pub(super) fn is_one_of_several(&self, pod: &PodRecord) -> bool {
        let Some(counts) = pod.shape().replica_of.as_ref().and_then(|name| self.serving.counts.get(name)) else {
            return false;
        };
        // An operator may replace a pod only once it has gone.
        let awaits_replacement = || counts.last_end.is_some_and(|end| self.now.duration_since(end) < REPLACED_WITHIN);
        let wants_more = || self.wanted_replicas(&pod.shared).map_or_else(awaits_replacement, |wanted| wanted > 1);
        (pod.is_released || counts.living > 1 || wants_more()) && !self.is_unwanted(pod)
    }

    /// Whether no other replica can start on a node that stays, as long as this one runs.
    pub(super) fn must_leave_first(&self, pod: &PodRecord) -> bool {
        // A ReplicaSet's pods share its claims.
        let is_of_set = pod.shared.owner.as_ref().is_some_and(|(kind, _)| kind == "ReplicaSet");
        let is_met_elsewhere = |term: &PodTerm| {
            self.pods.all.values().any(|other| {
                let stays = |node: &Name| other.node != pod.node && !self.is_departing(&self.host_of(node));
                term.selects(other.shape(), &self.namespaces)
                    && other.deleted.is_none()
                    && other.node.as_ref().is_some_and(stays)
            })
        };
        (is_of_set && self.storage.has_exclusive_disk(pod)) || !pod.terms_for_siblings().all(is_met_elsewhere)
    }

    /// Whether its workload has been scaled to zero, or has been deleted since the pod's release.
    pub fn is_unwanted(&self, pod: &PodRecord) -> bool {
        self.wanted_replicas(&pod.shared).map_or(pod.is_released && self.are_listed("Deployment"), |count| count == 0)
    }
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::{Value, json};
    use tonnage_api::crd::NodeClaim;
    use tonnage_api::marks;
    use tonnage_api::objects::{CsiDriver, Node, PersistentVolume, PersistentVolumeClaim, Pod};

    use super::*;
    use crate::{Host, Obstacle, Stored};

    fn store<T: Stored + DeserializeOwned>(cluster: &mut ClusterState, object: Value) {
        serde_json::from_value::<T>(object).unwrap().store(cluster).unwrap();
    }

    fn node(name: &str) -> Value {
        json!({"metadata": {"name": name}, "spec": {"providerID": name}})
    }

    /// A pod of `owner`, on the node of its own name.
    fn replica(name: &str, owner: &str, is_ready: bool, mut spec: Value) -> Value {
        let (kind, owner) = owner.split_once('/').unwrap();
        (spec["nodeName"], spec["containers"]) = (name[..1].into(), json!([{}]));
        let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": owner, "controller": true});
        let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
        json!({
            "metadata": {"name": name, "uid": name, "labels": {"part-of": "shop"}, "ownerReferences": [owner]},
            "spec": spec,
            "status": {"phase": "Running", "conditions": [ready]},
        })
    }

    fn cluster_with(pods: impl IntoIterator<Item = Value>) -> ClusterState {
        let mut cluster = ClusterState::default();
        for name in ["a", "b"] {
            store::<Node>(&mut cluster, node(name));
        }
        for pod in pods {
            store::<Pod>(&mut cluster, pod);
        }
        cluster
    }

    fn key(name: &str) -> Key {
        Key { namespace: "default".into(), name: name.into() }
    }

    fn is_last(cluster: &ClusterState, name: &str) -> bool {
        cluster.is_last_serving(cluster.pod(&key(name)).unwrap())
    }

    /// Whether a drain would wait for another replica, and whether a move would leave the node alone.
    fn protection_of_a(cluster: &ClusterState) -> (bool, bool) {
        let obstacle = cluster.obstacle(&Host::Node("a".into()), false);
        (is_last(cluster, "a"), matches!(obstacle, Some(Obstacle::PodBudget(_))))
    }

    #[test]
    fn only_a_disk_that_attaches_to_one_node_excuses_the_last_replica_and_no_move_takes_it() {
        for (attaches, waits) in [(true, false), (false, true)] {
            let spec = json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]});
            let pods = [("a", true), ("a2", false)].map(|it| replica(it.0, "ReplicaSet/r", it.1, spec.clone()));
            let mut cluster = cluster_with(pods);
            let claim = json!({"accessModes": ["ReadWriteOnce"], "volumeName": "v"});
            store::<PersistentVolumeClaim>(&mut cluster, json!({"metadata": {"name": "c"}, "spec": claim}));
            let volume = json!({"accessModes": ["ReadWriteOnce"], "csi": {"driver": "d", "volumeHandle": "v"}});
            store::<PersistentVolume>(&mut cluster, json!({"metadata": {"name": "v"}, "spec": volume}));
            store::<CsiDriver>(&mut cluster, json!({"metadata": {"name": "d"}, "spec": {"attachRequired": attaches}}));
            assert_eq!(is_last(&cluster, "a"), waits);
            let why = cluster.why_workload_would_stop(&cluster.nodes["a"], true).unwrap();
            assert!(why.contains(if waits { "is the last replica" } else { "must leave before" }), "{why}");
        }
    }

    #[test]
    fn a_disk_that_one_node_may_write_is_not_for_many_nodes() {
        let is_for_many = |modes: &[&str]| {
            let (mut cluster, spec) = (ClusterState::default(), json!({"accessModes": modes}));
            store::<PersistentVolumeClaim>(&mut cluster, json!({"metadata": {"name": "c"}, "spec": spec}));
            cluster.storage.is_for_many_nodes(&"default".into(), &"c".into())
        };
        assert!(is_for_many(&["ReadOnlyMany"]) && is_for_many(&["ReadWriteOnce", "ReadWriteMany"]));
        assert!(!is_for_many(&["ReadWriteOnce", "ReadOnlyMany"]) && !is_for_many(&[]));
    }

    #[test]
    fn an_operator_gets_time_to_replace_one_replica_before_the_other_leaves() {
        let mut stopping = replica("b", "Cluster/db", true, json!({}));
        stopping["metadata"]["deletionTimestamp"] = "1970-01-01T00:10:00Z".into();
        let mut cluster = cluster_with([replica("a", "Cluster/db", true, json!({}))]);
        assert!(!is_last(&cluster, "a"));
        store::<Pod>(&mut cluster, stopping);
        assert!(is_last(&cluster, "a"));
        Pod::forget(&mut cluster, &key("b"));
        for (seconds, waits) in [(630, true), (660, false)] {
            cluster.set_time(Timestamp::from_second(seconds).unwrap());
            assert_eq!(is_last(&cluster, "a"), waits);
        }
    }

    #[test]
    fn an_affinity_that_another_node_meets_does_not_excuse_the_last_replica() {
        let term = json!({"topologyKey": keys::HOSTNAME, "labelSelector": {"matchLabels": {"part-of": "shop"}}});
        let spec = json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
        let pods = [("a", true), ("a2", false)].map(|it| replica(it.0, "ReplicaSet/r", it.1, spec.clone()));
        let mut cluster = cluster_with(pods);
        assert_eq!(protection_of_a(&cluster), (false, true));
        store::<Pod>(&mut cluster, replica("b", "ReplicaSet/other", true, json!({})));
        assert_eq!(protection_of_a(&cluster), (true, true));
        store::<Pod>(&mut cluster, replica("b2", "ReplicaSet/r", true, spec));
        assert_eq!(protection_of_a(&cluster), (false, false));
        let mut leaving = node("b");
        leaving["metadata"]["deletionTimestamp"] = "1970-01-01T00:00:00Z".into();
        store::<Node>(&mut cluster, leaving);
        assert_eq!(protection_of_a(&cluster), (false, true));
    }

    #[test]
    fn a_replica_on_an_interrupted_machine_is_relied_on_only_by_others_on_such_machines() {
        let mut cluster = cluster_with(["a", "b"].map(|name| replica(name, "ReplicaSet/r", true, json!({}))));
        let mut last = vec![["a", "b"].map(|name| is_last(&cluster, name))];
        for name in ["b", "a"] {
            let metadata = json!({"name": name, "annotations": {marks::INTERRUPTED: "unknown"}});
            let spec = json!({"nodeClassRef": {"group": "g", "kind": "K", "name": "n"}, "requirements": []});
            store::<NodeClaim>(
                &mut cluster,
                json!({"metadata": metadata, "spec": spec, "status": {"providerID": name}}),
            );
            last.push(["a", "b"].map(|name| is_last(&cluster, name)));
        }
        assert_eq!(last, [[false, false], [true, false], [false, false]]);
    }
}
