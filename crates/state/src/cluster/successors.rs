//! An evicted pod comes back as a new one, its successor, which inherits its nomination.

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;

use super::nominations::{Lineage, Nomination, Owner};
use super::{Binding, ClusterState, Host, Key, NodeRecord, PodRecord, Role};

/// A Job waits ten seconds or more before it replaces a pod.
const NOMINATION_LASTS: SignedDuration = SignedDuration::from_secs(30);

const SUCCESSOR_COMES_WITHIN: SignedDuration = SignedDuration::from_secs(300);

#[derive(Default)]
pub(super) struct Evictions {
    /// How many evicted pods are yet to come back, and when the last one left.
    evicted: FxHashMap<Lineage, (u32, Timestamp)>,
}

impl Evictions {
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

    pub fn forget_old(&mut self, now: Timestamp) {
        self.evicted.retain(|_, (count, since)| *count > 0 && now.duration_since(*since) < SUCCESSOR_COMES_WITHIN);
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

    /// For a pod that is evicted or released.
    pub(super) fn vacate(&mut self, key: &Key, pod: &PodRecord) {
        let Some(lineage) = lineage(key, pod) else { return };
        self.evictions.note_eviction(lineage.clone(), self.now);
        if let Some(host) = &pod.nominated {
            let (owner, expires) = (Owner::Successor(lineage), self.now.checked_add(NOMINATION_LASTS).ok());
            let others =
                self.nominations.on(host).iter().find(|other| other.expires == expires && other.owner == owner);
            let count = 1 + others.map_or(0, |others| others.count);
            let shape = Some(self.whole_next_shape(pod));
            self.put_nomination(host, Nomination { expires, ..Nomination::new(owner, shape, count) });
        }
    }

    /// Uses up the oldest nomination that a new pod is the successor to, and returns its host.
    pub(super) fn inherit(&mut self, key: &Key, pod: &PodRecord) -> Option<Host> {
        if self.nominations.is_empty() {
            return None;
        }
        let owner = Owner::Successor(lineage(key, pod)?);
        let on_hosts = self.nominations.hosts_of(&owner).flat_map(|host| {
            self.nominations.on(host).iter().filter(|found| found.owner == owner).map(move |found| (host, found))
        });
        let (host, oldest) = on_hosts.min_by_key(|(_, found)| found.expires)?;
        let rest = Nomination {
            expires: oldest.expires,
            ..Nomination::new(owner.clone(), oldest.shape.clone(), oldest.count - 1)
        };
        let host = host.clone();
        self.put_nomination(&host, rest);
        Some(host)
    }

    /// How many successors have room on the machine, and do not exist yet.
    pub fn successors_awaited_on(&self, host: &Host) -> usize {
        let awaited = self.nominations.on(host).iter().filter(|found| matches!(found.owner, Owner::Successor(_)));
        awaited.map(|found| found.count as usize).sum()
    }
}
