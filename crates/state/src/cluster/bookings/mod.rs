//! Room that is booked for ProvisioningRequests.
//!
//! A booking has a *nomination* on some machine for each pod that is yet to come, which every plan counts as a pod
//! that runs there. A *consumer* is a real pod that names the request. It uses up one nomination as it arrives.

mod consumers;
mod exposure;
mod pod_sets;
mod record;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use consumers::Need;
use pod_sets::PodSet;
pub use pod_sets::Unbuildable;
pub use record::is_spent;
use rustc_hash::{FxHashMap, FxHashSet};
use tonnage_api::crd::ProvisioningRequest;
use tonnage_api::objects::PodTemplate;
use tonnage_model::{Name, Shape};

use super::index::unlist;
use super::{ClusterState, Host, Key};

pub struct Booking {
    /// Of its request.
    pub uid: Name,
    /// Whether its request is provisioned, so that waiting consumers may take their nominations.
    pub is_open: bool,
    /// The machines that were launched for it.
    pub bought: BTreeSet<Host>,
    sets: Vec<PodSet>,
    /// On each machine, how many of each set. None is all zeros.
    nominations: BTreeMap<Host, Vec<u32>>,
    /// By UID, the set of each consumer that has used up a nomination.
    arrived: FxHashMap<Name, usize>,
    /// Whether some order of arrival could leave a consumer without room.
    is_tight: bool,
}

#[derive(Default)]
pub(super) struct Bookings {
    pub requests: BTreeMap<Key, Arc<ProvisioningRequest>>,
    pub templates: BTreeMap<Key, PodTemplate>,
    all: BTreeMap<Key, Booking>,
    by_host: FxHashMap<Host, BTreeSet<Key>>,
    /// By request.
    consumers: FxHashMap<Key, BTreeSet<Key>>,
    /// The requests whose consumers have changed since they were last matched with nominations.
    changed: FxHashSet<Key>,
}

impl Booking {
    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.nominations.keys()
    }

    pub fn pods(&self) -> u32 {
        self.sets.iter().map(|set| set.count).sum()
    }

    pub fn nominations(&self) -> u32 {
        self.sets.iter().map(|set| set.nominated).sum()
    }

    /// Whether every consumer has come.
    pub fn is_spent(&self) -> bool {
        self.sets.iter().all(|set| set.to_come == 0)
    }

    /// Whether some consumers have come, and others are yet to.
    pub fn is_filling(&self) -> bool {
        self.is_open && !self.arrived.is_empty() && !self.is_spent()
    }
}

impl Bookings {
    pub fn add_consumer(&mut self, request: Key, pod: &Key) {
        if self.all.contains_key(&request) {
            self.changed.insert(request.clone());
        }
        self.consumers.entry(request).or_default().insert(pod.clone());
    }

    pub fn remove_consumer(&mut self, request: &Key, pod: &Key) {
        unlist(&mut self.consumers, request, pod);
    }

    /// Applies `change` to the number of the set's nominations on the host. Returns false if there is no such set.
    fn change(&mut self, request: &Key, host: &Host, set: usize, change: impl FnOnce(u32) -> u32) -> bool {
        let Some(booking) = self.all.get_mut(request).filter(|booking| set < booking.sets.len()) else { return false };
        let counts = booking.nominations.entry(host.clone()).or_insert_with(|| vec![0; booking.sets.len()]);
        let (pod_set, before) = (&mut booking.sets[set], counts[set]);
        counts[set] = change(before).min(pod_set.count - (pod_set.nominated - before));
        pod_set.nominated = pod_set.nominated - before + counts[set];
        if counts.iter().all(|count| *count == 0) {
            booking.nominations.remove(host);
            unlist(&mut self.by_host, host, request);
        } else {
            self.by_host.entry(host.clone()).or_default().insert(request.clone());
        }
        true
    }
}

impl ClusterState {
    pub fn requests(&self) -> &BTreeMap<Key, Arc<ProvisioningRequest>> {
        &self.bookings.requests
    }

    pub fn pod_template(&self, key: &Key) -> Option<&PodTemplate> {
        self.bookings.templates.get(key)
    }

