//! Weighs `tonnage run` on a cluster of 5,000 nodes and 150,000 pods, which keeps changing in real time.

use std::collections::VecDeque;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use fastrand::Rng;
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};
use tonnage_api::marks;
use tonnage_api::objects::Amount;
use tonnage_manifests::catalog;
use tonnage_model::{Node, Target, keys};
use tonnage_testbed::manifests::{Manifest, node_class, object, snapshot};
use tonnage_testbed::{Autoscaler, Processes, Replay, get, name};

use crate::large::{NODES, PODS, SIZES};
use crate::usage::{cpu_seconds, mib};
use crate::{TONNAGE, generate, print_table};

pub const NAME: &str = "replay";
/// With those of the nodes that go, every pod is replaced about once in an hour.
const PODS_EACH_SECOND: usize = 40;
/// A kubelet posts its status every five minutes.
const STATUSES_EACH_SECOND: usize = NODES / 300;
const NODE_EVERY_SECONDS: u64 = 10;
const SCRAPE_EVERY_SECONDS: u64 = 30;
const PENDING_SECONDS: u64 = 3;
/// One workload in so many is a StatefulSet, each of whose pods has labels of its own.
const STATEFUL_ONE_IN: usize = 20;
const ROWS: u64 = 6;

/// The place of a pod, which one pod after another fills.
struct PodSlot {
    workload: usize,
    machine: usize,
    revision: u64,
    generation: u64,
}

struct Cluster {
    server: Replay,
    workloads: Vec<Value>,
    /// Each with its generation.
    machines: Vec<(Node, u64)>,
    slots: Vec<PodSlot>,
}

fn conditions(all: &[&str], status: &str, reason: &str) -> Value {
    let now = Timestamp::now().strftime("%FT%TZ").to_string();
    all.iter()
        .map(|kind| json!({"type": kind, "status": status, "reason": reason, "message": "", "lastTransitionTime": now}))
        .collect()
}

fn identified(mut object: Value) -> Value {
    let seed = name(&object).bytes().fold(0, |hash: u64, byte| hash.wrapping_mul(131).wrapping_add(byte.into()));
    object["metadata"]["uid"] = format!("{:036x}", Rng::with_seed(seed).u128(..)).into();
    object["metadata"]["creationTimestamp"] = Timestamp::now().strftime("%FT%TZ").to_string().into();
    object
}

impl Cluster {
    fn node_name(&self, machine: usize) -> String {
        format!("general-{machine:05}-{}", self.machines[machine].1)
    }

