//! Workloads whose pods the scheduler has left pending on a node that was planned for them.
//!
//! The scheduler then knows a rule that Tonnage does not, so another node is unlikely to help. Such a workload gets
//! one node at a time, ever more rarely, until one of the refused pods is bound.

use std::collections::BTreeSet;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;
use tonnage_model::Name;

use super::{ClusterState, Key, PodRecord};
use crate::vertical::Link;

const FIRST_WAIT: SignedDuration = SignedDuration::from_mins(1);
const LONGEST_WAIT: SignedDuration = SignedDuration::from_hours(6);
const FORGOTTEN_AFTER: SignedDuration = SignedDuration::from_hours(24);
/// While so many nodes that were refused stand empty, no other is tried. The scheduler can use those whenever it will.
const MOST_IDLE_NODES: usize = 3;
/// How each event about a back-off starts.
pub const BACKING_OFF: &str = "The scheduler did not use the node that was planned for";

/// A workload, and the revision of its template. A new revision may well be the fix.
type WorkloadId = (Name, Option<Name>);

#[derive(Clone, Debug, Default)]
struct Backoff {
    count: u32,
    until: Timestamp,
    nodes: BTreeSet<Name>,
    /// The scheduler's.
    words: Name,
    /// By UID, how often each pod that still waits was refused.
    pods: FxHashMap<Name, u32>,
    /// Whether it holds back the workload's other pods too. Those that fail for causes of their own must not.
    holds_all: bool,
    /// How many pods may try at once.
    tries: usize,
}

impl Backoff {
    /// The pods of one plan are refused within moments of each other, and count once.
    fn note(&mut self, uid: &Name, node: &Name, words: &Name, now: Timestamp) {
        if now >= self.until {
            let wait = FIRST_WAIT.saturating_mul(4_i32.saturating_pow(self.count)).min(LONGEST_WAIT);
            (self.count, self.until) = (self.count + 1, now.saturating_add(wait).unwrap_or(now));
        }
        self.nodes.insert(node.clone());
        self.holds_all |= !self.pods.contains_key(uid);
        *self.pods.entry(uid.clone()).or_default() += 1;
        (self.words, self.tries) = (words.clone(), 1);
    }

    /// Only a pod that was refused shows that the cause has gone, and perhaps not for all the others.
    fn note_bound(&mut self, uid: &Name) {
        self.holds_all = false;
        if self.pods.remove(uid).is_some() {
            (self.count, self.until, self.tries) = (0, Timestamp::default(), self.tries.saturating_mul(2));
        }
    }

    fn holds(&self, uid: &Name) -> bool {
        self.holds_all || self.pods.contains_key(uid)
    }

    fn is_current(&self, now: Timestamp) -> bool {
        self.holds_all && (!self.pods.is_empty() || now < self.until)
    }

    fn objection(&self, subject: &str, is_idle: impl Fn(&Name) -> bool, now: Timestamp) -> Option<String> {
        let idle = self.nodes.iter().filter(|node| is_idle(node)).count();
        let pause = match idle {
            MOST_IDLE_NODES.. => format!("while {idle} such nodes stand empty"),
            _ if now < self.until => format!("before {}", self.until.strftime("%FT%TZ")),
            _ => return None,
        };
        Some(self.sentence(subject, &pause))
    }

    fn sentence(&self, subject: &str, pause: &str) -> String {
        format!("{BACKING_OFF} {subject}, so it gets no other {pause}. The scheduler says: {}", self.words)
    }
}

#[derive(Default)]
pub(super) struct Refusals {
    workloads: FxHashMap<WorkloadId, Backoff>,
    /// By UID, how often a pod has lost its planned node for a cause that seemed to be passing.
    replanned: FxHashMap<Name, u32>,
}

impl Refusals {
    fn note(&mut self, workload: WorkloadId, pod: &PodRecord, node: &Name, now: Timestamp) {
        let words = pod.scheduler_message().unwrap_or("nothing").into();
        self.workloads.retain(|_, backoff| now.duration_since(backoff.until) < FORGOTTEN_AFTER);
        self.workloads.entry(workload).or_default().note(&pod.uid, node, &words, now);
    }

