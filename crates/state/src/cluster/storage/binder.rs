//! Shares out what several pods of one plan could each have by themselves: free volumes and published capacity.
//!
//! It picks a node for each pod as well, so that the pod's volumes are where it has room, but the solver makes
//! the final choice.

use std::cell::OnceCell;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tonnage_model::{HostPort, Labels, Name, Node, Resources, Selector, Shape, keys};

use super::capacity::{self, FreeCapacity, Need, STARTED};
use super::error::{Cause, VolumeError};
use super::static_volumes::{Bindings, Unbound};
use super::{Mount, Source, Storage};
use crate::cluster::Key;
use crate::cluster::buffers::clashes;
use crate::cluster::volume_objects::{Disk, Request};

/// With room for more pods than this, a new node's storage is taken not to limit them.
const MOST_SLOTS: i64 = 64;

/// A pod's new disks of one class whose capacity is scarce.
struct NewDisks<'s> {
    need: Need<'s>,
    disk: &'s Disk,
    /// Positions among the pod's mounts.
    mounts: Vec<usize>,
    /// The name of the first claim, if it has one yet.
    key: Option<Key>,
    /// Whether other pods may mount them too.
    is_shared: bool,
}

/// All that decides whether a node has the volumes and the room for a pod.
type NodeQuery<'s> = (Vec<(&'s str, &'s Request)>, Vec<Need<'s>>, Resources);

pub(in crate::cluster) struct Binder<'s> {
    storage: &'s Storage,
    nodes: &'s [Arc<Node>],
    bindings: Bindings<'s>,
    scarce_classes: FxHashSet<&'s str>,
    free_capacity: FreeCapacity<'s>,
    /// By claim, the terms that its first pod was given.
    placed: FxHashMap<Key, Vec<Selector>>,
    /// How many pods have been left to new nodes.
    on_new_nodes: FxHashMap<Need<'s>, i64>,
    /// By position of node.
    added: FxHashMap<usize, Vec<Arc<Shape>>>,
    /// The nodes before this position have run out, for good.
    first_open: FxHashMap<NodeQuery<'s>, usize>,
    /// By namespace, each pod with the position of its node.
    residents: OnceCell<FxHashMap<&'s Name, Vec<(usize, &'s Shape)>>>,
}

impl<'s> Binder<'s> {
    /// `pods` are all that the plan will attach, each with its count.
    pub fn new(
        storage: &'s Storage,
        nodes: &'s [Arc<Node>],
        pods: impl Iterator<Item = (&'s Shape, &'s [Mount], u32)>,
    ) -> Self {
        let mut wanted: FxHashMap<&str, i64> = FxHashMap::default();
        for (shape, mounts, count) in pods.take_while(|_| !storage.capacities.is_empty()) {
            for mount in mounts {
                if let Ok(Source::Counted { class, bytes, .. }) = storage.resolve(&shape.namespace, mount) {
                    let sum = wanted.entry(class).or_default();
                    *sum = sum.saturating_add(bytes.saturating_mul(count.into()));
                }
            }
        }
        wanted.retain(|class, bytes| capacity::is_scarce(storage.published(class), *bytes));
        let published = wanted.keys().flat_map(|class| storage.published(class));
        let free_capacity =
            FreeCapacity::new(published, storage.volumes.values().take_while(|_| !wanted.is_empty()), |key| {
                storage.is_zone_key(key)
            });
        let (bindings, scarce_classes) = (Bindings::new(storage), wanted.into_keys().collect());
        let (placed, on_new_nodes, added, first_open, residents) = Default::default();
        Self {
            storage,
            nodes,
            bindings,
            scarce_classes,
            free_capacity,
            placed,
            on_new_nodes,
            added,
            first_open,
            residents,
        }
    }

    fn new_disks(&self, namespace: &Name, mounts: &'s [Mount], count: u32) -> Vec<NewDisks<'s>> {
        let mut all: Vec<NewDisks> = Vec::new();
        for (at, mount) in mounts.iter().enumerate().take_while(|_| !self.scarce_classes.is_empty()) {
            let Ok(Source::Counted { disk, class, bytes }) = self.storage.resolve(namespace, mount) else { continue };
            if let Some(NewDisks { need, mounts, .. }) = all.iter_mut().find(|other| other.need.class == class) {
                (need.bytes, need.largest) = (need.bytes.saturating_add(bytes), need.largest.max(bytes));
                mounts.push(at);
            } else if self.scarce_classes.contains(class) {
                let key = mount.claim_name().map(|name| Key { namespace: namespace.clone(), name: name.clone() });
                all.push(NewDisks {
                    need: Need { class, bytes, largest: bytes },
                    disk,
                    mounts: vec![at],
                    key,
                    is_shared: matches!(mount, Mount::Claim(_)) && count > 1,
                });
            }
        }
        all
    }

    fn terms_of(&self, disks: &NewDisks) -> Option<&Vec<Selector>> {
        self.placed.get(disks.key.as_ref()?)
    }

    /// Whether the node has the volumes and the room. Neither grows as the plan goes on.
    fn could_take(&self, at: usize, shape: &Shape, claims: &[Unbound<'s>], disks: &[NewDisks<'s>]) -> bool {
        let (node, mut requests) = (&self.nodes[at], shape.requests.clone());
        for pod in self.added.get(&at).into_iter().flatten() {
            requests.add_all(&pod.requests, 1);
        }
        let has_capacity = |disk: &NewDisks<'s>| {
            self.terms_of(disk).is_some()
                || (node.labels.get(STARTED).is_some() && self.free_capacity.find_on(disk.need, &node.labels).is_some())
        };
        !node.departing
            && node.has_room_for(&requests)
            && disks.iter().all(has_capacity)
            && self.bindings.pick_on(claims, &node.labels).is_some()
    }

