//! DeviceClasses, and the extended resources that they back.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tonnage_api::field::FieldError;
use tonnage_api::objects::DeviceClass;
use tonnage_devices::{Fit, Refusal, check_expression, fit};
use tonnage_model::devices::{Backing, ClaimSpec, Filter, Inventory};
use tonnage_model::{Hashed, Name};

use crate::convert::devices::expressions;

/// With a DeviceClass's name after it, an extended resource that needs no declaration.
const IMPLICIT_PREFIX: &str = "deviceclass.resource.kubernetes.io/";
const MOST_CACHED: usize = 10_000;

struct Class {
    filter: Hashed<Filter>,
    resource: Name,
    created: Option<Timestamp>,
}

/// What is wrong with a claim's spec, as the end of a sentence about it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SpecError {
    #[error("does not exist; create it")]
    Missing,
    #[error("cannot be read: {0}")]
    Unreadable(FieldError),
    #[error("names DeviceClass {0}, which does not exist; create it, or install its driver")]
    MissingClass(Name),
    #[error("cannot be allocated, since {0}")]
    Expression(#[from] Refusal),
}

type Resolved = Result<Hashed<ClaimSpec>, SpecError>;

#[derive(Default)]
pub struct Classes {
    all: BTreeMap<Name, Class>,
    resolved: RefCell<FxHashMap<Hashed<ClaimSpec>, Resolved>>,
}

/// How many of the devices serve it, allocated or not.
pub fn serving(backing: &Backing, inventory: &Inventory) -> i64 {
    inventory.devices.iter().filter(|device| matches!(fit(&backing.filter, device), Fit::Yes { .. })).count() as i64
}

impl Classes {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.all.keys()
    }

    pub fn selectors_of(&self, name: &Name) -> Option<&[Name]> {
        Some(&self.all.get(name)?.filter.selectors)
    }

    pub fn set(&mut self, name: &Name, class: Option<&DeviceClass>) {
        self.resolved.get_mut().clear();
        let Some(DeviceClass { metadata, spec }) = class else { return drop(self.all.remove(name)) };
        let selectors = expressions(&spec.selectors);
        let filter = Filter { class: name.clone(), class_selectors: selectors.len(), selectors, ..Filter::default() };
        let (resource, created) =
            (spec.extended_resource_name.clone(), metadata.creation_timestamp.as_ref().map(|it| it.0));
        self.all.insert(name.clone(), Class { filter: filter.into(), resource, created });
    }

    pub fn back(&self, resource: &str) -> bool {
        resource.starts_with(IMPLICIT_PREFIX) || self.all.values().any(|class| class.resource == resource)
    }

    /// The extended resources that these devices could serve. Of two classes with one name, the newer counts.
    pub fn backings(&self, inventory: &Inventory) -> Vec<Backing> {
        let named = self.all.values().filter(|class| !class.resource.is_empty());
        let named = named.sorted_by_key(|class| Reverse(class.created)).unique_by(|class| &class.resource);
        let implicit = self.all.iter().map(|(name, class)| (format!("{IMPLICIT_PREFIX}{name}").into(), class));
        let all = named.map(|class| (class.resource.clone(), class)).chain(implicit);
        let all = all.map(|(resource, class)| Backing { resource, filter: class.filter.clone() });
        all.filter(|backing| serving(backing, inventory) > 0).collect()
    }

    /// The spec with its classes' selectors.
    pub fn resolve(&self, spec: &Hashed<ClaimSpec>) -> Resolved {
        let mut known = self.resolved.borrow_mut();
        if known.len() > MOST_CACHED {
            known.clear();
        }
        known.entry(spec.clone()).or_insert_with(|| self.with_selectors(ClaimSpec::clone(spec))).clone()
    }

    fn with_selectors(&self, mut spec: ClaimSpec) -> Resolved {
        for alternative in spec.requests.iter_mut().flatten() {
            let own = Filter::clone(&alternative.filter);
            let missing = || SpecError::MissingClass(own.class.clone());
            let of_class = &self.all.get(&own.class).ok_or_else(missing)?.filter.selectors;
            let selectors = [&of_class[..], &own.selectors].concat();
            selectors.iter().try_for_each(check_expression)?;
            alternative.filter = Filter { selectors, class_selectors: of_class.len(), ..own }.into();
        }
        Ok(spec.into())
    }
}
