//! One new pod in a large cluster, and one look for moves in it, each against planning that cluster from empty.

use std::sync::Arc;

use anyhow::{Context, anyhow};
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tonnage_api::crd::NodePool;
use tonnage_api::objects::{Amount, DaemonSet, Node, Pod};
use tonnage_manifests::catalog;
use tonnage_model::{InstanceType, Policy, Price, Snapshot, Target, keys};
use tonnage_solver::solve_checked;
use tonnage_state::{ClusterState, DisruptionPolicy, Key, Pending, Stored};
use tonnage_testbed::manifests::{Manifest, node, snapshot};
use tonnage_testbed::name;

use crate::offline::timed;
use crate::{generate, print_table};

pub const NAME: &str = "large";
pub const PODS: u32 = 150_000;
pub const NODES: usize = 5000;
/// With these sizes the pods need nearly that many nodes. Small empty ones make up the rest.
pub const SIZES: &str = "{key: karpenter.k8s.aws/instance-cpu, operator: In, values: ['16', '32']}";

pub fn store<K: Stored + DeserializeOwned>(cluster: &mut ClusterState, object: &Value) -> anyhow::Result<()> {
    Ok(K::deserialize(object)?.store(cluster)?)
}

fn pod_of(workload: &Value, pod_name: &str, node: &str) -> Value {
    let mut pod = workload["spec"]["template"].clone();
    (pod["metadata"]["name"], pod["spec"]["nodeName"]) = (pod_name.into(), node.into());
    pod["metadata"]["ownerReferences"] = json!([{"kind": workload["kind"], "name": name(workload)}]);
    pod
}

