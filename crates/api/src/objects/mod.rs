//! The fields of Kubernetes objects that Tonnage reads, and no others.
//!
//! Values stay as they were written. They are checked on the way into the model, so that one bad object cannot
//! end the watch that carries it.

mod common;
mod devices;
mod disruption_budget;
mod node;
mod pod;
mod policy;
mod scaling;
mod schema;
mod security;
mod storage;
mod workload;

pub use common::*;
pub use devices::*;
pub use disruption_budget::*;
pub use node::*;
pub use pod::*;
pub use policy::*;
pub use scaling::*;
pub use security::*;
pub use storage::*;
pub use workload::*;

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
            pub metadata: kube_core::ObjectMeta,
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
            type Ty = kube_core::ObjectMeta;

            fn metadata(&self) -> &Self::Ty {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut Self::Ty {
                &mut self.metadata
            }
        }
    };
}

use kind;
use parts;
