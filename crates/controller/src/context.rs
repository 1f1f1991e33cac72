//! What every task of the controller shares.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use jiff::Timestamp;
use kube::Client;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tonnage_decide::{ApiError, Autoscaler, Event, Suppliers};

use crate::client;
use crate::error::Error;
use crate::event_queue::EventQueue;
use crate::leadership::Leadership;
use crate::providers::Providers;
use crate::registry::Measurements;
use crate::settings::Settings;
use crate::tasks::Tasks;
use crate::throttle::Throttle;

pub struct Context {
    pub settings: Settings,
    pub providers: Providers,
    pub suppliers: Suppliers,
    pub client: Client,
    pub throttle: Throttle,
    /// Within the other, so that thousands of recommendations never keep a node waiting.
    pub vertical_throttle: Throttle,
    pub events: EventQueue,
    pub measurements: Measurements,
    pub tasks: Tasks,
    pub started: Instant,
    /// Whether this copy's webhook can answer.
    pub has_certificate: AtomicBool,
    /// By Lease of a vertical part: the name under which this process contends for it, and whether it has it.
    pub part_leases: Mutex<BTreeMap<String, (String, Leadership)>>,
    pub wake_executor: Notify,
    pub wake_scales: Notify,
    pub stopped: Notify,
    autoscaler: Mutex<Autoscaler>,
}

impl Context {
    pub fn new(client: Client, mut providers: Providers, settings: Settings) -> Result<Self, Error> {
        let mut measurements = Measurements::new()?;
        for (kind, collector) in providers.collectors.drain(..) {
            measurements.registry.register(kind, collector)?;
        }
        let suppliers = providers.suppliers();
        let autoscaler =
            Autoscaler::new(settings.deciding.clone(), suppliers.clone(), fastrand::u64(..), Timestamp::now());
        Ok(Self {
            throttle: Throttle::new(settings.calls_per_second.into(), settings.call_burst),
            vertical_throttle: Throttle::new(settings.vertical.kube_api_qps, settings.vertical.kube_api_burst as u32),
            events: EventQueue::default(),
            measurements,
            tasks: Tasks::default(),
            started: Instant::now(),
            has_certificate: AtomicBool::new(false),
            part_leases: Mutex::default(),
            wake_executor: Notify::new(),
            wake_scales: Notify::new(),
            stopped: Notify::new(),
            autoscaler: Mutex::new(autoscaler),
            settings,
            providers,
            suppliers,
            client,
        })
    }

    /// The autoscaler, as of now. Whoever gives it anything to do must also wake the executor.
    pub fn lock(&self) -> MutexGuard<'_, Autoscaler> {
        let mut autoscaler = self.autoscaler.lock();
        autoscaler.set_time(Timestamp::now());
        autoscaler
    }

    pub fn handle(&self, event: Event) {
        self.lock().handle(event);
        self.wake_executor.notify_one();
    }

    /// `None` is for as long as the process runs.
    pub fn lead_until(&self, until: Option<Instant>) {
        self.handle(Event::LeaseRenewed { until: self.settings.leadership.set(until) });
    }

    /// A call that no state machine has asked for. It waits for its turn, and is sent only by the leader.
    pub async fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
        let _turn = self.throttle.turn().await;
        if self.settings.leadership.holds() { client::bounded(call).await } else { Err(ApiError::NotSent) }
    }

    /// The same, at the slower rate of vertical autoscaling.
    pub async fn vertical_call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
        let _turn = self.vertical_throttle.turn().await;
        self.call(call).await
    }
}
