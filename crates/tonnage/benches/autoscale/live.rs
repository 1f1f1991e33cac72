//! Runs each scenario on a fresh control plane, with every pod pending before the autoscaler starts.
//!
//! This program plays kubelet for both autoscalers, so that neither is charged for it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use itertools::Itertools;
use serde_json::Value;
use tonnage_kwok::{Kubelet, is_fake};
use tonnage_model::{Catalog, Labels};
use tonnage_testbed::manifests::{self, Manifest};
use tonnage_testbed::{Autoscaler, ControlPlane, Process, metric_at, text};

use crate::offline::Outcome;
use crate::scenario::Scenario;
use crate::{TONNAGE, peer, print_table, usage};

pub const PATIENCE: Duration = Duration::from_secs(1800);
const SOLVING: &str = "karpenter_scheduler_scheduling_duration_seconds_sum";

/// Seconds to all bound, nodes, price, CPU seconds, peak MiB and seconds spent solving.
type Figures = [f64; 6];

/// The scenario on a KWOKNodeClass, with consolidation off so that only provisioning is measured.
pub fn prepare(scenario: &Scenario, wanted: usize) -> (ControlPlane, Vec<Value>) {
    let mut plane = ControlPlane::start();
    plane.patience = PATIENCE;
    let on_kwok = |object: Value| match text(&object["kind"]) {
        "NodePool" => object
            .with("nodeClassRef: {group: karpenter.kwok.sh, kind: KWOKNodeClass, name: default}")
            .set("spec.disruption", "consolidateAfter: Never"),
        _ => object,
    };
    let objects = manifests::read(&scenario.file).into_iter().map(on_kwok).collect_vec();
    plane.apply(&[manifests::node_class("default")]);
    plane.apply(&objects);
    await_pending(&plane, wanted);
    plane.in_background(|client| async { Kubelet { client, serves: is_fake, device_plugin: None }.run().await });
    (plane, objects)
}

pub fn await_pending(plane: &ControlPlane, wanted: usize) {
    let was_tried = |pod: &&Value| pod["status"]["conditions"][0]["reason"] == "Unschedulable";
    plane.wait_until("every pod to be pending", || plane.list("Pod").iter().filter(was_tried).count() == wanted);
}

/// A query for the pods that an autoscaler is asked to place. Daemons come with their nodes.
pub fn but_daemons(plane: &ControlPlane) -> String {
    let sets = plane.list("DaemonSet");
    let apps = sets.iter().map(|set| text(&set["spec"]["template"]["metadata"]["labels"]["app"])).join(",");
    format!("labelSelector=app+notin+({apps})")
}

/// Of each claim's machine.
pub fn prices(plane: &ControlPlane, catalog: &Catalog) -> Vec<f64> {
    let price = |claim: &Value| {
        let labels: Labels =
            claim["metadata"]["labels"].as_object()?.iter().map(|(key, value)| (key, text(value))).collect();
        Some(catalog.offer_of(&labels)?.1.price.dollars())
    };
    plane.wait_for("every claim to launch", || plane.list("NodeClaim").iter().map(price).collect())
}

pub fn start(plane: &ControlPlane, scenario: &Scenario, planned: &Outcome) -> Autoscaler {
    Autoscaler::spawn(
        plane,
        TONNAGE.as_ref(),
        &["--catalog", &scenario.catalog, "--external-kubelet", "--effort", &planned.effort.to_string()],
    )
}

/// The seconds until every pod is bound, and by then the CPU seconds and peak MiB of the process.
pub fn until_bound(plane: &ControlPlane, process: &mut Process, started: Instant) -> anyhow::Result<[f64; 3]> {
    let unbound = format!("Pod?limit=1&fieldSelector=spec.nodeName=&{}", but_daemons(plane));
    plane.wait_until("every pod to be bound", || process.exit_status().is_some() || plane.list(&unbound).is_empty());
    anyhow::ensure!(process.exit_status().is_none(), "the autoscaler ended:\n{}", process.log_tail(20));
    let seconds = started.elapsed().as_secs_f64();
    Ok([seconds, usage::cpu_seconds(process.id())?, usage::mib(process.id(), "VmHWM")?])
}

pub fn observe(
    plane: &ControlPlane,
    process: &mut Process,
    started: Instant,
    catalog: &Catalog,
) -> anyhow::Result<Figures> {
    let ([seconds, cpu, memory], prices) = (until_bound(plane, process, started)?, prices(plane, catalog));
    Ok([seconds, prices.len() as f64, prices.iter().sum(), cpu, memory, 0.0])
}

fn measure(scenario: &Scenario, planned: &Outcome, karpenter: Option<&Path>) -> anyhow::Result<Figures> {
    let catalog = Arc::new(tonnage_manifests::catalog::load(&scenario.catalog)?);
    eprintln!("Running {} on {}", if karpenter.is_some() { "Karpenter" } else { "Tonnage" }, scenario.name);
    let (plane, objects) = prepare(scenario, planned.placed.unwrap_or(0));
    let started = Instant::now();
    let (mut figures, solving) = if let Some(binary) = karpenter {
        let (mut process, address) = peer::start(&plane, binary, &objects, &catalog)?;
        (observe(&plane, &mut process, started, &catalog)?, metric_at(&address, SOLVING, &["provisioner"]))
    } else {
        let mut tonnage = start(&plane, scenario, planned);
        (observe(&plane, &mut tonnage.process, started, &catalog)?, tonnage.metric(SOLVING, &[]))
    };
    figures[5] = solving.context("no scheduling metric")?;
    Ok(figures)
}

/// A live run ends when every pod is bound, which some never would be.
pub fn placeable<'s>(scenarios: &'s [Scenario], offline: &'s [Outcome]) -> Vec<(&'s Scenario, &'s Outcome)> {
    let (whole, skipped): (Vec<_>, Vec<_>) = scenarios.iter().zip(offline).partition(|(_, plan)| plan.placed.is_some());
    for (scenario, _) in &skipped {
        eprintln!("Skipping {}, which has pods that nothing holds", scenario.name);
    }
    whole
}

pub fn run(scenarios: &[Scenario], offline: &[Outcome], karpenter: Option<&Path>) -> anyhow::Result<()> {
    let mut rows = Vec::new();
    for (scenario, planned) in placeable(scenarios, offline) {
        let mut add = |who: &str, figures: Figures, digits: [usize; 6], of_plan: String| {
            let [a, b, c, d, e, f] = std::array::from_fn(|at| format!("{:.*}", digits[at], figures[at]));
            let row = [scenario.name.clone(), who.into(), a, b, c, of_plan, d, e, f];
            eprintln!("{}", row.join("  "));
            rows.push(row);
        };
        let (ours, digits) = (measure(scenario, planned, None)?, [1, 0, 2, 2, 0, 3]);
        add("Tonnage", ours, digits, format!("{:.3}", ours[2] / planned.price));
        if karpenter.is_some() {
            let peer = measure(scenario, planned, karpenter)?;
            add("Karpenter", peer, digits, format!("{:.3}", peer[2] / planned.price));
            add("Ratio", std::array::from_fn(|at| ours[at] / peer[at]), [2, 2, 2, 3, 2, 4], String::new());
        }
    }
    print_table(
        [
            "Scenario",
            "Live",
            "All bound, s",
            "Nodes",
            "$/hour",
            "Price / offline plan",
            "CPU s",
            "Peak MiB",
            "Solving, s",
        ],
        rows,
    );
    Ok(())
}
