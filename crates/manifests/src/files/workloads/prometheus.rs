//! The Prometheus operator's servers: Prometheus, PrometheusAgent, Alertmanager and ThanosRuler.

use std::collections::BTreeMap;

use tonnage_api::field::{FieldError, Under, each};
use tonnage_api::objects::*;

use super::desired::{Custom, Desired, PodSet, Spec, count, some_fields, stateful_labels};
use super::{container, requesting};

const NAME: &str = "app.kubernetes.io/name";
const INSTANCE: &str = "app.kubernetes.io/instance";
const MANAGER: &str = "app.kubernetes.io/managed-by";

some_fields! {
    pub struct Server {
        replicas: Option<i64>,
        shards: Option<i64>,
        mode: String,
        resources: ResourceRequirements,
        thanos: Option<Thanos>,
        containers: Vec<Container>,
        init_containers: Vec<Container>,
        pod_metadata: PodMetadata,
        node_selector: BTreeMap<String, String>,
        affinity: Affinity,
        tolerations: Vec<Toleration>,
        topology_spread_constraints: Vec<SpreadConstraint>,
        priority_class_name: String,
        storage: Storage,
        volumes: Vec<PodVolume>,
    }
    pub struct Thanos { resources: ResourceRequirements }
    pub struct PodMetadata { labels: BTreeMap<String, String>, annotations: BTreeMap<String, String> }
    pub struct Storage { volume_claim_template: Option<ClaimTemplate> }
}

/// The operator's own, with those of the spec merged in by name.
fn containers(app: &str, spec: &Server) -> Result<Vec<Container>, FieldError> {
    let is_prometheus = app.starts_with("prometheus");
    let mut resources = spec.resources.clone();
    if !is_prometheus {
        resources.requests.entry("memory".into()).or_insert(Amount("200Mi".into()));
    }
    let mut all = vec![container(if is_prometheus { "prometheus" } else { app }, "resources", resources)?];
    if app != "thanos-ruler" {
        all.push(container("config-reloader", "", requesting("10m", "50Mi"))?);
    }
    if let Some(thanos) = &spec.thanos {
        all.push(container("thanos-sidecar", "thanos.resources", thanos.resources.clone())?);
    }
    each("containers", &spec.containers, |patch| {
        let ResourceRequirements { requests, limits } = container("", "resources", patch.resources.clone())?.resources;
        match all.iter_mut().find(|container| container.name == patch.name) {
            Some(container) => {
                container.resources.requests.extend(requests);
                container.resources.limits.extend(limits);
            }
            None => all.push(patch.clone()),
        }
        Ok(())
    })?;
    Ok(all)
}

fn template(app: &str, spec: &Server) -> Result<PodTemplate, FieldError> {
    let mut template = PodTemplate::default();
    template.metadata.labels = Some(spec.pod_metadata.labels.clone());
    template.metadata.annotations = Some(spec.pod_metadata.annotations.clone());
    template.spec = PodSpec {
        containers: containers(app, spec)?,
        init_containers: spec.init_containers.clone(),
        node_selector: spec.node_selector.iter().map(|(key, value)| (key.into(), value.into())).collect(),
        affinity: spec.affinity.clone(),
        tolerations: spec.tolerations.clone(),
        topology_spread_constraints: spec.topology_spread_constraints.clone(),
        priority_class_name: spec.priority_class_name.as_str().into(),
        volumes: spec.volumes.clone(),
        ..PodSpec::default()
    };
    Ok(template)
}

impl Spec for Server {
    fn desired(object: &Custom<Self>) -> Result<Desired, FieldError> {
        let (name, spec) = (object.name(), &object.spec);
        if spec.mode == "DaemonSet" {
            return Ok(Desired {
                warning: Some("runs a pod on each node, which is not planned"),
                ..Desired::default()
            });
        }
        let (app, prefix) = match object.kind.as_str() {
            "Prometheus" => ("prometheus", "prometheus"),
            "PrometheusAgent" => ("prometheus-agent", "prom-agent"),
            "Alertmanager" => ("alertmanager", "alertmanager"),
            _ => ("thanos-ruler", "thanos-ruler"),
        };
        let (replicas, shards) =
            (count("spec.replicas", spec.replicas, 1)?, count("spec.shards", spec.shards, 1)?.max(1));
        // A Prometheus is scaled by its shards, and the others by their replicas.
        let is_sharded = app.starts_with("prometheus");
        let (scale, in_each) = if is_sharded { (shards, replicas) } else { (replicas, 1) };
        let set = PodSet::of(template(app, spec).under("spec")?, in_each).under("spec")?;
        let set = set.labelled(&[(NAME, app), (INSTANCE, &name), (MANAGER, "prometheus-operator")]);
        let mut set = match app {
            "prometheus-agent" => set.selected_by(&[(INSTANCE, &name), (NAME, app)]),
            _ => set.selected_by(&[(app, &name)]),
        };
        let stateful_set = format!("{prefix}-{name}");
        set.claim_templates.extend(spec.storage.volume_claim_template.clone());
        for claim in set.claim_templates.iter_mut().filter(|claim| claim.metadata.name.is_empty()) {
            claim.metadata.name =
                format!("{stateful_set}-{}", if app == "thanos-ruler" { "data" } else { "db" }).into();
        }
        let child = Some(("StatefulSet", stateful_set.clone()));
        let set = set.numbered(move |index| {
            if !is_sharded {
                return stateful_labels(&stateful_set, index);
            }
            let (shard, ordinal) = (index / replicas.max(1), index % replicas.max(1));
            let suffix = if shard == 0 { String::new() } else { format!("-shard-{shard}") };
            let mut labels = stateful_labels(&format!("{stateful_set}{suffix}"), ordinal);
            labels.push(("operator.prometheus.io/shard", shard.to_string()));
            labels
        });
        let set = if is_sharded { set.labelled(&[("operator.prometheus.io/name", &name)]) } else { set };
        Ok(Desired { sets: vec![set], replicas: Some(scale), child, ..Desired::default() })
    }
}
