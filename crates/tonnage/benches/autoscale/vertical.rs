//! Times one pass of the recommender and of the updater, and weighs what they keep, at three sizes.

use std::process::Command;
use std::time::Instant;

use anyhow::Context;
use clap::{Args, FromArgMatches};
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tonnage_api::crd::VerticalPodAutoscaler;
use tonnage_api::crd::vertical::VerticalStatus;
use tonnage_api::objects::{DeploymentOwner, Node, Pod, ReplicaSetOwner};
use tonnage_state::ClusterState;
use tonnage_state::vertical::Gates;
use tonnage_testbed::manifests::{Manifest, autoscaler, node, object};
use tonnage_vertical::{Attempts, Recommender, Tuning, UpdateRules, Usage, propose};

use crate::large::store;
use crate::offline::median;
use crate::print_table;

pub const NAME: &str = "vertical";
/// Each size gets a process of its own, so that its memory is its own.
const SIZE_VARIABLE: &str = "TONNAGE_BENCH_AUTOSCALERS";
const SIZES: [usize; 3] = [500, 5000, 50_000];
const PODS_EACH: usize = 5;
const CONTAINERS: [&str; 2] = ["main", "proxy"];
const PASSES: i64 = 12;

fn peak_mib() -> anyhow::Result<f64> {
    crate::usage::mib(std::process::id(), "VmHWM")
}

fn cluster(autoscalers: usize) -> anyhow::Result<ClusterState> {
    let mut cluster = ClusterState::default();
    cluster.follow_sizes(Gates::default(), None);
    let owned_by =
        |kind, name: &str| json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": true}]);
    let containers =
        CONTAINERS.map(|name| json!({"name": name, "resources": {"requests": {"cpu": "100m", "memory": "200Mi"}}}));
    store::<Node>(&mut cluster, &node("a", 64, ""))?;
    for name in (0..autoscalers).map(|at| format!("w{at}")) {
        let mut set = object("apps/v1", "ReplicaSet", &name, "").with(&format!("replicas: {PODS_EACH}"));
        set["metadata"]["ownerReferences"] = owned_by("Deployment", &name);
        store::<ReplicaSetOwner>(&mut cluster, &set)?;
        store::<DeploymentOwner>(&mut cluster, &object("apps/v1", "Deployment", &name, ""))?;
        store::<VerticalPodAutoscaler>(&mut cluster, &autoscaler(&name, "Recreate"))?;
        for pod in (0..PODS_EACH).map(|at| format!("{name}-{at}")) {
            let metadata = json!({"name": pod, "uid": pod, "ownerReferences": owned_by("ReplicaSet", &name)});
            let spec = json!({"nodeName": "a", "containers": containers});
            store::<Pod>(&mut cluster, &json!({"metadata": metadata, "spec": spec, "status": {"phase": "Running"}}))?;
        }
    }
    Ok(cluster)
}

fn metrics(autoscalers: usize, now: Timestamp, random: &mut fastrand::Rng) -> String {
    let mut items = (0..autoscalers).cartesian_product(0..PODS_EACH).map(|(workload, pod)| -> Value {
        let containers = CONTAINERS.map(|name| {
            json!({"name": name, "usage": {"cpu": format!("{}n", random.u64(..2_000_000_000)), "memory": format!("{}Ki", random.u64(1..4_000_000))}})
        });
        let metadata = json!({"namespace": "default", "name": format!("w{workload}-{pod}")});
        json!({"metadata": metadata, "timestamp": now.to_string(), "window": "15s", "containers": containers})
    });
    format!(r#"{{"items": [{}]}}"#, items.join(","))
}

/// Prints the median seconds of each part, and the MiB that it all took.
fn measure(autoscalers: usize) -> anyhow::Result<()> {
    let (before, mut random) = (peak_mib()?, fastrand::Rng::with_seed(1));
    let (mut cluster, mut recommender) = (cluster(autoscalers)?, Recommender::new(Tuning::default()));
    let rules =
        UpdateRules::from_arg_matches(&UpdateRules::augment_args(clap::Command::new("")).get_matches_from([""]))?;
    let mut times = Vec::new();
    for now in (0..PASSES).map(|minute| Timestamp::now() + SignedDuration::from_mins(minute)) {
        let (text, started) = (metrics(autoscalers, now, &mut random), Instant::now());
        let usage = Usage::parse(&text, now)?;
        let changes = recommender.pass(&cluster.autoscaled_pods(|_| true), &usage, now, |_| Some(Vec::new()));
        anyhow::ensure!(changes.len() == autoscalers, "every recommendation should move while confidence is low");
        for (autoscaler, status) in changes {
            let status = status.into();
            std::hint::black_box(serde_json::to_string::<VerticalStatus>(&status)?);
            tonnage_state::Stored::store(
                &VerticalPodAutoscaler { status: Some(status), ..autoscaler.object.clone() },
                &mut cluster,
            )?;
        }
        for save in recommender.unsaved() {
            std::hint::black_box(serde_json::to_string(&recommender.checkpoint(&save, now))?);
        }
        let (recommending, started) = (started.elapsed(), Instant::now());
        let controller_pods = cluster.controller_pods();
        std::hint::black_box(
            controller_pods
                .values()
                .map(|siblings| propose(siblings, &cluster, &rules, &Attempts::default(), now).len())
                .sum::<usize>(),
        );
        times.push([recommending, started.elapsed()].map(|took| took.as_secs_f64()));
    }
    let [recommending, updating] = [0, 1].map(|part| median(times.iter().map(|both| both[part])));
    println!("{recommending} {updating} {}", peak_mib()? - before);
    Ok(())
}

/// Returns whether this process was started to measure one size.
pub fn act_as_one_size() -> anyhow::Result<bool> {
    let Ok(size) = std::env::var(SIZE_VARIABLE) else { return Ok(false) };
    measure(size.parse()?).map(|()| true)
}

pub fn run() -> anyhow::Result<()> {
    let (mut rows, mut last) = (Vec::new(), None);
    for size in SIZES {
        let output = Command::new(std::env::current_exe()?).env(SIZE_VARIABLE, size.to_string()).output()?;
        let numbers = String::from_utf8(output.stdout)?.split_whitespace().flat_map(str::parse::<f64>).collect_tuple();
        let (recommending, updating, mib) =
            numbers.with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
        let growth = last
            .replace((recommending + updating, mib))
            .map(|(took, then)| format!("{:.1} ×, {:.1} ×", (recommending + updating) / took, mib / then));
        rows.push([
            size.to_string(),
            (size * PODS_EACH * CONTAINERS.len()).to_string(),
            format!("{:.0}", recommending * 1e3),
            format!("{:.0}", updating * 1e3),
            format!("1/{:.0}", 60.0 / (recommending + updating)),
            format!("{mib:.0}"),
            growth.unwrap_or_default(),
        ]);
    }
    print_table(
        ["VPAs", "Containers", "Recommender, ms", "Updater, ms", "Of a minute", "MiB", "Growth in time, memory"],
        rows,
    );
    Ok(())
}
