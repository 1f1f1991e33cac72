//! Answers an AdmissionReview: sizes a new pod, or checks an autoscaler.

use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};
use tonnage_api::crd::vertical::VerticalSpec;
use tonnage_api::field::FieldError;
use tonnage_api::marks;
use tonnage_api::objects::Pod;
use tonnage_model::Name;
use tonnage_state::vertical::{CPU, Gates, validate};
use tonnage_state::{ClusterState, NewPod};

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub uid: String,
    #[serde(default)]
    resource: Value,
    #[serde(default)]
    sub_resource: Name,
    #[serde(default)]
    namespace: Name,
    #[serde(default)]
    operation: Name,
    #[serde(default)]
    dry_run: bool,
    #[serde(default)]
    object: Value,
    #[serde(default)]
    old_object: Value,
}

pub enum Answer {
    /// With a JSON patch, which may be empty.
    Allowed(Vec<Value>),
    /// It goes through as it is, and the words are why.
    Unread(String),
    Denied(String),
}

fn annotate(key: &str, value: String) -> Value {
    json!({"op": "add", "path": format!("/metadata/annotations/{}", key.replace('~', "~0").replace('/', "~1")), "value": value})
}

fn decoded<'v, T: Deserialize<'v>>(value: &'v Value) -> Result<T, FieldError> {
    serde_path_to_error::deserialize(value).map_err(FieldError::from)
}

impl Request {
    pub fn parse(body: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(body).map(|review: Review| review.request)
    }

    pub fn resource(&self) -> &str {
        self.resource["resource"].as_str().filter(|_| self.sub_resource.is_empty()).unwrap_or_default()
    }

    /// `None` unless it is for a new pod.
    pub fn pod(&self) -> Option<Result<Pod, FieldError>> {
        (self.resource() == "pods" && self.operation == "CREATE").then(|| decoded(&self.object))
    }

    pub fn size(&self, pod: &Pod, cluster: &ClusterState) -> Answer {
        let Some(NewPod { autoscaler, sizing, admitted, settled }) =
            cluster.size_new_pod(&self.namespace, pod, self.dry_run)
        else {
            return Answer::Allowed(Vec::new());
        };
        let changes = sizing.patch(&admitted);

        let containers = changes.iter().map(|(index, ..)| sizing.path(*index)).dedup();
        let maps = containers
            .chain(["/metadata/annotations".into()])
            .filter(|path| !self.object.pointer(path).is_some_and(Value::is_object));
        let mut patch = maps.map(|path| json!({"op": "add", "path": path, "value": {}})).collect_vec();
        patch.push(annotate(marks::VPA_OBSERVED, sizing.containers.iter().map(|container| &container.name).join(", ")));
        for ((container, admitted), settled) in sizing.containers.iter().zip(&admitted).zip(&settled) {
            let key = format!("{}{}", marks::VPA_BOOST_PREFIX, container.name);
            let is_boosted =
                autoscaler.policy(&container.name).boost.is_some() && admitted.request(CPU) > settled.request(CPU);
            if is_boosted {
                patch.push(annotate(&key, container.ask.to_json().to_string()));
            }
        }
        let words = changes
            .chunk_by(|a, b| a.0 == b.0)
            .map(|group| format!("container {}: {}", group[0].0, group.iter().map(|change| &change.1).join(", ")));
        let words = format!("Pod resources updated by {}: {}", autoscaler.key.name, words.format("; "));
        if !changes.is_empty() {
            patch.push(annotate(marks::VPA_UPDATES, words));
        }
        patch.extend(changes.into_iter().map(|(.., operation)| operation));
        patch.extend(sizing.pod_level_patch(&admitted));
        Answer::Allowed(patch)
    }

    /// For a VerticalPodAutoscaler.
    pub fn check(&self, gates: Gates) -> Answer {
        let old =
            (self.operation == "UPDATE").then(|| decoded::<VerticalSpec>(&self.old_object["spec"]).unwrap_or_default());
        // One that is faulty already must still let its labels and finalizers change.
        if self.operation == "DELETE" || (old.is_some() && self.object["spec"] == self.old_object["spec"]) {
            return Answer::Allowed(Vec::new());
        }
        let spec = decoded::<VerticalSpec>(&self.object["spec"]).map_err(|error| error.under("spec"));
        match spec.and_then(|spec| validate(&spec, old.as_ref(), gates).map(|()| spec)) {
            Err(error) => Answer::Denied(error.to_string()),
            Ok(VerticalSpec { update_policy: Some(_), .. }) => Answer::Allowed(Vec::new()),
            Ok(_) => Answer::Allowed(vec![
                json!({"op": "add", "path": "/spec/updatePolicy", "value": {"updateMode": "Recreate"}}),
            ]),
        }
    }
}
