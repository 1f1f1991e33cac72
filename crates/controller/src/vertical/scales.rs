//! Looks up the controllers of custom kinds. Any kind with a scale may be one, so they cannot be watched.

use std::sync::Arc;
use std::time::Duration;

use kube::Api;
use kube::api::DynamicObject;
use tonnage_state::vertical::Link;

use crate::Context;
use crate::cluster::{Error, bounded};
use crate::custom::{is_name, resource_of};

const RESYNC: Duration = Duration::from_secs(30);

/// The outer error is one that says nothing about the controller.
async fn replicas(context: &Context, namespace: &str, link: &Link) -> Result<Result<i64, String>, Error> {
    let resource = resource_of(&context.cluster.client, &link.group, &link.kind).await?;
    let Some(resource) = resource.filter(|_| is_name(&link.name)) else { return Ok(Err("is of no known kind".into())) };
    let api = Api::<DynamicObject>::namespaced_with(context.cluster.client.clone(), namespace, &resource);
    context.vertical_pace.turn().await;
    match bounded(api.get_scale(&link.name)).await {
        Ok(scale) => Ok(Ok(scale.spec.and_then(|spec| spec.replicas).unwrap_or(0).into())),
        Err(error) if error.code() == Some(404) => Ok(Err("does not exist, or has no scale".into())),
        Err(error) if error.is_refusal() => Ok(Err(format!("cannot be read: {error}"))),
        Err(error) => Err(error),
    }
}

pub async fn refresh(context: &Context) {
    let (wanted, mut found) = (context.state.lock().inventory.custom_controllers(), Vec::new());
    for (namespace, link) in wanted {
        match replicas(context, &namespace, &link).await {
            Ok(scale) => found.push(((namespace, link), scale)),
            Err(error) => tracing::warn!(%namespace, controller = %link, %error, "cannot read a controller's scale"),
        }
    }
    context.state.lock().inventory.note_scales(found);
}

pub async fn run(context: Arc<Context>) -> String {
    loop {
        let _ = tokio::time::timeout(RESYNC, context.wake_scales.notified()).await;
        refresh(&context).await;
        tokio::time::sleep(RESYNC / 30).await;
    }
}