    fn suits(&self, at: usize, shape: &Shape) -> bool {
        let (node, rules) = (&self.nodes[at], &shape.node_rules);
        let residents = node.residents.iter().map(|resident| &resident.shape);
        let mut others = residents.chain(self.added.get(&at).into_iter().flatten());
        rules.selects(&node.labels)
            && rules.reaches_volumes(&node.labels)
            && rules.repelled_by(&node.taints).is_none()
            && !others.any(|other| clashes(shape, other) || clashes(other, shape))
    }

    /// The position of the node of each pod that this one wants to be apart from.
    fn rivals(&self, shape: &Shape) -> Vec<usize> {
        let terms = shape.anti_affinity.iter().chain(shape.spreads.iter().map(|spread| &spread.term));
        if terms.clone().next().is_none() {
            return Vec::new();
        }
        let residents = self.residents.get_or_init(|| {
            let nodes = self.nodes.iter().enumerate();
            let all = nodes.flat_map(|(at, node)| node.residents.iter().map(move |resident| (at, &*resident.shape)));
            all.into_group_map_by(|(_, pod)| &pod.namespace).into_iter().collect()
        });
        let added = self.added.iter().flat_map(|(at, all)| all.iter().map(|pod| (*at, &**pod)));
        let all = residents.get(&shape.namespace).into_iter().flatten().copied().chain(added);
        let is_rival = |other: &Shape| {
            other.namespace == shape.namespace && terms.clone().any(|term| term.selector.matches(&other.labels))
        };
        all.filter(|(_, other)| is_rival(other)).map(|(at, _)| at).collect()
    }

    /// An existing node. Pods that look at each other go as far apart as the volumes allow.
    fn pick_node(&mut self, shape: &Shape, claims: &[Unbound<'s>], disks: &[NewDisks<'s>]) -> Option<usize> {
        let is_fresh = !claims.iter().any(|claim| self.bindings.has_bound(claim))
            && disks.iter().all(|disk| self.terms_of(disk).is_none());
        let query = is_fresh.then(|| {
            let claims = claims.iter().map(|claim| (claim.class, claim.request)).collect();
            (claims, disks.iter().map(|disk| disk.need).collect(), shape.requests.clone())
        });
        let from = query.as_ref().and_then(|query| self.first_open.get(query)).copied().unwrap_or(0);
        let first = (from..self.nodes.len()).find(|at| self.could_take(*at, shape, claims, disks));
        self.first_open.extend(query.zip(Some(first.unwrap_or(self.nodes.len()))));

        let (zone, rivals) = (|at: usize| self.nodes[at].labels.text(keys::ZONE), self.rivals(shape));
        let (in_zone, on_node) = (rivals.iter().counts_by(|at| zone(*at)), rivals.iter().counts());
        let crowding = |at: usize| [in_zone.get(zone(at)), on_node.get(&at)].map(|count| count.copied().unwrap_or(0));
        let mut best: Option<([usize; 2], usize)> = None;
        for at in first?..self.nodes.len() {
            let crowded = crowding(at);
            if best.is_none_or(|(least, _)| crowded < least)
                && self.suits(at, shape)
                && self.could_take(at, shape, claims, disks)
            {
                best = Some((crowded, at));
                if crowded == [0, 0] {
                    break;
                }
            }
        }
        best.map(|(_, at)| at)
    }

    /// The terms of which the pod's node must meet one, for these disks. There are none if nothing has room.
    fn take_capacity(&mut self, disks: &NewDisks<'s>, node: Option<&'s Labels>, shape: &Shape) -> Vec<Selector> {
        if let Some(terms) = self.terms_of(disks) {
            return terms.clone();
        }
        let storage = self.storage;
        let shared = || self.free_capacity.find_shared(disks.need, |nodes| storage.suits_zones(nodes, shape));
        let account = node.and_then(|labels| self.free_capacity.find_on(disks.need, labels)).or_else(shared);
        let terms = self.free_capacity.take(account, disks.need, |key| storage.is_zone_key(key));
        self.placed.extend(disks.key.clone().map(|key| (key, terms.clone())));
        terms
    }

