//! Chooses a group's next write, sends it, and books its answer. A group has one write at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use jiff::Timestamp;
use kube::ResourceExt;
use tonnage_api::crd::NodeClaim;
use tonnage_api::{Host, Inventory, NodeRecord};
use tonnage_cloud::groups::{Change, Error, Failure, Grant, GroupProvider, Member, State as Machine};
use tonnage_model::Name;

use super::account::{Account, REMOVED, Removal, TERMINATING};
use super::{claims, report};
use crate::state::State;
use crate::{Context, lifecycle};

/// Pods wait this long for a provider that says "later", before they try another group.
const PATIENCE: Duration = Duration::from_secs(30);
/// A drained node waits this long for it.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(600);
/// How long a node stays closed for a removal that was accepted, and for one that got no answer.
const REMOVAL_TAKES: [Duration; 2] = [Duration::from_secs(1800), Duration::from_secs(300)];
const CLEARING_PAUSE: Duration = Duration::from_secs(60);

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
    }
}

fn waited(since: Option<Timestamp>) -> Duration {
    since.and_then(|since| Timestamp::now().duration_since(since).try_into().ok()).unwrap_or_default()
}

fn growth(context: &Context, inventory: &mut Inventory, account: &mut Account) -> Option<Write> {
    if context.settings.groups.enforce_node_group_min_size && account.hold().is_none() && account.size().is_some() {
        for _ in
            (account.target()..account.group.min).take(context.settings.groups.max_nodes_per_scaleup.max(1) as usize)
        {
            let name = claims::add(account, inventory, NodeClaim::default()).name_any();
            account.pipeline.ordered.push(name.into());
        }
    }
    let missing = account.group.max.saturating_sub(account.target());
    let pipeline = &mut account.pipeline;
    pipeline.sending = std::mem::take(&mut pipeline.ordered);
    let count = pipeline.sending.len() as u32;
    (count > 0).then(|| Write::Grow(count + if account.group.overrides.is_all_or_nothing { missing } else { 0 }))
}

