//! What a provider of machines or node groups does, and how it fails. Internal to Tonnage: no stable API.

pub mod groups;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use kube_core::{ApiResource, DynamicObject};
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

pub struct Launched {
    pub claim: String,
    pub provider_id: String,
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

/// What is wrong with a NodeClass, in its provider's own type.
pub type ClassError = Box<dyn std::error::Error + Send + Sync>;

#[async_trait]
pub trait Provider: Send + Sync {
    fn name(&self) -> &'static str;

    /// The kind of NodeClass that it serves. Pools and claims of any other kind are left alone.
    fn class_kind(&self) -> ApiResource;

    /// Every machine that it can launch.
    fn catalog(&self) -> Arc<Catalog>;

    /// Fails if the instance types for this class cannot be resolved.
    fn check_class(&self, class: &DynamicObject) -> Result<(), ClassError>;

    /// Taints that all its nodes have, whatever their pool.
    fn taints(&self) -> Vec<Taint>;

    /// A repeated call for one claim returns the machine of the first.
    async fn launch(&self, order: Order<'_>) -> Result<Machine, Error>;

    /// Returns once the claim's machine, if it ever had one, is gone.
    async fn terminate(&self, claim: &str, provider_id: Option<&str>) -> Result<(), Error>;

    /// Whether a machine that somebody else launched is one that it could manage.
    fn recognizes(&self, provider_id: &str) -> bool;

    /// False only on proof that the machine is gone.
    async fn exists(&self, provider_id: &str) -> Result<bool, Error>;

    /// The machines that it launched for this cluster. Those that have a Node may be left out.
    async fn machines(&self) -> Result<Vec<Launched>, Error>;

    /// How long a node may fail to be Ready before it is beyond hope.
    fn repair_after(&self) -> Duration;

    /// Carries on where an earlier process stopped. Nothing is written before this is called.
    async fn resume(&self) -> Result<(), Error>;

    /// The provider's background work. It returns only with a reason to stop the whole program.
    async fn run(&self) -> String;
}
