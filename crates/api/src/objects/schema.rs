//! The schemas by which misspelt fields are found.

use std::borrow::Cow;

use k8s_openapi::api::core::v1;
use schemars::{JsonSchema, SchemaGenerator};

use super::{
    Affinity, ClaimTemplate, Container, PodTemplate, PodVolume, ResourceRequirements, SpreadConstraint, Toleration,
    Workload, WorkloadSpec,
};

/// A slim type may be written with every field of the type that it stands in for.
macro_rules! described_as {
    ($($slim:ty => $full:ty),* $(,)?) => {$(
        impl JsonSchema for $slim {
            fn schema_name() -> Cow<'static, str> {
                <$full>::schema_name()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> schemars::Schema {
                <$full>::json_schema(generator)
            }
        }
    )*};
}

described_as! {
    Affinity => v1::Affinity,
    ClaimTemplate => v1::PersistentVolumeClaim,
    Container => v1::Container,
    PodTemplate => v1::PodTemplateSpec,
    PodVolume => v1::Volume,
    ResourceRequirements => v1::ResourceRequirements,
    SpreadConstraint => v1::TopologySpreadConstraint,
    Toleration => v1::Toleration,
    Workload => k8s_openapi::api::batch::v1::JobTemplateSpec,
    WorkloadSpec => k8s_openapi::api::batch::v1::JobSpec,
}
