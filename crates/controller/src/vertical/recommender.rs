//! The recommender's loop: read usage, make a pass, and write what has changed.

use std::sync::Arc;
use std::time::Instant;

use futures::{StreamExt, stream};
use itertools::Itertools;
use jiff::Timestamp;
use kube::Api;
use kube::api::{ListParams, Patch, PatchParams};
use serde_json::json;
use tonnage_api::crd::VerticalPodAutoscaler;
use tonnage_api::crd::vertical::VerticalStatus;
use tonnage_model::{Demand, Shape};
use tonnage_state::Stored;
use tonnage_state::vertical::{Autoscaler, Pair, RESOURCES};
use tonnage_vertical::{NewStatus, Recommender, Usage};

use super::checkpoints;
use super::tenure::Tenure;
use crate::cluster::bounded;
use crate::events::Subject;
use crate::{Context, provision, requests};

pub const WRITES_AT_ONCE: usize = 8;

pub async fn run(context: Arc<Context>) -> String {
    let lease = context.settings.vertical.recommender_lease();
    loop {
        let tenure = Tenure::unheld();
        tokio::select! {
            () = tenure.keep(&context, &lease) => {}
            reason = recommend(&context, &tenure) => return reason,
        }
    }
}

async fn recommend(context: &Arc<Context>, tenure: &Tenure) -> String {
    let rules = &context.settings.vertical;
    let (mut recommender, mut collected, mut fault) = (Recommender::new(rules.tuning.clone()), Instant::now(), None);
    loop {
        tenure.won().await;
        let next = Instant::now() + rules.recommender_interval;
        let usage = read_usage(context).await;
        if std::mem::replace(&mut fault, usage.as_ref().err().cloned()) != fault && fault.is_some() {
            tracing::warn!(error = fault, "cannot read metrics.k8s.io, so no recommendation is lowered");
        }
        if let Err(error) = checkpoints::load(context, &mut recommender).await {
            tracing::warn!(%error, "cannot list checkpoints, so autoscalers whose history is not known must wait");
        }
        let (shared, usage) = (context.clone(), usage.unwrap_or_default());
        let passed = tokio::task::spawn_blocking(move || (pass(&shared, &mut recommender, &usage), recommender)).await;
        let changes;
        (changes, recommender) = match passed {
            Ok(passed) => passed,
            Err(error) => return format!("the recommender failed: {error}"),
        };
        let writes = changes
            .into_iter()
            .map(|(autoscaler, status)| write_status(context, tenure, autoscaler, status))
            .collect_vec();
        stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).collect::<()>().await;
        checkpoints::save(context, tenure, &mut recommender, next).await;
        if collected.elapsed() >= rules.checkpoints_gc_interval {
            collected = Instant::now();
            if let Err(error) = checkpoints::collect(context, tenure, &recommender).await {
                tracing::warn!(%error, "cannot delete the checkpoints that belong to nothing");
            }
        }
        tokio::time::sleep_until(next.into()).await;
    }
}

async fn read_usage(context: &Context) -> Result<Usage, String> {
    if context.state.lock().inventory.autoscalers().is_empty() {
        return Ok(Usage::default());
    }
    let only = Some(&context.settings.vertical.vpa_object_namespace).filter(|only| crate::custom::is_name(only));
    let path = format!(
        "/apis/metrics.k8s.io/v1beta1{}/pods",
        only.map(|only| format!("/namespaces/{only}")).unwrap_or_default()
    );
    let request = kube::core::Request::new(path).list(&ListParams::default()).map_err(|error| error.to_string())?;
    let text = bounded(context.cluster.client.request_text(request)).await.map_err(|error| error.to_string())?;
    tokio::task::spawn_blocking(move || Usage::parse(&text, Timestamp::now()))
        .await
        .map_err(|error| error.to_string())?
}

fn pass(context: &Context, recommender: &mut Recommender, usage: &Usage) -> Vec<(Arc<Autoscaler>, NewStatus)> {
    let (timer, metrics) = (Instant::now(), &context.metrics.vertical);
    let autoscaled_pods = {
        let state = &mut *context.state.lock();
        if !requests::knows_all_machines(context, state) {
            return Vec::new();
        }
        state.inventory.autoscaled_pods(|autoscaler| {
            autoscaler.recommender() == context.settings.vertical.recommender_name && recommender.knows(&autoscaler.key)
        })
    };
    for (autoscaled, conflict) in
        autoscaled_pods.iter().filter_map(|autoscaled| Some((autoscaled, autoscaled.conflict.clone()?)))
    {
        context.events.warning(Subject::autoscaler(&autoscaled.autoscaler), "HorizontalConflict", conflict);
    }
    let changes = recommender.pass(&autoscaled_pods, usage, Timestamp::now(), |shapes| largest_rooms(context, shapes));
    metrics.dropped_samples.with_label_values(&[""; 0]).inc_by(usage.dropped as u64);
    metrics.passes.with_label_values(&["recommender"]).observe(timer.elapsed().as_secs_f64());
    changes
}

fn largest_rooms(context: &Context, shapes: Vec<Arc<Shape>>) -> Option<Vec<Vec<Pair>>> {
    if context.settings.vertical.trusts_nodes_to_come || shapes.is_empty() {
        return (!context.settings.vertical.trusts_nodes_to_come).then(Vec::new);
    }
    let (mut view, ..) = provision::market(context, &mut context.state.lock(), true);
    let smallest = |shape: Arc<Shape>| {
        let mut shape = Arc::unwrap_or_clone(shape);
        RESOURCES.into_iter().for_each(|resource| shape.requests.add(resource, 1 - shape.requests.get(resource)));
        Demand { workload: Default::default(), shape: Arc::new(shape), count: 1 }
    };
    view.snapshot.demands = shapes.into_iter().map(smallest).collect();
    Some(tonnage_solver::largest_rooms(&view.snapshot))
}

async fn write_status(context: &Context, tenure: &Tenure, autoscaler: Arc<Autoscaler>, status: NewStatus) {
    let status = VerticalStatus::from(status);
    let (key, metadata) = (&autoscaler.key, &autoscaler.object.metadata);
    let api = Api::<VerticalPodAutoscaler>::namespaced(context.cluster.client.clone(), &key.namespace);
    let patch = Patch::Merge(json!({"metadata": {"resourceVersion": metadata.resource_version}, "status": status}));
    if !tenure.is_held() {
        return;
    }
    match super::call(context, api.patch_status(&key.name, &PatchParams::default(), &patch)).await {
        Ok(written) => {
            let inventory = &mut context.state.lock().inventory;
            if inventory.autoscalers().get(key).is_some_and(|known| known.object.metadata.uid == metadata.uid) {
                let _ = written.store(inventory);
            }
            context.metrics.vertical.writes.with_label_values(&["status"]).inc();
        }
        Err(error) if error.is_outdated() => {}
        Err(error) => tracing::warn!(verticalpodautoscaler = %key, %error, "cannot write a recommendation"),
    }
}
