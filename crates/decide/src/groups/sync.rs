//! Keeps the claims in line with the groups, and sends each group's next change.

use std::collections::BTreeMap;
use std::time::Duration;

use strum::{IntoStaticStr, VariantNames};
use tonnage_model::Name;

use super::{changes, membership, results};
use crate::action::{Action, GroupChange, GroupChangeResult};
use crate::api::Guard;
use crate::context::Context;
use crate::context::open_calls::Pending;
use crate::context::schedule::{Next, Task};
use crate::state::State;
use crate::state::groups::group::NodeGroupState;

const TICK: Duration = Duration::from_secs(1);

/// Of one group.
#[derive(IntoStaticStr, VariantNames)]
pub enum Phase {
    Idle,
    Growing,
    Removing,
    CleaningUp,
}

#[derive(Default)]
pub struct GroupSync {
    /// By group.
    under_way: BTreeMap<Name, (GroupChange, Pending<GroupChangeResult>)>,
}

impl GroupSync {
    pub fn phases(&self) -> impl Iterator<Item = &'static str> {
        let phases = self.under_way.values().map(|(change, _)| match change {
            GroupChange::Grow(_) => Phase::Growing,
            GroupChange::Remove(_) => Phase::Removing,
            GroupChange::RemoveUnregistered { .. } | GroupChange::Cancel(_) => Phase::CleaningUp,
        });
        phases.chain(self.under_way.is_empty().then_some(Phase::Idle)).map(Into::into)
    }

    pub fn run(&mut self, context: &Context, state: &mut State) -> Next {
        self.under_way.retain(|id, (change, pending)| {
            let Some(result) = context.reply(pending) else { return true };
            results::apply(context, state, id, change, result);
            context.wake(Task::GroupScan);
            false
        });
        membership::reconcile_all(context, state);

        let rules = &context.settings.groups;
        let is_healthy = state.groups.counts(&state.cluster, rules).is_healthy(rules);
        for (id, group) in &mut state.groups.by_id {
            if self.under_way.contains_key(id) {
                continue;
            }
            let Some(change) = changes::next(context, &mut state.cluster, group, is_healthy) else { continue };
            (group.is_changing, group.revision) = (true, group.revision + 1);
            let members = match &change {
                GroupChange::Remove(members) | GroupChange::RemoveUnregistered { members, .. } => members.clone(),
                GroupChange::Grow(_) | GroupChange::Cancel(_) => Vec::new(),
            };
            let guard = Guard::GroupChange { group: id.clone(), removes: members };
            let pending =
                context.call(guard, |call| Action::ChangeGroup { call, group: id.clone(), change: change.clone() });
            self.under_way.insert(id.clone(), (change, pending));
        }
        let is_busy = |group: &NodeGroupState| {
            !group.pending.ordered.is_empty() || !group.pending.awaited.is_empty() || group.leaving(&state.cluster) > 0
        };
        // Each scan wakes it too.
        if state.groups.by_id.values().any(is_busy) { Next::After(TICK) } else { context.poll(TICK) }
    }
}
