//! `tonnage run`.

mod compatibility;
pub mod doctor;
mod election;
mod logs;
mod providers;
mod serving;

use std::sync::Arc;
use std::time::Duration;

use clap::{ArgAction, Args, Command, FromArgMatches, ValueEnum, value_parser};
use compatibility::CompatibilityOptions;
use election::Election;
use logs::LogOptions;
pub use providers::azure_config;
use providers::{GroupSources, Provider, Simulation};
use serving::Serving;
use tokio::signal::unix::{SignalKind, signal};
use tonnage_controller::{
    Expander, Gates, GroupRules, Mandate, Metric, RequestRules, Settings, Supplier, VerticalRules,
};
use tonnage_model::Catalog;
use tonnage_state::DisruptionPolicy;
use tonnage_state::convert::go_duration;

use crate::cluster::ClusterOptions;
use crate::options::{GateOptions, PolicyOptions, ThriftOptions};

/// A node's pods must have stayed as they are for this long before it is consolidated, so that a burst can end.
const SETTLE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Placement {
    /// Hold each new node, and bind its planned pods to it
    Bind,
    /// Leave every pod to its scheduler
    Scheduler,
}

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Options {
    /// Where machines come from. With --vpa it may be left out, and then only pods are sized
    #[arg(long, env, visible_alias = "cloud-provider", required_unless_present = "parts")]
    provider: Option<Provider>,
    /// Write nothing and take no Lease, and report what would be done. `simulated` then follows NodePools of any class
    #[arg(long)]
    dry_run: bool,
    /// generic, aws, azure, kwok, or a CSV file. For node groups it gives only prices [default: kwok, or none for those]
    #[arg(long, env, value_name = "NAME|FILE")]
    catalog: Option<String>,
    /// Who puts planned pods on new nodes
    #[arg(long, env, default_value = "bind")]
    placement: Placement,
    #[command(flatten)]
    policy: PolicyOptions,
    /// Launch no nodes for pods that have resourceClaims
    #[arg(long, env, value_name = "BOOL", default_value = "true", default_missing_value = "true", num_args = 0..=1)]
    #[arg(action = ArgAction::Set, value_parser = tonnage_controller::switch, hide_possible_values = true)]
    ignore_dra_requests: bool,
    #[command(flatten)]
    compatibility: CompatibilityOptions,
    #[command(flatten)]
    gates: GateOptions,
    #[command(flatten)]
    savings: ThriftOptions,
    /// Count a node that is too full for one of its DaemonSets as drifted, if its pool has a type that would fit it
    #[arg(long, env)]
    drift_for_daemonsets: bool,
    #[command(flatten)]
    cluster: ClusterOptions,
    /// Calls to the API server in a second
    #[arg(long, env, value_name = "N", default_value = "200", value_parser = rate)]
    kube_client_qps: u32,
    /// Calls that may go at once before that rate applies
    #[arg(long, env, value_name = "N", default_value = "300", value_parser = value_parser!(u32).range(1..))]
    kube_client_burst: u32,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    election: Election,
    #[command(flatten)]
    serving: Serving,
    #[command(flatten)]
    logs: LogOptions,
    #[command(flatten)]
    simulation: Simulation,
    #[command(flatten)]
    sources: GroupSources,
    #[command(flatten)]
    groups: GroupRules,
    #[command(flatten)]
    requests: RequestRules,
    #[command(flatten)]
    vertical: VerticalRules,
}

/// Cluster Autoscaler takes a fraction here.
fn rate(text: &str) -> Result<u32, &'static str> {
    text.parse::<f64>()
        .ok()
        .filter(|rate| *rate > 0.0)
        .map(|rate| rate.ceil() as u32)
        .ok_or("write a number above zero")
}

#[derive(Args)]
#[command(next_help_heading = "Timing")]
struct Timing {
    /// A batch closes after this long without a new pending pod
    #[arg(long, env, value_name = "TIME", default_value = "1s", value_parser = go_duration)]
    batch_idle_duration: Duration,
    /// A batch closes after this long in any case
    #[arg(long, env, value_name = "TIME", default_value = "10s", value_parser = go_duration)]
    batch_max_duration: Duration,
    /// The longest that a new node is kept for its planned pods while none is being bound
    #[arg(long, env, value_name = "TIME", default_value = "2m", value_parser = go_duration)]
    hold_timeout: Duration,
    /// A claim with no machine at this age is deleted
    #[arg(long, env, value_name = "TIME", default_value = "5m", value_parser = go_duration)]
    launch_timeout: Duration,
    /// A claim with no Node at this age is deleted
    #[arg(long, env, value_name = "TIME", default_value = "15m", value_parser = go_duration)]
    registration_timeout: Duration,
    /// A node that is not initialised this long after it registered is removed, if it runs only daemons
    #[arg(long, env, value_name = "TIME", default_value = "30m", value_parser = go_duration)]
    initialization_timeout: Duration,
    /// A move whose replacements are not ready after this long is rolled back
    #[arg(long, env, value_name = "TIME", default_value = "10m", value_parser = go_duration)]
    replacement_timeout: Duration,
    /// How long an offering that was out of stock is avoided
    #[arg(long, env, value_name = "TIME", default_value = "3m", value_parser = go_duration)]
    stock_out_duration: Duration,
}

impl Options {
    fn has_groups(&self) -> bool {
        self.provider.is_some_and(|provider| provider != Provider::Simulated)
    }

