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

pub use autoscaler::{
    ADAPTIVE, Advice, Autoscaler, BOOST_ROOM, Boost, LOW_CONFIDENCE, Mode, Policy, RESIZE_REFUSED, Requirement,
};
pub use gates::Gates;
pub use horizontal::{Horizontal, Restated, Utilization};
use kube_core::ObjectMeta;
pub use ranges::Ranges;
pub use resize::Resized;
pub use sizing::{Ask, ContainerSize, Sizing};
use tonnage_api::marks::RIGHTSIZE;
use tonnage_api::objects::{annotation, label};
use tonnage_model::Name;
pub use validation::validate;
pub use vitals::{Resizing, Vitals, kills};

pub use crate::resources::{CPU, Heap, MEMORY, Pair, RESOURCES, amount, declared_heap, quantity};

/// What a label or annotation `tonnage.dev/rightsize` says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Switch {
    On,
    Off,
    /// It counts as off.
    Unreadable,
}

impl Switch {
    pub fn read(text: &str) -> Self {
        match text.trim().to_lowercase().as_str() {
            "true" | "on" | "yes" | "enabled" => Self::On,
            "false" | "off" | "no" | "disabled" => Self::Off,
            _ => Self::Unreadable,
        }
    }

    pub fn of(metadata: &ObjectMeta) -> Option<Self> {
        label(metadata, RIGHTSIZE).or(annotation(metadata, RIGHTSIZE)).map(Self::read)
    }
}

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

    /// Whether its pods run now and then.
    pub fn is_job(&self) -> bool {
        ["Job", "CronJob"].contains(&self.kind.as_str())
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
