//! The fields of Kubernetes objects that Tonnage reads, and no others.
//!
//! Values stay as they were written. They are checked on the way into the model, so that one bad object cannot
//! end the watch that carries it.

mod common;
mod node;
mod pod;
mod policy;
mod scaling;
mod storage;
mod workload;

pub use common::{Amount, Amounts, Expression, LabelSelector, NodeSelector, NodeSelectorTerm, Status, Strings};
pub use common::{annotation, label, name_of, namespace_of, slim_metadata};
pub use node::{Node, NodeCondition, NodeSpec, NodeStatus, Taint};
pub use pod::*;
pub use policy::{LimitRange, Namespace, PodDisruptionBudget, PriorityClass, RuntimeClass};
pub use scaling::*;
pub use storage::{ClaimSpec, CsiNode, PersistentVolume, PersistentVolumeClaim, StorageClass, VolumeAttachment};
pub use workload::{DaemonSet, PodTemplate, PodTemplateObject, Workload, WorkloadSpec};

/// Declares structs in which every field is optional and camel-cased on the wire.
macro_rules! parts {
    ($(pub struct $name:ident { $($(#[$attribute:meta])* $field:ident: $kind:ty),* $(,)? })*) => {$(
        #[derive(Clone, Debug, Default, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $($(#[$attribute])* pub $field: $kind),* }
    )*};
}

/// Declares a slim stand-in for a built-in kind, which can be listed and watched in its place.
macro_rules! kind {
    (pub struct $name:ident as $full:path { $($(#[$attribute:meta])* $field:ident: $kind:ty),* $(,)? }) => {
        #[derive(Clone, Debug, Default, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {
            #[serde(deserialize_with = "super::common::slim_metadata")]
            pub metadata: kube::api::ObjectMeta,
            $($(#[$attribute])* pub $field: $kind),*
        }

        impl k8s_openapi::Resource for $name {
            const API_VERSION: &'static str = <$full>::API_VERSION;
            const GROUP: &'static str = <$full>::GROUP;
            const KIND: &'static str = <$full>::KIND;
            const VERSION: &'static str = <$full>::VERSION;
            const URL_PATH_SEGMENT: &'static str = <$full>::URL_PATH_SEGMENT;
            type Scope = <$full as k8s_openapi::Resource>::Scope;
        }

        impl k8s_openapi::Metadata for $name {
            type Ty = kube::api::ObjectMeta;

            fn metadata(&self) -> &Self::Ty {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut Self::Ty {
                &mut self.metadata
            }
        }
    };
}

use {kind, parts};
