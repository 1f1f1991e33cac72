//! Opens the nodes that a process which is gone has left closed.

use futures::{StreamExt, stream};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::Value;
use tonnage_api::objects::Node;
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
