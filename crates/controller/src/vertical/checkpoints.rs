//! Loads, saves and clears away checkpoints.

use std::time::Instant;

use futures::future::join_all;
use itertools::Itertools;
use jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, ListParams, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use rustc_hash::FxHashMap;
use serde_json::json;
use tonnage_api::crd::{VerticalPodAutoscaler, VerticalPodAutoscalerCheckpoint as Checkpoint};
use tonnage_state::Key;
use tonnage_vertical::Recommender;

use super::call;
use super::recommender::WRITES_AT_ONCE;
use super::tenure::Tenure;
use crate::Context;
use crate::cluster::{Error, json_patch, same_object};
use crate::custom::is_name;
use crate::events::Subject;

const PAGE: u32 = 500;
/// With new autoscalers in more namespaces than this, all are listed at once.
const MOST_LISTINGS: usize = 5;

/// Untyped, so that a corrupt one costs only itself.
fn api(context: &Context, namespace: Option<&str>) -> Api<DynamicObject> {
    let (client, kind) = (context.cluster.client.clone(), ApiResource::erase::<Checkpoint>(&()));
    match namespace.or(Some(&context.settings.vertical.vpa_object_namespace)).filter(|name| !name.is_empty()) {
        Some(namespace) => Api::namespaced_with(client, namespace, &kind),
        None => Api::all_with(client, &kind),
    }
}

async fn for_each(
    context: &Context,
    namespace: Option<&str>,
    mut visit: impl FnMut(DynamicObject),
) -> Result<(), Error> {
    let (api, mut params) = (api(context, namespace), ListParams::default().limit(PAGE));
    loop {
        let page = call(context, api.list(&params)).await?;
        page.items.into_iter().for_each(&mut visit);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

/// For the autoscalers that are new to the recommender. After an error they all still are.
pub async fn load(context: &Context, recommender: &mut Recommender) -> Result<(), Error> {
    let new: FxHashMap<_, _> = {
        let state = context.state.lock();
        let own = state
            .inventory
            .autoscalers()
            .iter()
            .filter(|(_, own)| own.recommender() == context.settings.vertical.recommender_name);
        own.filter(|(key, _)| !recommender.knows(key)).map(|(key, own)| (key.clone(), own.clone())).collect()
    };
    let namespaces = new.keys().map(|key| Some(key.namespace.as_str())).unique().collect_vec();
    for namespace in if namespaces.len() > MOST_LISTINGS { vec![None] } else { namespaces } {
        let listed = for_each(context, namespace, |checkpoint| {
            let Some((autoscaler, container)) =
                Recommender::subject_of(&checkpoint).and_then(|(key, own)| Some((new.get(&key)?, own)))
            else {
                return;
            };
            if let Err(error) = recommender.load(autoscaler, container, &checkpoint, Timestamp::now()) {
                tracing::warn!(checkpoint = %Key::of(&checkpoint.metadata), error, "skipping a corrupt checkpoint");
                let message = format!("Checkpoint {} is skipped: {error}", checkpoint.name_any());
                context.events.warning(Subject::autoscaler(autoscaler), "CorruptCheckpoint", message);
            }
        });
        listed.await.inspect_err(|_| new.keys().for_each(|key| recommender.forget(key)))?;
    }
    new.keys().for_each(|key| recommender.note_known(key));
    Ok(())
}

async fn write(context: &Context, checkpoint: Checkpoint) -> Result<(), Error> {
    let api =
        Api::<Checkpoint>::namespaced(context.cluster.client.clone(), &checkpoint.namespace().unwrap_or_default());
    // Two autoscalers and containers can come to one name, and the first keeps it.
    let patch = json_patch(json!([
        {"op": "test", "path": "/spec", "value": checkpoint.spec},
        {"op": "add", "path": "/metadata/annotations", "value": checkpoint.metadata.annotations},
        {"op": "add", "path": "/status", "value": checkpoint.status},
    ]));
    match call(context, api.patch_metadata(&checkpoint.name_any(), &PatchParams::default(), &patch)).await {
        Err(error) if error.code() == Some(404) => {
            call(context, api.create(&PostParams::default(), &checkpoint)).await.map(drop)
        }
        answer => answer.map(drop),
    }
}

/// Writes those that have changed, the stalest first, until the next pass is due. A few are written in any case.
pub async fn save(context: &Context, tenure: &Tenure, recommender: &mut Recommender, until: Instant) {
    let mut failures = Vec::new();
    for saves in recommender.unsaved().chunks(WRITES_AT_ONCE).take_while(|_| tenure.is_held()) {
        let now = Timestamp::now();
        let (saves, writes): (Vec<_>, Vec<_>) =
            saves.iter().filter_map(|save| Some((save, write(context, recommender.checkpoint(save, now)?)))).unzip();
        for (save, result) in saves.into_iter().zip(join_all(writes).await) {
            recommender.note_tried(save, result.is_ok(), now);
            context.metrics.vertical.writes.with_label_values(&["checkpoint"]).inc_by(result.is_ok().into());
            failures.extend(result.err().map(|error| format!("{}-{}: {error}", save.autoscaler, save.container)));
        }
        if Instant::now() >= until {
            break;
        }
    }
    failures.first().inspect(|first| tracing::warn!(count = failures.len(), first, "cannot write checkpoints"));
}

/// Deletes those whose autoscaler is gone, and those of ours whose history has expired.
pub async fn collect(context: &Context, tenure: &Tenure, recommender: &Recommender) -> Result<(), Error> {
    let mut doubtful = Vec::new();
    for_each(context, None, |checkpoint| {
        let Some((autoscaler, container)) = Recommender::subject_of(&checkpoint) else { return };
        let is_dropped = recommender.has_dropped(&autoscaler, &container);
        let is_orphan =
            is_name(&autoscaler.name) && !context.state.lock().inventory.autoscalers().contains_key(&autoscaler);
        if context.settings.vertical.serves(&autoscaler.namespace) && (is_dropped || is_orphan) {
            doubtful.push((checkpoint.name_any(), checkpoint.uid().unwrap_or_default(), autoscaler, is_dropped));
        }
    })
    .await?;
    for (name, uid, autoscaler, is_dropped) in doubtful.into_iter().take_while(|_| tenure.is_held()) {
        // The cache also lacks an autoscaler that cannot be read or listed.
        let autoscalers =
            Api::<VerticalPodAutoscaler>::namespaced(context.cluster.client.clone(), &autoscaler.namespace);
        if is_dropped || call(context, autoscalers.get_metadata_opt(&autoscaler.name)).await?.is_none() {
            let deleted =
                call(context, api(context, Some(&autoscaler.namespace)).delete(&name, &same_object(&uid))).await;
            deleted.err().filter(|error| !error.is_outdated()).map_or(Ok(()), Err)?;
        }
    }
    Ok(())
}
