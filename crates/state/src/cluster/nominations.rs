//! Room on a machine that is promised to pods which are not there yet. Every plan counts it as taken.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tonnage_model::{Name, Shape};

use super::index::unlist;
use super::{ClusterState, Host, Key};

/// The namespace and controller of a pod, and for a StatefulSet's its name, which decides its volumes.
pub(super) type Lineage = (Name, (Name, Name), Option<Name>);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Owner {
    /// A pod that exists. The nomination counts only while the pod's record names the machine.
    Pod(Key),
    /// The pod that will replace an evicted one.
    Successor(Lineage),
    Request(Key),
    /// A CapacityBuffer, by its name as a workload.
    Buffer(Name),
}

pub(super) struct Nomination {
    pub owner: Owner,
    /// Which of a request's pod sets. Zero for other owners.
    pub set: usize,
    pub count: u32,
    /// `None` for a pod that exists, whose record has it.
    pub shape: Option<Arc<Shape>>,
    /// `None` if it lasts until its owner gives it up.
    pub expires: Option<Timestamp>,
}

impl Nomination {
    pub fn new(owner: Owner, shape: Option<Arc<Shape>>, count: u32) -> Self {
        Self { owner, set: 0, count, shape, expires: None }
    }

    /// One for each pod that does not exist yet.
    pub fn shapes(&self) -> impl Iterator<Item = &Arc<Shape>> {
        self.shape.iter().flat_map(|shape| std::iter::repeat_n(shape, self.count as usize))
    }
}

#[derive(Default)]
pub(super) struct Nominations {
    /// In the order in which they were made. No list is empty, and no count is zero.
    by_host: BTreeMap<Host, Vec<Nomination>>,
    by_owner: FxHashMap<Owner, BTreeSet<Host>>,
}

impl Nominations {
    pub fn is_empty(&self) -> bool {
        self.by_host.is_empty()
    }

    pub fn on(&self, host: &Host) -> &[Nomination] {
        self.by_host.get(host).map_or(&[], Vec::as_slice)
    }

    /// With the store's own copy of the host, which outlives the one that was asked for.
    pub fn entry(&self, host: &Host) -> Option<(&Host, &[Nomination])> {
        self.by_host.get_key_value(host).map(|(host, all)| (host, all.as_slice()))
    }

    pub fn hosts_with(&self, which: impl Fn(&Nomination) -> bool) -> impl Iterator<Item = &Host> {
        self.by_host.iter().filter(move |(_, all)| all.iter().any(&which)).map(|(host, _)| host)
    }

    pub fn hosts_of(&self, owner: &Owner) -> impl Iterator<Item = &Host> + use<'_> {
        self.by_owner.get(owner).into_iter().flatten()
    }

    pub fn count(&self, host: &Host, owner: &Owner, set: usize) -> u32 {
        self.on(host).iter().filter(|found| found.set == set && found.owner == *owner).map(|found| found.count).sum()
    }

    /// Replaces the one with the same owner, set and expiry. A count of zero removes it.
    fn put(&mut self, host: &Host, new: Nomination) {
        let is_same = |old: &Nomination| old.set == new.set && old.expires == new.expires && old.owner == new.owner;
        if new.count == 0 {
            return self.retain(host, |old| !is_same(old));
        }
        self.by_owner.entry(new.owner.clone()).or_default().insert(host.clone());
        let all = self.by_host.entry(host.clone()).or_default();
        match all.iter().position(is_same) {
            Some(at) => all[at] = new,
            None => all.push(new),
        }
    }

    fn retain(&mut self, host: &Host, mut keeps: impl FnMut(&Nomination) -> bool) {
        let Some(all) = self.by_host.get_mut(host) else { return };
        let dropped: Vec<_> = all.extract_if(.., |nomination| !keeps(nomination)).collect();
        for Nomination { owner, .. } in dropped {
            if all.iter().all(|kept| kept.owner != owner) {
                unlist(&mut self.by_owner, &owner, host);
            }
        }
        if all.is_empty() {
            self.by_host.remove(host);
        }
    }
}

impl ClusterState {
    /// Replaces the one with the same owner, set and expiry. A count of zero removes it.
    pub(super) fn put_nomination(&mut self, host: &Host, nomination: Nomination) {
        self.nominations.put(host, nomination);
        self.touch_host(host);
    }

    pub(super) fn retain_nominations(&mut self, host: &Host, keeps: impl FnMut(&Nomination) -> bool) {
        self.nominations.retain(host, keeps);
        self.touch_host(host);
    }

    pub(super) fn drop_nominations_of(&mut self, owner: &Owner) {
        for host in self.nominations.hosts_of(owner).cloned().collect::<Vec<_>>() {
            self.retain_nominations(&host, |nomination| nomination.owner != *owner);
        }
    }

    /// Drops those that have expired, and those with an expiry whose machine is leaving.
    pub fn drop_expired_nominations(&mut self) {
        self.evictions.forget_old(self.now);
        let hosts: Vec<_> = self.nominations.hosts_with(|nomination| nomination.expires.is_some()).cloned().collect();
        for host in hosts {
            let (now, is_departing) = (self.now, self.is_departing(&host));
            let stands = |nomination: &Nomination| nomination.expires.is_none_or(|end| now < end && !is_departing);
            if !self.nominations.on(&host).iter().all(stands) {
                self.retain_nominations(&host, stands);
            }
        }
    }

    /// The machine's nominations, each with the name under which it was made. One that was made on a Node before it
    /// had a claim goes by the Node's name.
    pub(super) fn nominations_on(&self, host: &Host) -> impl Iterator<Item = (&Nomination, &Host)> + use<'_> {
        let is_claim = !self.nominations.is_empty() && matches!(host, Host::Claim(_));
        let node = if is_claim { self.parts_of(host).1 } else { None };
        let of_node = node.and_then(|node| self.nominations.entry(&Host::Node(node.name.clone())));
        let of_node = of_node.into_iter().flat_map(|(host, all)| all.iter().map(move |one| (one, host)));
        let own =
            self.nominations.entry(host).into_iter().flat_map(|(host, all)| all.iter().map(move |one| (one, host)));
        own.chain(of_node.filter(|(nomination, _)| matches!(nomination.owner, Owner::Request(_))))
    }

    /// Whether any pod, real or booked, counts on the machine without being on it. A buffer's pods never come.
    pub fn is_awaited(&self, host: &Host) -> bool {
        let is_coming = |owner: &Owner| matches!(owner, Owner::Successor(_) | Owner::Request(_));
        self.nominees(host).next().is_some() || self.nominations_on(host).any(|(found, _)| is_coming(&found.owner))
    }

    fn touch_host(&mut self, host: &Host) {
        self.built.remove(host);
        if let Host::Node(node) = host {
            self.touch_node(node);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_owner_is_listed_on_a_host_until_its_last_nomination_there_goes() {
        let (mut store, host) = (Nominations::default(), Host::Claim("a".into()));
        let owner = Owner::Request(Key { namespace: "default".into(), name: "r".into() });
        let nomination = |set, count| Nomination { set, ..Nomination::new(owner.clone(), None, count) };
        for (set, count) in [(0, 2), (1, 3), (0, 5)] {
            store.put(&host, nomination(set, count));
        }
        assert_eq!([0, 1].map(|set| store.count(&host, &owner, set)), [5, 3]);
        store.put(&host, nomination(0, 0));
        assert_eq!(store.hosts_of(&owner).collect::<Vec<_>>(), [&host]);
        store.put(&host, nomination(1, 0));
        assert!(store.is_empty() && store.by_owner.is_empty());
    }
}