    fn catalog(&self) -> anyhow::Result<Arc<Catalog>> {
        let source = self.catalog.as_deref().or((self.provider == Some(Provider::Simulated)).then_some("kwok"));
        Ok(Arc::new(source.map(|source| self.gates.catalog(source)).transpose()?.unwrap_or_default()))
    }

    /// `home` is the namespace of the pod, if this is one.
    fn settings(&self, home: &str) -> Settings {
        let Self { timing, serving, .. } = self;
        let is_in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let has_groups = self.has_groups();
        let [metrics_address, health_address, shared_address] = serving.addresses(is_in_pod, has_groups);
        let mut vertical = self.vertical.clone();
        (vertical.gates, vertical.bind_address) = (self.gates.vertical(), Some(serving.ip(is_in_pod)));
        (vertical.host, vertical.is_elected) = (election::host(), self.election.settings("").is_some());
        Settings {
            gates: Gates {
                node_repair: self.gates.is_on("NodeRepair"),
                node_overlay: self.gates.is_on("NodeOverlay"),
                static_capacity: self.gates.is_on("StaticCapacity"),
                capacity_buffer: self.gates.is_on("CapacityBuffer"),
            },
            groups: self.groups.clone(),
            requests: self.requests.clone(),
            vertical,
            lease: match has_groups {
                _ if self.provider.is_none() => None,
                true => self.election.of_groups(&self.groups.namespace),
                false => self.election.settings(if is_in_pod { home } else { "kube-system" }),
            },
            needs_lease: self.election.leader_election_required,
            mandate: Mandate::default(),
            is_dry: self.dry_run,
            caution: DisruptionPolicy {
                settle: SETTLE,
                looks_past_drains: self.dry_run,
                ..self.savings.policy(&self.gates)
            },
            drifts_for_daemons: self.drift_for_daemonsets,
            replacement_timeout: timing.replacement_timeout,
            policy: self.policy.policy(),
            batch_idle: timing.batch_idle_duration,
            batch_max: timing.batch_max_duration,
            plans_resource_claims: !self.ignore_dra_requests,
            binds_pods: self.placement == Placement::Bind,
            hold_timeout: timing.hold_timeout,
            launch_timeout: timing.launch_timeout,
            registration_timeout: timing.registration_timeout,
            initialization_timeout: timing.initialization_timeout,
            stock_out_memory: timing.stock_out_duration,
            writes_per_second: self.kube_client_qps,
            write_burst: self.kube_client_burst,
            reports_cluster_state: !serving.disable_cluster_state_observability.unwrap_or(has_groups),
            metrics_address,
            health_address,
            shared_address,
        }
    }
}

pub fn all_metrics() -> anyhow::Result<Vec<Metric>> {
    let matches =
        Options::augment_args(Command::new("")).try_get_matches_from(["", "--vpa", "--emit-per-nodegroup-metrics"])?;
    let (settings, runtime) = (Options::from_arg_matches(&matches)?.settings(""), tokio::runtime::Runtime::new()?);
    runtime.block_on(async { tonnage_controller::all_metrics(settings) }).map_err(anyhow::Error::msg)
}

pub fn execute(options: Options) -> anyhow::Result<()> {
    anyhow::ensure!(
        options.provider.is_some() || !options.requests.is_enabled,
        "--enable-provisioning-requests needs a --provider"
    );
    options.logs.install()?;
    options.compatibility.warn();
    options.gates.unknown().for_each(|warning| tracing::warn!("{warning}"));
    let skipped = options.groups.expander.contains(&Expander::Grpc).then_some("--expander=grpc");
    options
        .provider
        .into_iter()
        .flat_map(|provider| options.sources.unused(provider))
        .chain(skipped)
        .for_each(|flag| tracing::warn!(flag, "this flag has no effect"));
    let catalog = options.catalog()?;
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(async {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut stop = std::pin::pin!(async {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        });
        let (client, provider, settings) = tokio::select! {
            connected = connect(options, catalog) => connected?,
            () = &mut stop => return Ok(()),
        };
        tonnage_controller::run(client, provider, settings, stop).await.map_err(anyhow::Error::msg)
    });
    runtime.shutdown_background();
    result
}

async fn connect(options: Options, catalog: Arc<Catalog>) -> anyhow::Result<(kube::Client, Supplier, Settings)> {
    // These need no cluster, so their mistakes show first.
    let groups = match options.provider {
        Some(Provider::Azure) => Some(options.sources.azure().await?),
        Some(Provider::ExternalGrpc) => Some(options.sources.grpc(&options.groups)?),
        Some(Provider::ClusterApi | Provider::Simulated) | None => None,
    };
    let config = options.cluster.config().await?;
    let settings = options.settings(&config.default_namespace);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), cluster = %config.cluster_url, catalog = options.catalog, "starting");
    let client = tonnage_controller::connect(config).await.map_err(anyhow::Error::msg)?;
    tonnage_controller::await_readiness(&client).await;
    let client = if options.dry_run { Mandate::lapsed().guard(&client) } else { client };
    let supplier = match groups {
        Some(groups) => Supplier::Groups(groups, catalog),
        None if options.provider.is_none() => Supplier::Nothing,
        None if options.provider == Some(Provider::ClusterApi) => {
            Supplier::Groups(options.sources.cluster_api(&client, options.dry_run).await?, catalog)
        }
        None if options.dry_run => Supplier::Prices(catalog),
        None => options.simulation.start(settings.mandate.guard(&client), catalog).await.map_err(anyhow::Error::msg)?,
    };
    Ok((client, supplier, settings))
}
