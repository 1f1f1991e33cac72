//! `tonnage simulate`.

pub mod bill;
mod chart;
mod commitment;
mod html;
mod levels;
mod report;
mod rightsizing;
mod table;
mod totals;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use bill::Bill;
use clap::{Args, ValueEnum};
use report::Report;
use tonnage_decide::Settings;
use tonnage_manifests::{InputError, catalog};

use crate::node_classes;
use tonnage_sim::{Scenario, Stage, Timeline, Timings, clock};
use tonnage_state::convert::go_duration;

use crate::deciding::DecidingFlags;
use crate::terminal::{self, Progress};

pub const EXIT_STATUS: &str =
    "Exit status: 0; 1 if a safety rule was broken or pods were still pending at the end; 2 for bad input.";
const LONGEST_DELAY: Duration = Duration::from_hours(24);

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
    /// One page that needs no other file, with a chart of each figure over time
    Html,
}

#[derive(Clone, Copy)]
struct TimeOrNever(Option<Duration>);

#[derive(Args)]
pub struct Options {
    /// A manifest, a folder of them, or - for standard input. NAMESPACE=PATH puts its objects in that namespace
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1.., required = true)]
    files: Vec<PathBuf>,
    /// A CSV file with the columns seconds, workload, event and value
    #[arg(long, value_name = "FILE")]
    timeline: PathBuf,
    /// What the nodes really cost, as `record` writes it [default: bill.csv beside the timeline, if it is there]
    #[arg(long, value_name = "FILE")]
    bill: Option<PathBuf>,
    /// Also play the timeline with every pool at each --consolidation-level, and show the trade
    #[arg(long)]
    compare_levels: bool,
    /// Also show which hourly commitment to a savings plan with this discount would have given the lowest bill
    #[arg(long, value_name = "PERCENT", value_parser = commitment::discount)]
    commitment_discount: Option<f64>,
    /// generic, aws, azure, gcp, kwok, or a CSV file
    #[arg(long, value_name = "NAME|FILE", default_value = "generic")]
    catalog: String,
    /// From the launch of a machine until its Node registers
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = delay)]
    boot_time: Duration,
    /// From the binding of a pod until it serves
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = delay)]
    start_up_time: Duration,
    /// Overrides consolidateAfter in every NodePool. It may be Never
    #[arg(long, value_name = "TIME", value_parser = time_or_never)]
    consolidate_after: Option<TimeOrNever>,
    /// The same input and seed give the same output
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    /// Inject this many crashes, late watches, failed calls and lost machines, and then wait for the cluster to settle
    #[arg(long, value_name = "N", default_value = "0", value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    faults: u32,
    /// The form of the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    deciding: DecidingFlags,
    #[command(flatten)]
    rightsizing: rightsizing::Flags,
}

fn delay(text: &str) -> anyhow::Result<Duration> {
    let time = go_duration(text)?;
    anyhow::ensure!(time <= LONGEST_DELAY, "write at most 24h");
    Ok(time)
}

fn time_or_never(text: &str) -> Result<TimeOrNever, tonnage_state::convert::DurationError> {
    if text.eq_ignore_ascii_case("never") {
        Ok(TimeOrNever(None))
    } else {
        go_duration(text).map(Some).map(TimeOrNever)
    }
}

impl Options {
    fn load(
        &self,
        catalog: tonnage_model::Catalog,
        settings: &Settings,
    ) -> Result<(Scenario, Timeline, Option<Bill>), Vec<InputError>> {
        let (catalog, mut notes) = (Arc::new(catalog), Vec::new());
        let mut scenario = Scenario::read(&self.files, catalog.clone())?;
        let classes = scenario.of_kind(node_classes::KIND).map(|(_, class)| class);
        // The simulator makes an empty class for a pool whose own is not among the files.
        let (absent, written): (Vec<_>, Vec<_>) = classes.partition(|class| class["spec"] == serde_json::json!({}));
        notes.extend(absent.iter().filter_map(|class| class["metadata"]["name"].as_str()).map(node_classes::absence));
        let (catalogs, faults) = node_classes::catalogs(written, &catalog, &[], &self.deciding.gates, &mut notes);
        if !faults.is_empty() {
            let file = self.files.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
            return Err(faults
                .into_iter()
                .map(|message| InputError { file: file.clone(), line: None, message })
                .collect());
        }
        scenario.class_catalogs = catalogs;
        scenario.notes.extend(notes);
        scenario.default_spread = settings.default_spread.clone();
        if let Some(TimeOrNever(time)) = self.consolidate_after {
            scenario.set_consolidate_after(time);
        }
        if let Some(built_in) = catalog::built_in(&self.catalog) {
            scenario.notes.insert(0, format!("The {} catalog holds {}.", built_in.name, built_in.about()));
        }
        scenario.notes.extend(self.deciding.gates.unknown());
        if self.boot_time >= settings.registration_timeout {
            scenario
                .notes
                .push("No node joins, since --boot-time is longer than the time that it has to register.".into());
        }
        let timeline = Timeline::read(&self.timeline, &scenario)?;
        scenario.notes.extend(timeline.notes(&scenario));
        scenario.notes.extend(self.rightsizing.notes(&timeline));
        let beside = || Some(self.timeline.with_file_name(bill::FILE)).filter(|path| path.is_file());
        let path = self.bill.clone().or_else(beside);
        scenario.notes.extend(path.iter().map(|path| {
            format!("The recorded bill is {}. It compares only if it is at this catalog's prices.", path.display())
        }));
        Ok((scenario, timeline, path.map(|path| Bill::read(&path)).transpose().map_err(|error| vec![error])?))
    }
}

