//! The providers that make and remove machines. Internal to Tonnage: no stable API.

pub mod simulated;

use std::sync::Arc;

use async_trait::async_trait;
use kube::api::{ApiResource, DynamicObject};
use tonnage_api::crd::NodeClaim;
use tonnage_api::objects::Taint;
use tonnage_model::{Catalog, InstanceType, Labels, Offer, Resources};

/// One machine to launch. The controller has chosen it, so that limits and prices hold whatever the provider.
pub struct Order<'a> {
    pub claim: &'a NodeClaim,
    pub class: &'a DynamicObject,
    pub kind: &'a InstanceType,
    pub offer: &'a Offer,
    /// All the labels that its node should have.
    pub labels: Labels,
}

pub struct Machine {
    pub provider_id: String,
    pub labels: Labels,
    pub capacity: Resources,
    pub allocatable: Resources,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing was launched, and another offering may do.
    #[error("it is out of stock")]
    OutOfStock,
    /// The call may or may not have had its effect, and should be repeated.
    #[error("{0}")]
    Failed(String),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::Failed(if let kube::Error::Api(status) = error { status.message } else { error.to_string() })
    }
}

#[async_trait]
pub trait Provider: Send + Sync {
    fn name(&self) -> &'static str;

    /// The kind of NodeClass that it serves. Pools and claims of any other kind are left alone.
    fn class_kind(&self) -> ApiResource;

    /// Every machine that it can launch.
    fn catalog(&self) -> Arc<Catalog>;

    /// Fails if the instance types for this class cannot be resolved.
    fn check_class(&self, class: &DynamicObject) -> Result<(), String>;

    /// Taints that all its nodes have, whatever their pool.
    fn taints(&self) -> Vec<Taint>;

    /// A repeated call for one claim returns the machine of the first.
    async fn launch(&self, order: Order<'_>) -> Result<Machine, Error>;

    /// Returns once the claim's machine, if it ever had one, is gone.
    async fn terminate(&self, claim: &NodeClaim) -> Result<(), Error>;

    /// The provider's background work. It returns only with a reason to stop the whole program.
    async fn run(&self) -> String;
}
