//! Lists the groups, and folds each listing into the ledger.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashSet;
use tonnage_model::Name;
use tonnage_provider::groups::{Failure, GroupProvider, Listing, Setback};
use tonnage_state::NodeRecord;

use super::account::{Account, REMOVED, Unregistered};
use super::{claims, report, settle};
use crate::state::State;
use crate::{Context, lifecycle};

/// The pause after news. It doubles with each scan, up to the scan interval.
const SOON: Duration = Duration::from_millis(250);
/// A node that has just stopped being Ready may have lost its machine.
const SUSPECT_FOR: SignedDuration = SignedDuration::from_mins(10);

fn watched(state: &State) -> Vec<Name> {
    let is_suspect = |node: &NodeRecord| {
        node.unready_since.is_some_and(|since| Timestamp::now().duration_since(since) < SUSPECT_FOR)
    };
    let watched = state.groups.accounts.iter().filter(|(_, account)| {
        !account.pipeline.awaited.is_empty() || account.nodes(&state.inventory).any(|(_, node)| is_suspect(node))
    });
    watched.map(|(id, _)| id.clone()).collect()
}

pub async fn run(context: Arc<Context>, provider: Arc<dyn GroupProvider>) -> String {
    let (mut pause, mut said) = (SOON, FxHashSet::default());
    loop {
        let (revisions, watched) = {
            let state = context.state.lock();
            (
                state.groups.accounts.iter().map(|(id, account)| (id.clone(), account.revision)).collect(),
                watched(&state),
            )
        };
        let timer = context.metrics.groups.durations.with_label_values(&["updateClusterState"]).start_timer();
        let listing = provider.list(&watched).await;
        timer.observe_duration();
        let warnings = {
            let state = &mut *context.state.lock();
            state.groups.scanned = Some(Instant::now());
            state.groups.fault = listing.as_ref().err().map(|error| format!("cannot list the node groups: {error}"));
            match listing {
                Ok(listing) => fold(&context, &provider, state, listing, &revisions),
                Err(_) => {
                    context.metrics.groups.errors.with_label_values(&["cloudProviderError"]).inc();
                    // Nothing is removed on old knowledge. Growth reads the group itself first.
                    state
                        .groups
                        .accounts
                        .values_mut()
                        .for_each(|account| account.group.keeps_machines = Some("it cannot be listed".into()));
                    state.groups.fault.iter().cloned().collect()
                }
            }
        };
        for warning in warnings.iter().filter(|warning| !said.contains(*warning)) {
            tracing::warn!(cause = warning, "a node group needs attention");
            context.events.warning(report::status_map(&context), "NodeGroupWarning", warning.clone());
        }
        said = warnings.into_iter().collect();
        tokio::time::sleep(SOON).await;
        pause = (pause * 2).min(context.settings.groups.scan_interval);
        if tokio::time::timeout(pause.saturating_sub(SOON), context.wake_scan.notified()).await.is_ok() {
            pause = SOON;
        }
    }
}

/// Returns what is wrong.
fn fold(
    context: &Arc<Context>,
    provider: &Arc<dyn GroupProvider>,
    state: &mut State,
    listing: Listing,
    revisions: &BTreeMap<Name, u64>,
) -> Vec<String> {
    let Listing { groups, setbacks, mut warnings } = listing;
    state.groups.listed = Some(Instant::now());
    warnings.extend(
        (groups.is_empty() && warnings.is_empty())
            .then(|| "no node group was found; check how they are discovered".into()),
    );
    let dropped =
        state.groups.accounts.extract_if(.., |id, _| groups.iter().all(|group| group.id != *id)).collect_vec();
    for (id, mut account) in dropped {
        tracing::info!(group = %id, "a node group is gone");
        account
            .still_there(&state.inventory)
            .for_each(|node| context.tasks.spawn(lifecycle::abandon_member(context.clone(), node.clone())));
        let all = account.pipeline.all_mut().into_iter().flat_map(std::mem::take).chain(account.members.into_values());
        claims::forget(context, &mut state.inventory, all);
    }
    for (id, setback) in setbacks {
        note_setback(context, state, &id, setback);
    }
    for group in groups {
        let is_offered = |account: &Account| {
            account.size().is_some() && account.hold().is_none() && account.target() < account.group.max
        };
        let account = state.groups.accounts.entry(group.id.clone()).or_insert_with(|| {
            tracing::info!(group = %group.id, min = group.min, max = group.max, "found a node group");
            Account::new(tonnage_provider::groups::Group { size: Err(String::new()), ..group.clone() })
        });
        if account.is_writing || revisions.get(&group.id).is_some_and(|before| *before != account.revision) {
            continue;
        }
        let was_offered = is_offered(account);
        account.list(group);
        if let Ok(size) = &mut account.group.size
            && let Some((expected, until, cause)) = account.expected.take()
        {
            match size.target < expected {
                // Some servers raise their target only once the machines are made.
                true if Instant::now() < until => {
                    (size.target, account.expected) = (expected, Some((expected, until, cause)))
                }
                true => report::growth_failed(context, account, Failure::new("NoAnswer", cause)),
                false => account.history.growth = Some(Instant::now()),
            }
        }
        if !was_offered && is_offered(account) {
            context.batch.trigger();
        }
    }
    settle(context, provider, state);
    for (id, account) in &state.groups.accounts {
        // A removal makes a size uncertain for a moment, which is no news.
        let unknown = account.group.size.as_ref().err().filter(|_| account.removals.is_empty());
        warnings.extend(unknown.map(|cause| format!("{id} is not scaled while its size is unknown: {cause}")));
        let is_lost = |own: &&Unregistered| {
            !own.is_absent && own.since.elapsed() > account.provision_time(&context.settings.groups)
        };
        let lost = account.unregistered.values().filter(is_lost).count();
        warnings.extend(
            (lost > 0)
                .then(|| format!("{id} has {lost} machines that match no Node by provider ID, and are left alone")),
        );
        let is_blank = account.learned.template.is_none() && account.size().is_some() && account.members.is_empty();
        warnings.extend(is_blank.then(|| format!("{id} cannot grow, since it has neither a template nor a node")));
    }
    warnings
}

fn note_setback(context: &Arc<Context>, state: &mut State, group: &Name, setback: Setback) {
    let Some(account) = state.groups.accounts.get_mut(group) else { return };
    let (ids, failure) = match setback {
        Setback::Growth(failure) => {
            account.written_off += account.gaps.drain(..).count();
            return report::growth_failed(context, account, failure);
        }
        Setback::Removal(ids, failure) => (ids, Some(failure)),
        Setback::Overtaken(ids) => (ids, None),
    };
    account.removals.retain(|id, _| !ids.contains(id));
    let names = ids.iter().filter_map(|id| account.members.get(id).cloned()).collect_vec();
    for name in &names {
        match &failure {
            Some(failure) => claims::give_up(
                context,
                &mut state.inventory,
                account,
                name,
                &format!("Its machine was not removed: {failure}"),
            ),
            None => state
                .inventory
                .edit_member(name, |claim| claim.object.status.get_or_insert_default().conditions.remove(REMOVED)),
        }
    }
    if failure.is_some() {
        account.next_try[2] = Instant::now() + super::writes::CLEARING_PAUSE;
    }
    names.iter().for_each(|name| lifecycle::wake(context, state, name));
}
