//! The requests by which a horizontal autoscaler scales. Changing one would change the number of replicas.

use std::collections::BTreeMap;

use kube_core::ObjectMeta;
use tonnage_api::marks;
use tonnage_api::objects::{HorizontalSpec, ResourceMetric, ScaledObjectSpec, annotation};
use tonnage_model::{Name, Quantity};

use super::{CPU, Link, RESOURCES};

const KEDA_MAX_REPLICAS: i64 = 100;

/// By how the keys of their labels and annotations start.
const MANAGERS: [(&str, &str); 9] = [
    ("argocd.argoproj.io/", "Argo CD"),
    ("kustomize.toolkit.fluxcd.io/", "Flux"),
    ("helm.toolkit.fluxcd.io/", "Flux"),
    ("meta.helm.sh/", "Helm"),
    ("configmanagement.gke.io/", "Config Sync"),
    ("objectset.rio.cattle.io/", "Fleet"),
    ("kapp.k14s.io/", "kapp"),
    ("app.kubernetes.io/managed-by", "the tool that its labels name"),
    ("app.kubernetes.io/instance", "the tool that its labels name"),
];

/// A request that usage is measured against.
#[derive(Clone, Debug, PartialEq)]
pub struct Utilization {
    /// The kind and name of what scales by it.
    pub scaler: Name,
    pub resource: usize,
    /// `None` for every container.
    pub container: Option<Name>,
    /// What would undo a change to the scaler.
    pub manager: Option<&'static str>,
}

/// A metric whose target is a utilization, or was one until Tonnage restated it.
#[derive(Clone, Debug, PartialEq)]
pub struct Restated {
    /// In `spec.metrics`.
    pub position: usize,
    pub resource: usize,
    pub container: Option<Name>,
    pub percent: i64,
    /// The average value that stands for it now, and that as the API server spells it.
    pub value: Option<(Quantity, Name)>,
    /// What the template's own containers requested when that was set.
    pub requested: i64,
}

impl Restated {
    /// In the annotation.
    pub fn key(&self) -> String {
        format!(
            "{}{}",
            self.container.as_ref().map_or(String::new(), |name| format!("{name}/")),
            RESOURCES[self.resource]
        )
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Horizontal {
    pub target: Link,
    pub max_replicas: i64,
    pub utilizations: Vec<Utilization>,

    pub restatable: Vec<Restated>,
    pub is_managed: bool,
    pub has_annotations: bool,
}

fn manager(metadata: &ObjectMeta) -> Option<&'static str> {
    let keys = || [&metadata.labels, &metadata.annotations].into_iter().flatten().flat_map(BTreeMap::keys);
    let marked = MANAGERS.iter().find(|(start, _)| keys().any(|key| key.starts_with(start))).map(|(_, name)| *name);
    metadata.owner_references.iter().flatten().next().map(|_| "its owner").or(marked)
}

/// An average value that somebody has changed since is theirs.
fn restatable(metadata: &ObjectMeta, spec: &HorizontalSpec) -> Vec<Restated> {
    let noted = annotation(metadata, marks::UTILIZATION_TARGETS).and_then(|text| serde_json::from_str(text).ok());
    let noted: BTreeMap<String, (i64, String, i64)> = noted.unwrap_or_default();
    let each = spec.metrics.iter().flatten().enumerate().filter_map(|(position, metric)| {
        let ResourceMetric { name, container, target, .. } =
            metric.resource.as_ref().or(metric.container_resource.as_ref())?;
        let Utilization { resource, container, .. } = utilization(&Name::default(), name, container)?;
        let value = target.average_value.as_ref().and_then(|value| Some((value.0.parse().ok()?, value.0.clone())));
        let mut found = Restated { position, resource, container, percent: 0, value, requested: 0 };
        (found.percent, found.requested) = match &found.value {
            None => (target.average_utilization?, 0),
            Some((value, _)) => {
                let (percent, _, requested) =
                    noted.get(&found.key()).filter(|(_, ours, _)| ours.parse() == Ok(*value))?;
                (*percent, (*requested).max(0))
            }
        };
        (1..=100_000).contains(&found.percent).then_some(found)
    });
    each.collect()
}

fn utilization(scaler: &Name, resource: &str, container: &Name) -> Option<Utilization> {
    let resource = RESOURCES.iter().position(|name| *name == resource)?;
    Some(Utilization {
        scaler: scaler.clone(),
        resource,
        container: Some(container.clone()).filter(|name| !name.is_empty()),
        manager: None,
    })
}

/// An average value is compared with usage alone, and wins over a utilization beside it.
fn is_absolute(metric: &ResourceMetric) -> bool {
    metric.target.average_value.is_some() || metric.target_average_value.is_some()
}

impl Horizontal {
    /// One with no metrics scales on the utilization of CPU.
    pub fn of(metadata: &ObjectMeta, spec: &HorizontalSpec) -> Self {
        let (HorizontalSpec { scale_target_ref: target, max_replicas, metrics }, manager) = (spec, manager(metadata));
        let scaler: Name = format!("HorizontalPodAutoscaler {}", metadata.name.as_deref().unwrap_or_default()).into();
        let stated =
            metrics.iter().flatten().flat_map(|metric| [&metric.resource, &metric.container_resource]).flatten();
        let stated = stated
            .filter(|metric| !is_absolute(metric))
            .filter_map(|metric| utilization(&scaler, &metric.name, &metric.container));
        let default = Utilization { scaler: scaler.clone(), resource: CPU, container: None, manager };
        let stated = stated.map(|utilization| Utilization { manager, ..utilization });
        Self {
            target: Link::new(&target.api_version, &target.kind, &target.name),
            max_replicas: *max_replicas,
            utilizations: stated.chain(metrics.as_ref().is_none_or(Vec::is_empty).then_some(default)).collect(),
            restatable: restatable(metadata, spec),
            is_managed: manager.is_some(),
            has_annotations: metadata.annotations.as_ref().is_some_and(|all| !all.is_empty()),
        }
    }

    /// As the HorizontalPodAutoscaler that KEDA would make of it.
    pub fn of_scaled_object(
        name: &str,
        ScaledObjectSpec { scale_target_ref: target, max_replica_count, triggers }: &ScaledObjectSpec,
    ) -> Self {
        let scaler: Name = format!("ScaledObject {name}").into();
        let relative = triggers
            .iter()
            .filter(|trigger| trigger.metric_type != "AverageValue" && trigger.metadata.r#type != "AverageValue");
        Self {
            target: Link::new(
                &target.api_version,
                if target.kind.is_empty() { "Deployment" } else { &target.kind },
                &target.name,
            ),
            max_replicas: max_replica_count.unwrap_or(KEDA_MAX_REPLICAS),
            utilizations: relative
                .filter_map(|trigger| utilization(&scaler, &trigger.r#type, &trigger.metadata.container_name))
                .map(|utilization| Utilization { manager: Some("KEDA"), ..utilization })
                .collect(),
            restatable: Vec::new(),
            is_managed: true,
            has_annotations: false,
        }
    }
}
