//! What one machine supplier has said about its classes and machines.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use kube_core::DynamicObject;
use rustc_hash::FxHashMap;
use tonnage_model::{Catalog, Name};
use tonnage_provider::{Drift, ResolvedClass};

use super::allocatable::LearnedAllocatable;
use super::unavailable::UnavailableOfferings;

pub struct ClassState {
    pub resolved: ResolvedClass,
    /// The UID and generation of the class that was resolved.
    version: (Option<String>, Option<i64>),
    pub learned: LearnedAllocatable,
    /// With the version of the shortages that it shows.
    pub offered: Option<(u64, Arc<Catalog>)>,
}

impl ClassState {
    pub fn is_of(&self, class: &DynamicObject) -> bool {
        (&self.version.0, self.version.1) == (&class.metadata.uid, class.metadata.generation)
    }
}

/// Whether a machine is what its class would launch.
pub struct Verdict {
    /// Of the class.
    pub revision: String,
    pub drift: Option<Drift>,
}

#[derive(Default)]
pub struct Supply {
    pub unavailable: UnavailableOfferings,
    pub classes: BTreeMap<Name, ClassState>,
    /// By class, why it could not be resolved the last time.
    pub failures: BTreeMap<Name, String>,
    /// By claim.
    pub verdicts: FxHashMap<Name, Verdict>,
}

impl Supply {
    /// Returns whether anything by which a machine could drift is new.
    pub fn store(&mut self, name: &Name, class: &DynamicObject, resolved: ResolvedClass) -> bool {
        let old = self.classes.remove(name);
        let is_new = old.as_ref().is_none_or(|old| old.resolved.revision != resolved.revision || !old.is_of(class));
        let (mut learned, mut offered) = Default::default();
        // What nodes of another image or other settings have reported no longer holds.
        if let Some(old) = old.filter(|old| old.resolved.revision == resolved.revision) {
            learned = old.learned;
            offered = old.offered.filter(|_| Arc::ptr_eq(&old.resolved.catalog, &resolved.catalog));
        }
        let version = (class.metadata.uid.clone(), class.metadata.generation);
        self.classes.insert(name.clone(), ClassState { resolved, version, learned, offered });
        self.failures.remove(name);
        is_new
    }

    /// By class, with what nodes have reported and what is in stock.
    pub fn catalogs(&mut self, now: Timestamp) -> BTreeMap<Name, Arc<Catalog>> {
        let version = self.unavailable.version(now);
        let each = self.classes.iter_mut().map(|(name, class)| {
            class.offered.take_if(|(shown, _)| *shown != version);
            let (_, catalog) = class.offered.get_or_insert_with(|| {
                let mut catalog = class.learned.correct(&class.resolved.catalog);
                self.unavailable.withdraw(name, &mut catalog);
                (version, catalog)
            });
            (name.clone(), catalog.clone())
        });
        each.collect()
    }

    /// `None` until the claim has been compared with its class as that is now.
    pub fn verdict(&self, claim: &Name, class: &DynamicObject) -> Option<&Verdict> {
        let resolved = self.classes.get(class.metadata.name.as_deref()?).filter(|known| known.is_of(class))?;
        self.verdicts.get(claim).filter(|verdict| verdict.revision == resolved.resolved.revision)
    }
}
