//! Gives each workload that is switched on an autoscaler, and keeps its HPA scaling out at the same load.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tonnage_api::marks;
use tonnage_model::{Name, Quantity};
use tonnage_state::vertical::{Horizontal, Link, RESOURCES, Restated, Switch, amount, quantity};
use tonnage_state::{ClusterState, Key, PodRecord, PodResources, Side, SizedWorkload, Stage};

use crate::Estimator;

/// A checkpoint's name adds a container's to it.
const LONGEST_NAME: usize = 180;

#[derive(Clone, Debug)]
pub struct Rules {
    /// Whether a namespace that says nothing is switched on.
    pub covers_cluster: bool,
    pub estimator: Estimator,
    pub recommender: String,
    pub namespaces: Namespaces,
}

/// Those that vertical autoscaling serves.
#[derive(Clone, Debug, Default)]
pub struct Namespaces {
    /// Empty for all.
    pub only: String,
    pub ignored: Vec<String>,
}

impl Namespaces {
    pub fn include(&self, namespace: &str) -> bool {
        ["", namespace].contains(&self.only.as_str()) && self.ignored.iter().all(|ignored| ignored != namespace)
    }
}

#[derive(Debug, PartialEq)]
pub enum Change {
    Create(Key, Value),
    /// A merge patch.
    Update(Key, Value),
    /// With its UID.
    Delete(Key, String),
    /// A JSON patch of a HorizontalPodAutoscaler.
    Restate(Key, Vec<Value>),
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            covers_cluster: false,
            estimator: Estimator::Adaptive,
            recommender: "default".into(),
            namespaces: Namespaces::default(),
        }
    }
}

impl Change {
    pub fn key(&self) -> &Key {
        let (Self::Create(key, _) | Self::Update(key, _) | Self::Delete(key, _) | Self::Restate(key, _)) = self;
        key
    }

    pub fn describe(&self) -> &'static str {
        match self {
            Self::Create(..) => "create a VerticalPodAutoscaler",
            Self::Update(..) => "change a VerticalPodAutoscaler's estimator",
            Self::Delete(..) => "delete a VerticalPodAutoscaler",
            Self::Restate(..) => "restate a HorizontalPodAutoscaler's target",
        }
    }
}

/// Why a workload is not switched on, as the end of a sentence.
#[derive(Debug, thiserror::Error)]
pub enum NotCovered {
    #[error("{} is not true or false", marks::RIGHTSIZE)]
    Unreadable,
    #[error("it has opted out")]
    OptedOut,
    #[error("its namespace has opted out")]
    NamespaceOptedOut,
    #[error("its namespace lacks the label {}=true", marks::RIGHTSIZE)]
    NotOptedIn,
    #[error("{0} manages it; label it {key}=true", key = marks::RIGHTSIZE)]
    Managed(Link),
    #[error("its controller is not known")]
    UnknownController,
    #[error("a Job that runs once has no earlier run")]
    RunsOnce,
}

pub fn covers(
    cluster: &ClusterState,
    (namespace, link): &(Name, Link),
    covers_cluster: bool,
) -> Result<(), NotCovered> {
    let owner = cluster.owner(namespace, link);
    let by_default = if covers_cluster && !namespace.starts_with("kube-") { Switch::On } else { Switch::Off };
    let (own, of_namespace) = (owner.and_then(|owner| owner.switch), cluster.switch_of_namespace(namespace));
    match (own.or(of_namespace).unwrap_or(by_default), owner.map(|owner| &owner.parent)) {
        (Switch::Unreadable, _) => Err(NotCovered::Unreadable),
        (Switch::Off, _) if own.is_some() => Err(NotCovered::OptedOut),
        (Switch::Off, _) if of_namespace.is_some() => Err(NotCovered::NamespaceOptedOut),
        (Switch::Off, _) => Err(NotCovered::NotOptedIn),
        (_, Some(Some(parent))) if own.is_none() => Err(NotCovered::Managed(parent.clone())),
        (_, None) => Err(NotCovered::UnknownController),
        _ if link.kind == "Job" => Err(NotCovered::RunsOnce),
        _ => Ok(()),
    }
}

