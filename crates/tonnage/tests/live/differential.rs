//! The real kube-scheduler as the judge of plans for random constrained pods.
//!
//! Each node offers a resource of its own. A pod that requests it can go nowhere else, and unlike a node selector
//! that changes none of the domains which the pod's own rules count.

use serde_json::json;
use tonnage_api::objects::Amount;
use tonnage_model::{Labels, Name, Pool, Snapshot, Target, keys};
use tonnage_testbed::random;

use crate::*;

const NODE_RESOURCE: &str = "test.example.com/on-";

struct Round<'a> {
    plane: &'a ControlPlane,
    seed: u64,
    objects: Vec<Value>,
    snapshot: Snapshot,
    names: std::cell::Cell<u32>,
}

impl Round<'_> {
    fn fresh_name(&self) -> String {
        format!("s{}-{}", self.seed, self.names.replace(self.names.get() + 1))
    }

    fn add_node(&self, mut node: Value) {
        let name = name(&node).to_owned();
        for sizes in ["capacity", "allocatable"] {
            node["status"][sizes][format!("{NODE_RESOURCE}{name}")] = "1000".into();
        }
        self.plane.apply(&[node.clone(), random::attach_limit(&name)]);
        // This drops the not-ready taint that admission adds.
        self.plane.patch(&format!("Node/{name}"), &json!({"spec": {"taints": node["spec"]["taints"]}}).to_string());
    }

    fn launch(&self, pool: &Pool, machine: &Labels, custom: &Labels) -> String {
        let (name, (kind, _)) = (self.fresh_name(), pool.catalog.offer_of(machine).unwrap());
        let mut node =
            node(&name, 0, &format!("failure-domain.beta.kubernetes.io/zone: {}", machine.get(ZONE).unwrap()));
        for (key, value) in pool.labels.iter().chain(custom.iter()).chain(machine.iter()) {
            node["metadata"]["labels"][key.as_str()] = value.as_str().into();
        }
        let sizes = json!(Amount::all_of(&kind.allocatable));
        (node["status"]["capacity"], node["status"]["allocatable"]) = (sizes.clone(), sizes);
        let object = self.objects.iter().find(|object| tonnage_testbed::name(object) == pool.name).unwrap();
        node["spec"]["taints"] = object["spec"]["template"]["spec"]["taints"].clone();
        self.add_node(node);
        name
    }

    /// Waits until the scheduler has seen every change to nodes so far, and the daemons are in place.
    fn settle(&self) {
        let marker = self.fresh_name();
        let mut unlabelled = node(&marker, 0, "").with("taints: [{key: marker, effect: NoSchedule}]");
        unlabelled["metadata"]["labels"].take();
        self.add_node(unlabelled);
        let probe = pod(&marker, "").with("tolerations: [{key: marker, operator: Exists}]");
        assert_eq!(self.schedule(probe, Some(&marker)), Ok(()));

        let nodes = self.plane.list("Node");
        let wanted = self.snapshot.daemons.iter().cartesian_product(&nodes).filter(|(daemon, node)| {
            let labels = node["metadata"]["labels"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, value)| (key, text(value)))
                .collect();
            let taints: Vec<_> = serde_json::from_value(node["spec"]["taints"].clone()).unwrap_or_default();
            daemon.runs_on(&labels, &tonnage_api::taints("", &taints).unwrap())
        });
        let (wanted, own) =
            (wanted.count(), format!("Pod?labelSelector=app=s{}-agent&fieldSelector=spec.nodeName!=", self.seed));
        self.plane.wait_until("the daemons", || self.plane.list(&own).len() == wanted);
    }

    /// The scheduler's verdict. A pod that is pinned is expected to pass, so it gets a few more tries.
    fn schedule(&self, mut pod: Value, only_on: Option<&str>) -> Result<(), String> {
        if let Some(node) = only_on {
            pod["spec"]["containers"][0]["resources"]["limits"][format!("{NODE_RESOURCE}{node}")] = 1.into();
        }
        let created = self.plane.create(&pod).unwrap();
        let path = format!("/api/v1/namespaces/{}/pods/{}", text(&created["metadata"]["namespace"]), name(&created));
        let patience = std::time::Instant::now() + self.plane.patience / 8;
        self.plane.wait_for("the scheduler's verdict", || {
            let pod = self.plane.call("GET", &path, None).unwrap();
            let verdict =
                items(&pod["status"]["conditions"]).iter().find(|condition| condition["type"] == "PodScheduled")?;
            match (verdict["status"] == "True", only_on.is_none() || std::time::Instant::now() > patience) {
                (true, _) => Some(Ok(())),
                (false, is_final) => is_final.then(|| Err(text(&verdict["message"]).to_owned())),
            }
        })
    }

    fn pod_of(&self, demand: usize) -> Value {
        let wanted = &self.snapshot.demands[demand].workload;
        let workload = self.objects.iter().find(|object| wanted.ends_with(&format!("/{}", name(object)))).unwrap();
        let mut pod = workload["spec"]["template"].clone().set("", "apiVersion: v1, kind: Pod");
        (pod["metadata"]["name"], pod["metadata"]["namespace"]) =
            (self.fresh_name().into(), workload["metadata"]["namespace"].clone());
        pod
    }

    /// An empty node of every kind that the pools offer, so that a pod which fails has had every chance.
    fn launch_one_of_each(&self) {
        for pool in &self.snapshot.pools {
            let has_racks = pool.requirements.0.iter().any(|requirement| requirement.key == "rack");
            let racks = ["r1", "r2"].map(|rack| [("rack", rack)].into_iter().filter(|_| has_racks).collect::<Labels>());
            let machines =
                pool.catalog.types.iter().flat_map(|kind| kind.offers.iter().map(|offer| kind.node_labels(offer)));
            for (machine, custom) in machines.cartesian_product(racks.iter().dedup().collect_vec()) {
                if pool.requirements.matches(&machine.iter().chain(custom.iter()).collect()) {
                    self.launch(pool, &machine, custom);
                }
            }
        }
    }

    /// Returns how many pods were accepted, and how many workloads refused.
    fn play(&self) -> (u32, usize) {
        let (seed, plan) = (self.seed, tonnage_solver::solve(&self.snapshot));
        for object in &self.objects {
            match text(&object["kind"]) {
                "Node" => self.add_node(object.clone()),
                "Pod" | "DaemonSet" => self.plane.apply(std::slice::from_ref(object)),
                _ => {}
            }
        }
        let new_nodes = plan.new_nodes.iter().map(|new| {
            let (pool, launch) = (&self.snapshot.pools[new.pool], &new.launch);
            let wanted =
                [(INSTANCE_TYPE, &*launch.instance_type), (ZONE, &launch.zone), (keys::CAPACITY_TYPE, "on-demand")];
            let (kind, offer) = pool.catalog.offer_of(&wanted.into_iter().collect()).unwrap();
            Name::from(self.launch(pool, &kind.node_labels(offer), &new.custom_labels))
        });
        let new_nodes = new_nodes.collect_vec();
        self.settle();
        for placement in &plan.placements {
            let node = match placement.target {
                Target::Existing(index) => &self.snapshot.nodes[index].name,
                Target::New(index) => &new_nodes[index],
            };
            for _ in 0..placement.count {
                assert_eq!(
                    self.schedule(self.pod_of(placement.demand), Some(node)),
                    Ok(()),
                    "seed {seed}: {placement:?}"
                );
            }
        }
        if !plan.unplaced.is_empty() {
            self.launch_one_of_each();
            self.settle();
        }
        for left in &plan.unplaced {
            assert!(
                self.schedule(self.pod_of(left.demand), None).is_err(),
                "seed {seed}: the scheduler placed it, despite: {}",
                left.reason
            );
        }
        (plan.placements.iter().map(|placement| placement.count).sum(), plan.unplaced.len())
    }
}

