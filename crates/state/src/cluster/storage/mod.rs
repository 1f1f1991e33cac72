//! Turns a pod's volumes into nodes that it must stay on and attachments that it uses up.

mod binder;
mod capacity;
mod error;
mod sharing;
mod static_volumes;
mod zone_keys;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) use binder::Binder;
pub(super) use capacity::{Capacity, STARTED};
use error::{Cause, VolumeError};
use itertools::Itertools;
use sharing::Sharing;
pub(super) use sharing::Users;
use static_volumes::FreeVolumes;
use tonnage_api::objects::CsiNode;
use tonnage_model::{Name, Requirement, Resources, Selector, Shape, keys};
use zone_keys::ZoneKeys;

use super::volume_objects::{Claim, Class, Disk, Driver, Request, Volume};
use super::{ClusterState, Key, Mount, PodRecord};

/// What a CSINode says of its node.
#[derive(Default)]
pub(super) struct NodeDrivers {
    pub names: Vec<Name>,
    pub topology_keys: Vec<Name>,
    pub attach_limits: Resources,
}

impl NodeDrivers {
    pub fn of(node: &CsiNode) -> Self {
        let mut found = Self::default();
        for driver in node.spec.drivers.iter().flatten() {
            found.names.push(driver.name.clone());
            found.topology_keys.extend(driver.topology_keys.iter().flatten().cloned());
            if let Some(count) = driver.allocatable.count {
                found.attach_limits.add(&driver.name, count);
            }
        }
        found
    }
}

#[derive(Default)]
pub struct Storage {
    pub claims: BTreeMap<Key, Claim>,
    pub(super) volumes: BTreeMap<Name, Volume>,
    pub(super) classes: BTreeMap<Name, Class>,
    pub(super) drivers: BTreeMap<Name, Driver>,
    pub(super) capacities: BTreeMap<Key, Capacity>,
    /// By node.
    pub(super) node_drivers: BTreeMap<Name, NodeDrivers>,
    /// The node and the volume of each VolumeAttachment.
    pub(super) attachments: BTreeMap<Name, (Name, Name)>,
    pub(super) zone_keys: ZoneKeys,
    /// Kept until a claim or a volume changes.
    free: OnceCell<FreeVolumes>,
    /// Set for files, which seldom hold the cluster's classes and volumes. Those are then taken to bind anywhere.
    pub is_partial: bool,
}

/// Where a mount's volume comes from.
enum Source<'s> {
    Disk(Disk),
    /// A new disk of a driver that publishes its capacity.
    Counted {
        disk: &'s Disk,
        class: &'s str,
        bytes: i64,
    },
    /// One of the free volumes of the class, of which at least one matches.
    Free {
        class: &'s str,
        request: &'s Request,
        is_immediate: bool,
    },
}

fn add_disk(shape: &mut Shape, mount: &Mount, disk: Disk) {
    let shared_as =
        if let Mount::Claim(name) = mount { Some(format!("{}/{name}", shape.namespace).into()) } else { None };
    let volume = disk.driver.map(|driver| tonnage_model::Volume { driver, shared_as });
    shape.volumes.extend(volume.filter(|volume| volume.shared_as.is_none() || !shape.volumes.contains(volume)));
    shape.node_rules.volume_terms.extend(disk.topology);
    shape.node_rules.volume_terms.dedup();
}

impl Storage {
    pub fn has_classes(&self) -> bool {
        !self.classes.is_empty()
    }

    pub(super) fn tracks_capacity(&self) -> bool {
        self.drivers.values().any(|driver| driver.publishes_capacity)
    }

    fn published<'s>(&'s self, class: &'s str) -> impl Iterator<Item = &'s Capacity> {
        self.capacities.values().filter(move |capacity| capacity.class == class)
    }

    fn is_zone_key(&self, key: &str) -> bool {
        key == keys::ZONE || self.zone_keys.contains(key)
    }

