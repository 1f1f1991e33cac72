//! Where machines come from. A NodePool names its supplier by the kind of its NodeClass.

use std::sync::Arc;

use kube_core::ApiResource;
use tonnage_api::crd::{NodeClassRef, NodeGroupClass};
use tonnage_model::{Catalog, Name};
pub use tonnage_provider::MachineSupplier;

/// A provider of node groups. It serves the pools whose class is a NodeGroupClass, and the groups of no pool.
#[derive(Clone)]
pub struct GroupSupplier {
    pub name: &'static str,
    /// The part of a provider ID by which a Node is matched with its instance.
    pub machine_key: Arc<dyn Fn(&str) -> Name + Send + Sync>,
}

#[derive(Clone, Default)]
pub struct Suppliers {
    pub machines: Vec<MachineSupplier>,
    pub groups: Option<GroupSupplier>,
    /// The prices of groups, and of the pools that no machine supplier serves.
    pub catalog: Arc<Catalog>,
    /// For a dry run, which then plans for NodePools of any class from `catalog`.
    pub follows_any_class: bool,
}

impl Suppliers {
    /// Whether this process adds and removes nodes at all.
    pub fn has_nodes(&self) -> bool {
        self.has_pools() || self.has_groups()
    }

    /// Whether any pool gets machines one at a time.
    pub fn has_pools(&self) -> bool {
        !self.machines.is_empty() || self.follows_any_class
    }

    pub fn has_groups(&self) -> bool {
        self.groups.is_some()
    }

    /// With its position.
    pub fn of_class(&self, class: &NodeClassRef) -> Option<(usize, &MachineSupplier)> {
        self.machines.iter().enumerate().find(|(_, supplier)| is_of_kind(class, &supplier.class_kind))
    }

    pub fn is_group_class(&self, class: &NodeClassRef) -> bool {
        self.has_groups() && is_of_kind(class, &ApiResource::erase::<NodeGroupClass>(&()))
    }

    pub fn serves(&self, class: &NodeClassRef) -> bool {
        self.follows_any_class || self.of_class(class).is_some() || self.is_group_class(class)
    }

    /// The kinds of NodeClass to watch.
    pub fn class_kinds(&self) -> Vec<ApiResource> {
        let of_groups = self.groups.iter().map(|_| ApiResource::erase::<NodeGroupClass>(&()));
        self.machines.iter().map(|supplier| supplier.class_kind.clone()).chain(of_groups).collect()
    }
}

fn is_of_kind(class: &NodeClassRef, kind: &ApiResource) -> bool {
    class.group == kind.group && class.kind == kind.kind
}
