//! Plays a timeline in real time on a real control plane, and compares the figures with the simulator's.

mod meter;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use itertools::Itertools;
use meter::{Meter, UNREADY};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tonnage_kwok::{Kubelet, is_fake};
use tonnage_manifests::InputError;
use tonnage_model::Catalog;
use tonnage_sim::{Event, Figures, Timeline, Timings};
use tonnage_state::Key;
use tonnage_testbed::manifests::{self, Manifest};
use tonnage_testbed::{Autoscaler, ControlPlane, Process, name, text};

use crate::scenario::Scenario;
use crate::{TONNAGE, peer, print_table};

const TIMINGS: Timings = Timings { boot: Duration::from_secs(20), start_up: Duration::from_secs(10) };
const CONSOLIDATE_AFTER: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(100);
/// The simulator's figures are means over this many seeds, since ties decide much in a short timeline.
const SEEDS: u64 = 5;

/// A merge patch of a Deployment.
struct Step {
    time: Duration,
    deployment: Key,
    patch: Value,
}

fn steps(timeline: &Timeline, cluster: &tonnage_sim::Scenario) -> anyhow::Result<Vec<Step>> {
    let step = |(number, (time, event)): (usize, &(Duration, Event))| {
        let Some(("Deployment", deployment)) = event.workload().map(|workload| cluster.workload(workload)) else {
            bail!("at {} s: only Deployments can be played on a real control plane", time.as_secs());
        };
        let spec = match event {
            Event::Replicas { count, .. } => json!({"replicas": count}),
            _ => json!({"template": {"metadata": {"annotations": {"rollout": number.to_string()}}}}),
        };
        Ok(Step { time: *time, deployment: deployment.clone(), patch: json!({"spec": spec}) })
    };
    timeline.events.iter().enumerate().map(step).collect()
}

/// Pools are on a KWOKNodeClass, pods start unready, and what the timeline scales starts with no replicas.
fn prepare(scenario: &Scenario, steps: &[Step]) -> (ControlPlane, Vec<Value>) {
    let played: BTreeSet<_> =
        steps.iter().filter(|step| step.patch["spec"]["replicas"].is_number()).map(|step| &step.deployment).collect();
    let adapt = |mut object: Value| match text(&object["kind"]) {
        "NodePool" => object
            .with("nodeClassRef: {group: karpenter.kwok.sh, kind: KWOKNodeClass, name: default}")
            .set("spec.disruption", &format!("consolidateAfter: {}s", CONSOLIDATE_AFTER.as_secs())),
        "Deployment" => {
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
            if played.contains(&Key { namespace: namespace.into(), name: name(&object).into() }) {
                object["spec"]["replicas"] = 0.into();
            }
            object["spec"]["template"]["metadata"]["labels"][UNREADY.0] = UNREADY.1.into();
            object
        }
        _ => object,
    };
    let (plane, objects) =
        (ControlPlane::start(), manifests::read(&scenario.file).into_iter().map(adapt).collect_vec());
    plane.apply(&[
        manifests::node_class("default").with(&format!("nodeRegistrationDelay: {}s", TIMINGS.boot.as_secs()))
    ]);
    plane.apply(&objects);
    plane.in_background(|client| async { Kubelet { client, serves: is_fake, device_plugin: None }.run().await });
    (plane, objects)
}

fn play(
    plane: &ControlPlane,
    autoscaler: &mut Process,
    catalog: &Arc<Catalog>,
    steps: &[Step],
    end: Duration,
) -> anyhow::Result<Figures> {
    let meter = Arc::new(Mutex::new(Meter::new(catalog.clone())));
    plane.in_background(|client| meter::watch(client, meter.clone(), TIMINGS.start_up));
    let (started, mut steps, mut now) = (Instant::now(), steps.iter().peekable(), Duration::ZERO);
    while now < end {
        while let Some(Step { deployment, patch, .. }) = steps.next_if(|step| step.time <= now) {
            let path = format!("/apis/apps/v1/namespaces/{}/deployments/{}", deployment.namespace, deployment.name);
            plane.call("PATCH", &path, Some(patch)).map_err(anyhow::Error::msg).context(path)?;
        }
        ensure!(autoscaler.exit_status().is_none(), "the autoscaler ended:\n{}", autoscaler.log_tail(20));
        std::thread::sleep(TICK);
        let before = std::mem::replace(&mut now, started.elapsed().min(end));
        meter.lock().sample(now - before);
    }
    meter.lock().figures()
}

