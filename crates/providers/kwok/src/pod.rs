//! The fields of a pod that the simulated kubelet reads.

use k8s_openapi::api::core::v1;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;
use tonnage_api::objects::{Amounts, Status, Strings};
use tonnage_model::{Resources, keys};

#[derive(Clone, Debug, Default, Deserialize, kube::Resource)]
#[resource(inherit = v1::Pod)]
#[serde(default)]
pub struct Pod {
    #[serde(deserialize_with = "tonnage_api::objects::slim_metadata")]
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: String,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub resources: Value,
    pub overhead: Amounts,
    pub priority: i32,
    pub os: Option<v1::PodOS>,
    pub node_selector: Strings,
    pub affinity: Affinity,
    pub tolerations: Vec<v1::Toleration>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    pub node_affinity: v1::NodeAffinity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: String,
    pub restart_policy: String,
    pub lifecycle: Value,
    pub resources: Value,
    pub ports: Vec<v1::ContainerPort>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    pub qos_class: String,
    pub conditions: Vec<Status>,
    #[serde(rename = "containerStatuses")]
    pub containers: Vec<Container>,
}

/// The requests in a `resources` field. The API server has checked them, and filled them in from the limits.
pub fn requests_in(resources: &Value) -> Resources {
    let amounts = Amounts::deserialize(&resources["requests"]).unwrap_or_default();
    tonnage_state::convert::resources("", &amounts).unwrap_or_default()
}

impl Container {
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

impl Pod {
    pub fn has_ended(&self) -> bool {
        ["Succeeded", "Failed"].contains(&self.status.phase.as_str())
    }

    /// What it takes of a node, with its place among the node's pods. A resize counts once it is granted.
    pub fn requests(&self) -> Resources {
        let granted = |container: &Container| {
            let status = self.status.containers.iter().find(|status| status.name == container.name);
            requests_in(&status.filter(|status| !status.resources.is_null()).unwrap_or(container).resources)
        };
        let (mut sidecars, mut phases) = (Resources::default(), Vec::new());
        for container in &self.spec.init_containers {
            let mut phase = requests_in(&container.resources);
            phase.add_all(&sidecars, 1);
            if container.is_sidecar() { sidecars = phase } else { phases.push(phase) }
        }
        let mut total = sidecars;
        for container in &self.spec.containers {
            total.add_all(&granted(container), 1);
        }
        for (name, amount) in phases.iter().flat_map(Resources::iter) {
            total.add(name, (amount - total.get(name)).max(0));
        }
        for (name, amount) in requests_in(&self.spec.resources).iter() {
            total.add(name, amount - total.get(name));
        }
        total.add_all(&tonnage_state::convert::resources("", &self.spec.overhead).unwrap_or_default(), 1);
        total.add(keys::PODS, 1);
        total
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_takes_its_busiest_phase_or_its_own_requests_and_its_overhead() {
        let asking = |cpu: u32| json!({"name": "main", "resources": {"requests": {"cpu": cpu}}});
        let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": 2}}});
        let cpu = |pod: Value| Pod::deserialize(pod).unwrap().requests().get(keys::CPU) / 1000;
        let with_init = |init: Value| cpu(json!({"spec": {"containers": [asking(1)], "initContainers": init}}));
        assert_eq!(with_init(json!([sidecar])), 3);
        assert_eq!(with_init(json!([asking(4), sidecar])), 4);
        assert_eq!(with_init(json!([sidecar, asking(4)])), 6);
        let whole = json!({"containers": [asking(1)], "resources": {"requests": {"cpu": 5}}, "overhead": {"cpu": 2}});
        assert_eq!(cpu(json!({"spec": whole})), 7);
        assert_eq!(cpu(json!({"spec": {"containers": [asking(9)]}, "status": {"containerStatuses": [asking(2)]}})), 2);
    }
}
