//! One process of Tonnage: the real [`Autoscaler`], with its watches, its Lease and the replies that it waits for.

mod kinds;
pub mod objects;
mod watches;
mod webhook;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use tonnage_decide::{Action, Autoscaler, Event, GroupSupplier, MachineSupplier, Reply, Settings, Suppliers};
use watches::Watches;

use crate::cloud::SCHEME;
use crate::scenario::{ObjectError, Scenario};
use crate::store::Store;
use crate::time::{self, Time};
use crate::timers::{Timers, earliest};

const PROVIDER: &str = "simulated";
const REPAIR_AFTER: &[(&str, Duration)] = &[("Ready", Duration::from_secs(600))];
/// The defaults of `--kube-client-qps` and `--kube-client-burst`: 200 and 300.
const CALL_INTERVAL: Duration = Duration::from_millis(5);
const BURST: u32 = 300;

pub fn suppliers(scenario: &Scenario) -> Suppliers {
    let machines = scenario.class_kinds.iter().map(|class_kind| MachineSupplier {
        name: PROVIDER,
        class_kind: class_kind.clone(),
        class_finalizer: None,
        catalog: scenario.catalog.clone(),
        has_fixed_catalog: true,
        taints: Vec::new(),
        repair_after: REPAIR_AFTER,
        drift_reasons: &[tonnage_provider::image_drift::REASON],
        inspect_interval: Duration::from_mins(30),
        list_interval: Duration::from_secs(15),
        has_queue: scenario.has_interruptions,
        scheme: SCHEME,
    });
    let groups = GroupSupplier { name: PROVIDER, machine_key: Arc::new(|provider_id| provider_id.into()) };
    Suppliers {
        machines: machines.collect(),
        groups: Some(groups).filter(|_| !scenario.groups.is_empty()),
        catalog: scenario.catalog.clone(),
        follows_any_class: false,
    }
}

pub struct Process {
    pub autoscaler: Autoscaler,
    pub watches: Watches,
    pub replies: Timers<Reply>,
    /// Nobody else can lead before this. It is zero until the process is elected.
    pub lease_until: Time,
    /// When the rate limit would let the next call through if it allowed no burst.
    next_call: Time,
}

impl Process {
    /// It has listed everything, and does not lead yet.
    pub fn start(
        settings: Settings,
        suppliers: Suppliers,
        store: &Store,
        rng: &mut fastrand::Rng,
    ) -> Result<Self, ObjectError> {
        let mut autoscaler = Autoscaler::new(settings, suppliers, rng.u64(..), time::timestamp(store.log.now));
        let watches = Watches::start(&mut autoscaler, store, rng)?;
        Ok(Self { autoscaler, watches, replies: Timers::default(), lease_until: Time::ZERO, next_call: Time::ZERO })
    }

    pub fn elect(&mut self) {
        self.renew_leases(Time::MAX);
        self.autoscaler.handle(Event::AdoptionAllowed(true));
        if self.autoscaler.settings().vertical.is_some() {
            self.autoscaler.handle(Event::WebhookAlive { until: Some(Timestamp::MAX) });
        }
        self.autoscaler.handle(Event::Elected);
    }

    /// Renewals that succeed are not simulated one by one, so a Lease lasts until a fault sets its end.
    pub fn renew_leases(&mut self, until: Time) {
        self.lease_until = until;
        let until = time::timestamp(until);
        self.autoscaler.handle(Event::LeaseRenewed { until });
        if self.autoscaler.settings().vertical.is_some() {
            self.autoscaler.handle(Event::UpdaterLeaseRenewed { until });
        }
    }

    pub fn size_pod(&self, pod: Value) -> Vec<Value> {
        webhook::size(&self.autoscaler, pod)
    }

    /// When the rate limit lets one more call to the API server go out.
    pub fn take_turn(&mut self, now: Time) -> Time {
        self.next_call = self.next_call.max(now) + CALL_INTERVAL;
        self.next_call.saturating_sub(CALL_INTERVAL * BURST).max(now)
    }

    pub fn next_due(&self) -> Option<Time> {
        let step = self.autoscaler.next_step().map(time::of_timestamp);
        earliest([self.watches.next_due(), self.replies.next_due(), step])
    }

    /// Hands it all that has arrived, and lets it take one step.
    pub fn run(&mut self, store: &Store) -> Result<Vec<Action>, ObjectError> {
        self.watches.run(&mut self.autoscaler, store)?;
        while let Some(reply) = self.replies.pop_due(store.log.now) {
            self.autoscaler.handle(Event::Reply(reply));
        }
        Ok(self.autoscaler.step())
    }
}
