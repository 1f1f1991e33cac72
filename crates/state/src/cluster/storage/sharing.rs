//! Rules that arise when several pods mount one claim. The scheduler knows only that of `ReadWriteOncePod`.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tonnage_model::{Name, Namespaces, PodTerm, Requirement, Selector, Shape, keys};

use super::{Mount, Storage};
use crate::cluster::volume_objects::Claim;
use crate::cluster::{ClusterState, Host, PodRecord};

/// What follows when several pods mount one claim.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sharing {
    Free,
    /// The volume is yet to be made, in the zone of whichever pod comes first.
    OneZone,
    /// The disk attaches to one node at a time.
    OneNode,
    OnePod,
}

/// A namespace and a name.
type ClaimKey<'i> = (&'i Name, &'i Name);

impl Storage {
    pub(in crate::cluster) fn is_for_many_nodes(&self, namespace: &Name, claim: &Name) -> bool {
        let modes = self.claim(namespace, claim).map(|claim| &claim.request.access_modes);
        // Beside ReadWriteOnce, ReadOnlyMany is not the mode of a pod that writes.
        modes.is_some_and(|modes| modes.iter().any(|mode| mode == "ReadWriteMany") || modes[..] == ["ReadOnlyMany"])
    }

    /// Whether no pod on another node can mount one of its claims while it runs.
    pub(in crate::cluster) fn has_exclusive_disk(&self, pod: &PodRecord) -> bool {
        !pod.mounts.is_empty()
            && self.shared(pod.shape(), &pod.mounts).any(|(_, it)| matches!(it, Sharing::OneNode | Sharing::OnePod))
    }

    pub(super) fn sharing(&self, claim: &Claim) -> Sharing {
        let volume = self.volumes.get(&claim.volume);
        let is_shared = |mode: &Name| mode.ends_with("Many");
        let modes = &claim.request.access_modes;
        let class = || self.class_of(&claim.request).1?.disk.as_ref();
        let attaches = volume.map(|volume| &volume.disk).or_else(class).is_none_or(|disk| {
            disk.driver.as_ref().is_some_and(|driver| self.drivers.get(driver).is_none_or(|driver| driver.attaches))
        });
        match modes.first().map(Name::as_str) {
            Some("ReadWriteOncePod") => Sharing::OnePod,
            None => Sharing::Free,
            _ if modes.iter().chain(volume.into_iter().flat_map(|volume| &volume.access_modes)).any(is_shared) => {
                Sharing::Free
            }
            _ if attaches => Sharing::OneNode,
            _ if claim.volume.is_empty() => Sharing::OneZone,
            _ => Sharing::Free,
        }
    }

    fn shared<'i>(&'i self, shape: &'i Shape, mounts: &'i [Mount]) -> impl Iterator<Item = (ClaimKey<'i>, Sharing)> {
        let each = mounts
            .iter()
            .filter_map(Mount::claim_name)
            .unique()
            .filter_map(|name| Some(((&shape.namespace, name), self.sharing(self.claim(&shape.namespace, name)?))));
        each.filter(|(_, sharing)| *sharing != Sharing::Free)
    }
}

#[derive(Default)]
struct Use<'i> {
    /// The pods in need of a node that mount it.
    waiting: u32,
    /// The node of a pod that has it, and keeps its place.
    node: Option<&'i Name>,
    is_taken: bool,
    /// Another claim that one of its pods mounts. Following these ends at one claim for all that must be together.
    goes_with: Option<ClaimKey<'i>>,
}

/// Who mounts the claims of some pods that need a node.
pub(in crate::cluster) struct Users<'i> {
    storage: &'i Storage,
    claims: FxHashMap<ClaimKey<'i>, Use<'i>>,
}

impl<'i> Users<'i> {
    /// Looks at no pod but these.
    pub fn among(cluster: &'i ClusterState, in_need: impl Iterator<Item = (&'i Shape, &'i [Mount], u32)>) -> Self {
        let mut users = Self { storage: &cluster.storage, claims: FxHashMap::default() };
        for (shape, mounts, count) in in_need.filter(|(_, mounts, _)| !mounts.is_empty()) {
            let mut first = None;
            for (claim, sharing) in cluster.storage.shared(shape, mounts) {
                users.claims.entry(claim).or_default().waiting += count;
                if sharing == Sharing::OneNode {
                    let [this, first] = [claim, *first.get_or_insert(claim)].map(|claim| users.leader(claim));
                    users.claims.entry(this).or_default().goes_with = (this != first).then_some(first);
                }
            }
        }
        users
    }