pub fn run(seed: u64) -> anyhow::Result<()> {
    let objects = generate::cluster(seed, generate::service, PODS, SIZES);
    let empty = snapshot(catalog::built_in("aws").context("no catalog")?.csv(), &objects);
    let (plan, from_empty) = timed(|| solve_checked(&empty));
    let plan = plan.map_err(|fault| anyhow!(fault.message))?;

    let catalog = empty.pools[0].catalog.clone();
    let mut cluster = ClusterState::new(Arc::clone(&catalog), jiff::Timestamp::now());
    let daemons = objects.iter().filter(|object| object["kind"] == "DaemonSet").collect_vec();
    daemons.iter().try_for_each(|daemon| store::<DaemonSet>(&mut cluster, daemon))?;
    let mut nodes = Vec::new();
    for (index, new) in plan.new_nodes.iter().enumerate() {
        let (node, kind) =
            (format!("node-{index}"), catalog.types.iter().find(|kind| kind.name == new.launch.instance_type));
        let kind = kind.context("an unknown type")?;
        let labels = json!({keys::ZONE: new.launch.zone, keys::INSTANCE_TYPE: kind.name, keys::NODE_POOL: empty.pools[new.pool].name,
            keys::CAPACITY_TYPE: new.launch.capacity_type.as_str()});
        let object = json!({"metadata": {"name": node, "labels": labels}, "status": {"allocatable": Amount::all_of(&kind.allocatable)}});
        store::<Node>(&mut cluster, &object)?;
        nodes.push(object);
        daemons.iter().try_for_each(|daemon| {
            store::<Pod>(&mut cluster, &pod_of(daemon, &format!("{}-{index}", name(daemon)), &node))
        })?;
    }
    for index in plan.new_nodes.len()..NODES {
        store::<Node>(
            &mut cluster,
            &node(&format!("node-{index}"), 2, &format!("{}: {}", keys::ZONE, plan.new_nodes[0].launch.zone)),
        )?;
    }
    let by_name = objects.iter().into_group_map_by(|object| format!("Deployment/default/{}", name(object)));
    for (at, placement) in plan.placements.iter().enumerate() {
        let (Target::New(node) | Target::Existing(node)) = placement.target;
        let workload = by_name[empty.demands[placement.demand].workload.as_str()][0];
        (0..placement.count).try_for_each(|n| {
            store::<Pod>(&mut cluster, &pod_of(workload, &format!("pod-{at}-{n}"), &format!("node-{node}")))
        })?;
    }

    let has_rules = |object: &&Value| {
        ["affinity", "topologySpreadConstraints"].map(|rule| !object["spec"]["template"]["spec"][rule].is_null())
    };
    let newcomers = [("Plain", [false; 2]), ("Zone spread and anti-affinity", [true; 2])].map(|(title, rules)| {
        let workload = objects.iter().rfind(|object| has_rules(object) == rules).context("no such workload")?;
        // Too large for the gaps, so that it needs a node and a floor too.
        store::<Pod>(
            &mut cluster,
            &pod_of(workload, "new", "").set("spec.containers.0.resources.requests", "cpu: 14"),
        )?;
        let (answer, seconds) =
            timed(|| solve_checked(&cluster.view(Pending::Unbound, empty.pools.clone(), Policy::default()).snapshot));
        anyhow::ensure!(answer.is_ok_and(|answer| answer.placements.len() == 1), "the new pod was not placed");
        Pod::forget(&mut cluster, &Key { namespace: "default".into(), name: "new".into() });
        let [empty_ms, pod_ms] = [from_empty, seconds].map(|seconds| format!("{:.1}", 1000.0 * seconds));
        Ok([
            title.into(),
            cluster.nodes().len().to_string(),
            PODS.to_string(),
            empty_ms,
            pod_ms,
            format!("1/{:.0}", from_empty / seconds),
        ])
    });
    let rows: Vec<_> = newcomers.into_iter().try_collect()?;
    print_table(["One new pod", "Nodes", "Pods", "From empty, ms", "The pod, ms", "Share"], rows);

    // The same pods, on nodes a third of which have twice the price and room that they need.
    objects
        .iter()
        .filter(|object| object["kind"] == "NodePool")
        .try_for_each(|pool| store::<NodePool>(&mut cluster, pool))?;
    let mut rows = vec![look_for_moves("Well packed", &mut cluster, &empty, from_empty)];
    for (index, mut object) in nodes.into_iter().enumerate().step_by(3) {
        let planned_type = catalog
            .types
            .iter()
            .find(|kind| kind.name == plan.new_nodes[index].launch.instance_type)
            .context("no type")?;
        let is_double = |kind: &&InstanceType| {
            planned_type.allocatable.iter().all(|(name, amount)| kind.allocatable.get(name) >= amount)
                && kind.allocatable.get(keys::CPU) >= 2 * planned_type.allocatable.get(keys::CPU)
        };
        let double =
            catalog.types.iter().filter(is_double).min_by_key(|kind| kind.offers.iter().map(|offer| offer.price).max());
        let double = double.context("no larger type")?;
        object["metadata"]["labels"][keys::INSTANCE_TYPE] = double.name.as_str().into();
        object["status"]["allocatable"] = json!(Amount::all_of(&double.allocatable));
        store::<Node>(&mut cluster, &object)?;
    }
    rows.push(look_for_moves("A third oversized", &mut cluster, &empty, from_empty));
    print_table(
        ["Consolidation pass", "From empty, ms", "The pass, ms", "Ratio", "Nodes removed", "Saved, $/hour"],
        rows,
    );
    Ok(())
}

/// Snapshot, survey and review, under the default budget.
fn look_for_moves(title: &str, cluster: &mut ClusterState, empty: &Snapshot, from_empty: f64) -> [String; 6] {
    let policy = DisruptionPolicy { steers: true, ..DisruptionPolicy::default() };
    let ((verdict, survey), seconds) = timed(|| {
        let view = cluster.view(Pending::Unbound, empty.pools.clone(), Policy::default());
        let survey = cluster.survey(view, &policy, |_| true, |_| None);
        (tonnage_solver::review(&survey.review), survey)
    });
    let removed = verdict.moves.iter().flat_map(|one| &one.removed).map(|&at| survey.review.candidates[at].price);
    let saving = removed.clone().sum::<Price>() - verdict.moves.iter().map(|one| one.plan.price()).sum();
    let [empty_ms, pass_ms] = [from_empty, seconds].map(|seconds| format!("{:.0}", 1000.0 * seconds));
    [
        title.into(),
        empty_ms,
        pass_ms,
        format!("{:.2}", seconds / from_empty),
        removed.count().to_string(),
        format!("{:.2}", saving.dollars()),
    ]
}