fn row(figures: &Figures) -> [f64; 7] {
    [
        figures.mean_price_per_hour,
        figures.final_price_per_hour,
        figures.launched as f64,
        figures.evictions as f64,
        (figures.outages.single + figures.outages.replicated) as f64,
        figures.pending_pod_seconds,
        100.0 * figures.on_one_node,
    ]
}

fn simulated(cluster: &tonnage_sim::Scenario, timeline: &Timeline) -> anyhow::Result<[f64; 7]> {
    let mut means = [0.0; 7];
    for seed in 0..SEEDS {
        let settings = tonnage_decide::Settings::default();
        let options = tonnage_sim::Options {
            settings,
            timings: TIMINGS,
            seed,
            faults: 0,
            skips_floor: true,
            ..Default::default()
        };
        let outcome = tonnage_sim::simulate(cluster, timeline, &options, &mut |_| {})?;
        for (mean, value) in means.iter_mut().zip(row(&outcome.figures)) {
            *mean += value / SEEDS as f64;
        }
    }
    Ok(means)
}

pub fn run(scenario: &Scenario, file: &Path, karpenter: Option<&Path>) -> anyhow::Result<()> {
    let bad_input = |errors: Vec<InputError>| anyhow::anyhow!(errors.iter().join("\n"));
    let catalog = Arc::new(tonnage_manifests::catalog::load(&scenario.catalog)?);
    let mut cluster =
        tonnage_sim::Scenario::read(std::slice::from_ref(&scenario.file), catalog.clone()).map_err(bad_input)?;
    cluster.set_consolidate_after(Some(CONSOLIDATE_AFTER));
    let timeline = Timeline::read(file, &cluster).map_err(bad_input)?;
    let steps = steps(&timeline, &cluster)?;

    eprintln!("Playing {} s on Tonnage", timeline.end.as_secs());
    let real = {
        let (plane, _) = prepare(scenario, &steps);
        let flags = ["--catalog", &scenario.catalog, "--external-kubelet"];
        let mut tonnage = Autoscaler::start(&plane, TONNAGE.as_ref(), &flags);
        row(&play(&plane, &mut tonnage.process, &catalog, &steps, timeline.end)?)
    };
    let (simulated, digits) = (simulated(&cluster, &timeline)?, [2, 2, 0, 0, 0, 0, 1]);
    let mut rows = vec![
        ("Tonnage", real, digits),
        ("Tonnage, simulated", simulated, digits),
        ("Real / simulated", std::array::from_fn(|at| real[at] / simulated[at]), [3; 7]),
    ];
    if let Some(binary) = karpenter {
        eprintln!("Playing {} s on Karpenter", timeline.end.as_secs());
        let (plane, objects) = prepare(scenario, &steps);
        let (mut process, _) = peer::start(&plane, binary, &objects, &catalog)?;
        rows.push(("Karpenter", row(&play(&plane, &mut process, &catalog, &steps, timeline.end)?), digits));
    }
    let cells = |(program, figures, digits): (&str, [f64; 7], [usize; 7])| {
        std::array::from_fn(|column| match column.checked_sub(1) {
            None => program.to_owned(),
            Some(at) if figures[at].is_finite() => format!("{:.*}", digits[at], figures[at]),
            Some(_) => String::new(),
        })
    };
    let header = [
        "Program",
        "Mean $/hour",
        "At the end",
        "Launched",
        "Evictions",
        "Outages",
        "Pending pod-seconds",
        "On one node, %",
    ];
    print_table(header, rows.into_iter().map(cells));
    Ok(())
}
