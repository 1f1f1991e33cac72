//! Lists the groups, and takes each listing into the state.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use tonnage_model::Name;
use tonnage_provider::groups::{Error as GroupError, Failure, Group, Listing, Setback, UnknownSize};
use tonnage_state::{ClusterState, NodeRecord};

use super::{membership, removal, report};
use crate::action::Action;
use crate::api::Guard;
use crate::conditions::REMOVED;
use crate::context::Context;
use crate::context::open_calls::Pending;
use crate::context::schedule::{Next, Task};
use crate::metric;
use crate::state::State;
use crate::state::groups::group::NodeGroupState;
use crate::state::leftovers::Leftover;
use crate::writes::claim;

/// The pause after a change. It doubles with each scan, up to the scan interval.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// A node that has just stopped being Ready may have lost its machine.
const SUSPECT_FOR: Duration = Duration::from_mins(10);

struct Scan {
    listing: Pending<Result<Listing, GroupError>>,
    started: Timestamp,
    revisions: BTreeMap<Name, u64>,
}

#[derive(Default)]
pub struct GroupScan {
    under_way: Option<Scan>,
    pause: Duration,
    /// A scan that starts before this was woken by a change.
    next_due: Timestamp,
    warned: Vec<String>,
}

/// The groups that expect news.
fn watched(context: &Context, state: &State) -> Vec<Name> {
    let is_suspect = |node: &NodeRecord| node.unready_since.is_some_and(|since| context.since(since) < SUSPECT_FOR);
    let watched = state.groups.by_id.iter().filter(|(_, group)| {
        !group.pending.awaited.is_empty() || group.nodes(&state.cluster).any(|(_, node)| is_suspect(node))
    });
    watched.map(|(id, _)| id.clone()).collect()
}

impl GroupScan {
    pub fn run(&mut self, context: &Context, state: &mut State) -> Next {
        let Some(scan) = &self.under_way else {
            if context.now < self.next_due {
                self.pause = Duration::ZERO;
            }
            let watched = watched(context, state);
            self.under_way = Some(Scan {
                listing: context.call(Guard::Read, |call| Action::ListGroups { call, watched }),
                started: context.now,
                revisions: state.groups.by_id.iter().map(|(id, group)| (id.clone(), group.revision)).collect(),
            });
            return Next::Reply;
        };
        let Some(listing) = context.reply(&scan.listing) else { return Next::Reply };
        context.measure_since(&metric::GROUP_DURATIONS, &["updateClusterState"], scan.started);
        state.groups.scanned = Some(context.now);
        state.groups.scan_error = listing.as_ref().err().map(|error| format!("cannot list the node groups: {error}"));
        let warnings = match listing {
            Ok(listing) => store(context, state, listing, &scan.revisions),
            Err(_) => {
                context.count(&metric::GROUP_ERRORS, &["cloudProviderError"]);
                // Nothing is removed on old knowledge. Growth reads the group itself first.
                for group in state.groups.by_id.values_mut() {
                    group.listed.keeps_machines = Some("it cannot be listed".into());
                }
                Vec::from_iter(state.groups.scan_error.clone())
            }
        };
        for warning in warnings.iter().filter(|warning| !self.warned.contains(warning)) {
            tracing::warn!(cause = warning, "a node group needs attention");
            context.warning(context.status_map(), "NodeGroupWarning", warning);
        }
        (self.under_way, self.warned) = (None, warnings);
        self.pause = (self.pause.max(SHORTEST_PAUSE) * 2).min(context.settings.groups.scan_interval);
        self.next_due = context.after(self.pause);
        Next::Between(SHORTEST_PAUSE, self.pause)
    }
}