impl Rules {
    fn annotations(&self) -> Value {
        json!({marks::ESTIMATOR: if self.estimator == Estimator::Adaptive { "adaptive" } else { "histogram" }})
    }

    fn autoscaler(&self, key: &Key, link: &Link) -> Value {
        let api_version = if link.group.is_empty() { "v1".into() } else { format!("{}/v1", link.group) };
        json!({
            "apiVersion": "autoscaling.k8s.io/v1", "kind": "VerticalPodAutoscaler",
            "metadata": {"namespace": key.namespace, "name": key.name, "labels": {marks::GENERATED: "true"}, "annotations": self.annotations()},
            "spec": {
                "targetRef": {"apiVersion": api_version, "kind": link.kind, "name": link.name},
                "recommenders": [{"name": self.recommender}],
                "updatePolicy": {"updateMode": if link.is_job() { "Initial" } else { "InPlaceOrRecreate" }},
                "resourcePolicy": {"containerPolicies": [{"containerName": "*", "controlledValues": "RequestsOnly"}]},
            },
        })
    }

    /// What is missing or left over.
    pub fn changes(&self, cluster: &ClusterState) -> Vec<Change> {
        let serves = |namespace: &str| self.namespaces.include(namespace);
        let generated =
            || cluster.autoscalers().values().filter(|it| it.is_generated && it.recommender() == self.recommender);
        let is_restated = |scaler: &Horizontal| scaler.restatable.iter().any(|metric| metric.value.is_some());
        let is_in_use = self.covers_cluster || cluster.has_switches() || generated().next().is_some();
        if !is_in_use && !cluster.horizontal_autoscalers().values().any(is_restated) {
            return Vec::new();
        }
        let (workloads, mut changes) = (cluster.workloads(), Vec::new());
        let is_wanted = |id: &(Name, Link)| {
            covers(cluster, id, self.covers_cluster).is_ok()
                && cluster.autoscalers_for(id).iter().all(|it| it.is_generated)
        };
        for id @ (namespace, link) in workloads.keys().filter(|id| serves(&id.0) && id.1.is_built_in()) {
            let name: String =
                format!("tonnage-{}-{}", link.kind.to_lowercase(), link.name).chars().take(LONGEST_NAME).collect();
            let key = Key { namespace: namespace.clone(), name: name.trim_end_matches(['-', '.']).into() };
            if cluster.autoscalers_for(id).is_empty() && is_wanted(id) {
                changes.push(Change::Create(key.clone(), self.autoscaler(&key, link)));
            }
        }
        for autoscaler in generated() {
            let (key, uid) = (autoscaler.key.clone(), autoscaler.object.metadata.uid.clone().unwrap_or_default());
            if !is_wanted(&(key.namespace.clone(), autoscaler.target.clone())) {
                changes.push(Change::Delete(key, uid));
            } else if autoscaler.wants_adaptive != (self.estimator == Estimator::Adaptive) {
                changes.push(Change::Update(key, json!({"metadata": {"annotations": self.annotations()}})));
            }
        }
        for (key, scaler) in cluster.horizontal_autoscalers().iter().filter(|(key, _)| serves(&key.namespace)) {
            let id = (key.namespace.clone(), scaler.target.clone());
            let is_sized = is_wanted(&id)
                && cluster.autoscalers_for(&id).first().is_some_and(|autoscaler| {
                    autoscaler.is_generated && !autoscaler.advice.is_empty() && !autoscaler.has_short_history
                });
            let patch = workloads
                .get(&id)
                .and_then(|workload| restate(cluster, scaler, workload, is_sized && !scaler.is_managed));
            changes.extend(patch.map(|patch| Change::Restate(key.clone(), patch)));
        }
        changes
    }
}

