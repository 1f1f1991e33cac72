//! Sends the autoscaler's calls to the providers.

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use kube::Api;
use tonnage_api::objects::Node;
use tonnage_decide::{ApiError, CallId, GroupChange, GroupChangeResult, metric};
use tonnage_model::Name;
use tonnage_provider::groups::{Change, Error as GroupError, Grant, GroupProvider, Listing, Member};
use tonnage_provider::{Error as ProviderError, LaunchResult, Order, Outcome, Provider};

use crate::context::Context;

/// The label of the metrics.
const CONTROLLER: &str = "nodeclaim.lifecycle";

fn may_write(context: &Context, id: CallId) -> bool {
    context.settings.leadership.holds() && context.lock().may_send(id)
}

pub fn ensure_allowed(context: &Context, id: CallId) -> Result<(), ProviderError> {
    if may_write(context, id) { Ok(()) } else { Err(ProviderError::Failed(ApiError::NotSent.to_string())) }
}

/// `method` is Karpenter's name for the call.
pub async fn timed<T>(
    context: &Context,
    supplier: usize,
    method: &str,
    call: impl Future<Output = Result<T, ProviderError>>,
) -> Result<T, ProviderError> {
    let (started, labels) = (Instant::now(), [CONTROLLER, method, context.suppliers.machines[supplier].name]);
    let result = call.await;
    context.measurements.measure(&metric::PROVIDER_CALLS, &labels, started.elapsed().as_secs_f64());
    if result.is_err() {
        context.measurements.measure(&metric::PROVIDER_ERRORS, &[&labels[..], &[""]].concat(), 1.0);
    }
    result
}

pub async fn launch(
    context: &Context,
    provider: &dyn Provider,
    order: &Order,
    timeout: Duration,
) -> Result<LaunchResult, ProviderError> {
    let answer = tokio::time::timeout(timeout, provider.launch(order)).await;
    let result = answer.unwrap_or_else(|_| Err(ProviderError::Failed("the provider did not answer".into())))?;
    if matches!(result.outcome, Outcome::Refused) {
        let labels = [CONTROLLER, "Create", provider.supplier().name, "InsufficientCapacityError"];
        context.measurements.measure(&metric::PROVIDER_ERRORS, &labels, 1.0);
    }
    Ok(result)
}

fn group_provider(context: &Context) -> Result<&dyn GroupProvider, GroupError> {
    context
        .providers
        .groups
        .as_deref()
        .ok_or_else(|| GroupError::refused("NoProvider", "there is no provider of node groups"))
}

pub async fn groups(context: &Context, watched: &[Name]) -> Result<Listing, GroupError> {
    group_provider(context)?.list(watched).await
}

/// A provider may go by a Node's annotations, which the cluster state does not keep.
async fn annotated(context: &Context, member: &Member) -> Result<Member, GroupError> {
    let node = context.call(Api::<Node>::all(context.client.clone()).get_opt(&member.node)).await;
    let node =
        node.map_err(|error| GroupError::Unknown(format!("cannot read node {}: {error}", member.node)).unwritten())?;
    Ok(Member { annotations: node.and_then(|node| node.metadata.annotations).unwrap_or_default(), ..member.clone() })
}

pub async fn change_group(context: &Context, id: CallId, group: &str, wanted: &GroupChange) -> GroupChangeResult {
    let (provider, is_allowed) = (group_provider(context)?, || may_write(context, id));
    let change = Change { group, is_allowed: &is_allowed };
    match wanted {
        GroupChange::Grow(count) => return provider.grow(change, *count).await,
        GroupChange::Remove(members) => {
            let members = try_join_all(members.iter().map(|member| annotated(context, member))).await?;
            provider.remove(change, &members, false).await?;
        }
        GroupChange::RemoveUnregistered { members, ignores_minimum, unmatched } => {
            for node in unmatched {
                let owner = provider.group_of(&annotated(context, node).await?).await.map_err(GroupError::unwritten)?;
                if owner.is_some_and(|owner| owner == group) {
                    let message = format!("node {} is in {group}, but no machine has its provider ID", node.node);
                    return Err(GroupError::refused("UnmatchedNode", message));
                }
            }
            provider.remove(change, members, *ignores_minimum).await?;
        }
        GroupChange::Cancel(count) => provider.cancel(change, *count).await?,
    }
    Ok(Grant { count: 0, shortfall: None })
}
