//! The fields of Cluster API's objects that the provider reads, in `v1beta1` and `v1beta2` alike.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;
use tonnage_api::objects::{annotation, label, slim_metadata};

/// A MachineDeployment, MachineSet, MachinePool or Machine.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Object {
    #[serde(deserialize_with = "slim_metadata")]
    pub metadata: ObjectMeta,
    pub spec: Value,
    pub status: Value,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn strings(value: &Value) -> BTreeMap<String, String> {
    value.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value).into())).collect()
}

impl Object {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        annotation(&self.metadata, key)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        label(&self.metadata, key)
    }

    /// The name of its owner of this kind.
    pub fn owner(&self, kind: &str) -> Option<&str> {
        self.metadata
            .owner_references
            .iter()
            .flatten()
            .find(|owner| owner.kind == kind)
            .map(|owner| owner.name.as_str())
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn replicas(&self) -> Option<u32> {
        self.spec["replicas"].as_u64()?.try_into().ok()
    }
}
