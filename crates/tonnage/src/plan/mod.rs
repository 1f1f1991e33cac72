//! `tonnage plan`.

mod bill;
mod cautions;
pub mod consolidation;
mod counts;
mod doubts;
mod html;
mod packing;
mod payers;
mod report;
pub mod requests;
mod rightsizing;
mod scheduled;
mod spreading;
mod table;

use std::process::ExitCode;

use anyhow::bail;
use clap::{Args, ValueEnum};
use itertools::Itertools;
use report::Report;

use tonnage_state::costs::Grouping;
use tonnage_state::{DisruptionPolicy, Pending};

use crate::options::{PolicyOptions, SavingsOptions};
use crate::scene::{Scene, SceneOptions};
use crate::terminal::{self, Progress};

pub const EXIT_STATUS: &str = "Exit status: 0 if every pod and request is placed, 1 if some cannot be, \
    2 for bad input or no answer from the cluster.";

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
    /// One page that needs no other file, with a picture of each node
    Html,
    /// With --rightsize: a row for each container
    Csv,
    /// With --rightsize: the new sizes as YAML, for Kustomize or `kubectl patch`
    Patches,
}

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    scene: SceneOptions,
    /// The form of the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    policy: PolicyOptions,
    #[command(flatten)]
    costs: crate::costs::CostOptions,

    /// Also show which nodes would be removed or replaced, what that saves, and why each other one stays
    #[arg(long, help_heading = "Consolidation")]
    consolidate: bool,
    /// Count the nodes that are in no NodePool as this one's, which is `default` if there is none
    #[arg(long, value_name = "NAME", requires = "consolidate", help_heading = "Consolidation")]
    assume_pool: Option<String>,
    #[command(flatten, next_help_heading = "Consolidation")]
    savings: SavingsOptions,
    #[command(flatten)]
    rightsizing: rightsizing::Options,
}

pub fn execute(options: &Options) -> anyhow::Result<ExitCode> {
    if matches!(options.output, Format::Csv | Format::Patches) && !options.rightsizing.rightsize {
        bail!("-o csv and -o patches need --rightsize");
    }
    let progress = Progress::start();
    let Some(mut scene) = options.scene.load(&progress)? else { return Ok(ExitCode::from(2)) };
    let (pools, history) = (scene.pools(), options.rightsizing.history(&mut scene, &progress)?);
    let Scene { mut cluster, skipped, mut notes, scheduled: triggers, .. } = scene;
    if let Some(name) = options.assume_pool.as_ref().filter(|name| pools.iter().all(|pool| pool.name != **name)) {
        bail!(
            "--assume-pool: there is no usable NodePool {name}; there is {}",
            pools.iter().map(|pool| &pool.name).join(", ")
        );
    }
    progress.say("Planning");
    let faulty =
        cluster.autoscalers().values().filter_map(|autoscaler| Some((&autoscaler.key, autoscaler.fault.as_ref()?)));
    notes.extend(faulty.map(|(key, fault)| format!("VerticalPodAutoscaler {key} is left out: {fault}.")));
    let open = requests::open(&mut cluster, &mut notes);
    let mut view = cluster.view(Pending::Unbound, pools, options.policy.policy());
    notes.extend(doubts::about(&view.snapshot));
    notes.extend(cluster.idle_declarations(&view.snapshot.pools));
    let later = scheduled::take(&mut view, &triggers);
    let (mut plan, spreading) = spreading::solve_and_compare(&view.snapshot)?;
    notes.extend(cautions::shares(&view.snapshot, &plan));
    let answers = requests::extend(&mut cluster, &open, &mut view.snapshot, &mut plan)?;
    let idle = cluster.all_pods().filter(|(_, pod)| pod.node.is_none() && cluster.is_consumer(pod)).count();
    if idle > 0 {
        notes.push(format!("Pending pods that consume a ProvisioningRequest count only through it: {idle}."));
    }
    let policy = DisruptionPolicy {
        assumed_pool: options.assume_pool.as_deref().map(Into::into),
        ..options.savings.policy(&options.scene.gates)
    };
    if options.consolidate {
        progress.say("Looking for moves");
    }
    let first_moved = view.snapshot.demands.len();
    let moves = options.consolidate.then(|| consolidation::extend(&cluster, &mut view, &mut plan, &policy, &mut notes));
    let removed = moves.iter().flat_map(|found| &found.removed_nodes).map(|node| node.name.as_str()).collect();
    let steady = scheduled::Steady::of(&plan);
    let manages_all = options.assume_pool.is_some();
    let nodes_of =
        |snapshot: &_, plan: &_, removed: &_| bill::Nodes::new(&cluster, snapshot, plan, removed, manages_all);
    let (before, after) =
        (nodes_of(&view.snapshot, &Default::default(), &Default::default()), nodes_of(&view.snapshot, &plan, &removed));
    let count = |groupings: &[Grouping]| payers::of_plan(&cluster, &view.snapshot, &plan, &after, groupings);
    let shows_costs = options.costs.is_asked_for() || matches!(options.output, Format::Json | Format::Html);
    let costs = if shows_costs { options.costs.breakdowns(count) } else { Vec::new() };
    let for_page = matches!(options.output, Format::Html).then(|| count(&[Grouping::Namespace]));
    let runs = scheduled::extend(later, &triggers, (first_moved, removed.clone()), &mut view.snapshot, &mut plan)?;
    let after = if runs.is_empty() { after } else { nodes_of(&view.snapshot, &plan, &removed) };
    let bill = bill::PlannedBill::new(&cluster, &before, &after, plan.bill_bound.filter(|_| removed.is_empty()));
    notes.extend(cautions::notes(&view.snapshot, &plan, &bill.summary));
    // The bill has only the nodes of pools.
    let shows_all = shows_costs || options.consolidate;
    let is_shown = |name: &str| shows_all || cluster.nodes()[name].pool().is_some();
    notes.extend(tonnage_state::price_notes(cluster.price_gaps().filter(|(name, _)| is_shown(name))));
    let bill_before = before.managed_bill(&cluster).total.dollars();
    let crowded = plan.preemptions.iter().map(|preemption| preemption.target).unique().count();
    if crowded > 0 {
        notes.push(format!("Nodes whose pods preempt a DaemonSet's pod of lower priority: {crowded}."));
    }
    let find = || rightsizing::find(&mut cluster, history.as_ref(), (&view.snapshot, &triggers), &mut notes);
    let rightsizing = options.rightsizing.rightsize.then(find).transpose()?;
    let report = Report {
        rightsizing,
        costs,
        bill,
        bill_before,
        spreading: Some(spreading),
        steady,
        scheduled: &runs,
        ..Report::new(&view, &plan, &answers, moves.as_ref(), &skipped, &notes)
    };
    progress.end();
    terminal::print(&match (options.output, &report.rightsizing, &for_page) {
        (Format::Csv, Some(found), _) => rightsizing::sheet::render(found)?,
        (Format::Patches, Some(found), _) => rightsizing::patches::render(found)?,
        (_, _, Some(costs)) => html::render(&report, &packing::Packing::new(&cluster, &view, &plan, &report), costs),
        (Format::Json, ..) => serde_json::to_string_pretty(&report)? + "\n",
        _ => table::render(&report),
    })?;
    if matches!(options.output, Format::Csv | Format::Patches) {
        for note in &notes {
            terminal::report_note(note);
        }
    }
    Ok(ExitCode::from(u8::from(!report.unschedulable.is_empty() || answers.iter().any(|answer| !answer.fits))))
}
