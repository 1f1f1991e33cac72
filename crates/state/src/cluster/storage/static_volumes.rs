//! Gives out the free PersistentVolumes that nothing provisions, each to one claim.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tonnage_model::{Labels, Name, Shape, keys};

use super::{Mount, Source, Storage};
use crate::cluster::Key;
use crate::cluster::volume_objects::{Request, Volume};

/// The volumes that are bound to no claim.
#[derive(Default)]
pub(super) struct FreeVolumes {
    /// The smallest first, which is the one that Kubernetes picks.
    pub by_class: FxHashMap<Name, Vec<Name>>,
    pub kept_for: FxHashMap<Key, Name>,
    /// By a label that every node in reach of them has, or `None` if there is no such label.
    by_label: FxHashMap<Option<(Name, Name)>, Vec<Name>>,
}

impl FreeVolumes {
    pub fn of(storage: &Storage) -> Self {
        let named: FxHashSet<&Name> = storage.claims.values().map(|claim| &claim.volume).collect();
        let available = storage.volumes.iter().filter(|(name, volume)| volume.is_available && !named.contains(name));
        let mut free = Self::default();
        for (name, volume) in available.sorted_by_key(|(_, volume)| volume.bytes) {
            if let Some(claim) = &volume.claim {
                free.kept_for.insert(claim.clone(), name.clone());
                continue;
            }
            free.by_class.entry(volume.class.clone()).or_default().push(name.clone());
            let terms = volume.disk.topology.first().into_iter().flatten();
            let anchors = terms.map(|term| term.anchors().find(|(key, _)| !storage.zone_keys.contains(key)));
            let labels = anchors.collect::<Option<Vec<_>>>().unwrap_or_default().into_iter();
            let labels = labels.flat_map(|(key, values)| values.iter().map(|value| Some((key.clone(), value.clone()))));
            for label in labels.pad_using(1, |_| None) {
                free.by_label.entry(label).or_default().push(name.clone());
            }
        }
        free
    }
}

/// A claim that must bind to a free volume.
pub(super) struct Unbound<'s> {
    /// A position among its pod's mounts.
    pub mount: usize,
    /// Set where other pods may mount it too.
    pub key: Option<Key>,
    pub class: &'s str,
    pub request: &'s Request,
    /// Whether it binds before its pod has a node, and so whatever that pod needs.
    pub is_immediate: bool,
}

/// The free volumes that one plan has given out.
pub(super) struct Bindings<'s> {
    storage: &'s Storage,
    taken: FxHashSet<&'s Name>,
    bound: FxHashMap<Key, &'s Name>,
}

impl<'s> Bindings<'s> {
    pub fn new(storage: &'s Storage) -> Self {
        Self { storage, taken: FxHashSet::default(), bound: FxHashMap::default() }
    }

    pub fn has_bound(&self, claim: &Unbound) -> bool {
        claim.key.as_ref().is_some_and(|key| self.bound.contains_key(key))
    }

    pub fn unbound(&self, namespace: &Name, mounts: &'s [Mount]) -> Vec<Unbound<'s>> {
        let each = mounts.iter().enumerate().filter_map(|(at, mount)| {
            let Ok(Source::Free { class, request, is_immediate }) = self.storage.resolve(namespace, mount) else {
                return None;
            };
            let key = mount.claim_name().map(|name| Key { namespace: namespace.clone(), name: name.clone() });
            Some(Unbound { mount: at, key, class, request, is_immediate })
        });
        // The largest has the least choice.
        each.sorted_by_key(|claim| std::cmp::Reverse(claim.request.bytes)).collect()
    }

    fn reaches(&self, volume: &Volume, labels: &Labels) -> bool {
        let holds = |rule: &tonnage_model::Requirement| {
            rule.allows(labels.get(if self.storage.zone_keys.is_about_zones(rule) { keys::ZONE } else { &rule.key }))
        };
        volume.disk.topology.iter().all(|terms| terms.iter().any(|term| term.0.iter().all(holds)))
    }

    /// The smallest for each claim, among those that `offered` gives for it and that suit the ones chosen before.
    fn pick<I: Iterator<Item = &'s Name>>(
        &self,
        claims: &[Unbound<'s>],
        offered: impl Fn(&Unbound<'s>) -> I,
        suits: impl Fn(&Volume, &[&'s Name]) -> bool,
    ) -> Option<Vec<&'s Name>> {
        let mut chosen = Vec::new();
        for claim in claims {
            let is_open = |name: &&'s Name| {
                let volume = &self.storage.volumes[*name];
                let is_free = !self.taken.contains(name) && !chosen.contains(name);
                is_free && volume.class == claim.class && volume.serves(claim.request) && suits(volume, &chosen)
            };
            let picked = match claim.key.as_ref().and_then(|key| self.bound.get(key)) {
                Some(known) => *known,
                None => offered(claim).filter(is_open).min_by_key(|name| self.storage.volumes[*name].bytes)?,
            };
            chosen.push(picked);
        }
        Some(chosen)
    }

    pub fn pick_on(&self, claims: &[Unbound<'s>], labels: &Labels) -> Option<Vec<&'s Name>> {
        let near = |_: &Unbound| {
            let all = labels.iter().map(|(key, value)| Some((key.clone(), value.clone()))).chain([None]);
            all.filter_map(|label| self.storage.free().by_label.get(&label)).flatten()
        };
        let chosen = self.pick(claims, near, |volume, _| self.reaches(volume, labels))?;
        chosen.iter().all(|name| self.reaches(&self.storage.volumes[*name], labels)).then_some(chosen)
    }

    /// For a pod that no existing node takes: volumes that a new node could reach, or else any.
    pub fn pick_anywhere(&self, claims: &[Unbound<'s>], shape: &Shape) -> Option<Vec<&'s Name>> {
        let of_class = |claim: &Unbound| self.storage.free().by_class.get(claim.class).into_iter().flatten();
        let suits_a_new_node = |volume: &Volume, chosen: &[&Name]| {
            let rules = volume.disk.topology.iter().flatten().flat_map(|term| &term.0);
            let is_beside = |other: &&Name| {
                let other = &self.storage.volumes[*other].disk.topology;
                other.is_empty() || volume.disk.topology.is_empty() || *other == volume.disk.topology
            };
            !rules.clone().any(|rule| keys::is_per_node(&rule.key))
                && volume.disk.topology.iter().flatten().all(|term| self.storage.suits_zones(term, shape))
                && chosen.iter().all(is_beside)
        };
        let is_free_to_choose = claims.iter().all(|claim| !claim.is_immediate);
        let first = is_free_to_choose.then(|| self.pick(claims, of_class, suits_a_new_node)).flatten();
        first.or_else(|| self.pick(claims, of_class, |_, _| true))
    }

    pub fn take(&mut self, claims: &[Unbound<'s>], volumes: &[&'s Name]) {
        self.taken.extend(volumes);
        self.bound.extend(claims.iter().zip(volumes).filter_map(|(claim, volume)| Some((claim.key.clone()?, *volume))));
    }
}
