//! Rules that arise when several pods mount one claim.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tonnage_model::{Name, Namespaces, PodTerm, Requirement, Selector, Shape, keys};

use super::storage::Sharing;
use super::{Inventory, Mount};

/// By namespace and claim.
pub(super) struct Users<'i> {
    inventory: &'i Inventory,
    /// The pods in need of a node that mount it.
    waiting: FxHashMap<(&'i Name, &'i Name), u32>,
    /// For a claim that takes one pod: whether it has it.
    is_taken: FxHashMap<(&'i Name, &'i Name), bool>,
}

impl<'i> Users<'i> {
    pub fn new(inventory: &'i Inventory, in_need: impl Iterator<Item = (&'i Shape, &'i [Mount], u32)>) -> Self {
        let mut users = Self { inventory, waiting: FxHashMap::default(), is_taken: FxHashMap::default() };
        for (shape, mounts, count) in in_need {
            for claim in users.claims(shape, mounts, Sharing::OneZone).collect::<Vec<_>>() {
                *users.waiting.entry(claim).or_default() += count;
            }
            users
                .is_taken
                .extend(users.claims(shape, mounts, Sharing::OnePod).map(|claim| (claim, false)).collect::<Vec<_>>());
        }
        let all = inventory.pods.all.values().take_while(|_| !users.is_taken.is_empty());
        let settled =
            all.filter(|pod| pod.nominated.is_some() || (pod.deleted.is_none() && inventory.has_a_place(pod)));
        let taken: Vec<_> = settled.flat_map(|pod| users.claims(pod.shape(), &pod.mounts, Sharing::OnePod)).collect();
        users.is_taken.extend(taken.into_iter().map(|claim| (claim, true)));
        users
    }

    fn claims(
        &self,
        shape: &'i Shape,
        mounts: &'i [Mount],
        sharing: Sharing,
    ) -> impl Iterator<Item = (&'i Name, &'i Name)> + use<'i> {
        let storage = &self.inventory.storage;
        let names = mounts.iter().filter_map(|mount| if let Mount::Claim(name) = mount { Some(name) } else { None });
        let chosen = names
            .filter(move |name| storage.claim(&shape.namespace, name).is_some_and(|claim| claim.sharing == sharing));
        chosen.map(|name| (&shape.namespace, name))
    }

    /// If a claim takes only one pod: how many of these may have it, and what to tell the others.
    pub fn admit(&mut self, shape: &'i Shape, mounts: &'i [Mount]) -> Option<(u32, String)> {
        let claims: Vec<_> = self.claims(shape, mounts, Sharing::OnePod).collect();
        let taken = claims.iter().find(|claim| self.is_taken[claim]);
        let (_, name) = taken.or(claims.first())?;
        let reason =
            format!("Its PersistentVolumeClaim {name} is ReadWriteOncePod, and another pod has it; give it its own.");
        self.is_taken.extend(claims.iter().filter(|_| taken.is_none()).map(|claim| (*claim, true)));
        Some((u32::from(taken.is_none()), reason))
    }

    /// Makes the pods that share a disk which is yet to be made attract each other to one zone.
    pub fn keep_together(&self, shape: &'i Shape, mounts: &'i [Mount], attached: &mut Arc<Shape>) {
        for (namespace, name) in self.claims(shape, mounts, Sharing::OneZone).filter(|claim| self.waiting[claim] > 1) {
            let (attached, key) = (Arc::make_mut(attached), format!("$mounts/{name}"));
            attached.labels.insert(&key, "it");
            let selector = Selector(vec![Requirement::equals(key, "it")]);
            attached.affinity.push(PodTerm {
                topology_key: keys::ZONE.into(),
                selector,
                namespaces: Namespaces::only(namespace.clone()),
            });
        }
    }
}
