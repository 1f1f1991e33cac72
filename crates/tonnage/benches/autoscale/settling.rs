//! Consolidation on a real control plane: where the price settles, how soon, and for how many evictions.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use itertools::Itertools;
use serde_json::Value;
use tonnage_model::Catalog;
use tonnage_testbed::{ControlPlane, manifests, name, text};

use crate::offline::Outcome;
use crate::scenario::Scenario;
use crate::{live, peer, print_table};

const LONGEST: Duration = Duration::from_secs(900);
/// With nothing leaving or pending for this long, it has settled.
const QUIET: Duration = Duration::from_secs(30);

fn pods(plane: &ControlPlane, query: &str) -> (HashSet<String>, bool) {
    let all = plane.list(&format!("Pod?{query}"));
    let runs = |pod: &Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
    (all.iter().map(|pod| text(&pod["metadata"]["uid"]).into()).collect(), all.iter().all(runs))
}

/// Switches consolidation on, under the default budget, and watches. `fresh` is the price of a plan from nothing.
fn settle(plane: &ControlPlane, catalog: &Catalog, count: usize, fresh: f64) -> [String; 7] {
    let query = live::but_daemons(plane);
    let first = plane
        .wait_for("the pods to run", || Some(pods(plane, &query)).filter(|(all, run)| *run && all.len() == count))
        .0;
    let before: f64 = live::prices(plane, catalog).iter().sum();
    for pool in plane.list("NodePool") {
        plane.patch(&format!("NodePool/{}", name(&pool)), "spec: {disruption: {consolidateAfter: 0s}}");
    }
    let (started, mut busy, mut seen, mut last) = (Instant::now(), Instant::now(), first.clone(), HashSet::new());
    // A pod lives longer than one look takes, since its node must be quiet before it is chosen.
    plane.wait_until("consolidation to settle", || {
        let all_run;
        (last, all_run) = pods(plane, &query);
        seen.extend(last.iter().cloned());
        let is_leaving = |node: &Value| node["spec"]["taints"].to_string().contains(tonnage_api::marks::DISRUPTED);
        if !all_run || plane.list("Node").iter().any(is_leaving) {
            busy = Instant::now();
        }
        busy.elapsed() > QUIET || started.elapsed() > LONGEST
    });
    let after: f64 = live::prices(plane, catalog).iter().sum();
    [
        count.to_string(),
        format!("{before:.2}"),
        format!("{after:.2}"),
        format!("{:.3}", after / fresh),
        format!("{:.0}", (busy - started).as_secs_f64()),
        seen.difference(&last).count().to_string(),
        seen.difference(&last).filter(|pod| !first.contains(*pod)).count().to_string(),
    ]
}

fn after_karpenter(
    scenario: &Scenario,
    catalog: &Arc<Catalog>,
    binary: &Path,
    planned: &Outcome,
) -> anyhow::Result<[String; 7]> {
    let (plane, objects) = live::prepare(scenario, planned.placed.unwrap_or(0));
    let (mut karpenter, _) = peer::start(&plane, binary, &objects, catalog)?;
    live::observe(&plane, &mut karpenter, Instant::now(), catalog)?;
    drop(karpenter);
    let _tonnage = live::start(&plane, scenario, planned);
    Ok(settle(&plane, catalog, planned.placed.unwrap_or(0), planned.price))
}

fn after_halving(scenario: &Scenario, catalog: &Catalog, planned: &Outcome) -> anyhow::Result<[String; 7]> {
    let (plane, mut objects) = live::prepare(scenario, planned.placed.unwrap_or(0));
    let mut tonnage = live::start(&plane, scenario, planned);
    live::observe(&plane, &mut tonnage.process, Instant::now(), catalog)?;
    for object in objects.iter_mut().filter(|object| object["kind"] == "Deployment") {
        let half = object["spec"]["replicas"].as_u64().unwrap_or(1).div_ceil(2);
        object["spec"]["replicas"] = half.into();
        plane.patch(&format!("Deployment/{}", name(object)), &format!("spec: {{replicas: {half}}}"));
    }
    let csv = match tonnage_manifests::catalog::built_in(&scenario.catalog) {
        Some(built_in) => built_in.csv().into(),
        None => std::fs::read_to_string(&scenario.catalog)?,
    };
    let fresh =
        tonnage_solver::solve_checked(&manifests::snapshot(&csv, &objects)).map_err(|fault| anyhow!(fault.message))?;
    Ok(settle(
        &plane,
        catalog,
        fresh.placements.iter().map(|placement| placement.count as usize).sum(),
        fresh.price().dollars(),
    ))
}

/// From Karpenter's nodes if there is a Karpenter, and otherwise from our own with half of each Deployment gone.
pub fn run(scenarios: &[Scenario], offline: &[Outcome], karpenter: Option<&Path>) -> anyhow::Result<()> {
    let mut rows = Vec::new();
    for (scenario, planned) in live::placeable(scenarios, offline) {
        eprintln!("Consolidating {}", scenario.name);
        let catalog = Arc::new(tonnage_manifests::catalog::load(&scenario.catalog)?);
        let (from, [a, b, c, d, e, f, g]) = match karpenter {
            Some(binary) => ("Karpenter's nodes", after_karpenter(scenario, &catalog, binary, planned)?),
            None => ("Halved", after_halving(scenario, &catalog, planned)?),
        };
        let row = [scenario.name.clone(), from.into(), a, b, c, d, e, f, g];
        eprintln!("{}", row.iter().join("  "));
        rows.push(row);
    }
    let prices = ["$/hour before", "$/hour after", "After / fresh plan"];
    print_table(
        ["Scenario", "From", "Pods", prices[0], prices[1], prices[2], "Settled, s", "Evictions", "Of successors"],
        rows,
    );
    Ok(())
}
