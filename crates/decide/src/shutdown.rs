//! Leaves no node closed when a leader stops, since the next to lead may be a program that knows nothing of our holds.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use jiff::Timestamp;
use strum::{IntoStaticStr, VariantNames};
use tonnage_model::Name;

use crate::action::Action;
use crate::api::{Guard, Verb};
use crate::conditions::DISRUPTION_REASON;
use crate::context::Context;
use crate::context::schedule::{Next, Task};
use crate::groups::status;
use crate::state::State;
use crate::writes::converge::Converge;
use crate::writes::write::{Write, Writes};
use crate::writes::{claim, hold, node};
use crate::{ownership, scale_down};

const POLL: Duration = Duration::from_millis(50);
/// The longest that it waits for the calls that are under way.
const LAST_CALLS: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, IntoStaticStr, VariantNames)]
pub enum Phase {
    /// Their answers show what there is to undo.
    AwaitingCalls,
    Reopening,
}

pub struct Shutdown {
    phase: Phase,
    began: Timestamp,
    has_work: bool,
    writes: Converge,
    /// Its answer is not waited for twice.
    status_deletion: Writes<()>,
}

impl Shutdown {
    pub fn begin(context: &Context, state: &mut State) -> Self {
        let has_work =
            std::mem::take(&mut state.is_leading) && context.suppliers.has_nodes() && context.now < state.lease_until;
        state.may_bind = false;
        context.start(Task::Shutdown);
        Self {
            phase: Phase::AwaitingCalls,
            began: context.now,
            has_work,
            writes: Converge::default(),
            status_deletion: Writes::default(),
        }
    }

    pub fn phase(&self) -> &'static str {
        self.phase.into()
    }

    pub fn run(&mut self, context: &Context, state: &mut State) -> Next {
        if self.has_work
            && let Break(next) = self.reopen(context, state)
        {
            return next;
        }
        context.act(Action::Stopped);
        Next::Done
    }

    fn reopen(&mut self, context: &Context, state: &mut State) -> ControlFlow<Next> {
        if let Phase::AwaitingCalls = self.phase {
            let has_calls =
                context.calls.borrow().open.values().any(|call| call.is_sent && !matches!(call.guard, Guard::Read));
            let has_fresh_bindings = state.holds.active.values().any(|hold| !hold.may_release(false, context.now));
            if (has_calls || has_fresh_bindings) && context.since(self.began) < LAST_CALLS {
                return Break(Next::Pause(POLL));
            }
            self.phase = Phase::Reopening;
            state.groups.unneeded.clear();
            let rules = &context.settings.groups;
            if context.suppliers.has_groups() && rules.write_status_configmap {
                let delete = status::request(rules, Verb::Delete { uid: None, grace_period: None });
                self.status_deletion.add(context, (), Write::new(delete));
            }
        }
        for (name, error) in self.writes.run(context, state, |state| reopening(context, state))? {
            tracing::warn!(%name, %error, "cannot open a node; run `tonnage cleanup`");
        }
        let Some(errors) = self.status_deletion.take_errors(context, state) else { return Break(Next::Reply) };
        for ((), error) in errors.into_iter().filter(|(_, error)| !error.is_outdated()) {
            tracing::warn!(%error, "cannot delete the status ConfigMap");
        }
        Continue(())
    }
}

/// One write at a time for each node and claim. A pool's drain that has begun is left to the next leader.
fn reopening(context: &Context, state: &State) -> Vec<(Name, Write)> {
    let (cluster, mut of_nodes, mut of_claims) = (&state.cluster, BTreeMap::new(), Vec::new());
    of_nodes
        .extend(cluster.nodes().values().filter_map(|node| Some((node.name.clone(), node::set_spare(node, false)?))));
    of_nodes.extend(scale_down::soft_taint_changes(context, state));
    for node in state.groups.by_id.values().flat_map(|group| group.unremoved_nodes(cluster)) {
        of_nodes.extend(node::reopen(node, true).map(|write| (node.name.clone(), write)));
    }
    for claim in ownership::live_claims(context, state) {
        for node in cluster.nodes_of(claim).filter(|node| !node.is_deleting) {
            of_nodes.extend(node::reopen(node, false).map(|write| (node.name.clone(), write)));
        }
        if let Some(mut status) = claim.object.status.clone().filter(|_| claim.has_reached(DISRUPTION_REASON)) {
            status.conditions.remove(DISRUPTION_REASON);
            of_claims.extend(claim::replace_status(context, claim, status).map(|write| (claim.name.clone(), write)));
        }
    }
    for node in cluster.nodes().values().filter(|node| node.is_held()) {
        of_nodes.insert(node.name.clone(), hold::set(node, None));
    }
    of_nodes.into_iter().chain(of_claims).collect()
}
