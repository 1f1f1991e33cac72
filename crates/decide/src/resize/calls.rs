//! The calls that evict or resize pods.

use serde_json::{Value, json};
use tonnage_api::marks;
use tonnage_state::Key;
use tonnage_vertical::{Action, Proposal};

use super::queue;
use super::queue::{Change, ChangeQueue};
use crate::api::{ApiError, Guard, Kind, Request, Verb};
use crate::context::Context;
use crate::events::Subject;
use crate::metric;
use crate::state::State;
use crate::writes::write::{Write, Writes};

enum Purpose {
    Change(Box<Change>),
    Annotate(Key),
}

pub struct Calls {
    pub count: usize,
    writes: Writes<Purpose>,
}

fn write(pod: &Key, verb: Verb, guard: Guard) -> Write {
    Write::new(Request { is_vertical: true, guard, ..Request::new(Kind::Pod, pod.clone(), verb) })
}

impl Calls {
    pub fn start(context: &Context, state: &mut State, changes: Vec<Change>) -> Self {
        for change in changes.iter().filter(|change| change.proposal.action.evicts()) {
            // The last one stays counted on, and its call's guard refuses it.
            if state.cluster.pod(&change.proposal.pod).is_some_and(|pod| !state.cluster.is_last_serving(pod)) {
                state.cluster.note_evicting(&change.proposal.pod, true);
            }
        }
        let count = changes.len();
        let calls = changes.into_iter().map(|change| {
            let Proposal { pod, uid, action, .. } = &change.proposal;
            let verb = match action {
                Action::Evict { .. } => Verb::Evict { uid: uid.clone(), grace_period: None },
                Action::Resize { patch, .. } | Action::Unboost { patch, .. } => Verb::Resize(json!(patch)),
            };
            let call = write(pod, verb, Guard::Resize { evicts: action.evicts().then(|| pod.clone()) });
            (Purpose::Change(Box::new(change)), call)
        });
        Self { count, writes: Writes::of(context, calls) }
    }

    /// Returns whether all have been answered.
    pub fn run(&mut self, context: &Context, state: &mut State, queue: &mut ChangeQueue) -> bool {
        for (purpose, answer) in self.writes.take_answered(context, state) {
            match (purpose, answer.err()) {
                (Purpose::Change(change), error) => {
                    self.annotate(context, &change.proposal, error.as_ref());
                    match error {
                        None => report(context, &change),
                        Some(error) => note_failure(context, state, queue, &change, &error),
                    }
                }
                (Purpose::Annotate(pod), Some(error)) => tracing::warn!(%pod, %error, "cannot annotate a resized pod"),
                (Purpose::Annotate(_), None) => {}
            }
        }
        self.writes.is_idle()
    }

    fn annotate(&mut self, context: &Context, Proposal { pod, uid, action, .. }: &Proposal, error: Option<&ApiError>) {
        let annotations = match action {
            Action::Resize { .. } if error.is_none() => json!({marks::VPA_RESIZED: "true"}),
            // A boost that cannot be undone in place becomes a size like any other, which the mode then deals with.
            Action::Unboost { containers, .. } if error.is_none_or(ApiError::is_refusal) => {
                containers.iter().map(|name| (format!("{}{name}", marks::VPA_BOOST_PREFIX), Value::Null)).collect()
            }
            _ => return,
        };
        let patch = Verb::Patch(json!({"metadata": {"uid": uid, "annotations": annotations}}));
        self.writes.add(context, Purpose::Annotate(pod.clone()), write(pod, patch, Guard::Leader));
    }
}

fn report(context: &Context, Change { proposal, autoscaler, .. }: &Change) {
    let (pod, subject, name) = (&proposal.pod, Subject::pod(&proposal.pod, &proposal.uid), &autoscaler.key.name);
    let action = match proposal.action {
        Action::Evict { .. } if proposal.makes_way => {
            context.normal(subject, "EvictedByVPA", format!("Evicted, so that a pod of {name} can grow in place"));
            "moved"
        }
        Action::Evict { .. } => {
            context.normal(subject, "EvictedByVPA", format!("Evicted, to come back as {name} recommends"));
            context.normal(Subject::autoscaler(autoscaler), "EvictedPod", format!("Evicted pod {}", pod.name));
            "evicted"
        }
        Action::Resize { .. } => {
            context.normal(subject, "InPlaceResizedByVPA", format!("Resized in place, as {name} recommends"));
            "resized"
        }
        Action::Unboost { .. } => {
            context.normal(subject, "InPlaceResizedByVPA", "Resized in place, as its start-up boost has ended");
            "unboosted"
        }
    };
    let [millicores, bytes] = proposal.total;
    tracing::info!(%pod, action, millicores, bytes, "updated a pod's size");
    context.count(&metric::VPA_UPDATES, &[action]);
}

fn note_failure(context: &Context, state: &mut State, queue: &mut ChangeQueue, change: &Change, error: &ApiError) {
    let Proposal { pod, uid, action, .. } = &change.proposal;
    if let Some(recent) = queue.recent.get_mut(uid) {
        (recent.is_evicted, recent.before, recent.is_back) = (false, None, !error.may_have_had_effect());
    }
    change.abandon(&mut state.cluster);
    if !error.may_have_had_effect() {
        state.cluster.note_evicting(pod, false);
    }
    if let Some(pod) = state.cluster.pod(pod).filter(|_| action.evicts() && !error.may_have_had_effect()) {
        state.canaries.note_refusal(pod.workload());
    }
    // An older API server has no such call.
    if let Action::Resize { to, .. } = action
        && (error.is_refusal() || error.code() == Some(404))
    {
        queue.refused.insert(uid.clone(), *to);
        state.cluster.vertical.refused.insert(change.autoscaler.key.clone(), context.now);
    }
    if !error.is_outdated() && *error != ApiError::NotSent {
        let verb = if action.evicts() { "evicted" } else { "resized in place" };
        queue::report_blocked(context, &change.autoscaler, format!("Pod {} cannot be {verb}: {error}", pod.name));
    }
}