fn clear(plane: &ControlPlane) {
    let delete = |path: &str| plane.call("DELETE", path, None).unwrap();
    delete("/apis/apps/v1/namespaces/default/daemonsets");
    delete("/api/v1/nodes");
    plane.wait_until("every pod to go", || {
        random::NAMESPACES
            .iter()
            .for_each(|namespace| _ = delete(&format!("/api/v1/namespaces/{namespace}/pods?gracePeriodSeconds=0")));
        plane.list("Pod").is_empty()
    });
}

#[test]
fn the_real_scheduler_accepts_what_is_placed_and_fails_what_is_not() {
    let plane = cluster(&random::fixtures());
    plane.wait_until("the volumes", || {
        plane.list("PersistentVolumeClaim").iter().all(|claim| claim["status"]["phase"] == "Bound")
    });
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..std::env::var("TONNAGE_TEST_ROUNDS").map_or(40, |rounds| rounds.parse().unwrap()) {
        let objects = random::cluster(seed, &format!("s{seed}-"), false);
        let snapshot = snapshot(random::CATALOG, &[random::fixtures(), objects.clone()].concat());
        let (passed, failed) = Round { plane: &plane, seed, objects, snapshot, names: Default::default() }.play();
        (accepted, refused) = (accepted + passed, refused + failed);
        clear(&plane);
    }
    println!("the scheduler accepted {accepted} pods and refused {refused} workloads");
    assert!(accepted > 100 && refused > 10);
}
