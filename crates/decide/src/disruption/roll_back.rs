//! Undoes a command for the nodes that have not begun to drain. Each node's lifecycle then takes its taint off.

use tonnage_model::Name;
use tonnage_state::{ClusterState, Host};

use super::validate::{ValidationError, keep_node};
use crate::context::Context;

use crate::metric;
use crate::state::State;
use crate::state::commands::Command;
use crate::writes::claim;
use crate::writes::write::Write;

/// Returns the replacements that are to be deleted.
pub fn roll_back(context: &Context, state: &mut State, command: &Command, error: &ValidationError) -> Vec<Name> {
    let labels = command.labels();
    context.count(&metric::ROLLBACKS, &labels);
    if let ValidationError::Outdated(_) = error {
        context.count(&metric::FAILED_VALIDATIONS, &labels[2..]);
    }
    tracing::warn!(nodeclaims = command.removed.join(", "), cause = %error, "rolled back a move");
    match error {
        _ if command.is_resumed => state.commands.note_failure(&command.removed, &[], context.now),
        ValidationError::Outdated(_) if command.replacements.is_empty() => {}
        ValidationError::Outdated(_) => state.commands.note_failure(&command.removed, &[], context.now),
        ValidationError::Refused(claim, _) => {
            state.commands.note_failure(std::slice::from_ref(claim), &command.pools, context.now)
        }
        _ => state.commands.note_failure(&command.removed, &command.pools, context.now),
    }

    for name in &command.removed {
        keep_node(context, state, name, &error.to_string());
    }
    let cluster = &state.cluster;
    // One that is late is left to its own timeouts, so that it shows what it waits for.
    let is_late =
        |name: &Name| *error == ValidationError::Starting && !cluster.is_initialized(&Host::Claim(name.clone()));
    command.replacements.iter().filter(|name| !is_late(name)).cloned().collect()
}

/// The deletions of those replacements that nothing has come to use.
pub fn delete_unused(context: &Context, cluster: &mut ClusterState, replacements: &[Name]) -> Vec<(Name, Write)> {
    let mut writes = Vec::new();
    for name in replacements {
        let Some(claim) = cluster.claims().get(name).filter(|claim| !claim.is_deleting()).cloned() else { continue };
        let has_pods =
            cluster.nodes_of(&claim).flat_map(|node| cluster.pods_on(&node.name)).any(|(_, pod)| !pod.is_fixture());
        if !has_pods && !cluster.is_awaited(&Host::Claim(name.clone())) {
            writes.extend(claim::delete(context, cluster, &claim).map(|write| (name.clone(), write)));
        }
    }
    writes
}
