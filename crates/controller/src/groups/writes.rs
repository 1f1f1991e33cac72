//! Chooses a group's next write and sends it. A group has one write at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use itertools::Itertools;
use jiff::Timestamp;
use kube::ResourceExt;
use tonnage_api::crd::NodeClaim;
use tonnage_api::objects::Node;
use tonnage_model::Name;
use tonnage_provider::groups::{Change, Error, Failure, Grant, GroupProvider, Member, State as Machine};
use tonnage_state::{ClusterState, Host, NodeRecord};

use super::account::{Account, REMOVED, TERMINATING};
use super::answers::{book_clearing, book_growth, book_removal};
use super::{claims, limits};
use crate::state::State;
use crate::{Context, lifecycle};

pub const CLEARING_PAUSE: Duration = Duration::from_secs(60);
/// In one write.
const MOST_FOR_A_MINIMUM: u32 = 1000;

pub enum Write {
    Grow(u32),
    /// Drained nodes.
    Remove(Vec<Member>),
    /// Machines that have no Node, and whether the minimum may be passed for them.
    Clear(Vec<Member>, bool),
    Cancel(u32),
}

fn member(id: &Name, node: &NodeRecord) -> Member {
    Member {
        id: id.clone(),
        provider_id: node.provider_id.clone(),
        node: node.name.clone(),
        labels: node.labels.clone(),
        annotations: Default::default(),
    }
}

/// A provider may go by a Node's annotations, which the cluster state does not keep.
async fn annotated(context: &Context, member: &Member) -> Result<Member, Error> {
    let node = context.cluster.call(context.cluster.all::<Node>().get_opt(&member.node)).await;
    let node =
        node.map_err(|error| Error::Unknown(format!("cannot read node {}: {error}", member.node)).unwritten())?;
    Ok(Member { annotations: node.and_then(|node| node.metadata.annotations).unwrap_or_default(), ..member.clone() })
}

pub fn waited(since: Option<Timestamp>) -> Duration {
    since.and_then(|since| Timestamp::now().duration_since(since).try_into().ok()).unwrap_or_default()
}

/// How many more of the group's machines the cluster's limits allow.
fn within_limits(context: &Context, inventory: &mut ClusterState, account: &Account) -> u32 {
    let template = claims::blueprint(account, inventory);
    let each = limits(inventory, &context.settings.groups).into_iter().filter_map(|limit| {
        limit.max.saturating_sub(limit.used).checked_div(limit.charge(&template.labels, &template.capacity))
    });
    each.min().unwrap_or(0).clamp(0, u32::MAX.into()) as u32
}

fn growth(context: &Context, inventory: &mut ClusterState, account: &mut Account, is_healthy: bool) -> Option<Write> {
    let (rules, short) = (&context.settings.groups, account.group.min.saturating_sub(account.target()));
    let is_open = || {
        is_healthy
            && account.hold().is_none()
            && account.size().is_some()
            && account.counts(inventory, rules).is_healthy(rules)
    };
    if rules.enforce_node_group_min_size && short > 0 && is_open() {
        for _ in 0..short.min(within_limits(context, inventory, account)).min(MOST_FOR_A_MINIMUM) {
            let name = claims::add(account, inventory, NodeClaim::default()).name_any();
            account.pipeline.ordered.push(name.into());
        }
    }
    let count = Some(account.pipeline.ordered.len() as u32).filter(|count| *count > 0)?;
    let rest =
        if account.group.overrides.is_all_or_nothing { account.group.max.saturating_sub(account.target()) } else { 0 };
    if rest > 0 && rest > within_limits(context, inventory, account) {
        let failure =
            Failure::new("ResourceLimitReached", "it grows only as a whole, which would pass the cluster's limits");
        account.backoff.pause(failure, CLEARING_PAUSE);
        claims::forget(context, inventory, std::mem::take(&mut account.pipeline.ordered));
        return None;
    }
    account.pipeline.sending = std::mem::take(&mut account.pipeline.ordered);
    Some(Write::Grow(count + rest))
}

fn drained(context: &Context, inventory: &ClusterState, account: &Account) -> Option<Write> {
    let all = account.members.iter().filter_map(|(id, name)| match inventory.parts_of(&Host::Claim(name.clone())) {
        (Some(claim), Some(node)) if !claim.has_reached(REMOVED) => {
            Some((claim.conditions()?.true_since(TERMINATING)?, member(id, node)))
        }
        _ => None,
    });
    let (since, members): (Vec<_>, Vec<_>) = all.unzip();
    let is_partial = account.group.overrides.is_all_or_nothing
        && account
            .claims(inventory)
            .any(|claim| (claim.is_chosen || claim.is_deleting()) && !claim.has_reached(TERMINATING));
    let is_due = waited(Some(since.into_iter().min()?)) >= context.settings.groups.node_deletion_batcher_interval;
    (is_due && !is_partial).then_some(Write::Remove(members))
}

fn clearing(context: &Context, account: &Account) -> Option<Write> {
    let (rules, size) = (&context.settings.groups, account.size().filter(|_| account.group.keeps_machines.is_none())?);
    let above_minimum = |count: u32| count.saturating_sub(account.group.min) as usize;
    for (are_failed, is_forced) in
        [(true, rules.force_delete_failed_nodes), (false, rules.force_delete_unregistered_nodes)]
    {
        let dead = size.instances.iter().filter(|instance| {
            let own = account
                .unregistered
                .get(&instance.id)
                .filter(|own| own.is_absent && !account.removals.contains_key(&instance.id));
            own.is_some_and(|own| match instance.state {
                Machine::Failed(_) | Machine::Evicted => are_failed,
                Machine::Creating | Machine::Running => {
                    !are_failed && own.since.elapsed() >= account.provision_time(rules)
                }
                Machine::Deleting | Machine::Stopped => false,
            })
        });
        let dead = dead.take(if is_forced { usize::MAX } else { above_minimum(size.living()) });
        let dead = dead.map(|instance| Member { id: instance.id.clone(), ..Member::default() }).collect_vec();
        if !dead.is_empty() {
            return Some(Write::Clear(dead, is_forced));
        }
    }
    Some(account.written_off.min(above_minimum(size.target)) as u32).filter(|count| *count > 0).map(Write::Cancel)
}

