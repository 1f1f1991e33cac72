//! Each node's pods as the watch has shown them, and what admission has decided about each.

use std::collections::{BTreeMap, HashMap};

use kube::ResourceExt;
use kube::runtime::watcher::Event;

use crate::admission::{ActivePod, Failure, NodeInfo, admit};
use crate::pod::Pod;

enum State {
    Waiting,
    Admitted(ActivePod),
    /// Until the watch shows that it has failed.
    Failing(Failure),
}

/// By node and UID.
type States = HashMap<String, BTreeMap<String, State>>;

#[derive(Default)]
pub struct BoundPods {
    states: States,
    /// During a listing: the states so far, and the Pending pods, which are judged once all the others are known.
    listing: Option<(States, Vec<Pod>)>,
}

pub enum Admission {
    /// The watch has yet to show the pod, or it has ended.
    Unknown,
    /// With whether other pods were preempted for it just now.
    Admitted {
        has_preempted: bool,
    },
    Rejected(Failure),
}

fn uid(pod: &Pod) -> &str {
    pod.metadata.uid.as_deref().unwrap_or_default()
}

fn take(states: &mut States, pod: &Pod) -> Option<State> {
    let on_node = states.get_mut(&pod.spec.node_name)?;
    let state = on_node.remove(uid(pod));
    if on_node.is_empty() {
        states.remove(&pod.spec.node_name);
    }
    state
}

fn put(states: &mut States, pod: &Pod, state: State) {
    states.entry(pod.spec.node_name.clone()).or_default().insert(uid(pod).into(), state);
}

/// A pod keeps its room until it has ended or is gone, however long it takes to terminate.
fn update(states: &mut States, pod: &Pod, before: Option<State>) {
    let state = match before {
        _ if pod.has_ended() => return,
        Some(State::Failing(failure)) => State::Failing(failure),
        None | Some(State::Waiting) if pod.status.phase == "Pending" => State::Waiting,
        _ => State::Admitted(ActivePod::of(pod)),
    };
    put(states, pod, state);
}

impl BoundPods {
    /// Returns the pods to act on, in the order in which they are to be admitted.
    pub fn note(&mut self, event: Event<Pod>) -> Vec<Pod> {
        match event {
            Event::Apply(pod) => {
                let before = take(&mut self.states, &pod);
                update(&mut self.states, &pod, before);
                return vec![pod];
            }
            Event::Delete(pod) => {
                take(&mut self.states, &pod);
            }
            Event::Init => {
                // One that was cut off has taken some states with it.
                for (node, states) in self.listing.replace(Default::default()).unwrap_or_default().0 {
                    self.states.entry(node).or_default().extend(states);
                }
            }
            Event::InitApply(pod) => {
                let (listed, pending) = self.listing.get_or_insert_default();
                update(listed, &pod, take(&mut self.states, &pod));
                match pod.status.phase == "Pending" {
                    true => pending.push(pod),
                    false => return vec![pod],
                }
            }
            Event::InitDone => {
                let (listed, mut pending) = self.listing.take().unwrap_or_default();
                self.states = listed;
                pending.sort_by_key(ResourceExt::creation_timestamp);
                return pending;
            }
        }
        Vec::new()
    }

    /// A rejection stands only after [`Self::fail`], so that the caller may first make sure of the node.
    pub fn admit(&mut self, pod: &Pod, node: &NodeInfo) -> Admission {
        let on_node = self.states.get_mut(&pod.spec.node_name).filter(|_| self.listing.is_none());
        let Some(on_node) = on_node else { return Admission::Unknown };
        match on_node.get(uid(pod)) {
            Some(State::Waiting) => {}
            Some(State::Admitted(_)) => return Admission::Admitted { has_preempted: false },
            Some(State::Failing(failure)) => return Admission::Rejected(failure.clone()),
            None => return Admission::Unknown,
        }
        let active = on_node.iter().filter_map(|(uid, state)| match state {
            State::Admitted(active) => Some((uid, active)),
            _ => None,
        });
        let (uids, others): (Vec<_>, Vec<_>) = active.unzip();
        let victims: Vec<_> = match admit(pod, node, &others) {
            Ok(victims) => victims.into_iter().map(|at| uids[at].clone()).collect(),
            Err(failure) => return Admission::Rejected(failure),
        };
        let has_preempted = !victims.is_empty();
        on_node.extend(victims.into_iter().map(|uid| (uid, State::Failing(Failure::preempted()))));
        on_node.insert(uid(pod).into(), State::Admitted(ActivePod::of(pod)));
        Admission::Admitted { has_preempted }
    }

    /// Does nothing to a pod that has been admitted meanwhile.
    pub fn fail(&mut self, pod: &Pod, failure: Failure) {
        let state = self.states.get_mut(&pod.spec.node_name).and_then(|on_node| on_node.get_mut(uid(pod)));
        if let Some(state @ State::Waiting) = state {
            *state = State::Failing(failure);
        }
    }

    pub fn failure(&self, pod: &Pod) -> Option<Failure> {
        match self.states.get(&pod.spec.node_name)?.get(uid(pod))? {
            State::Failing(failure) => Some(failure.clone()),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;
    use tonnage_api::objects::Node;

    use super::*;

    /// It fills the node.
    fn pod(uid: &str, phase: &str) -> Pod {
        let pod = json!({"metadata": {"uid": uid, "deletionTimestamp": (uid == "leaving").then_some("2020-01-01T00:00:00Z")},
            "spec": {"nodeName": "a"}, "status": {"phase": phase}});
        Pod::deserialize(pod).unwrap()
    }

    fn admits_after(events: Vec<Event<Pod>>) -> bool {
        let node = Node::deserialize(json!({"metadata": {"name": "a"}, "status": {"allocatable": {"pods": 1}}}));
        let (node, mut pods) = (NodeInfo::of(&node.unwrap()), BoundPods::default());
        let mut last = None;
        for event in events {
            for pod in pods.note(event).iter().filter(|pod| pod.status.phase == "Pending") {
                last = Some(matches!(pods.admit(pod, &node), Admission::Admitted { .. }));
            }
        }
        last.unwrap()
    }

    #[test]
    fn a_pod_keeps_its_room_from_its_admission_until_it_has_ended_or_is_gone() {
        let apply = |uid, phase| Event::Apply(pod(uid, phase));
        let new = || apply("new", "Pending");
        assert!(admits_after(vec![new(), new()]));
        assert!(!admits_after(vec![apply("starting", "Pending"), new()]));
        assert!(!admits_after(vec![apply("leaving", "Running"), new()]));
        assert!(admits_after(vec![apply("leaving", "Running"), Event::Delete(pod("leaving", "Running")), new()]));
        assert!(admits_after(vec![apply("job", "Running"), apply("job", "Succeeded"), new()]));
    }

    #[test]
    fn a_listing_is_judged_as_a_whole() {
        let listed = |uid, phase| Event::InitApply(pod(uid, phase));
        assert!(!admits_after(vec![Event::Init, listed("new", "Pending"), listed("old", "Running"), Event::InitDone]));
        let missed = Event::Apply(pod("old", "Running"));
        assert!(admits_after(vec![missed, Event::Init, listed("new", "Pending"), Event::InitDone]));
    }
}
