//! Finds what each CapacityBuffer refers to, makes it demand, and reports how much of it has room.

use std::sync::Arc;
use std::time::Duration;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tonnage_api::crd::{CapacityBuffer, CapacityBufferStatus, ScalableRef};
use tonnage_state::{Blueprint, Key};

use crate::Context;
use crate::cluster::{Error, bounded};
use crate::custom::{is_name, resource_of};
use crate::events::Subject;

/// What a buffer refers to may be of any kind, so it is read this often instead of watched.
const RESYNC: Duration = Duration::from_secs(10);
/// After a start, one buffer whose source does not answer holds up disruption for this long.
const PATIENCE: Duration = Duration::from_secs(60);
const READY: &str = "ReadyForProvisioning";
const PROVISIONING: &str = "Provisioning";

/// Until the buffers have their room, a node that should hold it looks empty.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    Unsized,
    Sized,
    Planning,
    Seated,
}

pub struct Source {
    pub blueprint: Blueprint,
    generation: Option<i64>,
}

/// A condition's reason and message.
type Refusal = (&'static str, String);

async fn resource(client: &Client, reference: &ScalableRef) -> Result<Option<ApiResource>, Error> {
    let kind = reference.kind.as_str();
    let group = match (reference.api_group.as_deref().unwrap_or_default(), kind) {
        ("" | "apps", "Deployment" | "ReplicaSet" | "StatefulSet") => "apps",
        ("" | "batch", "Job") => "batch",
        ("", _) => "",
        (group, _) => return resource_of(client, group, kind).await,
    };
    let is_built_in = !group.is_empty() || kind == "ReplicationController";
    Ok(is_built_in.then(|| ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind))))
}

/// The outer error is one that says nothing about the buffer.
pub async fn find(client: &Client, buffer: &CapacityBuffer) -> Result<Result<Source, Refusal>, Error> {
    let (reason, field, kind, name, resource) = match (&buffer.spec.pod_template_ref, &buffer.spec.scalable_ref) {
        (Some(found), _) => {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "PodTemplate"));
            ("PodTemplateNotFound", "spec.podTemplateRef", "PodTemplate", &found.name, Some(resource))
        }
        (None, Some(found)) => (
            "ScalableRefNotFound",
            "spec.scalableRef",
            found.kind.as_str(),
            &found.name,
            resource(client, found).await?,
        ),
        (None, None) => return Ok(Err(("ResolutionFailed", "spec: it needs podTemplateRef or scalableRef".into()))),
    };
    let refuse = |cause: &str| Ok(Err((reason, format!("{field}: {kind} {name} {cause}"))));
    let Some(resource) = resource.filter(|_| is_name(name)) else { return refuse("does not exist") };
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), &buffer.namespace().unwrap_or_default(), &resource);
    let object = match bounded(api.get(name)).await {
        Err(error) if error.code() == Some(404) => return refuse("does not exist"),
        Err(error) if error.is_refusal() => return refuse(&format!("cannot be read: {error}")),
        result => result?,
    };
    let (data, spec) = (&object.data, &object.data["spec"]);
    let template = [&data["template"], &spec["template"]].into_iter().find(|template| template.is_object());
    let Some(Ok(template)) = template.cloned().map(serde_json::from_value) else {
        return refuse("has no pod template");
    };
    let replicas = spec["replicas"].as_i64().or(spec["parallelism"].as_i64()).unwrap_or(0);
    Ok(Ok(Source { blueprint: Blueprint { template, replicas }, generation: object.metadata.generation }))
}

/// Sizes the buffer, and returns its status as it should be. One that has turned invalid keeps the room that it has.
fn size(
    context: &Context,
    key: &Key,
    buffer: &CapacityBuffer,
    source: Result<Source, Refusal>,
) -> CapacityBufferStatus {
    let state = &mut *context.state.lock();
    let mut status = buffer.status.clone().unwrap_or_default();
    // It may have been deleted while its source was read.
    if !state.inventory.buffer_objects().get(key).is_some_and(CapacityBuffer::is_active) {
        return status;
    }
    let sized = source.and_then(|source| {
        let count = state.inventory.size_buffer(buffer, &source.blueprint);
        Ok((count.map_err(|error| ("ResolutionFailed", error.to_string()))?, source.generation))
    });
    match sized {
        Ok((count, generation)) => {
            let [started, starting] = state.inventory.room_of(key);
            if started + starting < count && status.replicas != Some(count as i32) {
                context.batch.trigger();
            }
            let (holds, reason) = match count {
                0 => (false, "BufferEmpty"),
                _ if started == count => (true, "FitsExistingCapacity"),
                _ => (false, "RequiresNewCapacity"),
            };
            let message =
                format!("of {count} pods, {started} have room, and {starting} more on nodes that are starting");
            status.conditions.set(READY, Some(true), "Resolved", "", jiff::Timestamp::now());
            status.conditions.set(PROVISIONING, Some(holds), reason, &message, jiff::Timestamp::now());
            status.pod_template_ref = buffer.spec.pod_template_ref.clone();
            status.pod_template_generation = generation.filter(|_| status.pod_template_ref.is_some());
            status.replicas = Some(count as i32);
        }
        Err((reason, message)) => {
            status.conditions.set(READY, Some(false), reason, &message, jiff::Timestamp::now());
            status.conditions.set(PROVISIONING, Some(false), "NotReadyForProvisioning", "", jiff::Timestamp::now());
            context.events.warning(Subject::buffer(&buffer.metadata), READY, message);
        }
    }
    status.provisioning_strategy = buffer.spec.provisioning_strategy.clone();
    status.conditions.0.iter_mut().for_each(|condition| condition.observed_generation = buffer.metadata.generation);
    status
}

async fn tend(context: &Context, key: &Key, buffer: &CapacityBuffer) -> Result<(), Error> {
    let status = size(context, key, buffer, find(&context.cluster.client, buffer).await?);
    if buffer.status.as_ref() != Some(&status) {
        let api = Api::<CapacityBuffer>::namespaced(context.cluster.client.clone(), &key.namespace);
        let patch = Patch::Merge(json!({"metadata": {"resourceVersion": buffer.resource_version()}, "status": status}));
        let answer = context.cluster.call(api.patch_status(&key.name, &PatchParams::default(), &patch)).await;
        if let Some(error) = answer.err().filter(|error| !error.is_outdated()) {
            tracing::warn!(capacitybuffer = %key, %error, "cannot write a CapacityBuffer's status");
        }
    }
    Ok(())
}

pub async fn run(context: Arc<Context>) -> String {
    let started = std::time::Instant::now();
    loop {
        let (buffers, mut is_whole) = (context.state.lock().inventory.buffer_objects().clone(), true);
        for (key, buffer) in buffers.iter().filter(|(_, buffer)| buffer.is_active()) {
            if let Err(error) = tend(&context, key, buffer).await {
                tracing::warn!(capacitybuffer = %key, %error, "cannot read what a CapacityBuffer refers to");
                is_whole = false;
            }
        }
        {
            let progress = &mut context.state.lock().buffers;
            if (is_whole || started.elapsed() > PATIENCE) && *progress == Progress::Unsized {
                *progress = if buffers.is_empty() { Progress::Seated } else { Progress::Sized };
                context.batch.trigger();
            }
        }
        let _ = tokio::time::timeout(RESYNC, context.wake_buffers.notified()).await;
    }
}
