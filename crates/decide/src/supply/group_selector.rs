//! What a NodeGroupClass selects.

use itertools::Itertools;
use kube_core::{DynamicObject, ResourceExt};
use regex::RegexSet;
use tonnage_api::crd::NodeGroupClassSpec;
use tonnage_api::field::FieldError;
use tonnage_model::{Requirement, Selector, keys};

pub struct GroupSelector {
    /// Empty selects every name.
    pub names: RegexSet,
    pub labels: Selector,
    pub replaces_outdated: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("NodeGroupClass {class}: {source}")]
pub struct InvalidGroupClass {
    class: String,
    source: FieldError,
}

impl GroupSelector {
    pub fn of(class: &DynamicObject) -> Result<Self, InvalidGroupClass> {
        let invalid = |field: &str, cause: String| InvalidGroupClass {
            class: class.name_any(),
            source: FieldError::new(field, &cause),
        };
        let spec: Option<NodeGroupClassSpec> =
            serde_json::from_value(class.data["spec"].clone()).map_err(|error| invalid("spec", error.to_string()))?;
        let NodeGroupClassSpec { names, match_labels, replace_outdated } = spec.unwrap_or_default();
        if let Some((at, name)) = names.iter().find_position(|name| regex::Regex::new(name).is_err()) {
            return Err(invalid(&format!("spec.names[{at}]"), format!("{name:?} is not a regular expression")));
        }
        let names = RegexSet::new(names.iter().map(|name| format!("^(?:{name})$")));
        Ok(Self {
            names: names.map_err(|error| invalid("spec.names", error.to_string()))?,
            replaces_outdated: replace_outdated,
            labels: Selector(
                match_labels.iter().map(|(key, value)| Requirement::equals(keys::stable(key), value)).collect(),
            ),
        })
    }
}
