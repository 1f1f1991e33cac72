//! The requests by which a horizontal autoscaler scales. Changing one would change the number of replicas.

use tonnage_api::objects::{HorizontalSpec, ResourceMetric, ScaledObjectSpec};
use tonnage_model::Name;

use super::{CPU, Link, RESOURCES};

const KEDA_MAX_REPLICAS: i64 = 100;

/// A request that usage is measured against.
#[derive(Clone, Debug, PartialEq)]
pub struct Utilization {
    /// The kind and name of what scales by it.
    pub scaler: Name,
    pub resource: usize,
    /// `None` for every container.
    pub container: Option<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Horizontal {
    pub target: Link,
    pub max_replicas: i64,
    pub utilizations: Vec<Utilization>,
}

fn utilization(scaler: &Name, resource: &str, container: &Name) -> Option<Utilization> {
    let resource = RESOURCES.iter().position(|name| *name == resource)?;
    Some(Utilization {
        scaler: scaler.clone(),
        resource,
        container: Some(container.clone()).filter(|name| !name.is_empty()),
    })
}

/// An average value is compared with usage alone, and wins over a utilization beside it.
fn is_absolute(metric: &ResourceMetric) -> bool {
    metric.target.average_value.is_some() || metric.target_average_value.is_some()
}

impl Horizontal {
    /// One with no metrics scales on the utilization of CPU.
    pub fn of(name: &str, HorizontalSpec { scale_target_ref: target, max_replicas, metrics }: &HorizontalSpec) -> Self {
        let scaler: Name = format!("HorizontalPodAutoscaler {name}").into();
        let stated =
            metrics.iter().flatten().flat_map(|metric| [&metric.resource, &metric.container_resource]).flatten();
        let stated = stated
            .filter(|metric| !is_absolute(metric))
            .filter_map(|metric| utilization(&scaler, &metric.name, &metric.container));
        let default = Utilization { scaler: scaler.clone(), resource: CPU, container: None };
        Self {
            target: Link::new(&target.api_version, &target.kind, &target.name),
            max_replicas: *max_replicas,
            utilizations: stated.chain(metrics.as_ref().is_none_or(Vec::is_empty).then_some(default)).collect(),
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
                .collect(),
        }
    }
}
