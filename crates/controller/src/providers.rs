//! The providers that this process runs.

use std::sync::Arc;

use tonnage_decide::{GroupSupplier, MachineSupplier, Suppliers};
use tonnage_model::Catalog;
use tonnage_provider::Provider;
use tonnage_provider::groups::GroupProvider;

/// With none, only pods are sized.
#[derive(Default)]
pub struct Providers {
    /// One for each kind of NodeClass.
    pub machines: Vec<Arc<dyn Provider>>,
    pub groups: Option<Arc<dyn GroupProvider>>,
    /// The prices of groups, and of the pools that no provider serves.
    pub catalog: Arc<Catalog>,
    /// For a dry run, which then plans for NodePools of any class from `catalog`.
    pub follows_any_class: bool,
}

impl Providers {
    /// What the autoscaler needs to know of them.
    pub(crate) fn suppliers(&self) -> Suppliers {
        let machines = self.machines.iter().map(|provider| {
            let (checker, recognizer) = (provider.clone(), provider.clone());
            MachineSupplier {
                name: provider.name(),
                class_kind: provider.class_kind(),
                catalog: provider.catalog(),
                taints: provider.taints(),
                repair_after: provider.repair_after(),
                check_class: Arc::new(move |class| checker.check_class(class)),
                recognizes: Arc::new(move |provider_id| recognizer.recognizes(provider_id)),
            }
        });
        let groups = self.groups.clone().map(|provider| GroupSupplier {
            name: provider.name(),
            machine_key: Arc::new(move |provider_id| provider.machine_key(provider_id)),
        });
        Suppliers {
            machines: machines.collect(),
            groups,
            catalog: self.catalog.clone(),
            follows_any_class: self.follows_any_class,
        }
    }
}
