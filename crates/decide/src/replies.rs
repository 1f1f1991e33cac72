//! Stores what the API server has answered, so that a write counts before its watch reports it, and hands each reply
//! to its task.

use kube_core::DynamicObject;
use serde::Deserialize;
use serde_json::Value;
use tonnage_api::crd::{NodeClaim, ProvisioningRequest};
use tonnage_api::field::FieldError;
use tonnage_model::Name;
use tonnage_state::{ClusterState, Key};

use crate::action::Action;
use crate::api::{ApiError, ApiResult, Guard, Kind, Request, Verb};
use crate::call::{CallId, Reply};
use crate::context::Context;
use crate::context::open_calls::{ApiCall, OpenCall};
use crate::state::State;
use crate::watched::Watched;

pub fn known_uid(cluster: &ClusterState, kind: &Kind, key: &Key) -> Option<Name> {
    match kind {
        Kind::Node => cluster.nodes().get(&key.name).map(|node| node.uid.clone()),
        // A reserved claim has none yet.
        Kind::NodeClaim => {
            Some(cluster.claims().get(&key.name)?.object.metadata.uid.as_deref().unwrap_or_default().into())
        }
        Kind::ProvisioningRequest { .. } => cluster.requests().get(key).map(|request| request.uid().into()),
        _ => None,
    }
}

pub fn receive(context: &mut Context, state: &mut State, mut reply: Reply) {
    let Some(mut call) = context.calls.get_mut().open.remove(&reply.id) else { return };
    if let Some((api, result)) = call.api.take().zip(reply.value.downcast_ref::<ApiResult>()) {
        store(context, state, &api, result);
        match (result, api.after_conflict) {
            (_, Some((id, write, error))) => {
                (call, reply) = (*write, Reply { id, value: Box::new(ApiResult::Err(error)) });
            }
            // Others keep changing nodes and claims too, and the watch may be far behind.
            (Err(error), None) if error.code() == Some(409) && matches!(api.kind, Kind::Node | Kind::NodeClaim) => {
                return read_again(context, api.kind, api.key, (reply.id, Box::new(call), error.clone()));
            }
            (_, None) => {}
        }
    }
    if context.calls.get_mut().deliver(&call, reply) && context.schedule.get_mut().is_running(&call.task) {
        context.start(call.task);
    }
}

fn read_again(context: &mut Context, kind: Kind, key: Key, write: (CallId, Box<OpenCall>, ApiError)) {
    let (task, request) = (write.1.task.clone(), Request::new(kind.clone(), key.clone(), Verb::Get));
    let after_conflict = Some(write);
    let api = ApiCall { kind, key, is_deletion: false, after_conflict, uid: None };
    let (call, _) = context.calls.get_mut().add(task, Guard::Read, Some(api));
    context.act(Action::Api(call, request));
}

fn store(context: &Context, state: &mut State, api: &ApiCall, result: &ApiResult) {
    // The watch may meanwhile have reported the object gone, or another of its name.
    if api.uid.is_none() || api.uid != known_uid(&state.cluster, &api.kind, &api.key) {
        return;
    }
    let object = match result {
        Ok(Value::Null) if api.is_deletion => None,
        Ok(object) => Some(object),
        // A request's 404 may be that of its API version.
        Err(error) if error.code() == Some(404) && matches!(api.kind, Kind::Node | Kind::NodeClaim) => None,
        Err(_) => return,
    };
    let stored = match api.kind {
        Kind::Node => observe::<tonnage_api::objects::Node>(context, state, &api.key, object),
        Kind::NodeClaim => observe::<NodeClaim>(context, state, &api.key, object),
        _ => observe_request(context, state, &api.key, object),
    };
    if let Err(error) = stored {
        tracing::error!(kind = ?api.kind, name = %api.key, %error, "ignoring an object that cannot be read");
    }
}

/// An older version of the API names some fields otherwise.
fn observe_request(context: &Context, state: &mut State, key: &Key, object: Option<&Value>) -> Result<(), FieldError> {
    let object =
        object.map(DynamicObject::deserialize).transpose().map_err(|error| FieldError::new("", error.to_string()))?;
    ProvisioningRequest::observe(
        context,
        state,
        key,
        object.as_ref().map(ProvisioningRequest::decode).transpose()?.as_ref(),
    )
}

fn observe<K: Watched + serde::de::DeserializeOwned>(
    context: &Context,
    state: &mut State,
    key: &Key,
    object: Option<&Value>,
) -> Result<(), FieldError> {
    let object = object.map(K::deserialize).transpose().map_err(|error| FieldError::new("", error.to_string()))?;
    context.note_change();
    K::observe(context, state, key, object.as_ref())
}