    /// Its claim and its Node.
    fn machine(&self, at: usize) -> [Value; 2] {
        let (node, name) = (&self.machines[at].0, self.node_name(at));
        let labels = node
            .labels
            .iter()
            .filter(|(key, _)| *key != keys::NODE_NAME)
            .map(|(key, value)| (key.as_str(), value.as_str()));
        let node_labels = [(keys::HOSTNAME, &*name), (keys::REGISTERED, "true"), (keys::INITIALIZED, "true")];
        let metadata = json!({"name": name, "labels": labels.chain(node_labels).collect::<Value>(), "finalizers": [marks::FINALIZER],
            "annotations": {marks::PROVIDER: "simulated", "kwok.x-k8s.io/node": "fake"}});
        let (id, capacity, allocatable) =
            (format!("kwok://{name}"), Amount::all_of(&node.capacity), Amount::all_of(&node.allocatable));
        let claim = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata,
            "spec": {"requirements": [], "nodeClassRef": {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"}},
            "status": {"providerID": id, "nodeName": name, "capacity": capacity, "allocatable": allocatable,
                "conditions": conditions(&["Launched", "Registered", "Initialized", "Ready"], "True", "Done")}});
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {"providerID": id},
            "status": {"capacity": capacity, "allocatable": allocatable, "conditions": conditions(&["Ready"], "True", "KubeletReady")}});
        [claim, node].map(identified)
    }

    fn pod(&self, at: usize, is_bound: bool) -> Value {
        let PodSlot { workload, machine, revision, generation } = self.slots[at];
        let (owner, is_stateful) = (&self.workloads[workload], workload % STATEFUL_ONE_IN == STATEFUL_ONE_IN - 1);
        let (revision, mut pod) = (format!("7d9f8c{revision:04x}"), owner["spec"]["template"].clone());
        let pod_name = format!("{}-{revision}-{at:05x}{generation:x}", name(owner));
        let (kind, controller, label) = match owner["kind"] == "DaemonSet" {
            true => ("DaemonSet", name(owner).into(), ("pod-template-generation", "1")),
            false if is_stateful => {
                ("StatefulSet", name(owner).into(), ("statefulset.kubernetes.io/pod-name", &*pod_name))
            }
            false => ("ReplicaSet", format!("{}-{revision}", name(owner)), ("pod-template-hash", &*revision)),
        };
        pod["metadata"]["labels"][label.0] = label.1.into();
        pod["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "apps/v1", "kind": kind, "name": controller, "controller": true}]);
        (pod["kind"], pod["metadata"]["name"], pod["metadata"]["namespace"]) =
            ("Pod".into(), pod_name.into(), "default".into());
        pod["status"] =
            json!({"phase": "Pending", "conditions": conditions(&["PodScheduled"], "False", "Unschedulable")});
        if is_bound {
            pod["spec"]["nodeName"] = self.node_name(machine).into();
            pod["status"] =
                json!({"phase": "Running", "conditions": conditions(&["PodScheduled", "Ready"], "True", "")});
        }
        identified(pod)
    }

    fn new(server: Replay, seed: u64) -> anyhow::Result<Self> {
        let objects = generate::cluster(seed, generate::service, PODS, SIZES);
        let empty = snapshot(catalog::built_in("aws").context("no catalog")?.csv(), &objects);
        let plan = tonnage_solver::solve(&empty);
        let nodes = plan.new_nodes.iter().cycle().take(NODES.max(plan.new_nodes.len())).enumerate();
        let machines =
            nodes.flat_map(|(at, new)| tonnage_solver::launch(&empty, at, new)).map(|node| (node, 0)).collect_vec();
        let (pools, workloads): (Vec<_>, Vec<_>) = objects.into_iter().partition(|object| object["kind"] == "NodePool");
        let by_name = workloads
            .iter()
            .enumerate()
            .map(|(at, workload)| (format!("Deployment/default/{}", name(workload)), at))
            .into_group_map();
        let placed = plan.placements.iter().flat_map(|placement| {
            let (Target::New(machine) | Target::Existing(machine)) = placement.target;
            std::iter::repeat_n(
                (by_name[empty.demands[placement.demand].workload.as_str()][0], machine),
                placement.count as usize,
            )
        });
        let daemons = workloads.iter().positions(|workload| workload["kind"] == "DaemonSet").collect_vec();
        let slots = placed.sorted().chain(daemons.iter().copied().cartesian_product(0..machines.len()));
        let slots =
            slots.map(|(workload, machine)| PodSlot { workload, machine, revision: 0, generation: 0 }).collect();
        // Nothing here would carry a move out.
        let pools = pools.into_iter().map(|pool| pool.set("spec.disruption", "budgets: [{nodes: '0'}]"));
        let sets = daemons.iter().map(|at| workloads[*at].clone().set("metadata", "namespace: default"));
        let fixed = pools.chain(sets).chain([node_class("default"), object("v1", "Namespace", "default", "")]);
        for object in fixed.map(identified) {
            server.put(object);
        }
        let cluster = Self { server, workloads, machines, slots };
        for object in (0..cluster.machines.len()).flat_map(|at| cluster.machine(at)) {
            cluster.server.put(object);
        }
        for at in 0..cluster.slots.len() {
            cluster.server.put(cluster.pod(at, true));
        }
        Ok(cluster)
    }

    fn replace_pod(&mut self, at: usize, is_rollout: bool) {
        self.server.delete(self.pod(at, true));
        self.slots[at].generation += 1;
        self.slots[at].revision += u64::from(is_rollout);
        self.server.put(self.pod(at, !is_rollout));
    }

    fn replace_machine(&mut self, at: usize) {
        let old = self.machine(at);
        self.machines[at].1 += 1;
        for object in self.machine(at) {
            self.server.put(object);
        }
        for slot in self.slots.iter().positions(|slot| slot.machine == at).collect_vec() {
            self.replace_pod(slot, false);
        }
        for object in old {
            self.server.delete(object);
        }
    }
}