    /// A back-off that no longer holds any pod is dropped.
    fn edit(&mut self, workload: &WorkloadId, edit: impl FnOnce(&mut Backoff)) {
        let Some(backoff) = self.workloads.get_mut(workload) else { return };
        edit(backoff);
        if !backoff.holds_all && backoff.pods.is_empty() {
            self.workloads.remove(workload);
        }
    }

    fn end_waits(&mut self, now: Timestamp) {
        for backoff in self.workloads.values_mut() {
            backoff.until = backoff.until.min(now);
        }
    }
}

impl ClusterState {
    fn workload_id(&self, pod: &PodRecord) -> WorkloadId {
        let (shape, job) = (pod.shape(), pod.shared.owner.as_ref().filter(|(kind, _)| kind == "Job"));
        let parent =
            job.and_then(|(kind, name)| self.owner(&shape.namespace, &Link::new("", kind, name))?.parent.as_ref());
        let name = parent.map(|parent| format!("{}/{}/{}", parent.kind, shape.namespace, parent.name).into());
        let revision = shape.labels.get("pod-template-hash").or(shape.labels.get("controller-revision-hash"));
        (name.unwrap_or_else(|| pod.workload().clone()), revision.cloned())
    }

    /// For a pod that the scheduler has had time to put on the node.
    pub fn note_refusal(&mut self, key: &Key, node: &Name, now: Timestamp) {
        let Some(pod) = self.pods.all.get(key) else { return };
        self.refusals.note(self.workload_id(pod), pod, node, now);
    }

    pub fn note_replanned(&mut self, key: &Key) {
        if let Some(pod) = self.pods.all.get(key) {
            *self.refusals.replanned.entry(pod.uid.clone()).or_default() += 1;
        }
    }

    pub fn times_replanned(&self, pod: &PodRecord) -> u32 {
        self.refusals.replanned.get(&pod.uid).copied().unwrap_or(0)
    }

    pub(super) fn note_scheduled(&mut self, pod: &PodRecord) {
        self.edit_backoff(pod, |backoff| backoff.note_bound(&pod.uid));
    }

    /// For a pod that is gone.
    pub(super) fn forget_refusals(&mut self, pod: &PodRecord) {
        self.edit_backoff(pod, |backoff| {
            backoff.pods.remove(&pod.uid);
        });
    }

    fn edit_backoff(&mut self, pod: &PodRecord, edit: impl FnOnce(&mut Backoff)) {
        self.refusals.replanned.remove(&pod.uid);
        if let Some(workload) = self.backoff_of(pod).map(|(id, _)| id.clone()) {
            self.refusals.edit(&workload, edit);
        }
    }

    /// For when something has changed that may be the fix.
    pub fn retry_refused_workloads(&mut self, now: Timestamp) {
        self.refusals.end_waits(now);
    }

    fn backoff_of(&self, pod: &PodRecord) -> Option<(&WorkloadId, &Backoff)> {
        let workloads = &self.refusals.workloads;
        (!workloads.is_empty()).then(|| workloads.get_key_value(&self.workload_id(pod)))?
    }

    /// Whether a new pod of its workload would be refused too, as far as is known.
    pub(super) fn is_refused(&self, pod: &PodRecord) -> bool {
        self.backoff_of(pod).is_some_and(|(_, backoff)| backoff.is_current(self.now))
    }

    /// How often the scheduler has refused the pod or its workload.
    pub fn times_refused(&self, pod: &PodRecord) -> u32 {
        self.backoff_of(pod).filter(|(_, backoff)| backoff.holds(&pod.uid)).map_or(0, |(_, backoff)| backoff.count)
    }

