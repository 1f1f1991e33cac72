//! Loads, saves and clears away checkpoints.

use std::time::Instant;

use futures::future::join_all;
use itertools::Itertools;
use jiff::Timestamp;
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};
use rustc_hash::FxHashMap;
use serde_json::json;
use tonnage_api::crd::{VerticalPodAutoscaler, VerticalPodAutoscalerCheckpoint as Checkpoint};
use tonnage_decide::{ApiError, Subject, metric};
use tonnage_state::Key;
use tonnage_vertical::Recommender;

use crate::client;
use crate::context::Context;
use crate::leadership::Leadership;

pub const WRITES_AT_ONCE: usize = 8;
const PAGE: u32 = 500;
/// With new autoscalers in more namespaces than this, all are listed at once.
const MOST_LISTINGS: usize = 5;

/// Untyped, so that a corrupt one costs only itself.
fn api(context: &Context, namespace: Option<&str>) -> Api<DynamicObject> {
    let (client, kind) = (context.client.clone(), ApiResource::erase::<Checkpoint>(&()));
    match namespace.or(Some(&context.settings.vertical.vpa_object_namespace)).filter(|name| !name.is_empty()) {
        Some(namespace) => Api::namespaced_with(client, namespace, &kind),
        None => Api::all_with(client, &kind),
    }
}

async fn for_each(
    context: &Context,
    namespace: Option<&str>,
    mut visit: impl FnMut(DynamicObject),
) -> Result<(), ApiError> {
    let (api, mut params) = (api(context, namespace), ListParams::default().limit(PAGE));
    loop {
        let page = context.vertical_call(api.list(&params)).await?;
        for checkpoint in page.items {
            visit(checkpoint);
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

/// For the autoscalers that are new to the recommender. After an error they all still are.
pub async fn load(context: &Context, recommender: &mut Recommender) -> Result<(), ApiError> {
    let new: FxHashMap<_, _> = {
        let locked = context.lock();
        let all = locked.state().cluster.autoscalers().iter();
        let ours = all.filter(|(_, autoscaler)| autoscaler.recommender() == context.settings.vertical.recommender_name);
        ours.filter(|(key, _)| !recommender.knows(key))
            .map(|(key, autoscaler)| (key.clone(), autoscaler.clone()))
            .collect()
    };
    let namespaces = new.keys().map(|key| Some(key.namespace.as_str())).unique().collect_vec();
    for namespace in if namespaces.len() > MOST_LISTINGS { vec![None] } else { namespaces } {
        let listed = for_each(context, namespace, |checkpoint| {
            let Some((autoscaler, container)) =
                Recommender::subject_of(&checkpoint).and_then(|(key, container)| Some((new.get(&key)?, container)))
            else {
                return;
            };
            if let Err(error) = recommender.load(autoscaler, container, &checkpoint, Timestamp::now()) {
                tracing::warn!(checkpoint = %Key::of(&checkpoint.metadata), %error, "skipping a corrupt checkpoint");
                let message = format!("Checkpoint {} is skipped: {error}", checkpoint.name_any());
                context.events.warning(Subject::autoscaler(autoscaler), "CorruptCheckpoint", message);
            }
        });
        if let Err(error) = listed.await {
            for key in new.keys() {
                recommender.forget(key);
            }
            return Err(error);
        }
    }
    for key in new.keys() {
        recommender.note_known(key);
    }
    Ok(())
}

async fn write(context: &Context, checkpoint: Checkpoint) -> Result<(), ApiError> {
    let api = Api::<Checkpoint>::namespaced(context.client.clone(), &checkpoint.namespace().unwrap_or_default());
    // Two autoscalers and containers can come to one name, and the first keeps it.
    let operations = json!([
        {"op": "test", "path": "/spec", "value": checkpoint.spec},
        {"op": "add", "path": "/metadata/annotations", "value": checkpoint.metadata.annotations},
        {"op": "add", "path": "/status", "value": checkpoint.status},
    ]);
    let patch = Patch::<()>::Json(serde_json::from_value(operations).unwrap_or_default());
    match context.vertical_call(api.patch_metadata(&checkpoint.name_any(), &PatchParams::default(), &patch)).await {
        Err(error) if error.code() == Some(404) => {
            context.vertical_call(api.create(&PostParams::default(), &checkpoint)).await.map(drop)
        }
        answer => answer.map(drop),
    }
}

/// Writes those that have changed, the stalest first, until the next pass is due. A few are written in any case.
pub async fn save(context: &Context, leadership: &Leadership, recommender: &mut Recommender, until: Instant) {
    let mut failures = Vec::new();
    for saves in recommender.unsaved().chunks(WRITES_AT_ONCE).take_while(|_| leadership.holds()) {
        let now = Timestamp::now();
        let (saves, writes): (Vec<_>, Vec<_>) =
            saves.iter().filter_map(|save| Some((save, write(context, recommender.checkpoint(save, now)?)))).unzip();
        for (save, result) in saves.into_iter().zip(join_all(writes).await) {
            recommender.note_tried(save, result.is_ok(), now);
            context.measurements.measure(&metric::VPA_WRITES, &["checkpoint"], result.is_ok().into());
            failures.extend(result.err().map(|error| format!("{}-{}: {error}", save.autoscaler, save.container)));
        }
        if Instant::now() >= until {
            break;
        }
    }
    if let Some(first) = failures.first() {
        tracing::warn!(count = failures.len(), first, "cannot write checkpoints");
    }
}

/// Deletes those whose autoscaler is gone, and those of ours whose history has expired.
pub async fn collect(context: &Context, leadership: &Leadership, recommender: &Recommender) -> Result<(), ApiError> {
    let mut doubtful = Vec::new();
    for_each(context, None, |checkpoint| {
        let Some((autoscaler, container)) = Recommender::subject_of(&checkpoint) else { return };
        let is_dropped = recommender.has_dropped(&autoscaler, &container);
        let is_orphan = client::is_name(&autoscaler.name)
            && !context.lock().state().cluster.autoscalers().contains_key(&autoscaler);
        if context.settings.vertical.serves(&autoscaler.namespace) && (is_dropped || is_orphan) {
            doubtful.push((checkpoint.name_any(), checkpoint.uid().unwrap_or_default(), autoscaler, is_dropped));
        }
    })
    .await?;
    for (name, uid, autoscaler, is_dropped) in doubtful.into_iter().take_while(|_| leadership.holds()) {
        // The cache also lacks an autoscaler that cannot be read or listed.
        let autoscalers = Api::<VerticalPodAutoscaler>::namespaced(context.client.clone(), &autoscaler.namespace);
        if is_dropped || context.vertical_call(autoscalers.get_metadata_opt(&autoscaler.name)).await?.is_none() {
            let preconditions = Some(Preconditions { uid: Some(uid), resource_version: None });
            let only_it = DeleteParams { preconditions, ..DeleteParams::default() };
            match context.vertical_call(api(context, Some(&autoscaler.namespace)).delete(&name, &only_it)).await {
                Err(error) if !error.is_outdated() => return Err(error),
                _ => {}
            }
        }
    }
    Ok(())
}
