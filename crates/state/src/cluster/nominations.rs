//! Room that is kept on a machine for a pod that is meant to go there.

use super::{ClusterState, Host, Key, PodRecord};

impl ClusterState {
    pub(super) fn has_a_place(&self, pod: &PodRecord) -> bool {
        !pod.is_outgrowing && pod.node.as_ref().is_some_and(|node| !self.is_departing(&self.host_of(node)))
    }

    /// Whether the pod exists, and has neither a node that stays nor room on another.
    pub fn needs_room(&self, key: &Key) -> bool {
        self.pod(key).is_some_and(|pod| pod.nominated.is_none() && !self.has_a_place(pod) && !self.is_expected(pod))
    }

    /// For a node that stays after all.
    pub fn withdraw_pods_on(&mut self, node: &str) {
        for key in self.pods.on_node.get(node).cloned().unwrap_or_default() {
            self.withdraw(&key);
        }
    }

    /// Keeps room on the host for the pod, which stops being demand.
    pub fn nominate(&mut self, key: &Key, host: &Host) {
        let is_in_need = self.needs_room(key);
        if let Some(record) = self.pods.all.get_mut(key).filter(|_| is_in_need) {
            record.nominated = Some(host.clone());
            let nominees = self.pods.nominees.entry(host.clone()).or_default();
            if !nominees.contains(key) {
                nominees.push(key.clone());
            }
            self.built.remove(host);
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
        let listed = self.pods.nominees.get(host).into_iter().flatten();
        listed
            .filter_map(|key| self.pods.all.get_key_value(key))
            .filter(|(_, pod)| pod.nominated.as_ref() == Some(host))
    }

    pub fn nominated_hosts(&self) -> impl Iterator<Item = &Host> {
        self.pods.nominees.keys()
    }

    /// Makes some of the host's nominees demand again. Returns whether there were any.
    pub fn drop_nominations(&mut self, host: &Host, which: impl Fn(&PodRecord) -> bool) -> bool {
        let mut listed = self.pods.nominees.remove(host).unwrap_or_default();
        let mut dropped = false;
        listed.retain(|key| {
            let Some(pod) = self.pods.all.get_mut(key).filter(|pod| pod.nominated.as_ref() == Some(host)) else {
                return false;
            };
            if which(pod) {
                (pod.nominated, dropped) = (None, true);
            }
            pod.nominated.is_some()
        });
        if !listed.is_empty() {
            self.pods.nominees.insert(host.clone(), listed);
        }
        self.built.remove(host);
        dropped
    }
}
