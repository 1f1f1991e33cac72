//! The volumes of a pod that matter to its scheduling.

use std::sync::Arc;

use tonnage_api::field::FieldError;
use tonnage_api::objects::{ClaimSpec, PodSpec};
use tonnage_model::Name;

use super::volume_objects::{Request, in_tree_driver};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mount {
    Claim(Name),
    /// A claim that is made for each pod. It is used as it is if it already exists under `name`.
    Template {
        name: Option<Name>,
        /// The error is what is wrong with the template.
        request: Arc<Result<Request, FieldError>>,
    },
    Inline {
        driver: &'static str,
    },
}

impl Mount {
    pub fn of_template(name: Option<Name>, spec: &ClaimSpec) -> Self {
        Self::Template { name, request: Arc::new(Request::of(spec)) }
    }

    pub(super) fn claim_name(&self) -> Option<&Name> {
        match self {
            Self::Claim(name) => Some(name),
            Self::Template { name, .. } => name.as_ref(),
            Self::Inline { .. } => None,
        }
    }
}

/// `pod` is `None` for a pod that does not exist yet.
pub fn mounts(pod: Option<&Name>, spec: &PodSpec) -> Vec<Mount> {
    let mounts = spec.volumes.iter().filter_map(|volume| {
        if let Some(reference) = &volume.persistent_volume_claim {
            return Some(Mount::Claim(reference.claim_name.clone()));
        }
        if let Some(ephemeral) = &volume.ephemeral {
            let name = pod.map(|pod| format!("{pod}-{}", volume.name).into());
            return Some(Mount::of_template(name, &ephemeral.volume_claim_template.spec));
        }
        let disks = [&volume.aws_elastic_block_store, &volume.azure_disk, &volume.gce_persistent_disk];
        Some(Mount::Inline { driver: in_tree_driver(disks.map(Option::is_some))? })
    });
    mounts.collect()
}
