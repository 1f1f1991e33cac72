//! Asks a supplier whether its machines have drifted or are about to end, and writes what it wants on their claims.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;
use tonnage_model::Name;
use tonnage_provider::{Finding, Inspection};
use tonnage_state::ClaimRecord;

use super::{claims, interruptions, learning};
use crate::action::{ProviderCall, ProviderResult};
use crate::api::Guard;
use crate::context::Context;
use crate::context::open_calls::Pending;
use crate::context::schedule::Next;
use crate::ownership;
use crate::state::State;
use crate::state::supply::Verdict;
use crate::writes::write::{Write, Writes};
use crate::writes::{claim, node};

const CALLS_AT_ONCE: usize = 16;
/// After a pass that has written something, since the next may find more to do.
const SOON: Duration = Duration::from_secs(15);
const LEAST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default, strum::IntoStaticStr, strum::VariantNames)]
pub enum Phase {
    #[default]
    Idle,
    /// With each class's revision at the time of asking.
    Inspecting(Pending<ProviderResult<Vec<Finding>>>, BTreeMap<Name, String>),
    Writing(Writes<Name>, Duration),
}

#[derive(Default)]
pub struct Inspector(Phase);

impl Inspector {
    pub fn phase(&self) -> &'static str {
        (&self.0).into()
    }

    pub fn run(&mut self, context: &Context, state: &mut State, supplier: usize) -> Next {
        let interval = context.suppliers.machines[supplier].inspect_interval;
        let wait = match &mut self.0 {
            Phase::Idle => match ask(context, state, supplier) {
                Some(phase) => {
                    self.0 = phase;
                    return Next::Reply;
                }
                None => interval,
            },
            Phase::Inspecting(call, revisions) => match context.reply(call) {
                None => return Next::Reply,
                Some(Ok(findings)) => {
                    let writes = note(context, state, supplier, revisions, findings);
                    let mut classes = state.supplies[supplier].classes.iter();
                    let is_behind = classes.any(|(name, class)| revisions.get(name) != Some(&class.resolved.revision));
                    let wait = if is_behind || !writes.is_idle() { SOON } else { interval };
                    self.0 = Phase::Writing(writes, wait);
                    return self.run(context, state, supplier);
                }
                Some(Err(error)) => {
                    tracing::warn!(%error, "cannot inspect the provider's machines");
                    SOON
                }
            },
            Phase::Writing(writes, wait) => {
                let Some(errors) = writes.take_errors(context, state) else { return Next::Reply };
                for (claim, error) in errors.into_iter().filter(|(_, error)| !error.is_outdated()) {
                    tracing::warn!(nodeclaim = %claim, %error, "cannot update a nodeclaim");
                }
                *wait
            }
        };
        self.0 = Phase::Idle;
        Next::Between(LEAST_PAUSE, wait)
    }
}

/// `None` if there is no machine to ask about.
fn ask(context: &Context, state: &mut State, supplier: usize) -> Option<Phase> {
    let (cluster, supply) = (&state.cluster, &mut state.supplies[supplier]);
    supply.verdicts.retain(|claim, _| cluster.claims().contains_key(claim));
    let mut claims = claims::launched(context, state, supplier);
    claims.retain(|claim| ownership::is_ours(context, state, &state.cluster.claims()[&claim.name]));
    if claims.is_empty() {
        return None;
    }
    let stored = state.classes.get(context.suppliers.machines[supplier].class_kind.kind.as_str());
    let resolved = stored.into_iter().flatten().filter_map(|(name, class)| {
        let known = state.supplies[supplier].classes.get(name).filter(|known| known.is_of(class))?;
        Some(((name.clone(), class.clone()), (name.clone(), known.resolved.revision.clone())))
    });
    let (classes, revisions) = resolved.unzip();
    let inspect = |call| ProviderCall::Inspect(call, Inspection { classes, claims });
    Some(Phase::Inspecting(context.call_provider(supplier, Guard::Leader, inspect), revisions))
}

fn note(
    context: &Context,
    state: &mut State,
    supplier: usize,
    revisions: &BTreeMap<Name, String>,
    findings: Vec<Finding>,
) -> Writes<Name> {
    let mut writes = Writes::limited(CALLS_AT_ONCE);
    for finding in findings {
        let Some(claim) = state.cluster.claims().get(&finding.claim) else { continue };
        writes.add(context, finding.claim.clone(), write(state, claim, &finding));
        let revision = revisions.get(claim.object.spec.node_class_ref.name.as_str()).filter(|_| finding.is_judged);
        if let Some(revision) = revision.cloned() {
            let old = state.supplies[supplier].verdicts.get(&finding.claim);
            if old.is_none_or(|old| (&old.revision, &old.drift) != (&revision, &finding.drift)) {
                state.supplies[supplier]
                    .verdicts
                    .insert(finding.claim.clone(), Verdict { revision, drift: finding.drift });
                learning::learn_from(context, state, &finding.claim);
                context.note_change();
            }
        }
        if let Some(notice) = finding.notice {
            interruptions::note(context, state, supplier, &finding.claim, notice);
        }
    }
    writes
}

/// The Node comes first, since the supplier goes by the claim's labels and would not ask again.
fn write(state: &State, claim: &ClaimRecord, Finding { labels, annotations, .. }: &Finding) -> Option<Write> {
    let is_behind = |node: &&tonnage_state::NodeRecord| {
        labels.iter().any(|(key, value)| node.labels.get(key).map(Name::as_str) != value.as_deref())
    };
    if let Some(node) = state.cluster.nodes_of(claim).find(is_behind) {
        return Some(node::patch(node, json!({"metadata": {"labels": labels}})));
    }
    (!labels.is_empty() || !annotations.is_empty())
        .then(|| claim::patch(claim, json!({"metadata": {"labels": labels, "annotations": annotations}})))
}
