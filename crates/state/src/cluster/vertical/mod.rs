//! Which autoscaler each pod belongs to.

mod autoscaled_pods;
mod kills;
mod neighbours;
mod stored;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use autoscaled_pods::{AutoscaledPods, ControllerPods, Member};
pub use kills::Kill;
use rustc_hash::{FxHashMap, FxHashSet};
use tonnage_model::Name;
pub use workloads::SizedWorkload;

pub use super::replacement::{NewPod, Owner, Successor};
use super::{ClusterState, Key, PodRecord};
use crate::vertical::{Autoscaler, Gates, Horizontal, Link, NoScale, Sizing, Switch};

/// A controller's namespace, and the controller.
type Id = (Name, Link);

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
    pub(super) is_admitting: bool,
    autoscalers: BTreeMap<Key, Arc<Autoscaler>>,
    /// Oldest first.
    by_target: FxHashMap<Id, Vec<Arc<Autoscaler>>>,
    /// By namespace.
    owners: FxHashMap<Name, FxHashMap<Link, Owner>>,
    /// The controllers of custom kinds that were looked up and have no scale, and why.
    unscalable: FxHashMap<Id, NoScale>,
    horizontal: BTreeMap<Key, Horizontal>,
    horizontal_by_target: FxHashMap<Id, BTreeSet<Key>>,
    kills: FxHashMap<(Name, Name), Kill>,
    /// By namespace.
    pub(super) switches: FxHashMap<Name, Switch>,
    /// By autoscaler, when the API server last refused to resize one of its pods in place.
    pub refused: FxHashMap<Key, jiff::Timestamp>,
}

impl PodRecord {
    pub fn sizing(&self) -> Option<&Arc<Sizing>> {
        self.shared.sizing.as_ref()
    }
}

impl ClusterState {
    /// Must come before any pod or autoscaler is stored.
    pub fn follow_sizes(&mut self, gates: Gates, most_boost: Option<i64>) {
        (self.vertical.is_followed, self.vertical.gates, self.vertical.most_boost) = (true, gates, most_boost);
    }

    pub fn autoscalers(&self) -> &BTreeMap<Key, Arc<Autoscaler>> {
        &self.vertical.autoscalers
    }

    pub fn owner(&self, namespace: &Name, link: &Link) -> Option<&Owner> {
        self.vertical.owners.get(namespace)?.get(link)
    }

    pub(super) fn owners_in(&self, namespace: &Name) -> impl Iterator<Item = (&Link, &Owner)> {
        self.vertical.owners.get(namespace).into_iter().flatten()
    }

    /// Each with its namespace.
    pub(super) fn all_owners(&self) -> impl Iterator<Item = (&Name, &Link)> {
        self.vertical.owners.iter().flat_map(|(namespace, all)| all.keys().map(move |link| (namespace, link)))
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
        // The user's own wins, whatever its mode.
        let has_own = all.is_some_and(|all| all.iter().any(|autoscaler| !autoscaler.is_generated));
        all.into_iter().flatten().filter(move |it| it.fault.is_none() && !(has_own && it.is_generated))
    }

    /// The one that changes such a pod.
    pub fn autoscaler_of(&self, namespace: &Name, sizing: &Sizing) -> Option<&Arc<Autoscaler>> {
        self.autoscalers_of(namespace, sizing).find(|autoscaler| autoscaler.acts())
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
    pub fn note_scales(&mut self, found: Vec<(Id, Result<i64, NoScale>)>) {
        let wanted = self.custom_controllers();
        for (namespace, all) in &mut self.vertical.owners {
            all.retain(|link, _| link.is_built_in() || wanted.contains(&(namespace.clone(), link.clone())));
        }
        self.vertical.unscalable.retain(|id, _| wanted.contains(id));
        for (id, scale) in found {
            self.vertical.unscalable.remove(&id);
            self.put_owner(id.clone(), scale.as_ref().ok().map(|replicas| Owner::scaled_to(*replicas)));
            if let Err(why) = scale {
                self.vertical.unscalable.insert(id, why);
            }
        }
    }

    pub(super) fn put_owner(&mut self, (namespace, link): Id, owner: Option<Owner>) {
        let all = self.vertical.owners.entry(namespace.clone()).or_default();
        let is_alike = all.get(&link).zip(owner.as_ref()).is_some_and(|(old, new)| old.makes_same_pods(new));
        let has_changed = match owner {
            Some(owner) => all.insert(link, owner).is_none() || !is_alike,
            None => all.remove(&link).is_some(),
        };
        if all.is_empty() {
            self.vertical.owners.remove(&namespace);
        }
        self.replacement.usage_changed(&namespace);
        if has_changed {
            self.sizes_changed();
        }
    }

    pub fn set_admitting(&mut self, is_admitting: bool) {
        if std::mem::replace(&mut self.vertical.is_admitting, is_admitting) != is_admitting {
            self.sizes_changed();
        }
    }

    pub(super) fn sizes_changed(&mut self) {
        self.replacement.forget_next_pods();
        self.daemons_of_sets = None;
        for host in self.nominations.hosts_with(|nomination| nomination.shape.is_none()) {
            self.built.remove(host);
        }
    }

    /// Makes a running pod one that needs a new place, since it is to come back larger. Or takes that back.
    pub fn outgrow(&mut self, key: &Key, is_outgrowing: bool) {
        let Some(pod) = self.pods.all.get_mut(key) else { return };
        pod.is_outgrowing = is_outgrowing;
        if let Some(node) = pod.node.clone() {
            self.touch_node(&node);
        }
        if self.pod(key).is_some_and(|pod| self.has_a_place(pod)) {
            self.withdraw(key);
        }
    }

    /// Takes it back for every pod that is still there.
    pub fn outgrow_none(&mut self) {
        let marked = self.all_pods().filter(|(_, pod)| pod.is_outgrowing && pod.deleted.is_none());
        for key in &marked.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.outgrow(key, false);
        }
    }

    /// Whether a resize has just taken one of its sibling pods, so that it must not be taken too.
    pub fn is_resizing(&self, pod: &PodRecord) -> bool {
        let sizing = pod.sizing().filter(|_| !self.vertical.resizing.is_empty());
        sizing.is_some_and(|sizing| {
            self.vertical.resizing.contains(&(pod.shape().namespace.clone(), sizing.owner.clone()))
        })
    }
}
