//! A class with everything that it selects.

use std::sync::Arc;

use tonnage_model::Catalog;

use crate::catalog::{Market, type_labels};
use crate::class::Class;
use crate::selectors::images::{Image, image_for};
use crate::selectors::network::{SecurityGroup, Subnet};
use crate::types::hardware::Hardware;
use crate::types::sizing::Sizing;
use crate::user_data::Cluster;

/// It exists only once every selector has been answered, and has found what it must.
pub struct Resolution {
    pub class: Class,
    /// The UID and generation of the object.
    pub version: (Option<String>, Option<i64>),
    pub hash: String,
    pub cluster: Cluster,
    pub subnets: Arc<Vec<Subnet>>,
    pub security_groups: Arc<Vec<SecurityGroup>>,
    /// `None` while nothing may be created.
    pub profile: Option<String>,
    pub market: Market,
    pub sizing: Sizing,
    pub catalog: Arc<Catalog>,
}

impl Resolution {
    pub fn image_for(&self, hardware: &Hardware) -> Option<&Image> {
        image_for(&self.market.images, &type_labels(self.class.family, hardware))
    }

    /// Changes with anything by which a machine could drift.
    pub fn revision(&self) -> String {
        let Market { images, reservations, placement_group, .. } = &self.market;
        let mut subnets: Vec<_> = self.subnets.iter().map(|subnet| &subnet.id).collect();
        subnets.sort();
        let images: Vec<_> = images.iter().map(|image| &image.id).collect();
        let reservations: Vec<_> = reservations.iter().map(|it| (&it.id, it.is_expiring)).collect();
        crate::class::digest(&format!(
            "{:?}",
            (&self.hash, subnets, &self.security_groups, images, reservations, placement_group)
        ))
    }
}
