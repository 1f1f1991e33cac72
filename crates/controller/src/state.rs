//! Everything that the controller remembers. All of it can be rebuilt from the cluster or safely lost.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use kube::api::DynamicObject;
use rustc_hash::FxHashMap;
use tokio::sync::Notify;
use tonnage_model::{Catalog, Name};
use tonnage_state::{ClusterState, Host, Key};

use crate::buffers::Progress;
use crate::canaries::Canaries;
use crate::disruption::Moves;
use crate::groups::Ledger;
use crate::lifecycle::Evictions;
use crate::placement::{SchedulerActivity, Term};
use crate::pools::Registrations;
use crate::stock::Stock;

pub struct State {
    pub inventory: ClusterState,
    pub classes: BTreeMap<Name, DynamicObject>,
    pub stock: Stock,
    pub synced: bool,
    pub is_leading: bool,
    /// Whether Karpenter is known not to be acting, so that its claims are ours to manage.
    pub may_adopt: bool,
    /// By Lease of a vertical part, the name under which this process contends for it, and whether it has it.
    pub part_leases: BTreeMap<String, (String, crate::Mandate)>,
    pub moves: Moves,
    pub evictions: Evictions,
    pub canaries: Canaries,
    pub scheduler: SchedulerActivity,
    pub groups: Ledger,
    /// Whether bindings are being sent, which events then wait for.
    pub is_binding: bool,
    /// Whether every buffer has been sized, and a plan has since had the chance to give it room.
    pub buffers: Progress,
    /// Whether every booking has had the chance to find its room. Until then a booked node may look unused.
    pub are_bookings_seated: bool,
    /// The version in which ProvisioningRequests are served.
    pub request_version: Name,
    /// Rises whenever room is promised to a request or a resize, which a review under way knows nothing of.
    pub promises: u64,
    /// Until when the webhook is known to be alive.
    pub admits_until: Option<jiff::Timestamp>,
    /// Whether this copy's webhook can answer.
    pub has_certificate: bool,
    pub started: Instant,
    /// Wakes the task of each claim.
    pub claim_tasks: FxHashMap<Name, Arc<Notify>>,
    /// By node. A hold that is not here is stale.
    pub holds: FxHashMap<Name, Term>,
    /// Since when each host's nominees have been the scheduler's to place.
    pub left_to_scheduler: FxHashMap<Host, Instant>,
    /// When each pod that is not running yet was first given a place.
    pub decided: FxHashMap<Key, Instant>,
    pub registrations: FxHashMap<Name, Registrations>,
}

impl State {
    pub fn note_synced(&mut self) {
        self.synced = true;
        self.inventory.begin_watching();
    }

    /// Makes the cluster state's catalog show what is in stock now.
    pub fn take_stock(&mut self) {
        self.inventory.set_catalog(self.stock.catalog());
    }

    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self {
            inventory: ClusterState::new(catalog.clone(), jiff::Timestamp::now()),
            classes: BTreeMap::new(),
            stock: Stock::new(catalog),
            synced: false,
            is_leading: false,
            may_adopt: false,
            moves: Moves::default(),
            evictions: Evictions::default(),
            canaries: Canaries::default(),
            scheduler: SchedulerActivity::default(),
            groups: Ledger::default(),
            is_binding: false,
            buffers: Progress::Unsized,
            are_bookings_seated: true,
            request_version: Name::default(),
            promises: 0,
            part_leases: BTreeMap::new(),
            admits_until: None,
            has_certificate: false,
            started: Instant::now(),
            claim_tasks: FxHashMap::default(),
            holds: FxHashMap::default(),
            left_to_scheduler: FxHashMap::default(),
            decided: FxHashMap::default(),
            registrations: FxHashMap::default(),
        }
    }
}
