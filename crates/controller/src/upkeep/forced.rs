//! Expiry and repair, which no budget or annotation holds back.

use futures::future::join_all;
use itertools::Itertools;
use jiff::Timestamp;
use tonnage_model::keys;
use tonnage_state::ClaimRecord;

use super::{living, log_failure};
use crate::events::Subject;
use crate::state::State;
use crate::{Context, cluster, lifecycle};

/// With more than this share of a pool unhealthy, the fault is unlikely to be in its machines.
const MOST_UNHEALTHY_PERCENT: usize = 20;

pub async fn remove_due(context: &Context) {
    let (expired, broken) = {
        let state = &*context.state.lock();
        let expired = living(context, state)
            .filter(|claim| claim.lifetime().is_some_and(|life| claim.age(jiff::Timestamp::now()) >= life));
        let broken = if context.settings.gates.node_repair { beyond_hope(context, state) } else { Vec::new() };
        (expired.cloned().collect_vec(), broken)
    };
    join_all(expired.iter().map(|claim| expire(context, claim))).await;
    for claim in &broken {
        log_failure(claim, "repair a nodeclaim", repair(context, claim).await);
    }
}

async fn expire(context: &Context, claim: &ClaimRecord) {
    let result = context.remove_claim(claim, "expired").await;
    log_failure(
        claim,
        "expire a nodeclaim",
        result.inspect(|()| tracing::info!(nodeclaim = %claim.name, "expired nodeclaim")),
    );
}

/// That includes claims which are already draining, since a dead node may never finish.
fn beyond_hope(context: &Context, state: &State) -> Vec<ClaimRecord> {
    let (inventory, now) = (&state.inventory, Timestamp::now());
    let Ok(provider) = context.provider.machines() else { return Vec::new() };
    let is_due = |since: Timestamp| since.checked_add(provider.repair_after()).is_ok_and(|end| end <= now);
    let unhealthy = inventory.nodes().values().filter(|node| node.unready_since.is_some_and(is_due));
    let found = unhealthy.filter_map(|node| {
        let claim = inventory.claim_of(node).filter(|claim| lifecycle::is_ours(context, state, claim))?;
        let deadline =
            claim.annotation(tonnage_api::marks::DRAIN_DEADLINE).and_then(|text| text.parse::<Timestamp>().ok());
        (!claim.is_deleting() || deadline.is_none_or(|deadline| now < deadline)).then_some(())?;
        // A claim of no pool is judged against the whole cluster.
        let peers = inventory.nodes().values().filter(|peer| node.pool().is_none() || peer.pool() == node.pool());
        let (all, sick) =
            peers.fold((0_usize, 0), |(all, sick), peer| (all + 1, sick + usize::from(peer.is_ready == Some(false))));
        if sick > (all * MOST_UNHEALTHY_PERCENT).div_ceil(100) {
            let message = format!("More than {MOST_UNHEALTHY_PERCENT}% of its pool's nodes are unhealthy");
            context.events.warning(Subject::node(node), "NodeRepairBlocked", message);
            return None;
        }
        Some(claim.clone())
    });
    found.collect()
}

async fn repair(context: &Context, claim: &ClaimRecord) -> Result<(), cluster::Error> {
    // The deadline comes second, so that a node which recovers after a failed deletion does not keep it.
    if !claim.is_deleting() {
        context.remove_claim(claim, "unhealthy").await?;
        tracing::warn!(nodeclaim = %claim.name, "deleted a nodeclaim whose node stayed unhealthy");
        let image = claim.object.status.as_ref().and_then(|status| status.image_id.as_deref()).unwrap_or_default();
        let labels = ["ready", claim.labels.text(keys::NODE_POOL), claim.labels.text(keys::CAPACITY_TYPE), image];
        context.metrics.disruption.repairs.with_label_values(&labels).inc();
    }
    let Some(claim) = context.claim(&claim.name) else { return Ok(()) };
    context.patch_claim(&claim, lifecycle::deadline_patch(Timestamp::now())).await
}
