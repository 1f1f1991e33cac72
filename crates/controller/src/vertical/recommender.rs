//! The recommender's loop: read usage, make a pass, and write what has changed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use itertools::Itertools;
use jiff::Timestamp;
use kube::Api;
use kube::api::{ListParams, Patch, PatchParams};
use serde_json::json;
use tonnage_api::crd::VerticalPodAutoscaler;
use tonnage_api::crd::vertical::VerticalStatus;
use tonnage_decide::{ApiError, Subject, metric};
use tonnage_model::Shape;
use tonnage_state::vertical::{Autoscaler, Pair};
use tonnage_vertical::{NewStatus, Recommender, Usage};

use super::checkpoints::WRITES_AT_ONCE;
use super::past::Readings;
use super::{checkpoints, part_lease, switch};
use crate::client;
use crate::context::Context;
use crate::error::Error;
use crate::leadership::Leadership;

const LEASE_POLL: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
enum UsageError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("it is not a list of metrics: {0}")]
    Unreadable(#[source] serde_json::Error),
}

pub async fn run(context: Arc<Context>) -> Error {
    let lease = context.settings.vertical.recommender_lease();
    loop {
        let leadership = Leadership::lapsed();
        tokio::select! {
            () = part_lease::keep(&context, &lease, &leadership, |_| {}) => {}
            error = recommend(&context, &leadership) => return error,
        }
    }
}

async fn recommend(context: &Arc<Context>, leadership: &Leadership) -> Error {
    let rules = &context.settings.vertical;
    let (mut recommender, mut collected, mut last_error) =
        (Recommender::new(rules.tuning.clone()), Instant::now(), None);
    let mut readings = Readings::default();
    loop {
        while !leadership.holds() {
            tokio::time::sleep(LEASE_POLL).await;
        }
        let next = Instant::now() + rules.recommender_interval;
        switch::apply(context, leadership).await;
        let usage = read_usage(context).await;
        let error = usage.as_ref().err().map(UsageError::to_string);
        if error.is_some() && error != last_error {
            tracing::warn!(error, "cannot read metrics.k8s.io, so no recommendation is lowered");
        }
        last_error = error;
        if let Err(error) = checkpoints::load(context, &mut recommender).await {
            tracing::warn!(%error, "cannot list checkpoints, so autoscalers whose history is not known must wait");
        }
        if rules.reads_prometheus() {
            readings.advance(context, &mut recommender);
        }
        let (shared, usage) = (context.clone(), usage.unwrap_or_default());
        let changes;
        match tokio::task::spawn_blocking(move || (pass(&shared, &mut recommender, &usage), recommender)).await {
            Ok(passed) => (changes, recommender) = passed,
            Err(error) => return error.into(),
        }
        let writes = changes
            .into_iter()
            .filter(|(autoscaler, _)| !readings.is_awaited(&autoscaler.key))
            .map(|(autoscaler, status)| write_status(context, leadership, autoscaler, status))
            .collect_vec();
        stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).collect::<()>().await;
        checkpoints::save(context, leadership, &mut recommender, next).await;
        if collected.elapsed() >= rules.checkpoints_gc_interval {
            collected = Instant::now();
            if let Err(error) = checkpoints::collect(context, leadership, &recommender).await {
                tracing::warn!(%error, "cannot delete the checkpoints that belong to nothing");
            }
        }
        tokio::time::sleep_until(next.into()).await;
    }
}

async fn read_usage(context: &Context) -> Result<Usage, UsageError> {
    if context.lock().state().cluster.autoscalers().is_empty() {
        return Ok(Usage::default());
    }
    let only = Some(&context.settings.vertical.vpa_object_namespace).filter(|only| client::is_name(only));
    let path = format!(
        "/apis/metrics.k8s.io/v1beta1{}/pods",
        only.map(|only| format!("/namespaces/{only}")).unwrap_or_default()
    );
    let read = async {
        let request = kube::core::Request::new(path).list(&ListParams::default()).map_err(kube::Error::BuildRequest)?;
        context.client.request_text(request).await
    };
    let text = client::bounded(read).await?;
    tokio::task::block_in_place(|| Usage::parse(&text, Timestamp::now())).map_err(UsageError::Unreadable)
}

fn pass(context: &Context, recommender: &mut Recommender, usage: &Usage) -> Vec<(Arc<Autoscaler>, NewStatus)> {
    let started = Instant::now();
    let is_ours = |autoscaler: &Autoscaler| {
        autoscaler.recommender() == context.settings.vertical.recommender_name && recommender.knows(&autoscaler.key)
    };
    let all = {
        let mut locked = context.lock();
        if !locked.knows_all_machines() {
            return Vec::new();
        }
        locked.state_mut().cluster.autoscaled_pods(is_ours)
    };
    for autoscaled in &all {
        if let Some(conflict) = &autoscaled.conflict {
            context.events.warning(Subject::autoscaler(&autoscaled.autoscaler), "HorizontalConflict", conflict.clone());
        }
    }
    let changes = recommender.pass(&all, usage, Timestamp::now(), |shapes| largest_rooms(context, shapes));
    context.measurements.measure(&metric::VPA_DROPPED_SAMPLES, &[], usage.dropped as f64);
    context.measurements.measure(&metric::VPA_PASS, &["recommender"], started.elapsed().as_secs_f64());
    changes
}

/// For each shape, the largest sizes that some node could hold. `None` if another program adds nodes.
fn largest_rooms(context: &Context, shapes: Vec<Arc<Shape>>) -> Option<Vec<Vec<Pair>>> {
    if context.settings.vertical.trusts_nodes_to_come {
        return None;
    }
    if shapes.is_empty() {
        return Some(Vec::new());
    }
    let market = context.lock().market().snapshot;
    Some(tonnage_decide::largest_rooms(market, shapes))
}

async fn write_status(context: &Context, leadership: &Leadership, autoscaler: Arc<Autoscaler>, status: NewStatus) {
    let (key, metadata, status) = (&autoscaler.key, &autoscaler.object.metadata, VerticalStatus::from(status));
    let api = Api::<VerticalPodAutoscaler>::namespaced(context.client.clone(), &key.namespace);
    let patch = Patch::Merge(json!({"metadata": {"resourceVersion": metadata.resource_version}, "status": status}));
    if !leadership.holds() {
        return;
    }
    match context.vertical_call(api.patch_status(&key.name, &PatchParams::default(), &patch)).await {
        Ok(written) => {
            let mut locked = context.lock();
            if locked
                .state()
                .cluster
                .autoscalers()
                .get(key)
                .is_some_and(|known| known.object.metadata.uid == metadata.uid)
                && let Err(error) = locked.observe(key, Some(&written))
            {
                tracing::error!(verticalpodautoscaler = %key, %error, "ignoring an object that cannot be read");
            }
            context.measurements.measure(&metric::VPA_WRITES, &["status"], 1.0);
        }
        Err(error) if error.is_outdated() => {}
        Err(error) => tracing::warn!(verticalpodautoscaler = %key, %error, "cannot write a recommendation"),
    }
}