pub fn run(seed: u64, minutes: u64) -> anyhow::Result<()> {
    let (processes, mut random) = (Processes::new()?, Rng::with_seed(seed));
    let kubeconfig = processes.path("kubeconfig");
    let mut cluster = Cluster::new(Replay::start(&kubeconfig)?, seed)?;
    let flags = "run --provider=simulated --catalog=aws --external-kubelet --disable-leader-election --metrics-port=0 --health-probe-port=0";
    let mut command = Command::new(TONNAGE);
    command.env_clear().env("KUBECONFIG", &kubeconfig).args(flags.split(' '));
    let (mut tonnage, started) =
        (Autoscaler { process: processes.spawn("tonnage", &mut command)?, may_be_refused: false }, Instant::now());
    while tonnage.logged("acting as the leader").is_empty() {
        ensure!(tonnage.process.exit_status().is_none(), "it has ended:\n{}", tonnage.process.log_tail(20));
        std::thread::sleep(Duration::from_millis(200));
    }
    println!(
        "{} nodes and {} pods were loaded in {:.0?}.\n",
        cluster.machines.len(),
        cluster.slots.len(),
        started.elapsed()
    );

    let (address, id) = (tonnage.address("metrics-port").context("it serves no metrics")?, tonnage.process.id());
    let (started, before, mut pending, mut rows) =
        (Instant::now(), cluster.server.events(), VecDeque::new(), Vec::new());
    for second in 1..=minutes * 60 {
        // One workload after another is rolled out.
        for at in (0..PODS_EACH_SECOND).map(|next| (second as usize * PODS_EACH_SECOND + next) % PODS as usize) {
            cluster.replace_pod(at, true);
            pending.push_back((at, second + PENDING_SECONDS));
        }
        while let Some((at, _)) = pending.pop_front_if(|(_, due)| *due <= second) {
            cluster.server.put(cluster.pod(at, true));
        }
        for _ in 0..STATUSES_EACH_SECOND {
            let [_, node] = cluster.machine(random.usize(..NODES));
            cluster.server.put(node);
        }
        if second % NODE_EVERY_SECONDS == 0 {
            cluster.replace_machine(random.usize(..NODES));
        }
        if second % SCRAPE_EVERY_SECONDS == 0 {
            let (_, page) = get(&address, "/metrics").with_context(|| tonnage.process.log_tail(20))?;
            let known = page.lines().filter(|line| line.starts_with("karpenter_pods_state{")).count();
            ensure!(known.abs_diff(cluster.slots.len()) < cluster.slots.len() / 50, "it knows of {known} pods");
        }
        if second % (minutes * 60 / ROWS) == 0 {
            let figures = [mib(id, "VmRSS")?, mib(id, "VmHWM")?, cpu_seconds(id)?].map(|figure| format!("{figure:.0}"));
            let [resident, peak, cpu] = figures;
            let row = [
                format!("{:.1}", second as f64 / 60.0),
                (cluster.server.events() - before).to_string(),
                resident,
                peak,
                cpu,
            ];
            eprintln!("{}", row.join("  "));
            rows.push(row);
        }
        std::thread::sleep((started + Duration::from_secs(second)).saturating_duration_since(Instant::now()));
    }
    print_table(["Minute", "Events", "Resident MiB", "Peak MiB", "CPU s"], rows);
    Ok(())
}