    /// False if the term lists zones, and the pod's own rules allow none of them.
    fn suits_zones(&self, term: &Selector, Shape { node_rules: wanted, .. }: &Shape) -> bool {
        let is_wanted = |zone: &Name| {
            let allows = |term: &Selector| term.0.iter().all(|rule| rule.key != keys::ZONE || rule.allows(Some(zone)));
            allows(&wanted.selector) && (wanted.terms.is_empty() || wanted.terms.iter().any(allows))
        };
        term.anchors().filter(|(key, _)| self.is_zone_key(key)).all(|(_, zones)| zones.iter().any(is_wanted))
    }

    fn free(&self) -> &FreeVolumes {
        self.free.get_or_init(|| FreeVolumes::of(self))
    }

    pub(super) fn note_change(&mut self) {
        self.free.take();
    }

    fn matching<'s>(&'s self, class: &str, request: &'s Request) -> impl Iterator<Item = &'s Volume> + use<'s> {
        let free = self.free().by_class.get(class).into_iter().flatten();
        free.map(|name| &self.volumes[name]).filter(|volume| volume.serves(request))
    }

    /// The shape with its volumes, and the reason why the pod cannot start if there is one.
    pub(super) fn attach(&self, shape: &Arc<Shape>, mounts: &[Mount]) -> (Arc<Shape>, Option<String>) {
        self.attach_each(shape, mounts.iter())
    }

    fn attach_each<'m>(
        &self,
        shape: &Arc<Shape>,
        mounts: impl Iterator<Item = &'m Mount>,
    ) -> (Arc<Shape>, Option<String>) {
        let mut mounts = mounts.peekable();
        if mounts.peek().is_none() {
            return (self.zone_keys.rewritten(shape), None);
        }
        let (mut shape, mut fault) = (Shape::clone(shape), None);
        for mount in mounts {
            match self.resolve(&shape.namespace, mount) {
                Ok(Source::Disk(disk)) => add_disk(&mut shape, mount, disk),
                Ok(Source::Counted { disk, class, bytes }) => {
                    let terms = capacity::terms(self.published(class), bytes, |key| self.is_zone_key(key));
                    if terms.is_empty() {
                        fault.get_or_insert_with(|| Cause::TooLarge(class.into()).of(mount));
                        continue;
                    }
                    add_disk(&mut shape, mount, disk.clone());
                    shape.node_rules.volume_terms.push(terms);
                }
                Ok(Source::Free { class, request, .. }) => {
                    // Any of them will do. Only a `Binder` counts them.
                    let each = self.matching(class, request).map(|volume| volume.disk.topology.first());
                    let terms = each
                        .collect::<Option<Vec<_>>>()
                        .map(|all| all.into_iter().flatten().unique().cloned().collect());
                    add_disk(&mut shape, mount, Disk { driver: None, topology: terms.into_iter().collect() });
                }
                Err(error) => {
                    fault.get_or_insert(error);
                }
            }
        }
        self.zone_keys.rewrite(&mut shape);
        (Arc::new(shape), fault.map(|error| error.to_string()))
    }

    fn claims_of<'s>(&'s self, namespace: &'s Name, mounts: &'s [Mount]) -> impl Iterator<Item = Option<&'s Claim>> {
        mounts.iter().map(move |mount| self.claim(namespace, mount.claim_name()?))
    }

    /// Whether the scheduler has nothing left to do for these volumes.
    pub(super) fn are_settled(&self, namespace: &Name, mounts: &[Mount]) -> bool {
        let is_settled =
            |claim: &Claim| claim.is_bound && claim.fault.is_none() && self.sharing(claim) != Sharing::OnePod;
        self.claims_of(namespace, mounts).all(|claim| claim.is_some_and(is_settled))
    }

    /// The node on which the scheduler is having one of these volumes made.
    pub(super) fn selected_node(&self, namespace: &Name, mounts: &[Mount]) -> Option<Name> {
        self.claims_of(namespace, mounts).find_map(|claim| claim?.selected_node.clone())
    }

    fn bound_volumes<'s>(&'s self, namespace: &'s Name, mounts: &'s [Mount]) -> impl Iterator<Item = &'s Volume> {
        self.claims_of(namespace, mounts).filter_map(|claim| self.volumes.get(&claim?.volume))
    }

    /// The pod's claims that are bound to a `hostPath` volume which names no node.
    pub(super) fn host_folders<'s>(&'s self, pod: &'s PodRecord) -> impl Iterator<Item = &'s Name> {
        let volume = |name| self.volumes.get(&self.claim(&pod.shape().namespace, name)?.volume);
        let names = pod.mounts.iter().filter_map(Mount::claim_name);
        names.filter(move |name| volume(name).is_some_and(|volume| volume.is_host_folder))
    }

    /// The keys of node labels that the pod's bound volumes name, as they are written.
    pub(super) fn node_label_keys<'s>(&'s self, pod: &'s PodRecord) -> impl Iterator<Item = &'s Name> {
        self.bound_volumes(&pod.shape().namespace, &pod.mounts).flat_map(|volume| &volume.node_label_keys)
    }

    /// A CSI driver of the pod's bound volumes that the node's CSINode does not list.
    pub(super) fn missing_driver<'s>(&'s self, pod: &'s PodRecord, node: &str) -> Option<&'s Name> {
        let mut drivers =
            self.bound_volumes(&pod.shape().namespace, &pod.mounts).filter_map(|volume| volume.disk.driver.as_ref());
        drivers.find(|driver| self.node_drivers.get(node).is_none_or(|listed| !listed.names.contains(driver)))
    }

    /// Whether anything shows that the driver runs in this cluster.
    pub(super) fn is_installed(&self, driver: &Name) -> bool {
        self.drivers.contains_key(driver) || self.node_drivers.values().any(|listed| listed.names.contains(driver))
    }

    pub(super) fn claim(&self, namespace: &Name, name: &Name) -> Option<&Claim> {
        self.claims.get(&Key { namespace: namespace.clone(), name: name.clone() })
    }

    fn resolve<'s>(&'s self, namespace: &Name, mount: &'s Mount) -> Result<Source<'s>, VolumeError> {
        let named = mount.claim_name().map(|name| Key { namespace: namespace.clone(), name: name.clone() });
        let claim = named.as_ref().and_then(|key| self.claims.get(key));
        let fail = |source: Cause| match claim {
            Some(_) => VolumeError { claim: mount.claim_name().cloned(), source },
            None => source.of(mount),
        };
        let request = match (claim, mount) {
            (Some(Claim { fault: Some(fault), .. }), _) => return Err(fail(Cause::Unusable(fault))),
            (Some(claim), _) if !claim.volume.is_empty() => {
                let lost = || fail(Cause::VolumeLost(claim.volume.clone()));
                return self.bound_disk(claim).map(Source::Disk).ok_or_else(lost);
            }
            (Some(claim), _) => &claim.request,
            (None, Mount::Template { request, .. }) => {
                (**request).as_ref().map_err(|cause| fail(Cause::Invalid(cause.clone())))?
            }
            (None, Mount::Claim(_)) => return Err(fail(Cause::NoClaim)),
            (None, Mount::Inline { driver }) => {
                return Ok(Source::Disk(Disk { driver: Some((*driver).into()), topology: Vec::new() }));
            }
        };
        if let Some(kept) = named.as_ref().and_then(|key| self.free().kept_for.get(key)) {
            return Ok(Source::Disk(self.volumes[kept].disk.clone()));
        }
        self.unbound_source(request, claim).map_err(fail)
    }

    fn bound_disk(&self, claim: &Claim) -> Option<Disk> {
        let class = || claim.request.class.as_ref().and_then(|name| self.classes.get(name)?.disk.clone());
        let assumed = || self.is_partial.then(|| class().unwrap_or_default());
        self.volumes.get(&claim.volume).map(|volume| volume.disk.clone()).or_else(assumed)
    }

    /// Its name, which is empty for none, and the class if that exists.
    fn class_of<'s>(&'s self, request: &'s Request) -> (&'s str, Option<&'s Class>) {
        let defaults = || self.classes.iter().filter(|(_, class)| class.default_since.is_some());
        let default = || defaults().max_by_key(|(_, class)| class.default_since).map(|(name, _)| name);
        let name = request.class.as_ref().or_else(default).map_or("", Name::as_str);
        (name, self.classes.get(name))
    }

    fn unbound_source<'s>(&'s self, request: &'s Request, claim: Option<&Claim>) -> Result<Source<'s>, Cause> {
        let (name, class) = self.class_of(request);
        let is_immediate = !class.is_some_and(|class| class.waits_for_pod);
        // Nothing is provisioned for a claim that has a selector.
        let provisioned = class.and_then(|class| class.disk.as_ref()).filter(|_| request.selector.is_none());
        let is_new = self.is_partial && claim.is_none_or(|claim| !claim.is_applied);
        let has_match = || self.matching(name, request).next().is_some();
        let free = Source::Free { class: name, request, is_immediate };
        match provisioned {
            Some(disk) if !is_immediate => Ok(self.new_disk(disk, name, request, claim)),
            _ if (!is_immediate || self.is_partial) && has_match() => Ok(free),
            Some(disk) if is_new => Ok(Source::Disk(disk.clone())),
            Some(_) => Err(Cause::BindsImmediately(name.into())),
            None if has_match() => Err(Cause::NotBoundYet),
            None if class.is_some() => Err(Cause::NoFreeVolume(name.into())),
            None if self.is_partial
                && !self.has_classes()
                && request.class.as_ref().is_none_or(|class| !class.is_empty()) =>
            {
                Ok(Source::Disk(Disk::default()))
            }
            None if name.is_empty() => Err(Cause::NoClass),
            None => Err(Cause::UnknownClass(name.into())),
        }
    }

    /// A volume that is made where its first pod goes.
    fn new_disk<'s>(&self, disk: &'s Disk, class: &'s str, request: &Request, claim: Option<&Claim>) -> Source<'s> {
        let driver = disk.driver.as_ref().and_then(|name| self.drivers.get(name));
        let selected = claim.and_then(|claim| claim.selected_node.clone());
        if selected.is_none() && driver.is_some_and(|driver| driver.publishes_capacity) {
            return Source::Counted { disk, class, bytes: request.bytes };
        }
        let mut disk = disk.clone();
        disk.topology.extend(selected.map(|node| vec![Selector(vec![Requirement::equals(keys::NODE_NAME, node)])]));
        Source::Disk(disk)
    }
}

impl ClusterState {
    /// The volumes that are attached to the node, but for those of the pods that will not be drained.
    pub fn attached_volumes(&self, node: &str, stays: impl Fn(&PodRecord) -> bool) -> Vec<&Name> {
        let staying = self.pods_on(node).filter(|(_, pod)| stays(pod));
        let in_use = staying.flat_map(|(key, pod)| self.storage.claims_of(&key.namespace, &pod.mounts)).flatten();
        let in_use: Vec<_> = in_use.map(|claim| &claim.volume).collect();
        let attached = self.storage.attachments.values().filter(|(at, _)| at == node).map(|(_, volume)| volume);
        attached.filter(|volume| !volume.is_empty() && !in_use.contains(volume)).collect()
    }

    pub(super) fn learn_zone_keys(&mut self, node: &str) {
        let Storage { node_drivers, zone_keys, .. } = &mut self.storage;
        let listed = node_drivers.get(node).map_or(&[][..], |listed| &listed.topology_keys);
        if self.nodes.get(node).is_some_and(|node| zone_keys.learn(&node.labels, listed)) {
            self.storage.note_change();
            self.built.clear();
        }
    }
}
