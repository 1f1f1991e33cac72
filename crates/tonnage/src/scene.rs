//! The cluster that `plan`, `explain` and `status` look at, read from files or live.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use clap::Args;
use itertools::Itertools;
use kube::api::ListParams;
use kube::{Api, Client};
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;
use tonnage_api::crd::{CapacityBuffer, NodeOverlay, NodePool};
use tonnage_api::marks;
use tonnage_api::objects::{Node, annotation, label};
use tonnage_manifests::catalog;
use tonnage_manifests::files::{Loaded, Manifests, Trigger};
use tonnage_model::{Committed, Name, Plan, Pool, Snapshot, keys};
use tonnage_state::{ClusterState, Host, Stored, convert};

use crate::cluster::ClusterOptions;
use crate::node_classes;
use crate::options::GateOptions;
use crate::terminal::{self, Progress};

pub const DEFAULT_CATALOG: &str = "generic";

/// Enough to tell which cloud it is.
const NODES_SAMPLED: u32 = 200;

#[derive(Args)]
pub struct SceneOptions {
    /// A manifest, a folder of them, or - for standard input. NAMESPACE=PATH puts its objects in that namespace.
    /// Without any, the live cluster is read
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1.., conflicts_with = "cluster")]
    files: Vec<PathBuf>,
    /// Give each workload of the files the most replicas that its HPA, KEDA or own autoscaler allows
    #[arg(long, requires = "files")]
    max_replicas: bool,
    /// generic, aws, azure, gcp, kwok, or a CSV file [default: the one with a live cluster's types, else generic]
    #[arg(long, value_name = "NAME|FILE")]
    catalog: Option<String>,
    #[command(flatten)]
    pub gates: GateOptions,
    #[command(flatten)]
    scheduler: crate::options::SchedulerOptions,
    #[command(flatten)]
    caps: crate::options::CapOptions,
    #[command(flatten)]
    cluster: ClusterOptions,
}

pub struct Scene {
    pub cluster: ClusterState,
    pub skipped: BTreeMap<String, usize>,
    pub notes: Vec<String>,
    pub scheduled: BTreeMap<Name, Trigger>,
    live: Option<Live>,
}

struct Live {
    runtime: Runtime,
    client: Client,
}

impl Live {
    fn connect(options: &ClusterOptions) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let config = runtime.block_on(options.config()).context("there is no -f, so a live cluster is read")?;
        let client = runtime.block_on(tonnage_controller::connect(config)).map_err(|error| anyhow!("{error}"))?;
        Ok(Self { runtime, client })
    }

    fn list<K>(&self, params: &ListParams) -> anyhow::Result<Vec<K>>
    where
        K: kube::Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug,
    {
        let api = Api::<K>::all(self.client.clone());
        self.runtime
            .block_on(tonnage_controller::bounded(api.list(params)))
            .map(|list| list.items)
            .map_err(|error| anyhow!("{error}"))
    }

    fn catalog(&self) -> Option<&'static str> {
        let nodes = self.list::<Node>(&ListParams::default().limit(NODES_SAMPLED)).ok()?;
        catalog_with(nodes.iter().filter_map(|node| label(&node.metadata, keys::INSTANCE_TYPE)))
    }
}

/// The built-in catalog that has the most of these instance types.
pub fn catalog_with<'t>(instance_types: impl Iterator<Item = &'t str>) -> Option<&'static str> {
    let kinds = instance_types.counts();
    let priced = catalog::BUILT_IN
        .iter()
        .map(|built_in| (built_in.names().filter_map(|name| kinds.get(name)).sum::<usize>(), built_in.name));
    priced.max().filter(|(count, _)| *count > 0).map(|(_, name)| name)
}

