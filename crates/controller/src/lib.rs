//! Watches a cluster, plans, and carries the plan out. Internal to Tonnage: no stable API.
//!
//! Watches fold every object into one [`State`] under one lock. Each loop reads that state, decides, and writes to
//! the cluster, which is the only store.

mod buffers;
mod canaries;
mod cleanup;
mod cluster;
mod custom;
mod disruption;
mod dry_run;
mod events;
mod groups;
mod in_flight;
mod leadership;
mod lifecycle;
mod mandate;
mod metrics;
mod overlays;
mod placement;
mod pools;
mod provision;
mod read_once;
mod requests;
mod server;
mod state;
mod stock;
mod supplier;
mod tasks;
mod upkeep;
mod vertical;
mod watch;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use cleanup::lift_holds;
pub use cluster::{await_readiness, bounded, check_definitions, connect};
pub use groups::expanders::priority_rules;
pub use groups::{Expander, GroupRules, switch};
pub use in_flight::infer_in_flight;
pub use leadership::{GROUP_LEASE, KARPENTER_LEASE, LeaseSettings, OWN_LEASE};
pub use mandate::Mandate;
pub use metrics::{Metric, all_metrics};
use parking_lot::Mutex;
pub use provision::{planned_count, planned_pods};
pub use read_once::read_cluster;
pub use requests::RequestRules;
use state::State;
pub use supplier::Supplier;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tonnage_model::Policy;
use tonnage_state::DisruptionPolicy;
pub use vertical::{Part, VerticalRules};

/// The longest that a stop waits for holds and leases to be given up.
const FAREWELL: Duration = Duration::from_secs(15);

/// Karpenter's feature gates that switch on a part of the controller.
#[derive(Clone, Copy, Default)]
pub struct Gates {
    pub node_repair: bool,
    pub node_overlay: bool,
    pub static_capacity: bool,
    pub capacity_buffer: bool,
}

pub struct Settings {
    pub gates: Gates,
    pub groups: GroupRules,
    pub requests: RequestRules,
    pub vertical: VerticalRules,
    /// `None` runs without an election.
    pub lease: Option<LeaseSettings>,
    /// Whether a Lease that is refused is waited for.
    pub needs_lease: bool,
    /// Shared with a provider that writes to the cluster itself.
    pub mandate: Mandate,
    /// Whether it only says what it would do.
    pub is_dry: bool,
    pub caution: DisruptionPolicy,
    /// Whether a node that is too full for one of its DaemonSets counts as drifted.
    pub drifts_for_daemons: bool,
    pub replacement_timeout: Duration,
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
    pub metrics_address: Option<SocketAddr>,
    pub health_address: Option<SocketAddr>,
    /// Serves both, as Cluster Autoscaler does.
    pub shared_address: Option<SocketAddr>,
}

/// What every loop shares.
struct Context {
    settings: Settings,
    provider: Supplier,
    cluster: cluster::Cluster,
    state: Shared,
    events: events::Recorder,
    metrics: metrics::Metrics,
    tasks: tasks::Tasks,
    batch: provision::Batch,
    /// Held from a snapshot until its plan is booked. It is granted in the order asked, so no loop starves another.
    planning: tokio::sync::Mutex<()>,
    wake_placement: Notify,
    wake_pools: Notify,
    wake_buffers: Notify,
    wake_groups: Notify,
    wake_scan: Notify,
    wake_requests: Notify,
    wake_scales: Notify,
    vertical_pace: cluster::Pace,
    may_bind: AtomicBool,
}

impl Context {
    fn new(client: kube::Client, provider: Supplier, settings: Settings) -> Result<Self, String> {
        let mut state = State::new(provider.catalog());
        let (inventory, sizes) = (&mut state.inventory, &settings.vertical);
        inventory.group_demand = matches!(provider, Supplier::Groups(..)).then(|| settings.groups.demand());
        inventory.serves_requests = settings.requests.is_enabled;
        (!sizes.parts.is_empty()).then(|| inventory.follow_sizes(sizes.gates, sizes.most_boost()));
        Ok(Self {
            cluster: cluster::Cluster::new(
                client,
                settings.mandate.clone(),
                settings.writes_per_second,
                settings.write_burst,
            ),
            state: Shared(Mutex::new(state)),
            events: events::Recorder::default(),
            metrics: metrics::Metrics::new().map_err(|error| format!("cannot set up metrics: {error}"))?,
            tasks: tasks::Tasks::default(),
            batch: provision::Batch::default(),
            wake_placement: Notify::new(),
            wake_pools: Notify::new(),
            wake_buffers: Notify::new(),
            wake_groups: Notify::new(),
            wake_scan: Notify::new(),
            wake_requests: Notify::new(),
            wake_scales: Notify::new(),
            vertical_pace: vertical::pace(&settings.vertical),
            planning: Default::default(),
            may_bind: AtomicBool::new(false),
            settings,
            provider,
        })
    }