    /// The waiting pods that get no node for now, and why. Of a workload that is due, some are left to try.
    pub(super) fn backed_off(&self, now: Timestamp) -> FxHashMap<&Key, String> {
        let is_idle =
            |node: &Name| self.nodes.contains_key(node) && self.pods_on(node).all(|(_, pod)| pod.is_fixture());
        let waiting = self.unbound_pods().take_while(|_| !self.refusals.workloads.is_empty());
        let held = waiting.filter(|(_, pod)| pod.is_waiting()).filter_map(|(key, pod)| {
            self.backoff_of(pod).filter(|(_, backoff)| backoff.holds(&pod.uid)).map(|(id, _)| (id, (key, pod)))
        });
        let mut found = FxHashMap::default();
        for (id, mut pods) in held.into_group_map() {
            let backoff = &self.refusals.workloads[id];
            pods.sort_by_key(|(_, pod)| (pod.nominated.is_none(), backoff.pods.get(&pod.uid), pod.created));
            let (why, trying) = match backoff.objection(&id.0, is_idle, now) {
                Some(why) => (why, 0),
                None => (backoff.sentence(&id.0, "until one of its pods is bound"), backoff.tries),
            };
            let rest = pods.into_iter().skip(trying).filter(|(_, pod)| pod.nominated.is_none());
            found.extend(rest.map(|(key, _)| (key, why.clone())));
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tonnage_api::objects::Pod;

    use super::*;
    use crate::Stored;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(seconds).unwrap()
    }

    #[test]
    fn the_wait_grows_fourfold_to_six_hours_and_one_plans_pods_count_once() {
        let (mut backoff, mut waits) = (Backoff::default(), Vec::new());
        for _ in 0..40 {
            let now = backoff.until;
            for now in [now, now + SignedDuration::from_secs(5)] {
                backoff.note(&"u".into(), &"n".into(), &"no".into(), now);
            }
            waits.push(backoff.until.duration_since(now).as_mins());
        }
        assert_eq!((&waits[..6], waits[39]), (&[1, 4, 16, 64, 256, 360][..], 360));
    }

    #[test]
    fn no_more_is_tried_while_three_refused_nodes_stand_empty() {
        let mut backoff = Backoff::default();
        for node in ["a", "b", "c"] {
            backoff.note(&node.into(), &node.into(), &"no free storage".into(), at(0));
        }
        assert!(backoff.objection("it", |_| false, at(59)).is_some_and(|why| why.ends_with("no free storage")));
        assert_eq!(backoff.objection("it", |node| node != "a", at(60)), None);
        assert!(backoff.objection("it", |_| true, at(1_000_000)).is_some_and(|why| why.contains("3 such nodes")));
    }

    fn key(number: usize) -> Key {
        Key { namespace: "default".into(), name: format!("p{number}").into() }
    }

    /// Twenty pending pods of one workload, of which the first ten were refused at second 0.
    fn ten_refused() -> ClusterState {
        let mut cluster = ClusterState::default();
        for Key { name, .. } in (0..20).map(key) {
            let owner = json!({"kind": "ReplicaSet", "name": "r", "controller": true});
            let status = json!({"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]});
            let pod = json!({"metadata": {"name": name, "uid": name, "ownerReferences": [owner]},
                "spec": {"containers": [{}]}, "status": status});
            serde_json::from_value::<Pod>(pod).unwrap().store(&mut cluster).unwrap();
        }
        for number in 0..10 {
            cluster.note_refusal(&key(number), &"n".into(), at(0));
        }
        cluster
    }

    #[test]
    fn refused_pods_keep_taking_turns_when_a_sibling_is_bound() {
        let mut cluster = ten_refused();
        let held = |cluster: &ClusterState| [59, 60].map(|second| cluster.backed_off(at(second)).len());
        let bind =
            |cluster: &mut ClusterState, number| cluster.note_bound(&key(number), &key(number).name, &"m".into());
        assert_eq!(held(&cluster), [20, 19]);
        bind(&mut cluster, 19);
        assert_eq!(held(&cluster), [10, 9]);
        // Each refused pod that is bound lets twice as many try, and a refusal takes that back.
        bind(&mut cluster, 0);
        bind(&mut cluster, 1);
        assert_eq!(held(&cluster), [4, 4]);
        cluster.note_refusal(&key(2), &"n".into(), at(0));
        assert_eq!(held(&cluster), [8, 7]);
    }

    #[test]
    fn a_workload_keeps_its_nodes_only_while_a_refused_pod_waits() {
        let mut cluster = ten_refused();
        let is_refused = |cluster: &ClusterState| cluster.is_refused(cluster.pod(&key(19)).unwrap());
        cluster.set_time(at(60));
        assert!(is_refused(&cluster));
        for number in 0..10 {
            Pod::forget(&mut cluster, &key(number));
        }
        assert!(!is_refused(&cluster));
    }
}