    pub fn new(cluster: &'i ClusterState, in_need: impl Iterator<Item = (&'i Shape, &'i [Mount], u32)>) -> Self {
        let mut users = Self::among(cluster, in_need);
        let pods = (!users.claims.is_empty()).then(|| cluster.pods.all.values()).into_iter().flatten();
        for pod in pods.filter(|pod| !pod.mounts.is_empty()) {
            let Some(node) = cluster.settled_on(pod) else { continue };
            for name in pod.mounts.iter().filter_map(Mount::claim_name) {
                if let Some(claim_users) = users.claims.get_mut(&(&pod.shape().namespace, name)) {
                    (claim_users.node, claim_users.is_taken) =
                        (claim_users.node.filter(|_| !pod.is_ready).or(Some(node)), true);
                }
            }
        }
        users
    }

    fn leader(&self, claim: ClaimKey<'i>) -> ClaimKey<'i> {
        std::iter::successors(Some(claim), |claim| self.claims.get(claim)?.goes_with).last().unwrap_or(claim)
    }

    /// If a claim takes only one pod: how many of these may have it, and what to tell the others.
    pub fn admit(&mut self, shape: &'i Shape, mounts: &'i [Mount]) -> Option<(u32, String)> {
        let claims = self.storage.shared(shape, mounts).filter(|(_, sharing)| *sharing == Sharing::OnePod);
        let claims = claims.map(|(claim, _)| claim).collect_vec();
        let taken = claims.iter().find(|claim| self.claims[claim].is_taken);
        let (_, name) = taken.or(claims.first())?;
        let reason =
            format!("Its PersistentVolumeClaim {name} is ReadWriteOncePod, and another pod has it; give it its own.");
        for claim in claims.iter().filter(|_| taken.is_none()) {
            self.claims.entry(*claim).or_default().is_taken = true;
        }
        Some((u32::from(taken.is_none()), reason))
    }

    /// Sends the pod to the node that has its disk, or makes the pods that share one attract each other.
    pub fn keep_together(&self, shape: &'i Shape, mounts: &'i [Mount], has_zones: bool, attached: &mut Arc<Shape>) {
        let mut group = None;
        for (claim, sharing) in self.storage.shared(shape, mounts) {
            let Some(Use { node, waiting, .. }) = self.claims.get(&claim) else { continue };
            match (sharing, node) {
                (Sharing::OneNode, Some(node)) => {
                    let there = Selector(vec![Requirement::equals(keys::NODE_NAME, Name::clone(node))]);
                    Arc::make_mut(attached).node_rules.volume_terms.push(vec![there]);
                }
                (Sharing::OneNode, None) if *waiting > 1 => group = Some((self.leader(claim), keys::HOSTNAME)),
                (Sharing::OneZone, _) if has_zones && *waiting > 1 => group = group.or(Some((claim, keys::ZONE))),
                _ => {}
            }
        }
        if let Some(((namespace, name), topology_key)) = group {
            let (attached, key) = (Arc::make_mut(attached), format!("{}{name}", keys::MOUNTS_PREFIX));
            attached.labels.insert(&key, "it");
            attached.affinity.push(PodTerm {
                topology_key: topology_key.into(),
                selector: Selector(vec![Requirement::equals(key, "it")]),
                namespaces: Namespaces::only(namespace.clone()),
            });
        }
    }
}

impl ClusterState {
    /// The name of the node on which the pod stays, or for which it is bound.
    fn settled_on<'s>(&'s self, pod: &'s PodRecord) -> Option<&'s Name> {
        if let Some(host @ (Host::Claim(name) | Host::Node(name))) = &pod.nominated {
            return Some(self.parts_of(host).1.map_or(name, |node| &node.name));
        }
        let stays = || self.has_a_place(pod) || !(pod.is_outgrowing || self.will_move(pod));
        pod.node.as_ref().filter(|_| pod.deleted.is_none() && stays()).or(pod.expected_node())
    }

    /// A claim whose disk attaches to one node, and which another pod on this one's node mounts too.
    pub(in crate::cluster) fn shared_disk<'s>(&'s self, pod: &'s PodRecord) -> Option<&'s Name> {
        let disks = self.storage.shared(pod.shape(), &pod.mounts).filter(|(_, sharing)| *sharing == Sharing::OneNode);
        disks.map(|((_, name), _)| name).find(|name| {
            let others = pod.node.iter().flat_map(|node| self.pods_on(node)).map(|(_, other)| other);
            let mut others = others.filter(|other| !std::ptr::eq(*other, pod) && other.deleted.is_none());
            others.any(|other| {
                other.shape().namespace == pod.shape().namespace
                    && other.mounts.iter().any(|mount| mount.claim_name() == Some(name))
            })
        })
    }
}
