//! Finds the pod template that a CapacityBuffer refers to.

use serde::Deserialize;
use tonnage_api::crd::CapacityBuffer;
use tonnage_state::{Blueprint, Key};

use crate::api::{ApiError, ApiResult, Kind, Request, Verb};

pub struct BufferSource {
    pub blueprint: Blueprint,
    pub generation: Option<i64>,
}

/// Why a buffer cannot be sized. It is a condition's reason and message.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct InvalidBuffer {
    pub reason: &'static str,
    pub message: String,
}

struct Reference<'b> {
    group: &'b str,
    kind: &'b str,
    name: &'b str,
    is_template: bool,
}

impl<'b> Reference<'b> {
    fn of(buffer: &'b CapacityBuffer) -> Result<Self, InvalidBuffer> {
        match (&buffer.spec.pod_template_ref, &buffer.spec.scalable_ref) {
            (Some(template), _) => Ok(Self { group: "", kind: "PodTemplate", name: &template.name, is_template: true }),
            (None, Some(scalable)) => {
                let group = match (scalable.api_group.as_deref().unwrap_or_default(), scalable.kind.as_str()) {
                    ("", "Deployment" | "ReplicaSet" | "StatefulSet") => "apps",
                    ("", "Job") => "batch",
                    (group, _) => group,
                };
                Ok(Self { group, kind: &scalable.kind, name: &scalable.name, is_template: false })
            }
            (None, None) => Err(InvalidBuffer {
                reason: "ResolutionFailed",
                message: "spec: it needs podTemplateRef or scalableRef".into(),
            }),
        }
    }

    fn invalid(&self, cause: &str) -> InvalidBuffer {
        let (reason, field) = match self.is_template {
            true => ("PodTemplateNotFound", "spec.podTemplateRef"),
            false => ("ScalableRefNotFound", "spec.scalableRef"),
        };
        InvalidBuffer { reason, message: format!("{field}: {} {} {cause}", self.kind, self.name) }
    }
}

/// The read whose answer [`buffer_source`] takes.
pub fn buffer_source_request(buffer: &CapacityBuffer) -> Result<Request, InvalidBuffer> {
    let reference = Reference::of(buffer)?;
    if reference.group.is_empty() && !reference.is_template && reference.kind != "ReplicationController" {
        return Err(reference.invalid("does not exist"));
    }
    let key = Key { name: reference.name.into(), ..Key::namespaced(&buffer.metadata) };
    Ok(Request::new(Kind::Other { group: reference.group.into(), kind: reference.kind.into() }, key, Verb::Get))
}

/// The outer error is one that says nothing about the buffer.
pub fn buffer_source(
    buffer: &CapacityBuffer,
    answer: ApiResult,
) -> Result<Result<BufferSource, InvalidBuffer>, ApiError> {
    let reference = match Reference::of(buffer) {
        Ok(reference) => reference,
        Err(invalid) => return Ok(Err(invalid)),
    };
    let object = match answer {
        Err(error) if error.code() == Some(404) => return Ok(Err(reference.invalid("does not exist"))),
        Err(error) if error.is_refusal() => return Ok(Err(reference.invalid(&format!("cannot be read: {error}")))),
        answer => answer?,
    };
    let spec = &object["spec"];
    let template = [&object["template"], &spec["template"]].into_iter().find(|template| template.is_object());
    let Some(Ok(template)) = template.map(Deserialize::deserialize) else {
        return Ok(Err(reference.invalid("has no pod template")));
    };
    let replicas = spec["replicas"].as_i64().or(spec["parallelism"].as_i64()).unwrap_or(0);
    Ok(Ok(BufferSource {
        blueprint: Blueprint { template, replicas },
        generation: object["metadata"]["generation"].as_i64(),
    }))
}
