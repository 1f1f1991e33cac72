//! What a provider makes of a NodeClass.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube_core::DynamicObject;
use serde_json::Value;
use tonnage_model::Catalog;

use crate::LaunchedClaim;

pub struct ClassQuery {
    pub class: DynamicObject,
    /// Those of every class of this kind, since classes may share a reservation.
    pub claims: Vec<LaunchedClaim>,
    /// Nothing may be created for it, as in a dry run.
    pub is_read_only: bool,
}

#[derive(Clone)]
pub struct ResolvedClass {
    /// The same allocation for as long as nothing in it changes.
    pub catalog: Arc<Catalog>,
    /// Why nothing can be launched from it, where its status does not say.
    pub obstacle: Option<String>,
    /// Its whole status, with a null for each field that is empty. `None` leaves the status alone.
    pub status: Option<Value>,
    pub annotations: BTreeMap<String, String>,
    /// The resources whose allocatable amount is an estimate, which a type's first node corrects.
    pub estimated: &'static [&'static str],
    /// Changes with anything by which a machine could drift.
    pub revision: String,
    /// When to resolve it again, even if it has not changed.
    pub refresh_after: Option<Duration>,
}

impl ResolvedClass {
    /// For a class that changes nothing about what is on sale.
    pub fn of(catalog: Arc<Catalog>) -> Self {
        let (obstacle, status, annotations, estimated, revision, refresh_after) = Default::default();
        Self { catalog, obstacle, status, annotations, estimated, revision, refresh_after }
    }
}
