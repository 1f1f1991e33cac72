//! Opens the nodes that a process which is gone has left closed.

use futures::{StreamExt, stream};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use tonnage_api::marks;
use tonnage_api::objects::Node;
use tonnage_model::{Name, Taint};
use tonnage_state::NodeRecord;

use crate::cluster::bounded;
use crate::placement::with_hold;

/// Others keep changing nodes too.
const ATTEMPTS: usize = 10;
const CALLS_AT_ONCE: usize = 16;
const PAGE: u32 = 500;

/// A taint that a peer writes too is lifted only beside a mark that shows it to be Tonnage's.
fn opening(node: &NodeRecord) -> Option<Value> {
    let of_drain = |key: &str| node.is_cordoned_for_drain && [marks::TO_BE_DELETED, Taint::CORDON_KEY].contains(&key);
    let taints = node.taints.iter().filter(|taint| !of_drain(&taint.key)).cloned().collect();
    let mut patch = json!({"metadata": {"resourceVersion": node.version, "annotations": {marks::DRAINING: null}}});
    if node.is_cordoned_for_drain {
        patch["spec"]["unschedulable"] = Value::Null;
    }
    (node.is_held() || node.is_cordoned_for_drain).then(|| with_hold(node, (patch, taints), None))
}

async fn closed_nodes(api: &Api<Node>) -> Result<Vec<(Name, Value)>, String> {
    let (mut params, mut closed) = (ListParams::default().limit(PAGE), Vec::new());
    loop {
        let page = bounded(api.list(&params)).await.map_err(|error| format!("cannot list nodes: {error}"))?;
        for node in &page {
            match NodeRecord::new(node) {
                Ok(node) => closed.extend(opening(&node).map(|patch| (node.name, patch))),
                Err(error) => eprintln!("Node {} is left as it is: {error}.", tonnage_state::Key::of(&node.metadata)),
            }
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(closed);
        }
    }
}

/// Returns the nodes that it has opened.
pub async fn lift_holds(client: &Client) -> Result<Vec<Name>, String> {
    let (api, params) = (Api::<Node>::all(client.clone()), PatchParams::default());
    let (mut opened, mut fault) = (Vec::new(), "something keeps holding nodes; stop Tonnage first".to_owned());
    for _ in 0..ATTEMPTS {
        let closed = closed_nodes(&api).await?;
        if closed.is_empty() {
            return Ok(opened);
        }
        let open =
            async |(name, patch): (Name, Value)| (bounded(api.patch(&name, &params, &Patch::Merge(patch))).await, name);
        for (answer, name) in stream::iter(closed).map(open).buffered(CALLS_AT_ONCE).collect::<Vec<_>>().await {
            match answer {
                Ok(_) => opened.push(name),
                Err(error) if error.is_outdated() => {}
                Err(error) => fault = format!("cannot open node {name}: {error}"),
            }
        }
    }
    Err(fault)
}