pub fn execute(options: &Options) -> anyhow::Result<ExitCode> {
    let settings = options.deciding.settings();
    let progress = Progress::start();
    progress.say("Reading the manifests and the timeline");
    let (mut scenario, timeline, bill) =
        match options.load(options.deciding.gates.catalog(&options.catalog)?, &settings) {
            Ok(loaded) => loaded,
            Err(errors) => {
                progress.end();
                for error in errors {
                    terminal::report_error(&error.to_string());
                }
                return Ok(ExitCode::from(2));
            }
        };
    let timings = Timings { boot: options.boot_time, start_up: options.start_up_time };
    let (seed, faults, sizing) = (options.seed, options.faults, &options.rightsizing);
    anyhow::ensure!(
        !sizing.rightsize || timeline.usage().next().is_some(),
        "--rightsize: the timeline has no usage row, such as 0,web,usage,web.csv"
    );
    let run = tonnage_sim::Options {
        settings,
        timings,
        seed,
        faults,
        skips_floor: false,
        rightsizing: sizing.of_simulator(),
    };
    let mut report = |stage| match stage {
        Stage::Playing(now) => {
            let percent = 100.0 * now.div_duration_f64(timeline.end);
            progress.say(&format!("Simulating {} of {} ({percent:.0}%)", clock(now), clock(timeline.end)));
        }
        Stage::Settling => progress.say("Waiting for the cluster to settle"),
        Stage::Floor => progress.say("Planning for the floor"),
    };
    let (outcome, sized) = std::thread::scope(|scope| {
        let play = || sizing.play(&scenario, &timeline, &run, options.deciding.gates.vertical());
        let sized = sizing.rightsize.then(|| scope.spawn(play));
        let outcome = tonnage_sim::simulate(&scenario, &timeline, &run, &mut report);
        progress.say("Simulating with rightsizing");
        (outcome, sized.map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
    });
    let outcome = outcome?;
    let rightsizing = sized.transpose()?.map(|sized| rightsizing::Comparison::new(&outcome, &sized));
    progress.say("Simulating each level");
    let levels = options.compare_levels.then(|| levels::compare(&scenario, &timeline, &run)).transpose()?;
    let advise = |discount| {
        let Some(scenario) = scenario.without_commitments() else {
            return anyhow::Ok(commitment::Advice::new(&outcome.figures, discount, false));
        };
        progress.say("Simulating without the Commitments");
        let run = tonnage_sim::Options { skips_floor: true, ..run.clone() };
        let played = tonnage_sim::simulate(&scenario, &timeline, &run, &mut |_| {})?;
        Ok(commitment::Advice::new(&played.figures, discount, true))
    };
    let commitment = options.commitment_discount.map(advise).transpose()?;
    progress.end();

    let mut offers = scenario.catalog.types.iter().flat_map(|kind| &kind.offers);
    if levels.as_deref().is_some_and(levels::evict_nothing)
        && !run.settings.disruption.savings.spot_to_spot
        && offers.any(|offer| offer.capacity_type == tonnage_model::CapacityType::Spot)
    {
        let gate = "--feature-gates SpotToSpotConsolidation=true";
        scenario
            .notes
            .push(format!("No level moves a pod. A spot node is replaced by a cheaper one only with {gate}."));
    }
    scenario.notes.extend(report::notes(&outcome.figures, levels.is_some()));
    let recorded = bill.map(|bill| bill.beside(&outcome.figures));
    let report = Report { commitment, outcome: &outcome, notes: &scenario.notes, recorded, levels, rightsizing };
    terminal::print(&match options.output {
        Format::Table => table::render(&report),
        Format::Html => html::render(&report),
        Format::Json => serde_json::to_string_pretty(&report)? + "\n",
    })?;
    Ok(ExitCode::from(u8::from(!report.problems().is_empty())))
}
