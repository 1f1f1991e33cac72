//! Removes the nodes of plain groups that have been unneeded for long enough, within Cluster Autoscaler's flags.

mod controllers;
pub mod unneeded;

use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use strum::{IntoStaticStr, VariantNames};
use tonnage_model::{Name, Reason, ReviewOutcome};
use tonnage_state::{ClaimRecord, Host, NodeRecord, Survey};

use self::unneeded::UnneededSearch;
use crate::conditions::OCCUPIED;
use crate::context::schedule::Next;
use crate::context::{Context, PendingSolve};
use crate::disruption::begin;
use crate::metric;
use crate::state::State;
use crate::state::groups::group;
use crate::state::groups::group::NodeGroupState;
use crate::state::groups::health::Readiness;
use crate::supply::limits;
use crate::supply::limits::Limit;
use crate::writes::node;
use crate::writes::write::{Write, Writes};

const SHORTEST_SCAN: Duration = Duration::from_millis(200);

#[derive(Default, IntoStaticStr, VariantNames)]
pub enum Phase {
    #[default]
    Idle,
    FindingUnneeded,
    /// With the count of promises at the snapshot.
    Choosing(PendingSolve<(ReviewOutcome, Survey)>, u64),
    Marking,
}

#[derive(Default)]
pub struct ScaleDown {
    phase: Phase,
    started: Timestamp,
    search: UnneededSearch,
    marks: Writes<Name>,
}

impl ScaleDown {
    pub fn phase(&self) -> &'static str {
        (&self.phase).into()
    }

    pub fn run(&mut self, context: &Context, state: &mut State) -> Next {
        let rules = &context.settings.groups;
        match &self.phase {
            Phase::Idle => {
                self.started = context.now;
                let counts = state.groups.counts(&state.cluster, rules);
                if !counts.is_healthy(rules) {
                    let message = format!(
                        "{} of {} nodes are unready, so no group is scaled",
                        counts.unready(),
                        counts.registered()
                    );
                    context.warning(context.status_map(), "ClusterUnhealthy", message);
                    state.groups.unneeded.clear();
                    state.groups.unremovable.clear();
                } else if rules.scale_down_enabled && state.are_bookings_restored {
                    self.phase = Phase::FindingUnneeded;
                    return self.run(context, state);
                }
            }
            Phase::FindingUnneeded => {
                if !self.search.run(context, state) {
                    return Next::Reply;
                }
                if let Some(survey) = survey_of_due(context, state) {
                    self.phase = Phase::Choosing(unneeded::solve(context, survey), state.promises);
                    return Next::Reply;
                }
            }
            Phase::Choosing(solve, promises) => match context.solution(solve) {
                None => return Next::Reply,
                Some(Ok((outcome, survey))) if *promises == state.promises => remove(context, state, outcome, &survey),
                Some(Ok(_)) => {}
                Some(Err(error)) => tracing::error!(%error, "the solver failed, so nothing is removed"),
            },
            Phase::Marking => {
                let Some(errors) = self.marks.take_errors(context, state) else { return Next::Reply };
                for (node, error) in errors.into_iter().filter(|(_, error)| !error.is_outdated()) {
                    tracing::warn!(%node, %error, "cannot change a node's soft taint");
                }
                context.measure_since(&metric::GROUP_DURATIONS, &["scaleDown"], self.started);
                self.phase = Phase::Idle;
                return Next::Pause(rules.scan_interval.max(SHORTEST_SCAN));
            }
        }
        for (node, write) in soft_taint_changes(context, state).take(rules.max_bulk_soft_taint_count) {
            self.marks.add(context, node, write);
        }
        self.phase = Phase::Marking;
        self.run(context, state)
    }
}

/// By node: the writes that give each unneeded node the soft taint, and take it off the others.
pub fn soft_taint_changes(context: &Context, state: &State) -> impl Iterator<Item = (Name, Write)> {
    let nodes = state.groups.by_id.values().flat_map(|group| group.nodes(&state.cluster));
    nodes.filter(|(claim, node)| !node.has_removal_taint() && !claim.is_chosen).filter_map(|(claim, node)| {
        Some((
            node.name.clone(),
            node::set_deletion_candidate(context, node, state.groups.unneeded.contains_key(&claim.name))?,
        ))
    })
}