/// The request against which the metric measures usage, of the containers that count. `None` if one has none, as the
/// HPA then fails too.
fn measured(pod: &PodResources, metric: &Restated, counts: impl Fn(&str) -> bool) -> Option<i64> {
    let resource = RESOURCES[metric.resource];
    let own =
        pod.pod_level.as_ref().and_then(|stated| stated.requests.get(resource)).filter(|_| metric.container.is_none());
    let running = pod.containers.iter().filter(|it| it.stage != Stage::Init && counts(&it.name));
    let counted = running.filter(|it| metric.container.as_ref().is_none_or(|name| *name == it.name));
    let sum = || {
        counted
            .map(|it| it.stated.get(Side::Requests, resource))
            .try_fold(Quantity::ZERO, |sum, more| Some(sum + more?))
    };
    Some(amount(metric.resource, own.or_else(sum)?))
}

/// The usage of one pod at which the metric scales out, and what the template's own containers request.
fn load_of(cluster: &ClusterState, pod: &PodRecord, metric: &Restated) -> Option<(i64, i64)> {
    let (template, written) = (cluster.unsized_pod(pod), cluster.written_resources(pod));
    let own = measured(&template, metric, |name| written.container(name).is_some())?;
    let load = match &metric.value {
        // An injected container may have been resized since, so only a change of the template moves it.
        Some((value, _)) => amount(metric.resource, *value)
            .saturating_add((own - metric.requested).saturating_mul(metric.percent) / 100),
        None => measured(&template, metric, |_| true)?.saturating_mul(metric.percent) / 100,
    };
    (load > 0).then_some((load, own))
}

/// An average value means the same whatever the requests are. A utilization comes back only once it would scale out no
/// sooner.
fn restate(
    cluster: &ClusterState,
    scaler: &Horizontal,
    workload: &SizedWorkload,
    is_wanted: bool,
) -> Option<Vec<Value>> {
    let (_, newest) = workload.pods.first().filter(|_| !scaler.restatable.is_empty())?;
    let is_wanted = is_wanted && !newest.sizing()?.is_guaranteed();
    let (mut noted, mut patch) = (BTreeMap::new(), Vec::new());
    for metric in &scaler.restatable {
        let load = load_of(cluster, newest, metric).filter(|(load, _)| {
            let requests =
                workload.pods.iter().filter_map(|(_, pod)| measured(&pod.sizing()?.resources, metric, |_| true));
            // Each step of the load's reckoning rounds.
            let is_smaller = |request: i64| request.saturating_mul(metric.percent) / 100 < load - load / 100;
            is_wanted || (metric.value.is_some() && { requests }.any(is_smaller))
        });
        let value = load.map(|(load, _)| quantity(metric.resource, load));
        noted.extend(value.zip(load).map(|(value, (_, own))| (metric.key(), (metric.percent, value.to_string(), own))));
        let target = |value: Option<String>| match value {
            Some(value) => json!({"type": "AverageValue", "averageValue": value}),
            None => json!({"type": "Utilization", "averageUtilization": metric.percent}),
        };
        let (stored, spelling) = metric.value.clone().unzip();
        if value != stored {
            let kind = if metric.container.is_some() { "containerResource" } else { "resource" };
            let path = format!("/spec/metrics/{}/{kind}", metric.position);
            patch.extend([
                json!({"op": "test", "path": format!("{path}/name"), "value": RESOURCES[metric.resource]}),
                json!({"op": "test", "path": format!("{path}/target"), "value": target(spelling.map(Into::into))}),
                json!({"op": "replace", "path": format!("{path}/target"), "value": target(value.map(|it| it.to_string()))}),
            ]);
        }
    }
    if patch.is_empty() {
        return None;
    }
    let path = format!("/metadata/annotations/{}", marks::UTILIZATION_TARGETS.replace('/', "~1"));
    if !scaler.has_annotations {
        patch.push(json!({"op": "add", "path": "/metadata/annotations", "value": {}}));
    }
    patch.push(match noted.is_empty() {
        true => json!({"op": "remove", "path": path}),
        false => json!({"op": "add", "path": path, "value": json!(noted).to_string()}),
    });
    Some(patch)
}
