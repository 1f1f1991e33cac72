//! The Node object of a simulated machine.

use backon::Retryable;
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kube::api::{DynamicObject, Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::{Map, Value, json};
use tonnage_api::marks;
use tonnage_api::objects::{Amount, Amounts, Node, Taint};
use tonnage_model::{Labels, Resources, keys};
use tonnage_provider::{Error, Machine};
use tonnage_state::convert::resources;
use tonnage_transport::retry;

use crate::error::{failed, watched};
use crate::{FAKE, NAME, SCHEME, TAINT, is_fake, is_ours};

/// On a Node, the extended resources that wait for their device plugin.
pub const DEVICES: &str = "tonnage.dev/simulated-devices";

pub struct Boot {
    pub name: String,
    pub labels: Labels,
    pub capacity: Resources,
    pub allocatable: Resources,
}

pub fn ready_condition(is_ready: bool) -> Value {
    let now = Timestamp::now().strftime("%FT%TZ").to_string();
    let (status, reason) = if is_ready { ("True", "KubeletReady") } else { ("False", "KubeletNotReady") };
    json!({"type": "Ready", "status": status, "reason": reason, "message": "the node is simulated",
        "lastHeartbeatTime": now, "lastTransitionTime": now})
}

impl Boot {
    pub fn of(node: &Node) -> Self {
        let [capacity, allocatable] =
            [&node.status.capacity, &node.status.allocatable].map(|all| resources("", all).unwrap_or_default());
        let labels = node.labels().iter().filter(|(key, _)| keys::stable(key) == *key && *key != keys::HOSTNAME);
        Self { name: node.name_any(), labels: labels.collect(), capacity, allocatable }
    }

    pub fn machine(&self) -> Machine {
        Machine {
            provider_id: format!("{SCHEME}{}", self.name),
            labels: self.labels.clone(),
            capacity: self.capacity.clone(),
            allocatable: self.allocatable.clone(),
            ..Machine::default()
        }
    }

    pub fn node(&self, mut taints: Vec<Taint>, is_ready: bool, awaits_devices: bool) -> Value {
        let old_names = keys::DEPRECATED.iter().filter_map(|(old, new)| Some((*old, self.labels.get(new)?.as_str())));
        let current_names = self.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        // A label's value is shorter than a name may be.
        let hostname = self.name[self.name.len().saturating_sub(63)..].trim_start_matches(['-', '.']);
        let labels = current_names.chain(old_names).chain([FAKE, (keys::HOSTNAME, hostname)]);
        let labels: Map<_, _> = labels.map(|(key, value)| (key.into(), value.into())).collect();

        let split = |all: &Resources| -> (Amounts, Amounts) {
            Amount::all_of(all).into_iter().partition(|(name, _)| awaits_devices && name.contains('/'))
        };
        let ((devices, allocatable), (_, capacity)) = (split(&self.allocatable), split(&self.capacity));
        let mut annotations = json!({FAKE.0: FAKE.1, marks::PROVIDER: NAME});
        if !devices.is_empty() {
            annotations[DEVICES] = json!(devices).to_string().into();
        }
        taints.push(Taint::new(marks::UNREGISTERED, "NoExecute"));
        json!({
            "apiVersion": "v1", "kind": "Node",
            "metadata": {"name": self.name, "labels": labels, "annotations": annotations},
            "spec": {"providerID": self.machine().provider_id, "taints": taints},
            "status": {"capacity": capacity, "allocatable": allocatable, "conditions": [ready_condition(is_ready)],
                "nodeInfo": {"kubeletVersion": NAME}},
        })
    }
}

/// Keeps trying, as a kubelet does, so that a rejected Node shows as a failure to register.
pub async fn register(client: Client, node: Value) {
    let api = Api::<DynamicObject>::all_with(client, &kube::api::ApiResource::erase::<v1::Node>(&()));
    let node: DynamicObject = match serde_json::from_value(node) {
        Ok(node) => node,
        Err(error) => return tracing::error!(%error, "a simulated node is malformed"),
    };
    let create = || async {
        match api.create(&PostParams::default(), &node).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            created => created.map(drop).map_err(failed),
        }
    };
    let warn = |error: &Error, _| tracing::warn!(node = node.name_any(), %error, "a simulated node cannot register");
    // The policy never gives up, so this is never an error.
    let _ = create.retry(retry::forever()).notify(warn).await;
}

/// Returns the name of the first real node to appear. If those are allowed, it keeps our own nodes tainted instead.
pub async fn guard(client: Client, allows_real_nodes: bool) -> String {
    let api = Api::<Node>::all(client);
    let mut nodes = watcher(api.clone(), watcher::Config::default()).default_backoff().applied_objects().boxed();
    loop {
        let Some(mut node) = nodes.next().await.and_then(watched) else { continue };
        if !is_fake(&node) && !allows_real_nodes {
            return node.name_any();
        }
        if allows_real_nodes && is_ours(&node) && node.spec.taints.iter().all(|taint| taint.key != TAINT) {
            node.spec.taints.push(Taint::new(TAINT, "NoSchedule"));
            let version = json!({"resourceVersion": node.resource_version()});
            let patch = Patch::Merge(json!({"metadata": version, "spec": {"taints": node.spec.taints}}));
            if let Err(error) = api.patch(&node.name_any(), &PatchParams::default(), &patch).await {
                tracing::warn!(node = node.name_any(), error = %failed(error), "cannot taint a simulated node");
            }
        }
    }
}
