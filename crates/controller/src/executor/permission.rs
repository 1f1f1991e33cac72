//! Finds out whether the role may bind pods.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::Api;
use kube::api::PostParams;
use tonnage_decide::Event;

use crate::context::Context;
use crate::error::Error;

const RETRY: Duration = Duration::from_mins(1);

async fn may_bind(context: &Context) -> bool {
    let [verb, resource, subresource] = ["create", "pods", "binding"].map(|text| Some(text.to_owned()));
    let resource_attributes = Some(ResourceAttributes { verb, resource, subresource, ..Default::default() });
    let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
    let (review, api) = (SelfSubjectAccessReview { spec, ..Default::default() }, Api::all(context.client.clone()));
    let is_allowed = match context.call(api.create(&PostParams::default(), &review)).await {
        Ok(answer) => answer.status.is_some_and(|status| status.allowed),
        Err(error) => {
            tracing::warn!(%error, "cannot tell whether pods may be bound, so it is tried");
            true
        }
    };
    context.handle(Event::BindingAllowed(is_allowed));
    is_allowed
}

pub async fn check(context: Arc<Context>) {
    if context.settings.deciding.binds_pods && !may_bind(&context).await {
        tracing::warn!("there is no permission to create pods/binding, so placement is left to the scheduler");
    }
}

/// A role may be mended, and an API server that is starting denies everything.
pub async fn regain(context: Arc<Context>) -> Error {
    loop {
        tokio::time::sleep(RETRY).await;
        let is_lacking = context.settings.deciding.binds_pods && !context.lock().state().may_bind;
        if is_lacking && may_bind(&context).await {
            tracing::info!("pods may be bound again");
        }
    }
}
