//! Watches a cluster, plans, and carries the plan out. Internal to Tonnage: no stable API.
//!
//! Watches fold every object into one [`State`] under one lock. Each loop reads that state, decides, and writes to
//! the cluster, which is the only store.

mod cluster;
mod events;
mod lifecycle;
mod metrics;
mod placement;
mod pools;
mod provision;
mod read_once;
mod server;
mod state;
mod stock;
mod watch;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use cluster::{check_definitions, connect};
use parking_lot::Mutex;
pub use read_once::read_cluster;
use state::State;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tonnage_cloud::Provider;
use tonnage_model::Policy;

pub struct Settings {
    pub policy: Policy,
    pub batch_idle: Duration,
    pub batch_max: Duration,
    pub plans_resource_claims: bool,
    /// Whether planned pods are bound to their new nodes, as opposed to left to the scheduler.
    pub binds_pods: bool,
    pub hold_timeout: Duration,
    pub launch_timeout: Duration,
    pub registration_timeout: Duration,
    pub initialization_timeout: Duration,
    pub stock_out_memory: Duration,
    pub writes_per_second: u32,
    pub write_burst: u32,
    pub reports_cluster_state: bool,
    pub metrics_address: SocketAddr,
    pub health_address: SocketAddr,
}

/// What every loop shares.
struct Context {
    settings: Settings,
    provider: Arc<dyn Provider>,
    cluster: cluster::Cluster,
    state: Mutex<State>,
    events: events::Recorder,
    metrics: metrics::Metrics,
    batch: provision::Batch,
    wake_placement: Notify,
    wake_pools: Notify,
    may_bind: AtomicBool,
}

/// Runs until something makes it unsafe to go on, and says what.
pub async fn run(client: kube::Client, provider: Arc<dyn Provider>, settings: Settings) -> String {
    let metrics = match metrics::Metrics::new() {
        Ok(metrics) => metrics,
        Err(error) => return format!("cannot set up metrics: {error}"),
    };
    let context = Arc::new(Context {
        cluster: cluster::Cluster::new(client, settings.writes_per_second, settings.write_burst),
        state: Mutex::new(State::new(provider.catalog())),
        events: events::Recorder::default(),
        metrics,
        batch: provision::Batch::default(),
        wake_placement: Notify::new(),
        wake_pools: Notify::new(),
        may_bind: AtomicBool::new(false),
        settings,
        provider,
    });
    let mut loops = JoinSet::new();
    if let Err(reason) = server::start(&context, &mut loops).await {
        return reason;
    }
    let provider = context.provider.clone();
    loops.spawn(async move { provider.run().await });
    let synced = watch::start(&context, &mut loops);

    // Nothing is decided on a partial picture.
    let ended = tokio::select! {
        ended = loops.join_next() => ended,
        () = synced => {
            placement::check_permission(&context).await;
            provision::resume(&context);
            context.state.lock().synced = true;
            tracing::info!("caches are synced");
            lifecycle::start(&context);
            loops.spawn(lifecycle::release_orphans(context.clone()));
            loops.spawn(events::run(context.clone()));
            loops.spawn(pools::run(context.clone()));
            loops.spawn(placement::run(context.clone()));
            loops.spawn(provision::run(context.clone()));
            loops.join_next().await
        }
    };
    ended.map_or_else(String::new, |ended| ended.unwrap_or_else(|error| format!("a loop failed: {error}")))
}
