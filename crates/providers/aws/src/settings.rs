//! The provider's flags, and what it needs to know of the cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;

use crate::keys;
use crate::types::sizing::Overhead;

#[derive(Clone)]
pub struct Settings {
    pub cluster_name: String,
    pub cluster_endpoint: Option<String>,
    /// PEM, in base64.
    pub certificate_authority: Option<String>,
    pub takes_version_from_eks: bool,
    pub is_isolated: bool,
    pub overhead: Overhead,
    /// A name, or a URL.
    pub queue: Option<String>,
    pub validates: bool,
    pub image_refresh: Duration,
    pub subnet_refresh: Duration,
    pub follows_zonal_shift: bool,
    /// Whether pods take their addresses from their node's subnet.
    pub checks_subnet_addresses: bool,
    pub uses_reservations: bool,
}

impl Settings {
    /// With every default.
    pub fn new(cluster_name: &str) -> Self {
        Self {
            cluster_name: cluster_name.into(),
            cluster_endpoint: None,
            certificate_authority: None,
            takes_version_from_eks: false,
            is_isolated: false,
            overhead: Overhead::default(),
            queue: None,
            validates: true,
            image_refresh: Duration::from_mins(1),
            subnet_refresh: Duration::from_mins(1),
            follows_zonal_shift: false,
            checks_subnet_addresses: true,
            uses_reservations: true,
        }
    }

    /// The class's own, and those that say whose a resource is.
    pub(crate) fn tags(&self, class: &crate::class::Class) -> BTreeMap<String, String> {
        let mut tags = class.spec.tags.clone();
        tags.insert(format!("{}{}", keys::OWNER_TAG, self.cluster_name), "owned".into());
        tags.insert(keys::CLUSTER_TAG.into(), self.cluster_name.clone());
        tags.insert(keys::CLASS.into(), class.name.clone());
        tags
    }

    /// Whether Tonnage or Karpenter has made the resource for this cluster. A managed node group's lack the class.
    pub(crate) fn owns(&self, tags: &BTreeMap<String, String>) -> bool {
        let owner = tags.get(&format!("{}{}", keys::OWNER_TAG, self.cluster_name));
        tags.contains_key(keys::CLASS)
            && tags
                .get(keys::CLUSTER_TAG)
                .map_or(owner.is_some_and(|owner| owner == "owned"), |name| *name == self.cluster_name)
    }
}

pub struct ControlPlane {
    /// Such as 1.34.
    pub version: String,
    /// Of the Service `kube-system/kube-dns`.
    pub dns_address: Option<String>,
}

#[async_trait]
pub trait Kubernetes: Send + Sync {
    async fn describe(&self) -> Result<ControlPlane, tonnage_provider::Error>;
}
