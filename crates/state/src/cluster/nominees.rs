//! The nominations of pods that exist.

use rustc_hash::FxHashSet;

use super::nominations::{Nomination, Owner};
use super::{ClusterState, Host, Key, PodRecord};

fn pod_of(nomination: &Nomination) -> Option<&Key> {
    match &nomination.owner {
        Owner::Pod(key) => Some(key),
        _ => None,
    }
}

impl ClusterState {
    pub(super) fn has_a_place(&self, pod: &PodRecord) -> bool {
        !pod.is_outgrowing && pod.node.as_ref().is_some_and(|node| !self.is_departing(&self.host_of(node)))
    }

    /// Whether the pod exists, and has neither a node that stays nor room on another.
    pub fn needs_room(&self, key: &Key) -> bool {
        self.pod(key).is_some_and(|pod| pod.nominated.is_none() && !self.has_a_place(pod) && !self.is_expected(pod))
    }

    /// Whether a node is worth buying for it.
    pub fn needs_new_node(&self, key: &Key) -> bool {
        self.needs_room(key) && self.pod(key).is_some_and(|pod| !self.undoes_move(pod))
    }

    /// For a node that stays after all.
    pub fn withdraw_pods_on(&mut self, node: &str) {
        for key in self.pods.on_node.get(node).cloned().unwrap_or_default().into_keys() {
            self.withdraw(&key);
        }
    }

    /// Keeps room on the host for the pod, which stops being demand.
    pub fn nominate(&mut self, key: &Key, host: &Host) {
        let is_in_need = self.needs_room(key);
        if let Some(record) = self.pods.all.get_mut(key).filter(|_| is_in_need) {
            record.nominated = Some(host.clone());
            self.put_nomination(host, Nomination::new(Owner::Pod(key.clone()), None, 1));
        }
    }

    /// Gives up the room that is kept for the pod.
    pub fn withdraw(&mut self, key: &Key) {
        if let Some(host) = self.pods.all.get_mut(key).and_then(|pod| pod.nominated.take()) {
            self.built.remove(&host);
        }
    }

    /// The pods for which the host keeps room.
    pub fn nominees(&self, host: &Host) -> impl Iterator<Item = (&Key, &PodRecord)> {
        let listed = self.nominations.on(host).iter().filter_map(pod_of);
        listed
            .filter_map(|key| self.pods.all.get_key_value(key))
            .filter(|(_, pod)| pod.nominated.as_ref() == Some(host))
    }

    pub fn nominated_hosts(&self) -> impl Iterator<Item = &Host> {
        self.nominations.hosts_with(|nomination| pod_of(nomination).is_some())
    }

    /// Makes some of the host's nominees demand again. Returns whether there were any.
    pub fn drop_nominations(&mut self, host: &Host, which: impl Fn(&PodRecord) -> bool) -> bool {
        let (mut kept, mut dropped) = (FxHashSet::default(), false);
        for key in self.nominations.on(host).iter().filter_map(pod_of) {
            match self.pods.all.get_mut(key).filter(|pod| pod.nominated.as_ref() == Some(host)) {
                Some(pod) if which(pod) => (pod.nominated, dropped) = (None, true),
                Some(_) => drop(kept.insert(key.clone())),
                None => {}
            }
        }
        self.retain_nominations(host, |nomination| pod_of(nomination).is_none_or(|key| kept.contains(key)));
        dropped
    }
}
