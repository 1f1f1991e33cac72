//! Removes the nodes that have been unneeded for long enough, within the pauses and bounds of the flags.

use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde_json::json;
use tonnage_api::marks;
use tonnage_api::objects::Taint;
use tonnage_model::{Name, Reason, keys};
use tonnage_state::{ClaimRecord, Host, NodeRecord, Survey};

use super::account::{Account, History, is_leaving};
use super::health::Readiness;
use super::{GroupRules, Ledger, limits, report, unneeded};
use crate::state::State;
use crate::{Context, disruption};

const SHORTEST_SCAN: Duration = Duration::from_millis(200);

impl History {
    fn pauses(&self, rules: &GroupRules) -> bool {
        let is_within = |last: Option<Instant>, pause: Duration| last.is_some_and(|last| last.elapsed() < pause);
        is_within(self.growth, rules.scale_down_delay_after_add)
            || is_within(self.removal, rules.scale_down_delay_after_delete)
            || is_within(self.failed_removal, rules.scale_down_delay_after_failure)
    }
}

impl Ledger {
    /// For one group, or with `None` for any.
    pub fn is_cooling_down(&self, account: Option<&Account>, rules: &GroupRules) -> bool {
        match account.filter(|_| rules.scale_down_delay_type_local) {
            Some(account) => account.history.pauses(rules),
            None => self.accounts.values().any(|account| account.history.pauses(rules)),
        }
    }
}

pub async fn run(context: Arc<Context>) -> String {
    let rules = &context.settings.groups;
    loop {
        let timer = context.metrics.groups.durations.with_label_values(&["scaleDown"]).start_timer();
        let (counts, is_seated) = {
            let state = context.state.lock();
            (state.groups.counts(&state.inventory, rules), state.are_bookings_seated)
        };
        if !counts.is_healthy(rules) {
            let message =
                format!("{} of {} nodes are unready, so no group is scaled", counts.unready(), counts.registered());
            context.events.warning(report::status_map(&context), "ClusterUnhealthy", message);
            context.state.lock().groups.findings = unneeded::Findings::default();
        } else if rules.scale_down_enabled && is_seated {
            unneeded::find(&context).await;
            remove_due(&context).await;
        }
        mark_candidates(&context, rules.max_bulk_soft_taint_count).await;
        timer.observe_duration();
        tokio::time::sleep(rules.scan_interval.max(SHORTEST_SCAN)).await;
    }
}

/// The claims that may go now, longest unneeded first.
fn due(context: &Context, state: &mut State) -> Vec<Name> {
    let rules = &context.settings.groups;
    let mut limits = limits::limits(&mut state.inventory, rules);
    let State { inventory, groups, .. } = &*state;
    let has_pods = |claim: &ClaimRecord| {
        inventory.nodes_of(claim).any(|node| inventory.pods_on(&node.name).any(|(_, pod)| pod.comes_back()))
    };
    let plain = groups.accounts.values().filter(|own| own.pool.is_none());
    let leaving = plain.flat_map(|own| own.claims(inventory)).filter(|claim| is_leaving(claim)).collect_vec();
    let (mut under_way, mut draining) =
        (leaving.len(), leaving.iter().filter(|claim| has_pods(claim) || claim.has_reached("Occupied")).count());

    let is_ripe = |account: &Account, claim: &ClaimRecord, node: &NodeRecord| {
        let wait = match account.readiness(node, rules) {
            Readiness::Ready => account.group.overrides.unneeded_time.unwrap_or(rules.scale_down_unneeded_time),
            _ => account.group.overrides.unready_time.unwrap_or(rules.scale_down_unready_time),
        };
        groups.findings.unneeded.get(&claim.name).is_some_and(|since| since.elapsed() >= wait)
    };
    let mut due = Vec::new();
    for (name, _) in groups.findings.unneeded.iter().sorted_by_key(|(_, since)| **since) {
        let (Some(claim), Some(node)) = inventory.parts_of(&Host::Claim(name.clone())) else { continue };
        let Some(account) = claim.group().and_then(|id| groups.accounts.get(id)) else { continue };
        let may_go = match account.group.overrides.is_all_or_nothing {
            true => {
                account.target() as usize == account.members.len()
                    && account.nodes(inventory).all(|(claim, node)| is_ripe(account, claim, node))
            }
            false => {
                under_way < rules.max_scale_down_parallelism
                    && (!has_pods(claim) || draining < rules.max_drain_parallelism)
            }
        };
        if !may_go || !is_ripe(account, claim, node) || groups.is_cooling_down(Some(account), rules) {
            continue;
        }
        let charges = limits.iter().map(|limit| limit.charge(&node.labels, &node.capacity)).collect_vec();
        if limits.iter().zip(&charges).any(|(limit, charge)| *charge > 0 && limit.staying - charge < limit.min) {
            context.metrics.groups.skipped.with_label_values(&["down", "ResourceLimitReached"]).inc();
            continue;
        }
        limits.iter_mut().zip(charges).for_each(|(limit, charge)| limit.staying -= charge);
        (under_way, draining) = (under_way + 1, draining + usize::from(has_pods(claim)));
        due.push(name.clone());
    }
    due
}

