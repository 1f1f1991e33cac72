//! Where machines come from. A NodePool names its supplier by the kind of its NodeClass.

use std::sync::Arc;
use std::time::Duration;

use kube_core::{ApiResource, DynamicObject};
use tonnage_api::crd::{NodeClassRef, NodeGroupClass};
use tonnage_api::objects::Taint;
use tonnage_model::{Catalog, Name};

type CheckClass = dyn Fn(&DynamicObject) -> Result<(), tonnage_provider::ClassError> + Send + Sync;

/// A provider that launches one machine for each NodeClaim.
#[derive(Clone)]
pub struct MachineSupplier {
    pub name: &'static str,
    pub class_kind: ApiResource,
    pub catalog: Arc<Catalog>,
    /// All its nodes have these, whatever their pool.
    pub taints: Vec<Taint>,
    /// How long a node may fail to be Ready before it is replaced.
    pub repair_after: Duration,
    /// The error is a message for the pool's status.
    pub check_class: Arc<CheckClass>,
    /// Whether a provider ID is of a machine that it could manage.
    pub recognizes: Arc<dyn Fn(&str) -> bool + Send + Sync>,
}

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
