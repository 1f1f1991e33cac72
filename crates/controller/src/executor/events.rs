//! Writes Kubernetes events in the background, so that they never hold up a launch or a binding.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use tonnage_decide::{KubeEvent, Suppliers};
use tonnage_model::Name;

use crate::context::Context;
use crate::error::Error;
use crate::throttle::Throttle;

/// The longest that a normal event gives way to bindings, which wait for the same API server.
const GIVES_WAY_FOR: Duration = Duration::from_secs(1);
const PER_SECOND: f64 = 20.0;
const BURST: u32 = 100;

/// The peer whose event it would be, since dashboards and alerts that were written for the peers filter on that.
fn source(suppliers: &Suppliers, KubeEvent { subject, reason, .. }: &KubeEvent) -> &'static str {
    if subject.kind == "VerticalPodAutoscaler" || reason.ends_with("ByVPA") {
        "vpa-updater"
    } else if suppliers.has_groups()
        && (!suppliers.has_pools() || subject.kind == "ConfigMap" || reason.contains("Scale"))
    {
        "cluster-autoscaler"
    } else {
        "karpenter"
    }
}

fn object(KubeEvent { subject, reason, message, is_warning }: KubeEvent, source: &str) -> Event {
    let (now, prefix) = (Timestamp::now(), subject.key.name.chars().take(200).collect::<String>());
    let given = |text: Name| Some(String::from(text)).filter(|text| !text.is_empty());
    Event {
        metadata: ObjectMeta { name: Some(format!("{prefix}0.{:x}", now.as_nanosecond())), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            api_version: Some(subject.api_version.into()),
            kind: Some(subject.kind.into()),
            name: Some(subject.key.name.into()),
            namespace: given(subject.key.namespace),
            uid: given(subject.uid),
            ..ObjectReference::default()
        },
        type_: Some(if is_warning { "Warning" } else { "Normal" }.into()),
        reason: Some(reason.into()),
        message: Some(message),
        source: Some(EventSource { component: Some(source.into()), host: None }),
        reporting_component: Some(source.into()),
        count: Some(1),
        first_timestamp: Some(Time(now)),
        last_timestamp: Some(Time(now)),
        ..Event::default()
    }
}

pub async fn write(context: Arc<Context>) -> Error {
    let throttle = Throttle::new(PER_SECOND, BURST);
    loop {
        let event = context.events.next().await;
        let _turn = throttle.turn().await;
        if !event.is_warning && context.lock().state().is_binding {
            tokio::time::sleep(GIVES_WAY_FOR).await;
        }
        let source = source(&context.suppliers, &event);
        let event = object(event, source);
        let api = Api::<Event>::namespaced(
            context.client.clone(),
            event.involved_object.namespace.as_deref().unwrap_or("default"),
        );
        if let Err(error) = context.call(api.create(&PostParams::default(), &event)).await {
            tracing::debug!(reason = event.reason, %error, "an event was not recorded");
        }
    }
}
