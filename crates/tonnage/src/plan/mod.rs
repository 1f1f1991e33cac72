//! `tonnage plan`.

mod consolidation;
mod doubts;
mod report;
mod requests;
mod rightsizing;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use clap::{Args, ValueEnum};
use itertools::Itertools;
use report::Report;
use tonnage_api::crd::{CapacityBuffer, NodeOverlay};
use tonnage_api::files::{self, Loaded};
use tonnage_api::{Caution, Inventory, Pending, Stored, catalog};
use tonnage_model::{Catalog, Pool, keys};

use crate::cluster::ClusterOptions;
use crate::options::{GateOptions, PolicyOptions, ThriftOptions};
use crate::terminal;

pub const EXIT_STATUS: &str = "Exit status: 0 if every pod and request is placed, 1 if some cannot be, \
    2 for bad input or no answer from the cluster.";
const DEFAULT_CATALOG: &str = "generic";
const IMPLICIT_POOL: &str = "default";

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Table,
    Json,
}

#[derive(Args)]
pub struct Options {
    /// A manifest, a folder of them, or - for standard input. Without any, the live cluster is read
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1.., conflicts_with = "cluster")]
    files: Vec<PathBuf>,
    /// generic, aws, azure, kwok, or a CSV file [default: generic]
    #[arg(long, value_name = "NAME|FILE")]
    catalog: Option<String>,
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    policy: PolicyOptions,
    #[command(flatten)]
    gates: GateOptions,
    #[command(flatten)]
    cluster: ClusterOptions,
    /// Also show what applying the recommendations of VerticalPodAutoscalers would save, whatever their mode
    #[arg(long)]
    rightsize: bool,
    /// Also show which nodes would be removed or replaced, what that saves, and why each other one stays
    #[arg(long, help_heading = "Consolidation")]
    consolidate: bool,
    /// Count the nodes that are in no NodePool as this one's, which is `default` if there is none
    #[arg(long, value_name = "NAME", requires = "consolidate", help_heading = "Consolidation")]
    assume_pool: Option<String>,
    #[command(flatten, next_help_heading = "Consolidation")]
    thrift: ThriftOptions,
}

pub fn execute(options: &Options) -> anyhow::Result<ExitCode> {
    let source = options.catalog.as_deref().unwrap_or(DEFAULT_CATALOG);
    let catalog = Arc::new(options.gates.catalog(source)?);
    let loaded = if options.files.is_empty() {
        Ok(read_cluster(&options.cluster, catalog.clone())?)
    } else {
        files::load(&options.files, catalog.clone())
    };
    let Ok(Loaded { mut inventory, skipped, mut notes }) =
        loaded.inspect_err(|errors| errors.iter().for_each(|error| terminal::report("error", &error.to_string())))
    else {
        return Ok(ExitCode::from(2));
    };

    if let Some(built_in) = catalog::built_in(source) {
        notes.insert(0, format!("The {source} catalog holds {}.", built_in.about()));
    }
    notes.extend(better_catalog(&inventory).filter(|_| options.catalog.is_none()));
    apply_gates(&mut inventory, &options.gates, &mut notes);
    let pools = pools(&inventory, &mut notes);
    let has_groups =
        inventory.pools().values().any(|pool| pool.spec.template.spec.node_class_ref.kind == "NodeGroupClass");
    if has_groups || (options.files.is_empty() && inventory.pools().is_empty() && !inventory.nodes().is_empty()) {
        notes.push("A plan knows nothing of node groups, their machines or their bounds, so `tonnage run` on groups may decide otherwise.".into());
    }
    if let Some(name) = options.assume_pool.as_ref().filter(|name| pools.iter().all(|pool| pool.name != **name)) {
        bail!(
            "--assume-pool: there is no usable NodePool {name}; there is {}",
            pools.iter().map(|pool| &pool.name).join(", ")
        );
    }
    inventory.set_admitting(true);
    let faulty = inventory.autoscalers().values().filter_map(|own| Some((&own.key, own.fault.as_ref()?)));
    notes.extend(faulty.map(|(key, fault)| format!("VerticalPodAutoscaler {key} is left out: {fault}.")));
    let open = requests::open(&mut inventory, &mut notes);
    let mut view = inventory.view(Pending::Unbound, pools, options.policy.policy());
    notes.extend(doubts::about(&view.snapshot));
    let mut plan = requests::solve(&view.snapshot)?;
    let answers = requests::extend(&mut inventory, &open, &mut view.snapshot, &mut plan)?;
    let idle = inventory.all_pods().filter(|(_, pod)| pod.node.is_none() && inventory.is_consumer(pod)).count();
    notes.extend(
        (idle > 0).then(|| format!("Pending pods that consume a ProvisioningRequest count only through it: {idle}.")),
    );
    let caution = Caution {
        assumed_pool: options.assume_pool.as_deref().map(Into::into),
        ..options.thrift.caution(&options.gates)
    };
    let moves =
        options.consolidate.then(|| consolidation::extend(&inventory, &mut view, &mut plan, &caution, &mut notes));
    let rightsizing =
        options.rightsize.then(|| rightsizing::compare(&inventory, &view.snapshot, &mut notes)).transpose()?;
    let report = Report { rightsizing, ..Report::new(&view, &plan, &answers, moves.as_ref(), &skipped, &notes) };
    terminal::print(&match options.output {
        Format::Table => table::render(&report),
        Format::Json => serde_json::to_string_pretty(&report)? + "\n",
    })?;
    Ok(ExitCode::from(u8::from(!report.unschedulable.is_empty() || answers.iter().any(|answer| !answer.fits))))
}

