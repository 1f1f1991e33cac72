//! Which autoscaler each pod belongs to, and the size at which it would come back.

mod census;
mod kills;
mod stored;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

pub use census::{Crew, Flock, Member};
pub use kills::Kill;
use rustc_hash::{FxHashMap, FxHashSet};
use tonnage_model::{Name, Shape};

use super::pods::Breed;
use super::{Inventory, Key, PodRecord};
use crate::objects::HorizontalSpec;
use crate::vertical::{Autoscaler, Gates, Link, Ranges, Sizing};

/// A controller's namespace, and the controller.
type Id = (Name, Link);

type NextShape = (Arc<Breed>, Arc<Shape>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Owner {
    pub parent: Option<Link>,
    /// `None` for a kind that keeps no fixed number.
    pub replicas: Option<i64>,
}

#[derive(Default)]
pub struct Vertical {
    /// Whether pods are read for this at all.
    pub(super) is_followed: bool,
    gates: Gates,
    /// In millicores.
    pub most_boost: Option<i64>,
    /// The direct controllers that are yet to get back a pod which a resize has taken.
    pub resizing: FxHashSet<Id>,
    /// Whether new pods pass a webhook that sizes them.
    is_admitting: bool,
    autoscalers: BTreeMap<Key, Arc<Autoscaler>>,
    /// Oldest first.
    by_target: FxHashMap<Id, Vec<Arc<Autoscaler>>>,
    owners: FxHashMap<Id, Owner>,
    /// The controllers of custom kinds that were looked up and have no scale, and why.
    unscalable: FxHashMap<Id, String>,
    horizontal: BTreeMap<Key, HorizontalSpec>,
    kills: FxHashMap<(Name, Name), Kill>,
    /// By address of the breed, which each entry keeps alive.
    next_shapes: RefCell<FxHashMap<usize, NextShape>>,
}

impl PodRecord {
    pub fn sizing(&self) -> Option<&Arc<Sizing>> {
        self.breed.sizing.as_ref()
    }
}

impl Inventory {
    /// Must come before any pod or autoscaler is stored.
    pub fn follow_sizes(&mut self, gates: Gates, most_boost: Option<i64>) {
        (self.vertical.is_followed, self.vertical.gates, self.vertical.most_boost) = (true, gates, most_boost);
    }

    pub fn autoscalers(&self) -> &BTreeMap<Key, Arc<Autoscaler>> {
        &self.vertical.autoscalers
    }

    pub fn owner(&self, namespace: &Name, link: &Link) -> Option<&Owner> {
        self.vertical.owners.get(&(namespace.clone(), link.clone()))
    }

    /// A pod may be admitted before the watch has brought its controller, whose name then tells whose that is.
    fn parent(&self, namespace: &Name, link: &Link, likely: Option<&Link>) -> Option<Link> {
        let by_name = || {
            let (schedule, minute) = link.name.rsplit_once('-').filter(|_| link.kind == "Job")?;
            minute.parse::<u64>().ok().map(|_| Link::new("", "CronJob", schedule))
        };
        self.owner(namespace, link).map_or_else(|| likely.cloned().or_else(by_name), |owner| owner.parent.clone())
    }

    fn is_controller(&self, namespace: &Name, link: &Link) -> bool {
        link.is_built_in() || self.owner(namespace, link).is_some()
    }

    /// The topmost controller that is built in, or has a scale.
    pub(super) fn top(&self, namespace: &Name, owner: &Link, likely: Option<&Link>) -> Link {
        let (mut top, mut likely) = (owner.clone(), likely);
        // Owner references can form a cycle.
        for _ in 0..4 {
            match self.parent(namespace, &top, likely.take()).filter(|parent| self.is_controller(namespace, parent)) {
                Some(parent) => top = parent,
                None => break,
            }
        }
        top
    }

    /// Oldest first.
    pub fn autoscalers_of(&self, namespace: &Name, sizing: &Sizing) -> impl Iterator<Item = &Arc<Autoscaler>> {
        let top = (!self.vertical.by_target.is_empty())
            .then(|| self.top(namespace, &sizing.owner, sizing.likely_parent.as_ref()));
        let all = top
            .filter(|top| self.is_controller(namespace, top))
            .and_then(|top| self.vertical.by_target.get(&(namespace.clone(), top)));
        all.into_iter().flatten().filter(|autoscaler| autoscaler.fault.is_none())
    }

    /// The one that changes such a pod.
    pub fn autoscaler_of(&self, namespace: &Name, sizing: &Sizing) -> Option<&Arc<Autoscaler>> {
        self.autoscalers_of(namespace, sizing).find(|autoscaler| autoscaler.acts())
    }

    pub fn ranges(&self, namespace: &Name) -> Ranges {
        Ranges::new(self.defaults.ranges_in(namespace))
    }

    /// The controllers of custom kinds whose scale decides where some pod belongs.
    pub fn custom_controllers(&self) -> FxHashSet<Id> {
        let each = self.vertical.by_target.keys().flat_map(|(namespace, target)| {
            let parent = self.owner(namespace, target).and_then(|owner| owner.parent.as_ref());
            [Some(target), parent]
                .into_iter()
                .flatten()
                .filter(|link| !link.is_built_in())
                .map(|link| (namespace.clone(), link.clone()))
        });
        each.collect()
    }

    /// Takes what was found for each of [`Self::custom_controllers`]: its replicas, or why it has no scale.
    pub fn note_scales(&mut self, found: Vec<(Id, Result<i64, String>)>) {
        let wanted = self.custom_controllers();
        self.vertical.owners.retain(|id, _| id.1.is_built_in() || wanted.contains(id));
        self.vertical.unscalable.retain(|id, _| wanted.contains(id));
        for (id, scale) in found {
            self.vertical.unscalable.remove(&id);
            self.put_owner(
                id.clone(),
                scale.as_ref().ok().map(|replicas| Owner { parent: None, replicas: Some(*replicas) }),
            );
            self.vertical.unscalable.extend(scale.err().map(|why| (id, why)));
        }
    }

    pub(crate) fn put_owner(&mut self, id: Id, owner: Option<Owner>) {
        let parent = owner.as_ref().map(|owner| owner.parent.clone());
        let old = match owner {
            Some(owner) => self.vertical.owners.insert(id, owner),
            None => self.vertical.owners.remove(&id),
        };
        if old.map(|old| old.parent) != parent {
            self.sizes_changed();
        }
    }

    pub fn set_admitting(&mut self, is_admitting: bool) {
        if std::mem::replace(&mut self.vertical.is_admitting, is_admitting) != is_admitting {
            self.sizes_changed();
        }
    }

    pub(super) fn sizes_changed(&mut self) {
        self.vertical.next_shapes.get_mut().clear();
        self.pods.nominees.keys().for_each(|host| _ = self.built.remove(host));
    }

    /// The shape, as the webhook would admit a pod that is made like this.
    pub(crate) fn admitted_shape(&self, shape: &Arc<Shape>, sizing: Option<&Sizing>) -> Arc<Shape> {
        let sizing = sizing.filter(|_| self.vertical.is_admitting);
        let Some((sizing, autoscaler)) = sizing.and_then(|own| Some((own, self.autoscaler_of(&shape.namespace, own)?)))
        else {
            return shape.clone();
        };
        let admitted = autoscaler.admit(sizing, &self.ranges(&shape.namespace), self.vertical.most_boost);
        Some(sizing.shape_with(&admitted.asks, shape))
            .filter(|next| next != &**shape)
            .map_or_else(|| shape.clone(), Arc::new)
    }

    /// The shape, without its volumes, for which the pod needs a place. One that has a node would come back as a new pod.
    pub fn next_shape(&self, pod: &PodRecord) -> Arc<Shape> {
        if pod.node.is_none() || self.vertical.by_target.is_empty() {
            return pod.shape().clone();
        }
        let mut known = self.vertical.next_shapes.borrow_mut();
        if known.len() > 2 * self.pods.all.len() {
            known.clear();
        }
        let admitted = || (pod.breed.clone(), self.admitted_shape(pod.shape(), pod.breed.sizing.as_deref()));
        known.entry(Arc::as_ptr(&pod.breed).addr()).or_insert_with(admitted).1.clone()
    }

    /// The same, with its volumes.
    pub fn whole_next_shape(&self, pod: &PodRecord) -> Arc<Shape> {
        self.storage.attach(&self.next_shape(pod), &pod.mounts).0
    }

    /// Makes a running pod one that needs a new place, since it is to come back larger. Or takes that back.
    pub fn outgrow(&mut self, key: &Key, is_outgrowing: bool) {
        let Some(pod) = self.pods.all.get_mut(key) else { return };
        pod.is_outgrowing = is_outgrowing;
        pod.node.clone().inspect(|node| self.touch_node(node));
        if self.pod(key).is_some_and(|pod| self.has_a_place(pod)) {
            self.withdraw(key);
        }
    }

    /// Takes it back for every pod that is still there.
    pub fn outgrow_none(&mut self) {
        let marked = self.all_pods().filter(|(_, pod)| pod.is_outgrowing && pod.deleted.is_none());
        marked.map(|(key, _)| key.clone()).collect::<Vec<_>>().iter().for_each(|key| self.outgrow(key, false));
    }

    /// Whether a resize has just taken one of its fellows, so that it must not be taken too.
    pub fn is_resizing(&self, pod: &PodRecord) -> bool {
        let sizing = pod.sizing().filter(|_| !self.vertical.resizing.is_empty());
        sizing.is_some_and(|own| self.vertical.resizing.contains(&(pod.shape().namespace.clone(), own.owner.clone())))
    }
}
