//! Looks up the controllers of the pods on little-used nodes. Watching them all would cost far more.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use itertools::Itertools;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use rustc_hash::FxHashMap;
use tonnage_state::Controller;

use crate::Context;

const LASTS: Duration = Duration::from_secs(60);
const CALLS_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Controllers {
    /// `None` if it is missing, else its replicas.
    pub known: FxHashMap<Controller, Option<i64>>,
    read: FxHashMap<Controller, Instant>,
}

async fn look_up(context: &Context, controller: Controller) -> (Controller, Option<i64>) {
    let group = match controller.kind.as_str() {
        "ReplicationController" => "",
        "Job" => "batch",
        _ => "apps",
    };
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", &controller.kind));
    let api = Api::<DynamicObject>::namespaced_with(context.cluster.client.clone(), &controller.key.namespace, &kind);
    let found = match context.cluster.call(api.get_opt(&controller.key.name)).await {
        Ok(found) => found,
        Err(error) => {
            tracing::warn!(kind = %controller.kind, name = %controller.key, %error, "cannot read a controller");
            // One that has never been read keeps its pods' nodes.
            let last = context.state.lock().groups.controllers.known.get(&controller).copied().flatten();
            return (controller, last);
        }
    };
    // Only a ReplicaSet and a ReplicationController are held to a number of replicas.
    let replicas = found.map(|object| {
        object.data["spec"]["replicas"].as_i64().filter(|_| controller.kind.starts_with("Replica")).unwrap_or(i64::MAX)
    });
    (controller, replicas)
}

pub async fn refresh(context: &Context, wanted: Vec<Controller>) {
    let stale = {
        let Controllers { known, read } = &mut context.state.lock().groups.controllers;
        read.retain(|_, since| since.elapsed() < LASTS);
        known.retain(|controller, _| read.contains_key(controller) || wanted.contains(controller));
        wanted
            .into_iter()
            .filter(|controller| !read.contains_key(controller))
            .map(|controller| look_up(context, controller))
            .collect_vec()
    };
    let found: Vec<_> = stream::iter(stale).buffer_unordered(CALLS_AT_ONCE).collect().await;
    let Controllers { known, read } = &mut context.state.lock().groups.controllers;
    for (controller, replicas) in found {
        read.insert(controller.clone(), Instant::now());
        known.insert(controller, replicas);
    }
}