impl SceneOptions {
    /// `None` once the faults of the files have been reported.
    pub fn load(&self, progress: &Progress) -> anyhow::Result<Option<Scene>> {
        progress.say(if self.files.is_empty() { "Reading the cluster" } else { "Reading the manifests" });
        // A mistake in it shows before any cluster is called.
        let given = self.catalog.as_deref().map(|source| self.gates.catalog(source)).transpose()?;
        let live = self.files.is_empty().then(|| Live::connect(&self.cluster)).transpose()?;
        let source = self.catalog.as_deref().or_else(|| live.as_ref()?.catalog()).unwrap_or(DEFAULT_CATALOG);
        let catalog = Arc::new(given.map_or_else(|| self.gates.catalog(source), Ok)?);
        let loaded = match &live {
            Some(Live { runtime, client }) => Ok(runtime.block_on(tonnage_controller::read_cluster(
                client,
                catalog.clone(),
                self.scheduler.default_spread(),
            ))?),
            None => Manifests::new(catalog.clone(), jiff::Timestamp::now())
                .with_default_spread(self.scheduler.default_spread())
                .at_max_replicas(self.max_replicas)
                .read(&self.files),
        };
        let Loaded { mut cluster, skipped, mut notes, scheduled, ec2_classes, .. } = match loaded {
            Ok(loaded) => loaded,
            Err(errors) => {
                progress.end();
                for error in &errors {
                    terminal::report_error(&error.to_string());
                }
                return Ok(None);
            }
        };
        if let Some(built_in) = catalog::built_in(source) {
            notes.insert(0, format!("The {source} catalog holds {}.", built_in.about()));
        }
        if self.catalog.is_none() && source == DEFAULT_CATALOG {
            notes.extend(better_catalog(&cluster));
        }
        let nodes = cluster.nodes().values().map(|node| &node.labels).collect_vec();
        let (catalogs, faults) = node_classes::catalogs(&ec2_classes, &catalog, &nodes, &self.gates, &mut notes);
        if !self.files.is_empty() && !faults.is_empty() {
            progress.end();
            for fault in &faults {
                terminal::report_error(fault);
            }
            return Ok(None);
        }
        notes.extend(
            faults
                .iter()
                .map(|fault| format!("{fault}. It is left out, and `tonnage run` would launch nothing from it.")),
        );
        notes.extend(node_classes::misspelt(cluster.pools()));
        if !self.files.is_empty() {
            let known = ec2_classes.iter().filter_map(|class| class["metadata"]["name"].as_str()).collect_vec();
            notes.extend(node_classes::missing(cluster.pools().values(), &known));
        }
        if !catalogs.is_empty() {
            cluster.set_class_catalogs(node_classes::KIND, catalogs);
        }
        apply_gates(&mut cluster, &self.gates, &mut notes);
        cluster.account.caps = self.caps.caps();
        notes.extend(commitment_notes(&cluster));
        cluster.set_admitting(true);
        tonnage_decide::infer_in_flight(&mut cluster, jiff::Timestamp::now());
        Ok(Some(Scene { cluster, skipped, notes, scheduled, live }))
    }
}

impl Scene {
    /// The live objects with these fields, in any namespace. There are none in files.
    pub fn find<K>(&mut self, fields: &str) -> Vec<K>
    where
        K: kube::Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug,
    {
        let found = self.live.as_ref().map_or(Ok(Vec::new()), |live| live.list(&ListParams::default().fields(fields)));
        let note = found
            .as_ref()
            .err()
            .map(|error| format!("This leaves out {}, which cannot be listed: {error}.", K::plural(&())));
        self.notes.extend(note.filter(|note| !self.notes.contains(note)));
        found.unwrap_or_default()
    }

    pub fn is_live(&self) -> bool {
        self.live.is_some()
    }

    /// Whether its nodes seem to come from node groups.
    pub fn has_groups(&self) -> bool {
        let pools = self.cluster.pools();
        pools.values().any(|pool| pool.spec.template.spec.node_class_ref.kind == "NodeGroupClass")
            || (self.is_live() && pools.is_empty() && !self.cluster.nodes().is_empty())
    }

    pub fn pools(&mut self) -> Vec<Pool> {
        let pools = pools(&self.cluster, &mut self.notes);
        let caveat =
            "A plan knows nothing of node groups, their machines or their bounds. `tonnage run --dry-run` does.";
        if self.has_groups() {
            self.notes.push(caveat.into());
        }
        pools
    }
}

/// Overlays and buffers count unless their gate is switched off, since whoever has them has switched it on.
fn apply_gates(cluster: &mut ClusterState, gates: &GateOptions, notes: &mut Vec<String>) {
    fn forget_all<K: Stored>(cluster: &mut ClusterState) {
        for key in &K::keys(cluster) {
            K::forget(cluster, key);
        }
    }
    if gates.get("NodeOverlay") == Some(false) {
        forget_all::<NodeOverlay>(cluster);
    }
    if gates.get("CapacityBuffer") == Some(false) {
        forget_all::<CapacityBuffer>(cluster);
    }
    notes.extend(gates.unknown());
    for (gate, count) in [("NodeOverlay", cluster.overlays().len()), ("CapacityBuffer", cluster.buffer_objects().len())]
    {
        if count > 0 && !gates.is_on(gate) {
            notes.push(format!("Each {gate} counts here. `tonnage run` needs --feature-gates {gate}=true for that."));
        }
    }
    for name in cluster.overlays().keys().filter(|name| !cluster.changes_anything(name)) {
        notes.push(match cluster.rejection_of(name) {
            Some((_, cause)) => format!("NodeOverlay {name} is left out: {cause}."),
            None => format!("NodeOverlay {name} changes nothing: it selects no offering, or heavier ones come first."),
        });
    }
}

