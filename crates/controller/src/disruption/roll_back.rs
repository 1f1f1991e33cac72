//! Undoes a move that has not begun to drain.

use std::sync::Arc;

use futures::future::join_all;
use itertools::Itertools;
use serde_json::json;
use tonnage_api::marks;
use tonnage_state::{ClaimRecord, Host, NodeRecord};

use super::carry_out::{CONDITION, persist};
use super::look::Hitch;
use super::moves::Undertaking;
use crate::cluster::Error;
use crate::events::Subject;
use crate::{Context, lifecycle};

pub async fn roll_back(context: &Arc<Context>, undertaking: &Undertaking, hitch: Hitch) {
    let (labels, metrics) = (undertaking.labels(), &context.metrics.disruption);
    metrics.failures.with_label_values(&labels).inc();
    let why = match &hitch {
        Hitch::Starting => "its replacement was not ready in time",
        Hitch::Waiting(why) | Hitch::Failed(why) | Hitch::Refused(_, why) => why,
        Hitch::Outdated(why) => {
            metrics.failed_validations.with_label_values(&labels[2..]).inc();
            why
        }
    };
    tracing::warn!(nodeclaims = undertaking.removed.join(", "), cause = why, "rolled back a move");
    let unused = {
        let state = &mut *context.state.lock();
        match &hitch {
            Hitch::Outdated(_) if undertaking.replacements.is_empty() => {}
            Hitch::Refused(claim, _) => state.moves.note_failure(std::slice::from_ref(claim), &undertaking.pools),
            _ => state.moves.note_failure(&undertaking.removed, &undertaking.pools),
        }
        for name in &undertaking.removed {
            let host = Host::Claim(name.clone());
            state.inventory.choose(name, false);
            let (Some(claim), Some(node)) = state.inventory.parts_of(&host) else { continue };
            if !claim.is_deleting() {
                if claim.group().is_some() {
                    context.events.warning(
                        Subject::node(node),
                        "ScaleDownFailed",
                        format!("Its removal is rolled back: {why}"),
                    );
                }
                let pods = state.inventory.pods_on(&node.name).map(|(key, _)| key.clone()).collect_vec();
                pods.iter().for_each(|key| state.inventory.withdraw(key));
                context.events.on_machine(
                    &state.inventory,
                    &host,
                    "DisruptionBlocked",
                    &format!("Its move is rolled back: {why}"),
                );
                lifecycle::wake(context, state, name);
            }
        }
        let inventory = &state.inventory;
        let is_unused = |claim: &&ClaimRecord| {
            let host = Host::Claim(claim.name.clone());
            let mut pods = inventory.nodes_of(claim).flat_map(|node| inventory.pods_on(&node.name));
            // One that is late is left to its own timeouts, so that it shows what it waits for.
            let is_late = matches!(hitch, Hitch::Starting) && !inventory.is_initialized(&host);
            !claim.is_deleting() && !is_late && !inventory.is_awaited(&host) && pods.all(|(_, pod)| pod.is_fixture())
        };
        let claims = undertaking.replacements.iter().filter_map(|name| inventory.claims().get(name));
        claims.filter(is_unused).map(|claim| claim.name.clone()).collect_vec()
    };
    for name in &unused {
        if let Err(error) = persist(context, name, |claim| async move { context.delete_claim(&claim).await }).await {
            tracing::warn!(nodeclaim = %name, %error, "cannot delete the replacement of a move that was rolled back");
        }
    }
}

/// Takes the marks of a move off a machine that is in none.
pub async fn spare(context: &Context, claim: &ClaimRecord, node: &NodeRecord) -> Result<(), Error> {
    let is_free = || context.claim(&claim.name).is_some_and(|now| !now.is_chosen && !now.is_deleting());
    let untainted = |node: &NodeRecord| {
        let taints = node.taints.iter().filter(|taint| taint.key != marks::DISRUPTED).collect_vec();
        (node.has_taint(marks::DISRUPTED) && is_free()).then(|| json!({"spec": {"taints": taints}}))
    };
    context.edit_node(node, untainted).await?;
    context.update_claim(claim, |status| status.conditions.remove(CONDITION)).await
}

/// For a process that is about to stop.
pub async fn spare_all(context: &Context) {
    let chosen = {
        let state = &mut *context.state.lock();
        let (claims, inventory) = (crate::upkeep::living(context, state), &state.inventory);
        let chosen =
            claims.filter_map(|claim| Some((claim.clone(), inventory.nodes_of(claim).next()?.clone()))).collect_vec();
        let chosen = chosen.into_iter().filter(|(_, node)| node.has_taint(marks::DISRUPTED)).collect_vec();
        chosen.iter().for_each(|(claim, _)| state.inventory.choose(&claim.name, false));
        chosen
    };
    join_all(chosen.iter().map(|(claim, node)| spare(context, claim, node))).await;
}
