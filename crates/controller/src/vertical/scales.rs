//! Looks up the controllers of custom kinds. Any kind with a scale may be one, so they cannot be watched.

use std::sync::Arc;
use std::time::Duration;

use kube::Api;
use kube::api::DynamicObject;
use tonnage_decide::ApiError;
use tonnage_state::vertical::{Link, NoScale};

use crate::client;
use crate::context::Context;
use crate::error::Error;

const RESYNC: Duration = Duration::from_secs(30);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// The outer error, such as a timeout, says nothing about the controller.
async fn replicas(context: &Context, namespace: &str, link: &Link) -> Result<Result<i64, NoScale>, ApiError> {
    let resource = client::find_resource(&context.client, &link.group, &link.kind).await?;
    let Some(resource) = resource.filter(|_| client::is_name(&link.name)) else {
        return Ok(Err(NoScale::UnknownKind));
    };
    let api = Api::<DynamicObject>::namespaced_with(context.client.clone(), namespace, &resource);
    let _turn = context.vertical_throttle.turn().await;
    match client::bounded(api.get_scale(&link.name)).await {
        Ok(scale) => Ok(Ok(scale.spec.and_then(|spec| spec.replicas).unwrap_or(0).into())),
        Err(error) if error.code() == Some(404) => Ok(Err(NoScale::NotFound)),
        Err(error) if error.is_refusal() => Ok(Err(NoScale::Refused(error.to_string()))),
        Err(error) => Err(error),
    }
}

pub async fn refresh(context: &Context) {
    let (wanted, mut found) = (context.lock().state().cluster.custom_controllers(), Vec::new());
    for (namespace, link) in wanted {
        match replicas(context, &namespace, &link).await {
            Ok(scale) => found.push(((namespace, link), scale)),
            Err(error) => tracing::warn!(%namespace, controller = %link, %error, "cannot read a controller's scale"),
        }
    }
    context.lock().state_mut().cluster.note_scales(found);
}

pub async fn run(context: Arc<Context>) -> Error {
    loop {
        tokio::select! {
            () = context.wake_scales.notified() => {}
            () = tokio::time::sleep(RESYNC) => {}
        }
        refresh(&context).await;
        tokio::time::sleep(SHORTEST_PAUSE).await;
    }
}