async fn remove_due(context: &Arc<Context>) {
    let (question, promises) = {
        let state = &mut *context.state.lock();
        let due = due(context, state);
        if due.is_empty() {
            return;
        }
        let mut survey = unneeded::survey(context, state, &due, |_, _| {});
        // Pods put on these would be evicted again.
        let is_unneeded =
            |host: &Host| matches!(host, Host::Claim(name) if state.groups.findings.unneeded.contains_key(name));
        survey.review.snapshot.closed.extend(survey.hosts.iter().positions(is_unneeded));
        (survey, state.promises)
    };
    let Some((verdict, survey)) = unneeded::judge(question).await else { return };
    let state = &mut *context.state.lock();
    let group_of = |at: &usize| &survey.review.candidates[*at].pool;
    let removed = verdict.moves.iter().flat_map(|planned| &planned.removed).counts_by(group_of);
    let is_split = |(id, count): (&&Name, &usize)| {
        state
            .groups
            .accounts
            .get(*id)
            .is_some_and(|own| own.group.overrides.is_all_or_nothing && *count < own.members.len())
    };
    if state.promises != promises || removed.iter().any(is_split) {
        return;
    }
    for mut planned in verdict.moves.iter().cloned() {
        planned.reason = if planned.demands.is_empty() { Reason::Empty } else { Reason::Underutilized };
        if !disruption::begin(context, state, &survey, &[], &planned) {
            break;
        }
    }
}

/// Why a group's machine that has been chosen, or is being drained, must stay after all.
pub fn objection(context: &Context, state: &State, claim: &ClaimRecord) -> Option<String> {
    let (inventory, rules) = (&state.inventory, &context.settings.groups);
    let Some(account) = state.groups.accounts.get(claim.group()?) else { return Some("its group is gone".into()) };
    if account.pool.as_ref() != claim.pool() || (!claim.is_deleting() && account.room_to_shrink(inventory) < 0) {
        return Some(format!("{} is at its minimum, or cannot shrink now", account.group.id));
    }
    if account.group.overrides.is_all_or_nothing
        && account.claims(inventory).any(|other| !other.is_chosen && !other.is_deleting())
    {
        return Some(format!("{} shrinks only as a whole", account.group.id));
    }
    let node = inventory.nodes_of(claim).next().filter(|_| account.pool.is_none())?;
    inventory.blocking_pod(node, &rules.blockers(&state.groups.controllers.known))
}

/// Keeps a NodePool's moves from taking a group below its minimum, or the cluster below its own.
pub fn keep_minimums(context: &Context, state: &mut State, survey: &mut Survey) {
    let rules = &context.settings.groups;
    let mut limits = limits::limits(&mut state.inventory, rules);
    let is_open = rules.scale_down_enabled && state.groups.counts(&state.inventory, rules).is_healthy(rules);
    let shrinks = state.groups.accounts.iter().filter(|(_, own)| is_open && !own.group.overrides.is_all_or_nothing);
    let mut room: std::collections::BTreeMap<_, _> =
        shrinks.map(|(id, own)| (id, own.room_to_shrink(&state.inventory))).collect();
    let nodes = survey.review.snapshot.nodes.clone();
    let least_used_first = survey
        .review
        .candidates
        .iter()
        .map(|own| own.node)
        .sorted_by_key(|at| nodes[*at].residents.requested().get(keys::CPU));
    let free = least_used_first.filter(|at| {
        let node = &nodes[*at];
        let Some(room) = node.labels.get(keys::GROUP).and_then(|id| room.get_mut(id)).filter(|room| **room > 0) else {
            return false;
        };
        let is_above = limits
            .iter()
            .all(|limit| limit.staying - limit.charge(&node.labels, &node.capacity) >= limit.min || limit.min == 0);
        for limit in limits.iter_mut().filter(|_| is_above) {
            limit.staying -= limit.charge(&node.labels, &node.capacity);
        }
        *room -= i64::from(is_above);
        is_above
    });
    let free: rustc_hash::FxHashSet<_> = free.collect();
    survey.retain(|own, _| {
        (!free.contains(&own.node)).then_some("Its group or the cluster is at its minimum, or cannot shrink now.")
    });
}

/// Steers the scheduler away from unneeded nodes, changing at most so many.
pub async fn mark_candidates(context: &Context, most: usize) {
    let changes = {
        let State { groups, inventory, .. } = &*context.state.lock();
        let nodes = groups
            .accounts
            .values()
            .flat_map(|account| account.nodes(inventory))
            .filter(|(_, node)| !node.has_removal_taint());
        let wishes = nodes.map(|(claim, node)| (node, groups.findings.unneeded.contains_key(&claim.name)));
        let changes = wishes.filter(|(node, is_wanted)| node.has_taint(marks::DELETION_CANDIDATE) != *is_wanted);
        changes.take(most).map(|(node, is_wanted)| (node.clone(), is_wanted)).collect_vec()
    };
    for (node, is_wanted) in changes {
        let edit = |node: &NodeRecord| {
            let own = Taint {
                value: jiff::Timestamp::now().as_second().to_string(),
                ..Taint::new(marks::DELETION_CANDIDATE, "PreferNoSchedule")
            };
            let others = node.taints.iter().filter(|taint| taint.key != own.key).cloned().collect_vec();
            Some(json!({"spec": {"taints": others.into_iter().chain(is_wanted.then_some(own)).collect_vec()}}))
        };
        if let Some(error) = context.edit_node(&node, edit).await.err().filter(|error| !error.is_outdated()) {
            tracing::warn!(node = %node.name, %error, "cannot change a node's soft taint");
        }
    }
}
