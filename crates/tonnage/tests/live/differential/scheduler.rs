//! The real kube-scheduler as the judge of plans for random constrained pods.
//!
//! Each node offers a resource of its own. A pod that requests it can go nowhere else, and unlike a node selector
//! that changes none of the domains which the pod's own rules count.

use serde_json::json;
use tonnage_api::objects::Amount;
use tonnage_model::{Labels, Name, Pool, Snapshot, Target, keys};
use tonnage_state::{Ignored, View};
use tonnage_testbed::random;

use super::extras;
use crate::*;

const NODE_RESOURCE: &str = "test.example.com/on-";

struct Round<'a> {
    plane: &'a ControlPlane,
    seed: u64,
    objects: Vec<Value>,
    snapshot: Snapshot,
    ignored: Vec<Ignored>,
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
        if let Some(zone) = node["metadata"]["labels"].get(ZONE).cloned() {
            node["metadata"]["labels"][extras::DRIVER_ZONE] = zone;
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
            daemon.runs_on(&labels, &tonnage_state::convert::taints("", &taints).unwrap())
        });
        let (wanted, own) = (wanted.count(), format!("Pod?labelSelector=app=s{}-agent", self.seed));
        // One that has been preempted stays pending.
        let is_tried =
            |pod: &&Value| items(&pod["status"]["conditions"]).iter().any(|found| found["type"] == "PodScheduled");
        self.plane.wait_until("the daemons", || self.plane.list(&own).iter().filter(is_tried).count() == wanted);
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
            self.provision(&pod);
            let verdict =
                items(&pod["status"]["conditions"]).iter().find(|condition| condition["type"] == "PodScheduled")?;
            let is_early = ["not found", "ephemeral volume controller"]
                .iter()
                .any(|words| text(&verdict["message"]).contains(words));
            if verdict["status"] != "True" && (is_early || pod["status"]["nominatedNodeName"].is_string()) {
                return None;
            }
            match (verdict["status"] == "True", only_on.is_none() || std::time::Instant::now() > patience) {
                (true, _) => Some(Ok(())),
                (false, is_final) => is_final.then(|| Err(text(&verdict["message"]).to_owned())),
            }
        })
    }

    /// Plays the CSI driver for the pod's own claim, once the scheduler has chosen a node for that.
    fn provision(&self, pod: &Value) -> Option<()> {
        pod["spec"]["volumes"][0].get("ephemeral")?;
        let claim = self.plane.get(&format!("PersistentVolumeClaim/{}-own", name(pod)))?;
        let node = claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].as_str()?;
        let mut volume = extras::volume(name(&claim), "pooled", 9, (HOSTNAME, node));
        volume["spec"]["claimRef"] =
            json!({"namespace": "default", "name": name(&claim), "uid": claim["metadata"]["uid"]});
        self.plane.create(&volume).ok().map(drop)
    }

    /// Plays the CSI driver, which publishes less capacity once it has made volumes.
    ///
    /// A plan bounds its volumes in all, not in each zone, so a zone that has run out draws on another.
    fn publish_what_is_left(&self) {
        let gibibytes = |size: &Value| text(size).trim_end_matches("Gi").parse::<u32>().unwrap();
        let published = self.plane.list("CSIStorageCapacity");
        let mut left = published.iter().map(|capacity| gibibytes(&capacity["capacity"])).collect_vec();
        for claim in self.plane.list("PersistentVolumeClaim") {
            if claim["spec"]["storageClassName"] == "pooled" && name(&claim).starts_with(&format!("s{}-", self.seed)) {
                let size = gibibytes(&claim["spec"]["resources"]["requests"]["storage"]);
                let room = left.iter_mut().find(|room| **room >= size);
                *room.unwrap_or_else(|| panic!("seed {}: more volumes than capacity", self.seed)) -= size;
            }
        }
        for (capacity, left) in published.iter().zip(left) {
            self.plane.patch(&format!("CSIStorageCapacity/{}", name(capacity)), &format!("capacity: {left}Gi"));
        }
    }

    /// A plan never counts on preempting ordinary pods, so this one cannot.
    fn is_refused(&self, workload: &str) -> bool {
        let mut pod = self.pod_of(workload);
        if pod["spec"]["priorityClassName"] != "patient" {
            pod["spec"]["priorityClassName"] = extras::ABOVE_PLACEHOLDER.into();
        }
        self.schedule(pod, None).is_err()
    }

    fn pod_of(&self, wanted: &str) -> Value {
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
                "Pod" | "DaemonSet" | "PersistentVolume" | "CSIStorageCapacity" => {
                    self.plane.apply(std::slice::from_ref(object))
                }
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
                    self.schedule(self.pod_of(&self.snapshot.demands[placement.demand].workload), Some(node)),
                    Ok(()),
                    "seed {seed}: {placement:?}"
                );
            }
        }
        self.publish_what_is_left();
        let unplaced = plan.unplaced.iter().map(|left| (&self.snapshot.demands[left.demand].workload, &left.reason));
        let left = unplaced.chain(self.ignored.iter().map(|left| (&left.workload, &left.reason))).collect_vec();
        if !left.is_empty() {
            self.launch_one_of_each();
            self.settle();
        }
        for (workload, reason) in &left {
            assert!(self.is_refused(workload), "seed {seed}: the scheduler placed {workload}, despite: {reason}");
        }
        (plan.placements.iter().map(|placement| placement.count).sum(), left.len())
    }
}

fn clear(plane: &ControlPlane) {
    let delete = |path: &str| plane.call("DELETE", path, None).unwrap();
    delete("/apis/apps/v1/namespaces/default/daemonsets");
    delete("/api/v1/nodes");
    delete("/apis/storage.k8s.io/v1/namespaces/default/csistoragecapacities");
    delete("/api/v1/persistentvolumes?labelSelector=drawn");
    plane.wait_until("every pod to go", || {
        random::NAMESPACES
            .iter()
            .for_each(|namespace| _ = delete(&format!("/api/v1/namespaces/{namespace}/pods?gracePeriodSeconds=0")));
        plane.list("Pod").is_empty()
    });
}

#[test]
fn the_real_scheduler_accepts_what_is_placed_and_fails_what_is_not() {
    let fixtures = [random::fixtures(), extras::fixtures()].concat();
    let plane = cluster(&fixtures);
    plane.wait_until("the volumes", || {
        plane.list("PersistentVolumeClaim").iter().all(|claim| claim["status"]["phase"] == "Bound")
    });
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..super::rounds(40) {
        let prefix = format!("s{seed}-");
        let objects = extras::add(seed, &prefix, random::cluster(seed, &prefix, false));
        let View { snapshot, ignored, .. } = view(extras::CATALOG, &[&fixtures[..], &objects].concat());
        let (passed, failed) =
            Round { plane: &plane, seed, objects, snapshot, ignored, names: Default::default() }.play();
        (accepted, refused) = (accepted + passed, refused + failed);
        clear(&plane);
    }
    println!("the scheduler accepted {accepted} pods and refused {refused} workloads");
    assert!(accepted > 100 && refused > 10);
}