    pub fn bookings(&self) -> &BTreeMap<Key, Booking> {
        &self.bookings.all
    }

    pub fn open_booking(&mut self, request: &Key, is_open: bool) {
        if let Some(booking) = self.bookings.all.get_mut(request).filter(|booking| booking.is_open != is_open) {
            booking.is_open = is_open;
            self.bookings.changed.insert(request.clone());
        }
    }

    pub fn note_bought(&mut self, request: &Key, hosts: impl Iterator<Item = Host>) {
        if let Some(booking) = self.bookings.all.get_mut(request) {
            booking.bought.extend(hosts);
        }
    }

    /// Makes a booking, with whatever nominations the request has on record.
    pub fn begin_booking(&mut self, request: &ProvisioningRequest, plans_claims: bool) -> Result<(), Unbuildable> {
        let (key, sets) = (Key::namespaced(&request.metadata), self.pod_sets(request, plans_claims)?);
        self.end_booking(&key);
        let (uid, (bought, nominations, arrived)) = (request.uid().into(), Default::default());
        let booking = Booking { uid, is_open: false, bought, sets, nominations, arrived, is_tight: false };
        self.bookings.all.insert(key.clone(), booking);
        self.restore_nominations(&key, request);
        self.bookings.changed.insert(key);
        self.match_consumers();
        Ok(())
    }

    pub fn end_booking(&mut self, request: &Key) {
        for host in self.bookings.all.remove(request).iter().flat_map(Booking::hosts) {
            unlist(&mut self.bookings.by_host, host, request);
            self.touch_host(host);
        }
    }

    fn touch_host(&mut self, host: &Host) {
        match host {
            Host::Node(node) => self.touch_node(node),
            Host::Claim(_) => {
                self.built.remove(host);
            }
        }
    }

    fn change_nominations(&mut self, request: &Key, host: &Host, set: usize, change: impl FnOnce(u32) -> u32) {
        if self.bookings.change(request, host, set, change) {
            self.touch_host(host);
        }
    }

    pub fn add_nominations(&mut self, request: &Key, host: &Host, set: usize, count: u32) {
        self.change_nominations(request, host, set, |before| before.saturating_add(count));
    }

    /// Each booking comes with what it calls the machine.
    /// Nominations that were booked on a node before it had a claim go by its name until the next [`Self::check_nominations`].
    fn booked_on(&self, host: &Host) -> impl Iterator<Item = (&Key, &Booking, &Host)> {
        let is_claim = !self.bookings.by_host.is_empty() && matches!(host, Host::Claim(_));
        let node = is_claim.then(|| self.parts_of(host).1).flatten().map(|node| Host::Node(node.name.clone()));
        let known = [Some(host), node.as_ref()].map(|host| self.bookings.by_host.get_key_value(host?));
        known.into_iter().flatten().flat_map(move |(host, requests)| {
            requests.iter().filter_map(move |key| Some((key, self.bookings.all.get(key)?, host)))
        })
    }

    pub fn booked_hosts(&self) -> impl Iterator<Item = &Host> {
        self.bookings.by_host.keys()
    }

    /// The requests that have nominations on the machine.
    pub fn bookings_on(&self, host: &Host) -> impl Iterator<Item = (&Key, &Booking)> {
        self.booked_on(host).map(|(key, booking, _)| (key, booking))
    }

    pub(super) fn booked_shapes(&self, host: &Host) -> impl Iterator<Item = &Arc<Shape>> {
        let sets = self.booked_on(host).flat_map(|(_, booking, known_as)| {
            booking.sets.iter().zip(booking.nominations.get(known_as).into_iter().flatten())
        });
        sets.flat_map(|(set, count)| std::iter::repeat_n(&set.shape, *count as usize))
    }

    /// Whether any pod, real or booked, counts on the machine without being on it.
    pub fn is_awaited(&self, host: &Host) -> bool {
        self.nominees(host).next().is_some() || self.vacancies_on(host) > 0 || self.booked_on(host).next().is_some()
    }
}
