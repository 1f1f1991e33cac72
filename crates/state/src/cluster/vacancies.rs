//! Room that is kept for pods which do not exist yet.
//!
//! An evicted pod comes back as a new one. Between the two, its nomination is a vacancy, which the next pod of the
//! same controller inherits.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;
use tonnage_model::{Name, Shape};

use super::{Binding, ClusterState, Host, Key, NodeRecord, PodRecord, Role};

/// A Job waits ten seconds or more before it replaces a pod.
const LASTS: SignedDuration = SignedDuration::from_secs(30);

const SUCCESSOR_COMES_WITHIN: SignedDuration = SignedDuration::from_secs(300);

/// The namespace and controller of a pod, and for a StatefulSet's its name, which decides its volumes.
type Lineage = (Name, (Name, Name), Option<Name>);

struct Vacancy {
    lineage: Lineage,
    shape: Arc<Shape>,
    since: Timestamp,
}

#[derive(Default)]
pub(super) struct Vacancies {
    by_host: BTreeMap<Host, Vec<Vacancy>>,
    /// How many evicted pods are yet to come back, and when the last one left.
    evicted: FxHashMap<Lineage, (u32, Timestamp)>,
}

impl Vacancies {
    pub fn shapes_on(&self, host: &Host) -> impl ExactSizeIterator<Item = &Arc<Shape>> {
        self.by_host.get(host).map_or(&[][..], Vec::as_slice).iter().map(|vacancy| &vacancy.shape)
    }

    fn note_eviction(&mut self, lineage: Lineage, now: Timestamp) {
        let (count, last) = self.evicted.entry(lineage).or_insert((0, now));
        (*count, *last) = (*count + 1, now);
    }

    /// Whether a new pod replaces an evicted one, even if no room is kept for it. Each eviction counts once.
    pub fn take_eviction(&mut self, key: &Key, pod: &PodRecord) -> bool {
        match lineage(key, pod).and_then(|lineage| self.evicted.get_mut(&lineage)) {
            Some((count, _)) if *count > 0 => {
                *count -= 1;
                true
            }
            _ => false,
        }
    }

    /// Removes the oldest vacancy that a new pod is the successor to, and returns its host.
    fn take_oldest(&mut self, key: &Key, pod: &PodRecord) -> Option<Host> {
        let wanted = lineage(key, pod).filter(|_| !self.by_host.is_empty())?;
        let firsts = self.by_host.iter().filter_map(|(host, all)| {
            all.iter().position(|vacancy| vacancy.lineage == wanted).map(|at| (all[at].since, host, at))
        });
        let (host, at) = firsts.min().map(|(_, host, at)| (host.clone(), at))?;
        self.by_host.get_mut(&host)?.remove(at);
        Some(host)
    }
}

fn lineage(key: &Key, pod: &PodRecord) -> Option<Lineage> {
    Some((key.namespace.clone(), pod.shared.owner.clone()?, (pod.role == Role::Stateful).then(|| key.name.clone())))
}

impl ClusterState {
    /// Whether the pod's successor would wait for a held node, and could be bound there.
    pub fn can_steer(&self, pod: &PodRecord) -> bool {
        let has_own_claim = pod.mounts.iter().any(|mount| matches!(mount, super::Mount::Template { .. }));
        pod.is_modelled
            && pod.shared.owner.is_some()
            && !pod.is_critical()
            && !has_own_claim
            && !self.needs_devices(pod.shape())
            && pod
                .node
                .as_ref()
                .and_then(|node| self.nodes.get(node))
                .is_none_or(|node| self.is_steerable_on(pod, node))
            && self.storage.are_settled(&pod.shape().namespace, &pod.mounts)
    }

    /// A pod's present node shows what to expect of its next. Files seldom hold CSINodes.
    fn is_steerable_on(&self, pod: &PodRecord, node: &NodeRecord) -> bool {
        self.storage.is_partial || self.binding(pod, node) == Binding::Possible
    }

    /// For a pod that leaves its node.
    pub(super) fn vacate(&mut self, key: &Key, pod: &PodRecord, node: &str) {
        let Some(lineage) = lineage(key, pod).filter(|_| pod.is_outgrowing || self.is_departing(&self.host_of(node)))
        else {
            return;
        };
        self.vacancies.note_eviction(lineage.clone(), self.now);
        if let Some(host) = &pod.nominated {
            let shape = self.whole_next_shape(pod);
            self.vacancies.by_host.entry(host.clone()).or_default().push(Vacancy { lineage, shape, since: self.now });
            self.built.remove(host);
        }
    }

    /// Takes the oldest vacancy that a new pod is the successor to.
    pub(super) fn inherit(&mut self, key: &Key, pod: &PodRecord) -> Option<Host> {
        let host = self.vacancies.take_oldest(key, pod)?;
        self.built.remove(&host);
        Some(host)
    }

    pub fn drop_void_vacancies(&mut self) {
        self.vacancies
            .evicted
            .retain(|_, (count, since)| *count > 0 && self.now.duration_since(*since) < SUCCESSOR_COMES_WITHIN);
        for (host, mut all) in std::mem::take(&mut self.vacancies.by_host) {
            let (before, is_departing) = (all.len(), self.is_departing(&host));
            all.retain(|vacancy| self.now.duration_since(vacancy.since) < LASTS && !is_departing);
            if all.len() < before {
                self.built.remove(&host);
            }
            if !all.is_empty() {
                self.vacancies.by_host.insert(host, all);
            }
        }
    }

    pub fn vacancies_on(&self, host: &Host) -> usize {
        self.vacancies.shapes_on(host).len()
    }
}
