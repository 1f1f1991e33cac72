//! Where machines come from: one at a time for each claim, or from node groups.

use std::sync::Arc;

use kube::api::{ApiResource, DynamicObject};
use tonnage_api::crd::NodeGroupClass;
use tonnage_api::objects::Taint;
use tonnage_model::Catalog;
use tonnage_provider::groups::GroupProvider;
use tonnage_provider::{Error, Provider};

use crate::{Context, groups};

pub enum Supplier {
    Machines(Arc<dyn Provider>),
    /// With the prices that the user has passed.
    Groups(Arc<dyn GroupProvider>, Arc<Catalog>),
    /// For a dry run, which follows NodePools of any class.
    Prices(Arc<Catalog>),
    /// Only pods are sized.
    Nothing,
}

impl Supplier {
    pub(crate) fn machines(&self) -> Result<&Arc<dyn Provider>, Error> {
        match self {
            Self::Machines(provider) => Ok(provider),
            Self::Groups(provider, _) => Err(Error::Failed(format!("{} has machines only in groups", provider.name()))),
            Self::Prices(_) | Self::Nothing => Err(Error::Failed("there is no provider".into())),
        }
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Machines(provider) => provider.name(),
            Self::Groups(provider, _) => provider.name(),
            Self::Prices(_) | Self::Nothing => "",
        }
    }

    pub(crate) fn catalog(&self) -> Arc<Catalog> {
        match self {
            Self::Machines(provider) => provider.catalog(),
            Self::Groups(_, catalog) | Self::Prices(catalog) => catalog.clone(),
            Self::Nothing => Arc::default(),
        }
    }

    pub(crate) fn class_kind(&self) -> ApiResource {
        self.machines().map_or_else(|_| ApiResource::erase::<NodeGroupClass>(&()), |provider| provider.class_kind())
    }

    pub(crate) fn check_class(&self, class: &DynamicObject) -> Result<(), String> {
        self.machines().map_or_else(|_| groups::choice(class).map(drop), |provider| provider.check_class(class))
    }

    pub(crate) fn taints(&self) -> Vec<Taint> {
        self.machines().map(|provider| provider.taints()).unwrap_or_default()
    }
}

impl Context {
    /// Whether this process adds and removes nodes at all.
    pub fn has_nodes(&self) -> bool {
        !matches!(self.provider, Supplier::Nothing)
    }

    pub fn follows_any_class(&self) -> bool {
        matches!(self.provider, Supplier::Prices(_))
    }

    pub fn has_groups(&self) -> bool {
        matches!(self.provider, Supplier::Groups(..))
    }
}