    fn serves_webhook(&self) -> bool {
        self.settings.vertical.runs(Part::Webhook) && !self.settings.is_dry
    }
}

/// Runs until `stop`, or until something makes it unsafe to go on, which is the error.
pub async fn run(
    client: kube::Client,
    provider: Supplier,
    settings: Settings,
    stop: impl Future<Output = ()>,
) -> Result<(), String> {
    let context = Arc::new(Context::new(client, provider, settings)?);
    let sizes = &context.settings.vertical;
    let webhook = if context.serves_webhook() { Some(vertical::Listening::new(sizes).await?) } else { None };
    let mut loops = JoinSet::new();
    server::start(&context, &mut loops).await?;
    let synced = watch::start(&context, &mut loops);
    let mut election = leadership::Election::new(&context);
    let work = async {
        // Nothing is decided on a partial picture.
        synced.await;
        context.state.lock().note_synced();
        tracing::info!("caches are synced");
        if context.settings.is_dry {
            return dry_run::run(&context).await;
        }
        let mut beside = JoinSet::new();
        if !sizes.parts.is_empty() {
            vertical::start(&context, webhook, &mut beside).await;
        }
        let term = async {
            election.win().await;
            tokio::select! {
                reason = election.keep() => reason,
                reason = lead(&context) => reason,
            }
        };
        tokio::select! {
            reason = first_to_end(&mut beside), if !beside.is_empty() => reason,
            reason = term => reason,
        }
    };
    let result = tokio::select! {
        reason = first_to_end(&mut loops) => Err(reason),
        reason = context.tasks.failure() => Err(reason),
        reason = work => Err(reason),
        () = stop => Ok(()),
    };
    tracing::info!("stopping");
    let _ = tokio::time::timeout(FAREWELL, step_down(&context, &mut election)).await;
    result
}

async fn lead(context: &Arc<Context>) -> String {
    let mut loops = JoinSet::new();
    if context.has_nodes()
        && let Err(reason) = lead_nodes(context, &mut loops).await
    {
        return reason;
    }
    context.state.lock().is_leading = true;
    tracing::info!("acting as the leader");
    loops.spawn(events::run(context.clone()));
    vertical::lead(context, &mut loops);
    first_to_end(&mut loops).await
}

async fn lead_nodes(context: &Arc<Context>, loops: &mut JoinSet<String>) -> Result<(), String> {
    if let Supplier::Machines(provider) = &context.provider {
        provider.resume().await.map_err(|error| format!("the provider cannot resume its work: {error}"))?;
    }
    placement::check_permission(context).await;
    provision::resume(context);
    let requests = context.settings.requests.is_enabled.then(|| requests::Desk::resume(context));
    context.state.lock().is_leading = true;
    lifecycle::start(context);
    match &context.provider {
        Supplier::Groups(provider, _) => groups::start(context, provider.clone(), loops),
        Supplier::Machines(provider) => {
            let provider = provider.clone();
            loops.spawn(async move { provider.run().await });
            loops.spawn(lifecycle::release_orphans(context.clone()));
            loops.spawn(lifecycle::collect_machines(context.clone()));
            loops.spawn(upkeep::run(context.clone()));
        }
        Supplier::Prices(_) | Supplier::Nothing => {}
    }
    loops.spawn(pools::run(context.clone()));
    loops.spawn(placement::run(context.clone()));
    loops.spawn(placement::regain_permission(context.clone()));
    loops.spawn(provision::run(context.clone()));
    loops.spawn(buffers::run(context.clone()));
    loops.spawn(disruption::run(context.clone()));
    requests.into_iter().for_each(|desk| _ = loops.spawn(desk.run()));
    Ok(())
}

async fn first_to_end(loops: &mut JoinSet<String>) -> String {
    let ended = loops.join_next().await;
    ended.map_or_else(String::new, |ended| ended.unwrap_or_else(|error| format!("a loop failed: {error}")))
}

/// Leaves no node closed, since the next to lead may be a program that knows nothing of our holds.
async fn step_down(context: &Context, election: &mut leadership::Election<'_>) {
    if context.has_nodes() && context.state.lock().is_leading {
        let open_up = async {
            context.state.lock().is_leading = false;
            let spare = async {
                if context.has_groups() {
                    groups::step_down(context).await
                } else {
                    disruption::spare_all(context).await
                }
            };
            tokio::join!(placement::release_all(context), spare);
        };
        context.cluster.with_last_word(open_up).await;
    }
    tokio::join!(election.resign(), vertical::resign(context));
}

struct Shared(Mutex<State>);

impl Shared {
    fn lock(&self) -> parking_lot::MutexGuard<'_, State> {
        let mut state = self.0.lock();
        state.inventory.set_time(jiff::Timestamp::now());
        state
    }
}
