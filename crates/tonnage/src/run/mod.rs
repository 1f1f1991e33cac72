//! `tonnage run`.

mod compatibility;
mod election;
mod logs;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, ValueEnum, value_parser};
use compatibility::CompatibilityOptions;
use election::Election;
use kube::api::ApiResource;
use logs::LogOptions;
use tokio::signal::unix::{SignalKind, signal};
use tonnage_api::crd::KWOKNodeClass;
use tonnage_api::{Caution, Key, go_duration};
use tonnage_cloud::simulated::{self, Fault, Simulated};
use tonnage_controller::{Gates, Settings};
use tonnage_model::Catalog;

use crate::cluster::ClusterOptions;
use crate::options::{GateOptions, PolicyOptions, ThriftOptions};

/// A node's pods must have stayed as they are for this long before it is consolidated, so that a burst can end.
const SETTLE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, ValueEnum)]
enum Provider {
    /// Nodes with no machine behind them, for trying Tonnage without a cloud
    Simulated,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Placement {
    /// Hold each new node, and bind its planned pods to it
    Bind,
    /// Leave every pod to its scheduler
    Scheduler,
}

#[derive(Args)]
pub struct Options {
    /// Where machines come from
    #[arg(long, env)]
    provider: Provider,
    /// generic, aws, azure, kwok, or a CSV file
    #[arg(long, env, value_name = "NAME|FILE", default_value = "kwok")]
    catalog: String,
    /// Who puts planned pods on new nodes
    #[arg(long, env, default_value = "bind")]
    placement: Placement,
    #[command(flatten)]
    policy: PolicyOptions,
    /// Launch no nodes for pods that have resourceClaims
    #[arg(long, env, value_name = "BOOL", default_value = "true", default_missing_value = "true", num_args = 0..=1)]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    ignore_dra_requests: bool,
    #[command(flatten)]
    compatibility: CompatibilityOptions,
    #[command(flatten)]
    gates: GateOptions,
    #[command(flatten)]
    thrift: ThriftOptions,
    /// Count a node that is too full for one of its DaemonSets as drifted, if its pool has a type that would fit it
    #[arg(long, env)]
    drift_for_daemonsets: bool,
    #[command(flatten)]
    cluster: ClusterOptions,
    /// Calls to the API server in a second
    #[arg(long, env, value_name = "N", default_value = "200", value_parser = value_parser!(u32).range(1..))]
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

#[derive(Args)]
#[command(next_help_heading = "Metrics and probes")]
struct Serving {
    /// The address to listen on [default: 0.0.0.0 in a pod, else 127.0.0.1]
    #[arg(long, env, value_name = "IP")]
    bind_address: Option<IpAddr>,
    /// The port of /metrics
    #[arg(long, env, value_name = "PORT", default_value = "8080")]
    metrics_port: u16,
    /// The port of /healthz and /readyz
    #[arg(long, env, value_name = "PORT", default_value = "8081")]
    health_probe_port: u16,
    /// Leave out the metrics that have a series for each pod, node or claim
    #[arg(long, env, value_name = "BOOL", default_value = "false", default_missing_value = "true", num_args = 0..=1)]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    disable_cluster_state_observability: bool,
}

#[derive(Args)]
#[command(next_help_heading = "The simulated provider")]
struct Simulation {
    /// Run beside real nodes. Simulated ones then get the taint tonnage.dev/simulated:NoSchedule
    #[arg(long)]
    allow_real_nodes: bool,
    /// Inject a fault: stock-out, launch-error, slow-launch, slow-boot, failed-boot or never-ready, then any of
    /// ,type= ,zone= ,capacity-type= ,pool= ,times= and ,delay=
    #[arg(long, value_name = "FAULT")]
    simulate: Vec<Fault>,
    /// Report GPUs and other devices only once a pod of this DaemonSet runs on the node
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = namespaced)]
    simulate_device_plugin: Option<Key>,
    /// Leave pods and heartbeats to another program, such as KWOK
    #[arg(long, conflicts_with = "simulate_device_plugin")]
    external_kubelet: bool,
}

fn namespaced(text: &str) -> Result<Key, &'static str> {
    let (namespace, name) = text.split_once('/').ok_or("write it as namespace/name")?;
    Ok(Key { namespace: namespace.into(), name: name.into() })
}

impl Options {
    fn settings(&self, config: &kube::Config) -> Settings {
        let Self { timing, serving, .. } = self;
        let is_in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let address =
            serving.bind_address.unwrap_or(if is_in_pod { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST }.into());
        Settings {
            gates: Gates {
                node_repair: self.gates.is_on("NodeRepair"),
                node_overlay: self.gates.is_on("NodeOverlay"),
                static_capacity: self.gates.is_on("StaticCapacity"),
                capacity_buffer: self.gates.is_on("CapacityBuffer"),
            },
            lease: self.election.settings(if is_in_pod { &config.default_namespace } else { "kube-system" }),
            caution: Caution { settle: SETTLE, ..self.thrift.caution(&self.gates) },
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
            reports_cluster_state: !serving.disable_cluster_state_observability,
            metrics_address: SocketAddr::new(address, serving.metrics_port),
            health_address: SocketAddr::new(address, serving.health_probe_port),
        }
    }
}

pub fn execute(options: Options) -> anyhow::Result<()> {
    options.logs.install()?;
    options.compatibility.warn();
    options.gates.unknown().for_each(|warning| tracing::warn!("{warning}"));
    let catalog = Arc::new(options.gates.catalog(&options.catalog)?);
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
        tonnage_controller::run(client, Arc::new(provider), settings, stop).await.map_err(anyhow::Error::msg)
    });
    runtime.shutdown_background();
    result
}

async fn connect(options: Options, catalog: Arc<Catalog>) -> anyhow::Result<(kube::Client, Simulated, Settings)> {
    let config = options.cluster.config().await?;
    let settings = options.settings(&config);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), cluster = %config.cluster_url, catalog = options.catalog, "starting");
    let client = tonnage_controller::connect(config).await.map_err(anyhow::Error::msg)?;
    let provider = match options.provider {
        Provider::Simulated => {
            let class_kind = ApiResource::erase::<KWOKNodeClass>(&());
            tonnage_controller::check_definitions(&client, class_kind).await.map_err(anyhow::Error::msg)?;
            let simulation = simulated::Options {
                allows_real_nodes: options.simulation.allow_real_nodes,
                has_external_kubelet: options.simulation.external_kubelet,
                faults: options.simulation.simulate,
                device_plugin: options.simulation.simulate_device_plugin,
            };
            Simulated::start(client.clone(), catalog, simulation).await.map_err(anyhow::Error::msg)?
        }
    };
    Ok((client, provider, settings))
}
