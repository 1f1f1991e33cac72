//! The providers that this process runs.

use std::sync::Arc;

use tonnage_decide::{GroupSupplier, Suppliers};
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
    /// The providers' own metrics, each with its kind.
    pub collectors: Vec<(&'static str, Box<dyn prometheus::core::Collector>)>,
}

impl Providers {
    /// What the autoscaler needs to know of them.
    pub(crate) fn suppliers(&self) -> Suppliers {
        let machines = self.machines.iter().map(|provider| provider.supplier());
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
