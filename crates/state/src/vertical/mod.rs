//! A VerticalPodAutoscaler as rules, and what those make of a pod's size.

mod autoscaler;
mod gates;
mod horizontal;
mod ranges;
mod resize;
mod sizing;
mod validation;
mod vitals;

use std::fmt;

pub use autoscaler::{Advice, Autoscaler, Boost, LOW_CONFIDENCE, Mode, Policy, Requirement};
pub use gates::Gates;
pub use horizontal::{Horizontal, Utilization};
use kube_core::ObjectMeta;
pub use ranges::Ranges;
pub use resize::Resized;
pub use sizing::{Ask, ContainerSize, Sizing};
use tonnage_model::Name;
pub use validation::validate;
pub use vitals::{Resizing, Vitals, kills};

pub use crate::resources::{CPU, Heap, MEMORY, Pair, RESOURCES, amount, declared_heap, quantity};

/// A controller, in the namespace of whoever names it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Link {
    pub group: Name,
    pub kind: Name,
    pub name: Name,
}

fn built_in_group(kind: &str) -> Option<&'static str> {
    match kind {
        "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" => Some("apps"),
        "Job" | "CronJob" => Some("batch"),
        "ReplicationController" => Some(""),
        _ => None,
    }
}

impl Link {
    /// People leave out the API version of a built-in kind, or write one that is long gone.
    pub fn new(api_version: &str, kind: &str, name: &str) -> Self {
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        let group = built_in_group(kind).filter(|_| ["", "extensions"].contains(&group)).unwrap_or(group);
        Self { group: group.into(), kind: kind.into(), name: name.into() }
    }

    pub fn to_controller_of(metadata: &ObjectMeta) -> Option<Self> {
        let owner = metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
        Some(Self::new(&owner.api_version, &owner.kind, &owner.name))
    }

    pub fn is_built_in(&self) -> bool {
        built_in_group(&self.kind) == Some(&self.group)
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// Why a custom controller's replicas are not known. The text follows the controller's name.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NoScale {
    #[error("is of no known kind")]
    UnknownKind,
    #[error("does not exist, or has no scale")]
    NotFound,
    #[error("cannot be read: {0}")]
    Refused(String),
}