/// The claims that may go now, longest unneeded first.
fn due(context: &Context, state: &mut State) -> Vec<Name> {
    let rules = &context.settings.groups;
    let mut limits = limits::cluster_limits(&mut state.cluster, rules);
    let State { cluster, groups, .. } = &*state;
    let has_pods = |claim: &ClaimRecord| {
        cluster.nodes_of(claim).any(|node| cluster.pods_on(&node.name).any(|(_, pod)| pod.comes_back()))
    };
    let plain = groups.by_id.values().filter(|group| group.pool.is_none());
    let leaving = plain.flat_map(|group| group.claims(cluster)).filter(|claim| group::is_leaving(claim)).collect_vec();
    let mut under_way = leaving.len();
    let mut draining = leaving.iter().filter(|claim| has_pods(claim) || claim.has_reached(OCCUPIED)).count();
    let is_due = |group: &NodeGroupState, claim: &ClaimRecord, node: &NodeRecord| {
        let wait = match group.readiness(node, rules, context.now) {
            Readiness::Ready => group.listed.overrides.unneeded_time.unwrap_or(rules.scale_down_unneeded_time),
            _ => group.listed.overrides.unready_time.unwrap_or(rules.scale_down_unready_time),
        };
        groups.unneeded.get(&claim.name).is_some_and(|since| context.since(*since) >= wait)
    };

    let mut due = Vec::new();
    for (name, _) in groups.unneeded.iter().sorted_by_key(|(_, since)| **since) {
        let (Some(claim), Some(node)) = cluster.parts_of(&Host::Claim(name.clone())) else { continue };
        let Some(group) = groups.of(claim) else { continue };
        let may_go = if group.is_all_or_nothing() {
            group.target() as usize == group.members.len()
                && group.nodes(cluster).all(|(claim, node)| is_due(group, claim, node))
        } else {
            under_way < rules.max_scale_down_parallelism && (!has_pods(claim) || draining < rules.max_drain_parallelism)
        };
        if !may_go || !is_due(group, claim, node) || groups.is_cooling_down(Some(group), rules, context.now) {
            continue;
        }
        let charge = |limit: &Limit| limit.charge(&node.labels, &node.capacity);
        if limits.iter().any(|limit| charge(limit) > 0 && limit.staying - charge(limit) < limit.min) {
            context.count(&metric::SKIPPED_SCALINGS, &["down", "ResourceLimitReached"]);
            continue;
        }
        for limit in &mut limits {
            limit.staying -= charge(limit);
        }
        (under_way, draining) = (under_way + 1, draining + usize::from(has_pods(claim)));
        due.push(name.clone());
    }
    due
}

fn survey_of_due(context: &Context, state: &mut State) -> Option<Survey> {
    let due = if state.groups.unneeded.is_empty() { Vec::new() } else { due(context, state) };
    if due.is_empty() {
        return None;
    }
    let (mut survey, _) = unneeded::survey(context, state, &due);
    // Pods put on these would be evicted again.
    let is_unneeded = |host: &Host| matches!(host, Host::Claim(name) if state.groups.unneeded.contains_key(name));
    survey.review.snapshot.closed.extend(survey.hosts.iter().positions(is_unneeded));
    Some(survey)
}

fn remove(context: &Context, state: &mut State, outcome: ReviewOutcome, survey: &Survey) {
    let groups =
        outcome.moves.iter().flat_map(|planned| &planned.removed).map(|at| &survey.review.candidates[*at].pool);
    let splits_a_whole = |(count, id): (usize, &Name)| {
        state.groups.by_id.get(id).is_some_and(|group| group.is_all_or_nothing() && count < group.members.len())
    };
    if groups.sorted().dedup_with_count().any(splits_a_whole) {
        return;
    }
    for mut planned in outcome.moves {
        planned.reason = if planned.demands.is_empty() { Reason::Empty } else { Reason::Underutilized };
        if !begin::planned(context, state, survey, &[], &planned) {
            break;
        }
    }
}
