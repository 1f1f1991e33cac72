//! The figures of a timeline, from watches of Nodes and pods. It also ends each pod's start-up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use itertools::Itertools;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{Patch, PatchParams};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;
use tonnage_model::{Catalog, Labels};
use tonnage_sim::{Figures, Outages};

/// The simulated kubelet keeps a pod with this label unready.
pub const UNREADY: (&str, &str) = ("kwok.x-k8s.io/stage", "unhealthy");

struct MeteredPod {
    /// The namespace and name of its Deployment.
    workload: String,
    node: Option<String>,
    is_serving: bool,
    is_deleted: bool,
}

pub struct Meter {
    catalog: Arc<Catalog>,
    /// Of each Node that exists.
    prices: BTreeMap<String, f64>,
    /// By UID, as is the next.
    pods: BTreeMap<String, MeteredPod>,
    evicted: BTreeSet<String>,
    launched: u64,
    outages: Outages,
    seconds: f64,
    dollar_seconds: f64,
    pending_pod_seconds: f64,
    /// The time in which some workload had several bound pods, and the share on one node summed over it.
    replicated_seconds: f64,
    one_node_seconds: f64,
    /// Any of these makes the figures wrong.
    errors: Vec<String>,
}

fn has_condition(pod: &Pod, kind: &str, reason: Option<&str>) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|found| {
        found.type_ == kind && found.status == "True" && (reason.is_none() || found.reason.as_deref() == reason)
    })
}

impl Meter {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self {
            catalog,
            prices: BTreeMap::new(),
            pods: BTreeMap::new(),
            evicted: BTreeSet::new(),
            launched: 0,
            outages: Outages::default(),
            seconds: 0.0,
            dollar_seconds: 0.0,
            pending_pod_seconds: 0.0,
            replicated_seconds: 0.0,
            one_node_seconds: 0.0,
            errors: Vec::new(),
        }
    }

    fn note_node(&mut self, node: &Node) {
        let labels: Labels = node.labels().iter().collect();
        let Some((_, offer)) = self.catalog.offer_of(&labels) else {
            return self.errors.push(format!("the catalog has no price for Node {}", node.name_any()));
        };
        if self.prices.insert(node.name_any(), offer.price.dollars()).is_none() {
            self.launched += 1;
        }
    }

    /// Returns whether the pod has just been bound.
    fn note_pod(&mut self, pod: &Pod) -> bool {
        let replica_set = pod.owner_references().iter().find(|owner| owner.kind == "ReplicaSet");
        let Some((deployment, _)) = replica_set.and_then(|owner| owner.name.rsplit_once('-')) else { return false };
        let (uid, is_deleted) = (pod.uid().unwrap_or_default(), pod.metadata.deletion_timestamp.is_some());
        let workload = format!("{}/{deployment}", pod.namespace().unwrap_or_default());
        let before = self.pods.remove(&uid);
        let is_evicted = has_condition(pod, "DisruptionTarget", Some("EvictionByEvictionAPI"));
        if is_evicted && self.evicted.insert(uid.clone()) && before.as_ref().is_some_and(|before| before.is_serving) {
            let others =
                self.pods.values().filter(|other| other.workload == workload && !other.is_deleted).collect_vec();
            if others.is_empty() {
                self.outages.single += 1;
            } else if !others.iter().any(|other| other.is_serving) {
                self.outages.replicated += 1;
            }
        }
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
        let is_newly_bound = node.is_some() && before.is_none_or(|before| before.node.is_none());
        let is_serving = has_condition(pod, "Ready", None) && !is_deleted && !is_evicted;
        self.pods.insert(uid, MeteredPod { workload, node, is_serving, is_deleted });
        is_newly_bound
    }

    /// Counts the present state for this long.
    pub fn sample(&mut self, time: Duration) {
        let (seconds, living) = (time.as_secs_f64(), self.pods.values().filter(|pod| !pod.is_deleted));
        self.seconds += seconds;
        self.dollar_seconds += seconds * self.prices.values().sum::<f64>();
        self.pending_pod_seconds += seconds * living.clone().filter(|pod| pod.node.is_none()).count() as f64;
        let homes = living.filter_map(|pod| Some((&pod.workload, pod.node.as_ref()?))).into_group_map();
        let replicated = homes.values().filter(|nodes| nodes.len() > 1).collect_vec();
        if !replicated.is_empty() {
            let on_one_node = replicated.iter().filter(|nodes| nodes.iter().all_equal()).count();
            self.replicated_seconds += seconds;
            self.one_node_seconds += seconds * on_one_node as f64 / replicated.len() as f64;
        }
    }

    /// Without a floor, moves, lost work or periods.
    pub fn figures(&self) -> anyhow::Result<Figures> {
        anyhow::ensure!(self.errors.is_empty(), "{}", self.errors.iter().unique().join("\n"));
        Ok(Figures {
            stopped_workloads: Default::default(),
            seconds: self.seconds,
            mean_price_per_hour: self.dollar_seconds / self.seconds,
            mean_floor_per_hour: 0.0,
            mean_bill_per_hour: self.dollar_seconds / self.seconds,
            mean_bill_floor_per_hour: None,
            commitments: Vec::new(),
            final_price_per_hour: self.prices.values().sum(),
            cost: self.dollar_seconds / 3600.0,
            launched: self.launched,
            evictions: self.evicted.len() as u64,
            outages: self.outages,
            pending_pod_seconds: self.pending_pod_seconds,
            on_one_node: self.one_node_seconds / self.replicated_seconds,
            moves: Default::default(),
            lost_work: 0.0,
            periods: Vec::new(),
            on_demand_costs: Vec::new(),
        })
    }
}

async fn end_start_up(client: Client, meter: Arc<Mutex<Meter>>, pod: Pod, after: Duration) {
    tokio::time::sleep(after).await;
    let pods = Api::<Pod>::namespaced(client, &pod.namespace().unwrap_or_default());
    let patch = Patch::Merge(json!({"metadata": {"labels": {UNREADY.0: null}}}));
    match pods.patch(&pod.name_any(), &PatchParams::default(), &patch).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => {}
        Err(error) => meter.lock().errors.push(format!("cannot make Pod {} ready: {error}", pod.name_any())),
        Ok(_) => {}
    }
}

/// A watch that fails might miss a deletion, so that counts as an error.
pub async fn watch(client: Client, meter: Arc<Mutex<Meter>>, start_up: Duration) {
    let nodes = watcher(Api::<Node>::all(client.clone()), Config::default()).default_backoff().for_each(|event| {
        let mut meter = meter.lock();
        match event {
            Ok(Event::Apply(node) | Event::InitApply(node)) => meter.note_node(&node),
            Ok(Event::Delete(node)) => drop(meter.prices.remove(&node.name_any())),
            Ok(Event::Init | Event::InitDone) => {}
            Err(error) => meter.errors.push(format!("cannot watch Nodes: {error}")),
        }
        std::future::ready(())
    });
    let pods = watcher(Api::<Pod>::all(client.clone()), Config::default()).default_backoff().for_each(|event| {
        match event {
            Ok(Event::Apply(pod) | Event::InitApply(pod)) => {
                if meter.lock().note_pod(&pod) {
                    tokio::spawn(end_start_up(client.clone(), meter.clone(), pod, start_up));
                }
            }
            Ok(Event::Delete(pod)) => drop(meter.lock().pods.remove(&pod.uid().unwrap_or_default())),
            Ok(Event::Init | Event::InitDone) => {}
            Err(error) => meter.lock().errors.push(format!("cannot watch pods: {error}")),
        }
        std::future::ready(())
    });
    tokio::join!(nodes, pods);
}
