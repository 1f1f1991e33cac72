//! Everything that the controller remembers. All of it can be rebuilt from the cluster or safely lost.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use kube::api::DynamicObject;
use rustc_hash::FxHashMap;
use tokio::sync::Notify;
use tonnage_api::{Host, Inventory, Key};
use tonnage_model::{Catalog, Name};

use crate::pools::Registrations;
use crate::stock::Stock;

pub struct State {
    pub inventory: Inventory,
    pub classes: BTreeMap<Name, DynamicObject>,
    pub stock: Stock,
    pub synced: bool,
    pub started: Instant,
    /// Wakes the task of each claim.
    pub claim_tasks: FxHashMap<Name, Arc<Notify>>,
    /// When this process began to hold each node. A hold that is not here is stale.
    pub holds: FxHashMap<Name, Instant>,
    /// Since when each host's nominees have been the scheduler's to place.
    pub left_to_scheduler: FxHashMap<Host, Instant>,
    /// When each pod that is not running yet was first given a place.
    pub decided: FxHashMap<Key, Instant>,
    pub registrations: FxHashMap<Name, Registrations>,
}

impl State {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self {
            inventory: Inventory::new(catalog.clone()),
            classes: BTreeMap::new(),
            stock: Stock::new(catalog),
            synced: false,
            started: Instant::now(),
            claim_tasks: FxHashMap::default(),
            holds: FxHashMap::default(),
            left_to_scheduler: FxHashMap::default(),
            decided: FxHashMap::default(),
            registrations: FxHashMap::default(),
        }
    }
}
