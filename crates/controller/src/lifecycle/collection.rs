//! Clears away what has lost its other half. Nothing counts as gone until the API server or the provider says so.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;
use tonnage_api::crd::NodeClaim;
use tonnage_api::objects::Node;
use tonnage_provider::Launched;
use tonnage_state::{ClaimRecord, NodeRecord};

use super::termination::{RETRY, closing, is_guarded, remove_node};
use super::{Error, Step, WHEN_CHANGED, abandon, adopt, drain};
use crate::Context;

const INTERVAL: Duration = Duration::from_secs(15);

/// A registered claim whose Node is gone has nothing left to offer.
pub async fn without_node(context: &Context, claim: &ClaimRecord) -> Step {
    let Some(name) = claim.object.status.as_ref().and_then(|status| status.node_name.as_ref()) else {
        return WHEN_CHANGED;
    };
    match context.cluster.call(context.cluster.all::<Node>().get_opt(name)).await? {
        Some(_) => WHEN_CHANGED,
        None => abandon(context, claim, "garbage_collected", "its node is gone").await,
    }
}

/// For a claim whose node is not Ready. One that is Ready has a machine, whatever the provider says.
pub async fn without_machine(context: &Context, claim: &ClaimRecord) -> Step {
    let exists = context.provider.machines()?.exists(claim.provider_id().unwrap_or_default());
    if context.metrics.time_provider(context.provider.name(), "Get", exists).await? {
        return Ok(INTERVAL);
    }
    abandon(context, claim, "garbage_collected", "its machine is gone").await
}

/// Returns whether the node has nothing left on it.
async fn empty(context: &Context, node: &NodeRecord) -> Result<bool, Error> {
    context.edit_node(node, closing).await?;
    let is_drained = drain::next_wave(context, node, None, None).await == 0;
    Ok(is_drained && context.state.lock().inventory.attached_volumes(&node.name, |pod| !drain::awaits(pod)).is_empty())
}

/// Drains and releases a deleted Node, and leaves its machine alone.
pub async fn let_go(context: &Context, node: &NodeRecord) -> Result<(), Error> {
    if empty(context, node).await? { remove_node(context, node).await } else { Ok(()) }
}

/// Drains and terminates our deleted nodes whose claim was removed by force, since no claim's task will.
pub async fn release_orphans(context: Arc<Context>) -> String {
    // An empty node is looked at twice, for a pod that lands as it is closed.
    let mut were_empty = FxHashSet::default();
    loop {
        let orphans: Vec<_> = {
            let (state, provider) = (context.state.lock(), &context.provider);
            let is_adoptable = |node: &NodeRecord| {
                node.provider.is_empty()
                    && state.may_adopt
                    && provider.machines().is_ok_and(|own| own.recognizes(&node.provider_id))
            };
            let deleted = state.inventory.nodes().values().filter(|node| node.is_deleting && is_guarded(node));
            let ours = deleted.filter(|node| node.provider == provider.name() || is_adoptable(node));
            ours.filter(|node| state.inventory.claim_of(node).is_none()).cloned().collect()
        };
        let mut are_empty = FxHashSet::default();
        for node in &orphans {
            let release = async {
                adopt(&context, node).await?;
                if empty(&context, node).await? && are_empty.insert(node.uid.clone()) && were_empty.contains(&node.uid)
                {
                    context.cluster.ensure_mandate()?;
                    context.provider.machines()?.terminate(&node.name, Some(&node.provider_id)).await?;
                    remove_node(&context, node).await?;
                }
                Ok::<_, Error>(())
            };
            if let Err(error) = release.await {
                tracing::warn!(node = %node.name, %error, "cannot release a node that has no claim");
            }
        }
        were_empty = are_empty;
        tokio::time::sleep(RETRY).await;
    }
}

/// Terminates the machines that we launched and that have neither a claim nor a Node, two listings in a row.
pub async fn collect_machines(context: Arc<Context>) -> String {
    let mut suspects = FxHashSet::default();
    loop {
        tokio::time::sleep(INTERVAL).await;
        match strays(&context).await {
            Ok(strays) => {
                for machine in strays.iter().filter(|machine| suspects.contains(&machine.provider_id)) {
                    if let Err(error) = collect(&context, machine).await {
                        tracing::warn!(provider_id = machine.provider_id, %error, "cannot terminate a stray machine");
                    }
                }
                suspects = strays.into_iter().map(|machine| machine.provider_id).collect();
            }
            Err(error) => tracing::warn!(%error, "cannot list the provider's machines"),
        }
    }
}

async fn strays(context: &Context) -> Result<Vec<Launched>, Error> {
    let mut machines =
        context.metrics.time_provider(context.provider.name(), "List", context.provider.machines()?.machines()).await?;
    let inventory = &context.state.lock().inventory;
    machines.retain(|machine| {
        !inventory.claims().contains_key(&*machine.claim) && !inventory.knows_machine(&machine.provider_id)
    });
    Ok(machines)
}

async fn collect(context: &Context, machine: &Launched) -> Result<(), Error> {
    if context.cluster.call(context.cluster.all::<NodeClaim>().get_metadata_opt(&machine.claim)).await?.is_none() {
        context.provider.machines()?.terminate(&machine.claim, Some(&machine.provider_id)).await?;
        tracing::warn!(provider_id = machine.provider_id, "terminated a machine that had neither claim nor node");
    }
    Ok(())
}