fn commitment_notes(cluster: &ClusterState) -> impl Iterator<Item = String> {
    cluster.commitments().iter().filter_map(|(name, stored)| match &stored.term {
        Err(fault) => Some(format!("Commitment {name} is left out, and no node is replaced to save: {fault}.")),
        Ok(term) if term.has_expired(cluster.now()) => {
            Some(format!("Commitment {name} has expired, so it neither costs nor covers."))
        }
        Ok(term) => match (cluster.mismatch(term), cluster.lower_list_price(term)) {
            (Some(cause), _) => {
                Some(format!("Commitment {name} covers nothing, so no node is replaced to save: {cause}."))
            }
            (_, Some(most)) => Some(format!(
                "Commitment {name} costs more than the list price, {most} an hour. Check spec.machines.pricePerHour."
            )),
            _ => (matches!(term.commitment.covers, Committed::Machines(_))
                && term.commitment.requirements.0.is_empty())
            .then(|| format!("Commitment {name} has no requirements, so it pays for machines of any type.")),
        },
    })
}

fn speed_note(object: &NodePool, pool: &Pool) -> Option<String> {
    annotation(&object.metadata, marks::PAY_FOR_WORK).filter(|text| text.trim().eq_ignore_ascii_case("true"))?;
    let (name, unknown) = (&pool.name, pool.catalog.types.iter().filter(|kind| kind.traits.speed.is_none()).count());
    match pool.pricing.speeds {
        None => Some(format!("NodePool {name} pays for work, but its catalog has no speeds, so it pays for cores.")),
        Some(_) => (unknown > 0).then(|| {
            format!("NodePool {name} pays for work. Types with no published speed count as the slowest: {unknown}.")
        }),
    }
}

fn better_catalog(cluster: &ClusterState) -> Option<String> {
    cluster.pools().values().find_map(|pool| {
        let kind = pool.spec.template.spec.node_class_ref.kind.as_str();
        let known = [("EC2NodeClass", "aws"), ("AKSNodeClass", "azure"), ("KWOKNodeClass", "kwok")];
        let (_, name) = known.into_iter().find(|(class, _)| *class == kind)?;
        Some(format!("For the machines behind {kind}, pass --catalog {name}."))
    })
}

fn pools(cluster: &ClusterState, notes: &mut Vec<String>) -> Vec<Pool> {
    if cluster.pools().is_empty() {
        let catalog = cluster.catalog_of(convert::IMPLICIT_POOL);
        let (object, note) = convert::implicit_pool(&catalog);
        notes.push(note);
        let object = serde_json::from_value(object).expect("it is a NodePool");
        let pool = convert::pool(&object, catalog).expect("it is valid");
        return vec![Pool { labels: [(keys::NODE_POOL, &pool.name)].into_iter().collect(), ..pool }];
    }
    let usable = cluster.pools().iter().filter_map(|(name, object)| {
        let pool = object
            .obstacle()
            .map_or_else(|| convert::pool(object, cluster.catalog_of(name)).map_err(|e| e.to_string()), Err);
        notes.extend(pool.iter().filter_map(|pool| speed_note(object, pool)));
        pool.inspect_err(|cause| notes.push(format!("NodePool {name} is skipped: {cause}."))).ok()
    });
    usable.collect_vec()
}

/// What is happening to the machine, if anything.
pub fn flight_of(cluster: &ClusterState, host: &Host) -> Option<&'static str> {
    Some(match cluster.parts_of(host) {
        (Some(claim), _) if claim.is_deleting() => "draining",
        (_, Some(node)) if node.is_deleting => "draining",
        (_, Some(node)) if node.has_removal_taint() => "about to be drained",
        (Some(claim), None) if claim.provider_id().is_none() => "launching",
        _ if !cluster.has_started(host) => "starting",
        (_, Some(node)) if node.is_held() => "held for its planned pods",
        (_, Some(node)) if node.is_ready == Some(false) => "not Ready",
        (_, None) => "without a Node",
        _ => return None,
    })
}

pub fn unpriced_note(nodes: usize) -> Option<String> {
    (nodes > 0).then(|| {
        format!("Nodes that the catalog has no price for, by type, zone or capacity type, count as free: {nodes}.")
    })
}

pub fn solve(snapshot: &Snapshot) -> anyhow::Result<Plan> {
    tonnage_solver::solve_checked(snapshot)
        .map_err(|fault| anyhow!("the plan failed its own check, which is a bug in Tonnage: {}", fault.message))
}
