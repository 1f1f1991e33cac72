//! What admission has made of a running pod.

use std::sync::Arc;

use tonnage_api::marks;
use tonnage_api::objects::{Pod, annotation, label};
use tonnage_model::Name;

use super::pod_security::Violations;
use crate::resources::PodResources;
use crate::vertical::Link;

/// A pod as admission left it, and what has changed its size.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Admitted {
    pub resources: Arc<PodResources>,
    pub(super) controller_group: Name,
    pub(super) violations: Violations,
    /// The API server's note of the amounts that a LimitRange gave it.
    pub(super) defaulted: Name,
    /// Whether it has been resized in place. `None` if it has no generation, or another edit explains that.
    pub(super) is_resized: Option<bool>,
    /// By a VerticalPodAutoscaler, which may be another program's.
    pub(super) is_autoscaled: bool,
}

impl Admitted {
    pub fn of(Pod { metadata, spec, .. }: &Pod) -> Self {
        let owners = metadata.owner_references.as_deref().unwrap_or_default();
        let owner = owners.iter().find(|owner| owner.controller == Some(true)).or(owners.first());
        // Kueue lifts a scheduling gate, and OpenKruise changes an image in place.
        let has_other_edit = !spec.ephemeral_containers.is_empty()
            || label(metadata, "kueue.x-k8s.io/managed").is_some()
            || annotation(metadata, "apps.kruise.io/inplace-update-state").is_some();
        Self {
            resources: Arc::new(PodResources::of(spec)),
            controller_group: owner
                .map(|owner| Link::new(&owner.api_version, &owner.kind, "").group)
                .unwrap_or_default(),
            violations: Violations::of(spec),
            defaulted: annotation(metadata, "kubernetes.io/limit-ranger").unwrap_or_default().into(),
            is_resized: metadata
                .generation
                .map(|generation| generation > 1)
                .filter(|is_edited| !(*is_edited && has_other_edit)),
            is_autoscaled: [marks::VPA_UPDATES, marks::VPA_RESIZED]
                .iter()
                .any(|key| annotation(metadata, key).is_some()),
        }
    }
}