    /// A new node publishes no capacity. So that it gets no more of these pods than it will have storage for, they
    /// take turns at so many host ports, which are of no real protocol.
    fn next_slot(&mut self, disks: &NewDisks<'s>) -> Option<HostPort> {
        let slots = self
            .free_capacity
            .pods_on_a_new_node(disks.need)
            .filter(|slots| *slots <= MOST_SLOTS && !disks.is_shared)?;
        let count = self.on_new_nodes.entry(disks.need).or_default();
        *count += 1;
        let protocol = format!("${}/{}", disks.need.class, disks.need.bytes).into();
        Some(HostPort { port: (*count % slots) as u16, protocol, address: None })
    }

    /// For a pod that already has room on a node.
    pub fn reserve(&mut self, namespace: &Name, mounts: &'s [Mount], node: &Labels) {
        let claims = self.bindings.unbound(namespace, mounts);
        if let Some(volumes) = self.bindings.pick_on(&claims, node) {
            self.bindings.take(&claims, &volumes);
        }
    }

    /// One pod's shape with these volumes too, or why it cannot have them.
    fn bind(
        &mut self,
        shape: &Arc<Shape>,
        mounts: &[Mount],
        claims: &[Unbound<'s>],
        disks: &[NewDisks<'s>],
    ) -> Result<Shape, VolumeError> {
        let waits_for_pod = claims.iter().all(|claim| !claim.is_immediate);
        let (node, nodes) = (waits_for_pod.then(|| self.pick_node(shape, claims, disks)).flatten(), self.nodes);
        let labels = node.map(|at| &nodes[at].labels);
        let volumes = labels.and_then(|labels| self.bindings.pick_on(claims, labels));
        let volumes = volumes.or_else(|| self.bindings.pick_anywhere(claims, shape));
        let volumes =
            volumes.ok_or_else(|| Cause::NoFreeVolume(claims[0].class.into()).of(&mounts[claims[0].mount]))?;
        let mut with_volumes = Shape::clone(shape);
        for new in disks {
            // Only the first pod of a claim has its volume made.
            let is_first = self.terms_of(new).is_none();
            let terms = self.take_capacity(new, labels, shape);
            if terms.is_empty() {
                return Err(Cause::TooLarge(new.need.class.into()).of(&mounts[new.mounts[0]]));
            }
            for at in &new.mounts {
                super::add_disk(&mut with_volumes, &mounts[*at], new.disk.clone());
            }
            with_volumes.node_rules.volume_terms.push(terms);
            if node.is_none() && is_first {
                with_volumes.host_ports.extend(self.next_slot(new));
            }
        }
        self.bindings.take(claims, &volumes);
        for (claim, volume) in claims.iter().zip(volumes) {
            super::add_disk(&mut with_volumes, &mounts[claim.mount], self.storage.volumes[volume].disk.clone());
        }
        self.storage.zone_keys.rewrite(&mut with_volumes);
        if let Some(at) = node {
            self.added.entry(at).or_default().push(shape.clone());
        }
        Ok(with_volumes)
    }

    /// The shapes of so many pods with their volumes, each with a count, and why any that are missing have none.
    pub fn attach(
        &mut self,
        bare: &Arc<Shape>,
        mounts: &'s [Mount],
        count: u32,
    ) -> (Vec<(Arc<Shape>, u32)>, Option<String>) {
        let (claims, disks) =
            (self.bindings.unbound(&bare.namespace, mounts), self.new_disks(&bare.namespace, mounts, count));
        let is_ours = |at: &usize| {
            claims.iter().any(|claim| claim.mount == *at) || disks.iter().any(|disk| disk.mounts.contains(at))
        };
        let others = mounts.iter().enumerate().filter(|(at, _)| !is_ours(at));
        let (shape, fault) = self.storage.attach_each(bare, others.map(|(_, mount)| mount));
        if claims.len() + disks.len() == 0 || fault.is_some() {
            return (fault.is_none().then_some((shape, count)).into_iter().collect(), fault);
        }
        let is_shared = claims.iter().all(|claim| claim.key.is_some()) && disks.iter().all(|disk| disk.key.is_some());
        let mut shapes: Vec<(Arc<Shape>, u32)> = Vec::new();
        for count in if is_shared { vec![count] } else { vec![1; count as usize] } {
            match (self.bind(&shape, mounts, &claims, &disks), shapes.last_mut()) {
                (Err(fault), _) => return (shapes, Some(fault.to_string())),
                (Ok(bound), Some((last, so_far))) if bound == **last => *so_far += count,
                (Ok(bound), _) => shapes.push((Arc::new(bound), count)),
            }
        }
        (shapes, None)
    }
}
