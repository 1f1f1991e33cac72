//! Finds destinations for the pods of a command that an earlier leader began, among the nodes that are running.

use itertools::Itertools;
use tonnage_model::Reason;
use tonnage_state::{PodRecord, Role};

use super::validate::ValidationError;
use super::{destinations, validate};
use crate::context::Context;
use crate::state::State;
use crate::state::commands::Command;

/// Provisioning does this for a drifted node, which must go even if that takes a new one.
pub fn find_destinations(context: &Context, state: &mut State, command: &mut Command) -> Result<(), ValidationError> {
    let cluster = &state.cluster;
    let pods = validate::moving_pods(cluster, command).collect_vec();
    if command.reason == Reason::Drifted || pods.is_empty() {
        return Ok(());
    }
    // A pod that finds its destination held would preempt any pod of a lower priority.
    let others = cluster.all_pods().filter(|(_, pod)| pod.role != Role::Static);
    let lowest = others.map(|(_, pod)| pod.shape().priority).min();
    let is_unsteerable =
        |pod: &PodRecord| !state.may_bind || !cluster.can_steer(pod) || Some(pod.shape().priority) > lowest;
    if let Some((key, _)) = pods.iter().find(|(_, pod)| command.reason == Reason::Empty || is_unsteerable(pod)) {
        return Err(ValidationError::Outdated(format!("the leader has changed, and pod {key} needs a new plan")));
    }
    command.pods = pods.iter().map(|(_, pod)| pod.uid.clone()).collect();
    let pods = pods.into_iter().map(|(key, _)| key.clone()).collect_vec();
    for key in &pods {
        state.cluster.withdraw(key);
    }
    if let Some(key) = destinations::mend(context, state, &pods, destinations::Choice::Running).first() {
        return Err(ValidationError::Outdated(format!("the leader has changed, and no running node takes pod {key}")));
    }
    command.held = destinations::of(&state.cluster, &pods);
    Ok(())
}
