//! What a pod's status says of its start, its resize and its memory.

use std::time::Duration;

use jiff::Timestamp;
use tonnage_api::objects::{ContainerStatus, PodStatus, Status, Termination};
use tonnage_model::Name;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resizing {
    /// The node has no room for now.
    Deferred(Timestamp),
    InProgress(Timestamp),
    Infeasible,
    /// It has reported an error, or a reason that is not known.
    Failed,
}

#[derive(Clone, Debug, Default)]
pub struct Vitals {
    pub started: Option<Timestamp>,
    pub ready_since: Option<Timestamp>,
    pub resizing: Option<Resizing>,
    /// The containers whose last run ended for lack of memory, and how long that run was.
    pub starved: Vec<(Name, Duration)>,
}

fn time(written: Option<&Name>) -> Option<Timestamp> {
    written?.parse().ok()
}

/// The earlier is first.
fn out_of_memory(container: &ContainerStatus) -> impl Iterator<Item = &Termination> {
    let ends = [&container.last_state, &container.state].into_iter().flat_map(|state| &state.terminated);
    ends.filter(|end| end.reason == "OOMKilled")
}

/// Each container that was killed for lack of memory, and when.
pub fn kills(status: &PodStatus) -> impl Iterator<Item = (&Name, Timestamp)> {
    let all = status.container_statuses.iter().chain(&status.init_container_statuses);
    all.flat_map(|container| {
        out_of_memory(container).filter_map(|end| Some((&container.name, time(end.finished_at.as_ref())?)))
    })
}

impl Vitals {
    pub fn of(status: &PodStatus) -> Self {
        let holding = |kind| status.condition(kind).filter(|condition| condition.status == "True");
        let since = |condition: &Status| time(condition.last_transition_time.as_ref()).unwrap_or(Timestamp::MAX);
        let resizing = match (holding("PodResizePending"), holding("PodResizeInProgress")) {
            (Some(pending), _) if pending.reason == "Deferred" => Some(Resizing::Deferred(since(pending))),
            (Some(pending), _) if pending.reason == "Infeasible" => Some(Resizing::Infeasible),
            (None, Some(going)) if going.reason.is_empty() => Some(Resizing::InProgress(since(going))),
            (pending, going) => pending.or(going).map(|_| Resizing::Failed),
        };
        let starved = status.container_statuses.iter().filter_map(|container| {
            let end = out_of_memory(container).last()?;
            let ran = time(end.finished_at.as_ref())?.duration_since(time(end.started_at.as_ref())?);
            Some((container.name.clone(), ran.unsigned_abs()))
        });
        let started = status.start_time.as_ref().map(|time| time.0);
        Self { started, ready_since: holding("Ready").map(since), resizing, starved: starved.collect() }
    }
}
