//! Pieces that many kinds share.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube_core::ObjectMeta;
use serde::{Deserialize, Deserializer, Serialize, de};
use tonnage_model::{Name, Resources};

use super::parts;

pub type Strings = BTreeMap<Name, Name>;
pub type Amounts = BTreeMap<Name, Amount>;

/// A quantity or percentage as it was written, be it as a string or as a number.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Amount(pub Name);

impl Amount {
    pub fn all_of(resources: &Resources) -> Amounts {
        let written = |name: &Name, amount| Self(Resources::quantity_of(name, amount).to_string().into());
        resources.iter().map(|(name, amount)| (name.clone(), written(name, amount))).collect()
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Amount;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a quantity such as 500m, 2 or 1.5Gi")
            }

            fn visit_str<E>(self, text: &str) -> Result<Amount, E> {
                Ok(Amount(text.into()))
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Amount, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Amount, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Amount, E> {
                self.visit_str(&number.to_string())
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

impl schemars::JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let number = r"(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))";
        schemars::json_schema!({
            "anyOf": [{"type": "integer"}, {"type": "string"}],
            "pattern": format!("^{number}(([KMGTPE]i)|[numkMGTPE]|([eE]{number}))?$"),
            "x-kubernetes-int-or-string": true,
        })
    }
}

parts! {
    pub struct Named { name: Name }
    pub struct Expression { key: Name, operator: Name, values: Vec<Name> }
    pub struct LabelSelector { match_labels: Strings, match_expressions: Vec<Expression> }
    pub struct NodeSelectorTerm { match_expressions: Vec<Expression>, match_fields: Vec<Expression> }
    pub struct NodeSelector { node_selector_terms: Vec<NodeSelectorTerm> }
    pub struct Status { r#type: Name, status: Name, reason: Name, message: Name, last_transition_time: Option<Name> }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SlimMetadata {
    name: Option<String>,
    generate_name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, serde_json::Value>>,
    owner_references: Option<Vec<SlimOwner>>,
    finalizers: Option<Vec<String>>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SlimOwner {
    api_version: String,
    kind: String,
    name: String,
    uid: String,
    controller: Option<bool>,
    block_owner_deletion: Option<bool>,
}

/// Skips `managedFields`, which is most of a small object.
pub fn slim_metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    let slim = SlimMetadata::deserialize(deserializer)?;
    let text = |(key, value)| match value {
        serde_json::Value::String(text) => (key, text),
        other => (key, other.to_string()),
    };
    let owner = |SlimOwner { api_version, kind, name, uid, controller, block_owner_deletion }| OwnerReference {
        api_version,
        kind,
        name,
        uid,
        controller,
        block_owner_deletion,
    };
    Ok(ObjectMeta {
        name: slim.name,
        generate_name: slim.generate_name,
        namespace: slim.namespace,
        uid: slim.uid,
        resource_version: slim.resource_version,
        generation: slim.generation,
        labels: slim.labels,
        annotations: slim.annotations.map(|all| all.into_iter().map(text).collect()),
        owner_references: slim.owner_references.map(|all| all.into_iter().map(owner).collect()),
        finalizers: slim.finalizers,
        creation_timestamp: slim.creation_timestamp,
        deletion_timestamp: slim.deletion_timestamp,
        ..ObjectMeta::default()
    })
}

pub fn name_of(metadata: &ObjectMeta) -> Name {
    metadata.name.as_deref().unwrap_or_default().into()
}

pub fn namespace_of(metadata: &ObjectMeta) -> Name {
    metadata.namespace.as_deref().filter(|namespace| !namespace.is_empty()).unwrap_or("default").into()
}

pub fn label<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.labels.as_ref()?.get(key).map(String::as_str)
}

pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}