pub fn next(context: &Context, inventory: &mut ClusterState, account: &mut Account, is_healthy: bool) -> Option<Write> {
    let [may_grow, may_remove, may_clear] = account.next_try.map(|time| !account.is_writing && time <= Instant::now());
    let is_ours_to_clear = context.settings.groups.scale_down_enabled || account.history.growth.is_some();
    let write = (may_grow.then(|| growth(context, inventory, account, is_healthy)).flatten())
        .or_else(|| drained(context, inventory, account).filter(|_| may_remove))
        .or_else(|| clearing(context, account).filter(|_| may_clear && is_healthy && is_ours_to_clear))?;
    if let Write::Remove(members) = &write {
        account.removing = members.iter().map(|member| member.id.clone()).collect();
    }
    (account.is_writing, account.revision) = (true, account.revision + 1);
    Some(write)
}

/// Whether the machines are still as empty as when they were chosen.
fn are_idle(context: &Context, group: &str, members: &[Member]) -> bool {
    let state = context.state.lock();
    let Some(account) = state.groups.accounts.get(group) else { return false };
    members.iter().all(|member| {
        match account.members.get(&member.id).and_then(|name| state.inventory.claims().get(name)) {
            Some(claim) => {
                claim.has_reached(TERMINATING) && lifecycle::last_objection(context, &state, claim).is_none()
            }
            None => member.node.is_empty() && account.unregistered.get(&member.id).is_some_and(|own| own.is_absent),
        }
    })
}

/// If the provider counts an unmatched Node as this group's, the IDs differ in form and its machine only seems lost.
async fn rule_out_strangers(context: &Context, provider: &dyn GroupProvider, group: &str) -> Result<(), Error> {
    let strangers = {
        let inventory = &context.state.lock().inventory;
        let unmatched =
            inventory.nodes().values().filter(|node| node.is_ready == Some(true) && inventory.claim_of(node).is_none());
        unmatched.map(|node| member(&node.provider_id, node)).collect_vec()
    };
    for stranger in &strangers {
        if provider
            .group_of(&annotated(context, stranger).await?)
            .await
            .map_err(Error::unwritten)?
            .is_some_and(|own| own == group)
        {
            return Err(Error::refused(
                "UnmatchedNode",
                format!("node {} is in {group}, but no machine has its provider ID", stranger.node),
            ));
        }
    }
    Ok(())
}

pub async fn send(context: Arc<Context>, provider: Arc<dyn GroupProvider>, group: Name, write: Write) {
    let doomed = if let Write::Remove(members) | Write::Clear(members, _) = &write { &members[..] } else { &[] };
    let is_allowed = || {
        let is_leading = context.state.lock().is_leading;
        is_leading && context.cluster.ensure_mandate().is_ok() && are_idle(&context, &group, doomed)
    };
    let change = Change { group: &group, is_allowed: &is_allowed };
    let answer = async {
        match &write {
            Write::Grow(count) => return provider.grow(change, *count).await,
            Write::Remove(members) => {
                let members = try_join_all(members.iter().map(|member| annotated(&context, member))).await?;
                provider.remove(change, &members, false).await?;
            }
            Write::Clear(members, is_forced) => {
                rule_out_strangers(&context, &*provider, &group).await?;
                provider.remove(change, members, *is_forced).await?;
            }
            Write::Cancel(count) => provider.cancel(change, *count).await?,
        }
        Ok(Grant { count: 0, shortfall: None })
    };
    let answer = answer.await;
    let state = &mut *context.state.lock();
    let State { inventory, groups, .. } = state;
    let Some(account) = groups.accounts.get_mut(&group) else {
        let spared = doomed.iter().filter(|_| matches!(answer, Err(Error::Later(..) | Error::Refused(_))));
        let nodes = spared.filter_map(|member| inventory.nodes().get(&member.node));
        return nodes.for_each(|node| context.tasks.spawn(lifecycle::abandon_member(context.clone(), node.clone())));
    };
    account.removing.clear();
    (account.is_writing, account.revision) = (false, account.revision + 1);
    let claims = doomed.iter().filter_map(|member| account.members.get(&member.id).cloned()).collect_vec();
    match &write {
        Write::Grow(count) => {
            let (granted, spent) =
                (book_growth(&context, inventory, account, *count, answer), account.group.quotas.clone());
            for quota in groups.accounts.values_mut().flat_map(|account| &mut account.group.quotas) {
                quota.left -=
                    spent.iter().find(|own| own.name == quota.name).map_or(0, |own| own.each * i64::from(granted));
            }
        }
        Write::Remove(members) => book_removal(&context, inventory, account, members, answer.map(drop)),
        Write::Clear(members, _) => book_clearing(&context, account, members, answer.map(drop)),
        Write::Cancel(_) => book_clearing(&context, account, &[], answer.map(drop)),
    }
    claims.iter().for_each(|claim| lifecycle::wake(&context, state, claim));
    context.wake_scan.notify_one();
    context.wake_groups.notify_one();
}