fn drained(context: &Context, inventory: &Inventory, account: &Account) -> Option<Write> {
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
            let own = account.unregistered.get(&instance.id).filter(|_| !account.removals.contains_key(&instance.id));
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

pub fn next(context: &Context, inventory: &mut Inventory, account: &mut Account) -> Option<Write> {
    let [may_grow, may_remove, may_clear] = account.next_try.map(|time| !account.is_writing && time <= Instant::now());
    let write = (may_grow.then(|| growth(context, inventory, account)).flatten())
        .or_else(|| drained(context, inventory, account).filter(|_| may_remove))
        .or_else(|| clearing(context, account).filter(|_| may_clear))?;
    (account.is_writing, account.revision) = (true, account.revision + 1);
    Some(write)
}

/// Whether the machines are still as empty as when they were chosen.
fn are_idle(context: &Context, group: &str, members: &[Member]) -> bool {
    let state = context.state.lock();
    let Some(account) = state.groups.accounts.get(group) else { return false };
    members.iter().all(|member| {
        match account.members.get(&member.id).and_then(|name| state.inventory.claims().get(name)) {
            Some(claim) => claim.has_reached(TERMINATING) && lifecycle::is_drained(&state, claim),
            None => member.node.is_empty() && account.unregistered.contains_key(&member.id),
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
        if provider.group_of(stranger).await.map_err(Error::unwritten)?.is_some_and(|own| own == group) {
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
            Write::Remove(members) => provider.remove(change, members, false).await?,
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
    let Some(account) = groups.accounts.get_mut(&group) else { return };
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

/// Returns how many machines the target has gained.
fn book_growth(
    context: &Context,
    inventory: &mut Inventory,
    account: &mut Account,
    asked: u32,
    answer: Result<Grant, Error>,
) -> u32 {
    let mut sent = std::mem::take(&mut account.pipeline.sending);
    let oldest =
        sent.iter().filter_map(|name| inventory.claims().get(name)).map(|claim| claim.age()).max().unwrap_or_default();
    let (count, failure) = match answer {
        Ok(Grant { count, shortfall }) => (count, shortfall),
        Err(Error::Refused(failure)) => (0, Some(failure)),
        Err(Error::Unknown(cause)) => {
            account.expected = Some((account.size().map_or(0, |size| size.target) + asked, cause));
            (asked, None)
        }
        Err(Error::Later(wait, cause)) => {
            tracing::warn!(group = %account.group.id, cause, "a scale-up must wait");
            if oldest + wait <= PATIENCE {
                account.next_try[0] = Instant::now() + wait;
                account.pipeline.ordered.append(&mut sent);
            } else {
                account.backoff.pause(Failure::new("Unavailable", cause), wait);
            }
            (0, None)
        }
    };
    claims::forget(context, inventory, sent.split_off(sent.len().min(count as usize)));
    account.pipeline.awaited.append(&mut sent);
    account.group.size.iter_mut().for_each(|size| size.target = size.target.saturating_add(count));
    if count > 0 && account.expected.is_none() {
        report::grown(context, account, count);
    }
    failure.into_iter().for_each(|failure| report::growth_failed(context, account, failure));
    count
}

fn note_removed(account: &mut Account, members: &[Member], is_certain: bool) {
    let until = Instant::now() + REMOVAL_TAKES[usize::from(!is_certain)];
    account.removals.extend(members.iter().map(|member| (member.id.clone(), Removal { until, is_certain })));
    if let Some(size) = account.group.size.as_mut().ok().filter(|_| is_certain) {
        for instance in size.instances.iter_mut().filter(|own| members.iter().any(|member| member.id == own.id)) {
            let was_living = std::mem::replace(&mut instance.state, Machine::Deleting) != Machine::Deleting;
            size.target = size.target.saturating_sub(was_living.into());
        }
    }
}

fn book_removal(
    context: &Context,
    inventory: &mut Inventory,
    account: &mut Account,
    members: &[Member],
    answer: Result<(), Error>,
) {
    match &answer {
        Ok(()) => account.history.removal = Some(Instant::now()),
        Err(Error::Later(wait, _)) => account.next_try[1] = Instant::now() + *wait,
        Err(error) => tracing::warn!(group = %account.group.id, %error, "cannot remove drained nodes"),
    }
    if let Ok(()) | Err(Error::Unknown(_)) = answer {
        note_removed(account, members, answer.is_ok());
    }
    for name in members.iter().filter_map(|member| account.members.get(&member.id).cloned()).collect_vec() {
        let (Some(claim), Some(node)) = inventory.parts_of(&Host::Claim(name.clone())) else { continue };
        let since = claim.conditions().and_then(|conditions| conditions.true_since(TERMINATING));
        match &answer {
            Ok(()) => report::removed(context, account, claim, node),
            Err(Error::Unknown(_)) => {}
            Err(Error::Later(..)) if waited(since) < REMOVAL_PATIENCE => {}
            Err(error) => {
                claims::give_up(context, inventory, account, &name, &format!("Its machine cannot be removed: {error}"))
            }
        }
    }
}

/// Without `members`, it was the target that was to be lowered.
fn book_clearing(context: &Context, account: &mut Account, members: &[Member], answer: Result<(), Error>) {
    let (group, status) = (account.group.id.clone(), report::status_map(context));
    let pause = match answer {
        Ok(()) if members.is_empty() => CLEARING_PAUSE,
        Ok(()) => {
            let ids = members.iter().map(|member| &member.id).join(", ");
            tracing::warn!(%group, machines = ids, "removed machines that had no Node");
            context.events.normal(
                status,
                "DeleteUnregistered",
                format!("Removed machines of {group} that had no Node: {ids}"),
            );
            context.metrics.groups.unregistered_removed.with_label_values(&[""; 0]).inc_by(members.len() as u64);
            return note_removed(account, members, true);
        }
        Err(Error::Later(wait, _)) => wait,
        Err(error) => {
            let reason = if members.is_empty() { "FailedToRevertScaleUp" } else { "DeleteUnregisteredFailed" };
            tracing::warn!(%group, %error, "cannot clear away machines that never came");
            context.events.warning(status, reason, format!("{group}: {error}"));
            CLEARING_PAUSE
        }
    };
    account.next_try[2] = Instant::now() + pause;
}
