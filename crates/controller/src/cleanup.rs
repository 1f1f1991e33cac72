//! Takes off the marks that a process which is gone has left on nodes and pods.

use futures::{StreamExt, stream};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::Value;
use tonnage_api::objects::{Node, Pod};
use tonnage_model::Name;
use tonnage_state::{Key, NodeRecord};

use crate::client;
use crate::error::Error;

/// Others keep changing nodes too.
const ATTEMPTS: usize = 10;
const CALLS_AT_ONCE: usize = 16;
const PAGE: u32 = 500;

/// Each with the patch that opens it.
async fn closed_nodes(api: &Api<Node>) -> Result<Vec<(Name, Value)>, Error> {
    let (mut params, mut closed) = (ListParams::default().limit(PAGE), Vec::new());
    loop {
        let page = client::bounded(api.list(&params)).await.map_err(Error::api("list nodes"))?;
        for node in &page {
            match NodeRecord::new(node) {
                Ok(node) => closed.extend(tonnage_decide::cleanup_patch(&node).map(|patch| (node.name, patch))),
                Err(error) => eprintln!("Node {} is left as it is: {error}.", Key::of(&node.metadata)),
            }
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(closed);
        }
    }
}

/// Gives released pods back to their ReplicaSets, and takes our deletion costs off. Returns how many pods had either.
pub async fn unmark_pods(client: &Client) -> Result<usize, Error> {
    let (api, mut params, mut count) = (Api::<Pod>::all(client.clone()), ListParams::default().limit(PAGE), 0);
    loop {
        let page = client::bounded(api.list(&params)).await.map_err(Error::api("list pods"))?;
        let marked =
            page.iter().filter_map(|pod| Some((Key::namespaced(&pod.metadata), tonnage_state::unmarking_patch(pod)?)));
        let unmark = async |(key, patch): (Key, Value)| {
            let api = Api::<Pod>::namespaced(client.clone(), &key.namespace);
            (client::bounded(api.patch(&key.name, &PatchParams::default(), &Patch::Merge(patch))).await, key)
        };
        for (answer, key) in stream::iter(marked).map(unmark).buffered(CALLS_AT_ONCE).collect::<Vec<_>>().await {
            match answer {
                Err(cause) if !cause.is_outdated() => {
                    return Err(Error::Api { action: format!("patch pod {key}"), cause });
                }
                _ => count += 1,
            }
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(count);
        }
    }
}

/// Returns the nodes that it has opened.
pub async fn lift_holds(client: &Client) -> Result<Vec<Name>, Error> {
    let (api, params) = (Api::<Node>::all(client.clone()), PatchParams::default());
    let (mut opened, mut failure) = (Vec::new(), Error::StillHeld);
    for _ in 0..ATTEMPTS {
        let closed = closed_nodes(&api).await?;
        if closed.is_empty() {
            return Ok(opened);
        }
        let open = async |(name, patch): (Name, Value)| {
            (client::bounded(api.patch(&name, &params, &Patch::Merge(patch))).await, name)
        };
        for (answer, name) in stream::iter(closed).map(open).buffered(CALLS_AT_ONCE).collect::<Vec<_>>().await {
            match answer {
                Ok(_) => opened.push(name),
                Err(error) if error.is_outdated() => {}
                Err(cause) => failure = Error::Api { action: format!("open node {name}"), cause },
            }
        }
    }
    Err(failure)
}