fn read_cluster(options: &ClusterOptions, catalog: Arc<Catalog>) -> anyhow::Result<Loaded> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let config = options.config().await.context("there is no -f, so a live cluster is read")?;
        tonnage_controller::read_cluster(config, catalog).await.map_err(|error| anyhow!("{error}"))
    })
}

/// Overlays and buffers count unless their gate is switched off, since whoever has them has switched it on.
fn apply_gates(inventory: &mut Inventory, gates: &GateOptions, notes: &mut Vec<String>) {
    fn forget_all<K: Stored>(inventory: &mut Inventory) {
        K::keys(inventory).iter().for_each(|key| K::forget(inventory, key));
    }
    if gates.get("NodeOverlay") == Some(false) {
        forget_all::<NodeOverlay>(inventory);
    }
    if gates.get("CapacityBuffer") == Some(false) {
        forget_all::<CapacityBuffer>(inventory);
    }
    notes.extend(gates.unknown());
    for (gate, count) in
        [("NodeOverlay", inventory.overlays().len()), ("CapacityBuffer", inventory.buffer_objects().len())]
    {
        if count > 0 && !gates.is_on(gate) {
            notes.push(format!("Each {gate} counts here. `tonnage run` needs --feature-gates {gate}=true for that."));
        }
    }
    for name in inventory.overlays().keys().filter(|name| !inventory.changes_anything(name)) {
        notes.push(match inventory.rejection_of(name) {
            Some((_, cause)) => format!("NodeOverlay {name} is left out: {cause}."),
            None => format!("NodeOverlay {name} changes nothing: it selects no offering, or heavier ones come first."),
        });
    }
}

fn better_catalog(inventory: &Inventory) -> Option<String> {
    inventory.pools().values().find_map(|pool| {
        let kind = pool.spec.template.spec.node_class_ref.kind.as_str();
        let known = [("EC2NodeClass", "aws"), ("AKSNodeClass", "azure"), ("KWOKNodeClass", "kwok")];
        let (_, name) = known.into_iter().find(|(class, _)| *class == kind)?;
        Some(format!("For the machines behind {kind}, pass --catalog {name}."))
    })
}

fn pools(inventory: &Inventory, notes: &mut Vec<String>) -> Vec<Pool> {
    if inventory.pools().is_empty() {
        notes.push(format!("There is no NodePool, so an implicit one named {IMPLICIT_POOL} offers the whole catalog."));
        let labels = [(keys::NODE_POOL, IMPLICIT_POOL)].into_iter().collect();
        return vec![Pool {
            name: IMPLICIT_POOL.into(),
            catalog: inventory.catalog_of(IMPLICIT_POOL),
            labels,
            ..Pool::default()
        }];
    }
    let usable = inventory.pools().iter().filter_map(|(name, object)| {
        let pool = object
            .obstacle()
            .map_or_else(|| tonnage_api::pool(object, inventory.catalog_of(name)).map_err(|e| e.to_string()), Err);
        pool.inspect_err(|cause| notes.push(format!("NodePool {name} is skipped: {cause}."))).ok()
    });
    usable.collect_vec()
}