/// Returns what is wrong.
fn store(context: &Context, state: &mut State, listing: Listing, revisions: &BTreeMap<Name, u64>) -> Vec<String> {
    let Listing { groups, setbacks, mut warnings } = listing;
    state.groups.listed = Some(context.now);
    if groups.is_empty() && warnings.is_empty() {
        warnings.push("no node group was found; check how they are discovered".into());
    }
    let gone = state.groups.by_id.extract_if(.., |id, _| groups.iter().all(|group| group.id != *id)).collect_vec();
    for (id, mut group) in gone {
        tracing::info!(group = %id, "a node group is gone");
        for node in group.unremoved_nodes(&state.cluster) {
            state.leftovers.add(context, node, Leftover::Reopen);
        }
        let claims = group.pending.all_mut().into_iter().flat_map(std::mem::take).chain(group.members.into_values());
        claim::forget_all(context, &mut state.cluster, claims);
    }
    for (id, setback) in setbacks {
        if let Some(group) = state.groups.by_id.get_mut(&id) {
            store_setback(context, &mut state.cluster, group, setback);
        }
    }
    for listed in groups {
        let group = state.groups.by_id.entry(listed.id.clone()).or_insert_with(|| {
            tracing::info!(group = %listed.id, min = listed.min, max = listed.max, "found a node group");
            NodeGroupState::new(Group { size: Err(UnknownSize::Unlisted), ..listed.clone() })
        });
        if !group.is_changing && revisions.get(&listed.id).is_none_or(|before| *before == group.revision) {
            store_group(context, group, listed);
        }
    }
    membership::reconcile_all(context, state);
    context.wake(Task::GroupSync);
    warnings.extend(state.groups.by_id.values().flat_map(|group| warnings_of(context, group)));
    warnings
}

fn store_group(context: &Context, group: &mut NodeGroupState, listed: Group) {
    let could_grow = group.can_grow(context.now);
    group.set_listing(listed, context.now);
    if let Ok(size) = &mut group.listed.size
        && let Some(unanswered) = group.unanswered.take()
    {
        if size.target >= unanswered.target {
            group.history.growth = Some(context.now);
        } else if context.now < unanswered.until {
            // Some servers raise their target only once the machines are made.
            size.target = unanswered.target;
            group.unanswered = Some(unanswered);
        } else {
            report::growth_failed(context, group, Failure::new("NoAnswer", unanswered.cause));
        }
    }
    if !could_grow && group.can_grow(context.now) {
        context.plan_soon();
    }
}

fn warnings_of(context: &Context, group: &NodeGroupState) -> Vec<String> {
    let (id, mut warnings) = (group.id(), Vec::new());
    // A removal makes a size uncertain for a moment, which is no news.
    if let Some(cause) = group.listed.size.as_ref().err().filter(|_| group.removals.is_empty()) {
        warnings.push(format!("{id} is not scaled while its size is unknown: {cause}"));
    }
    let limit = group.provision_time(&context.settings.groups);
    let lost = group
        .unregistered
        .values()
        .filter(|machine| !machine.is_absent && context.since(machine.since) > limit)
        .count();
    if lost > 0 {
        warnings.push(format!("{id} has {lost} machines that match no Node by provider ID, and are left alone"));
    }
    if group.learned.template.is_none() && group.size().is_some() && group.members.is_empty() {
        warnings.push(format!("{id} cannot grow, since it has neither a template nor a node"));
    }
    warnings
}

fn store_setback(context: &Context, cluster: &mut ClusterState, group: &mut NodeGroupState, setback: Setback) {
    let (ids, failure) = match setback {
        Setback::Growth(failure) => {
            group.written_off += group.missing.drain(..).count();
            return report::growth_failed(context, group, failure);
        }
        Setback::Removal(ids, failure) => (ids, Some(failure)),
        Setback::Overtaken(ids) => (ids, None),
    };
    group.removals.retain(|id, _| !ids.contains(id));
    for name in ids.iter().filter_map(|id| group.members.get(id).cloned()).collect_vec() {
        match &failure {
            Some(failure) => {
                removal::give_up(context, cluster, group, &name, &format!("Its machine was not removed: {failure}"))
            }
            None => cluster
                .edit_member(&name, |claim| claim.object.status.get_or_insert_default().conditions.remove(REMOVED)),
        }
        context.wake_claim(&name);
    }
    if failure.is_some() {
        group.not_before.cleanup = context.after(removal::CLEANUP_PAUSE);
    }
}
