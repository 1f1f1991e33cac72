//! Cluster Autoscaler's events, and the logs and counts that go with them.

use tonnage_provider::groups::{Failure, Member};
use tonnage_state::{ClusterState, NodeRecord};

use crate::conditions::OCCUPIED;
use crate::context::Context;
use crate::events::Subject;
use crate::metric;
use crate::state::groups::accelerators;
use crate::state::groups::group::{NodeGroupState, ScaleDown};

/// The code of a scale-up whose machine did not come.
pub const TIMEOUT: &str = "timeout";

/// The values of `gpu_resource_name`, `gpu_name` and `dra_drivers`.
fn device_labels(group: &NodeGroupState) -> [&str; 3] {
    let Some(template) = &group.learned.template else { return [""; 3] };
    let Some(gpu) = accelerators::gpu_of(&template.allocatable) else { return [""; 3] };
    let kind = template.labels.iter().find(|(key, _)| key.ends_with("accelerator"));
    [gpu, kind.map_or("generic", |(_, value)| value), ""]
}

pub fn grown(context: &Context, group: &mut NodeGroupState, count: u32) {
    let (id, size) = (group.id(), group.size().map_or(count, |size| size.target));
    let message =
        format!("Scale-up: group {id} size set to {size} instead of {} (max: {})", size - count, group.listed.max);
    tracing::info!(group = %id, added = count, size, "scaled up a group");
    context.normal(context.status_map(), "ScaledUpGroup", message);
    context.measure(&metric::SCALED_UP, &device_labels(group), count.into());
    group.history.growth = Some(context.now);
}

/// Backs the group off.
pub fn growth_failed(context: &Context, group: &mut NodeGroupState, failure: Failure) {
    let is_timeout = failure.code == TIMEOUT;
    let reason = if is_timeout || failure.is_shortage { failure.code.as_str() } else { "cloudProviderError" };
    context.count(&metric::FAILED_SCALE_UPS, &[&[reason][..], &device_labels(group)].concat());
    tracing::warn!(group = %group.id(), code = failure.code, cause = failure.message, "a scale-up has failed");
    let event = if is_timeout { "ScaleUpTimedOut" } else { "FailedToScaleUpGroup" };
    context.warning(context.status_map(), event, format!("Scale-up failed for group {}: {failure}", group.id()));
    group.backoff.fail(failure, &context.settings.groups, context.now);
}

pub fn spot_eviction(context: &Context, group: &NodeGroupState, node: Option<&NodeRecord>) {
    tracing::warn!(group = %group.id(), node = node.map(|node| node.name.as_str()), "a spot machine was evicted");
    let message = format!("The cloud has taken back a spot machine of {}", group.id());
    context.warning(node.map_or_else(|| context.status_map(), Subject::node), "SpotEvicted", message);
}

/// Asked when the removal is sent, since the Node and its claim may be gone before the provider answers.
pub fn kind_of_scale_down(cluster: &ClusterState, group: &NodeGroupState, member: &Member) -> ScaleDown {
    let claim = group.members.get(&member.id).and_then(|name| cluster.claims().get(name));
    ScaleDown {
        was_occupied: claim.is_some_and(|claim| claim.has_reached(OCCUPIED)),
        is_unready: claim.is_some_and(|claim| cluster.nodes_of(claim).any(|node| node.is_ready != Some(true))),
    }
}

pub fn removed(context: &Context, group: &NodeGroupState, member: &Member) {
    let ScaleDown { was_occupied, is_unready } = group.removing.get(&member.id).copied().unwrap_or_default();
    let (event, reason) = if was_occupied { ("ScaleDown", "underutilized") } else { ("ScaleDownEmpty", "empty") };
    let (node, reason) = (&member.node, if is_unready { "unready" } else { reason });
    tracing::info!(group = %group.id(), %node, reason, "removed a node");
    context.normal(context.status_map(), event, format!("Scale-down: node {node} removed from {}", group.id()));
    context.count(&metric::SCALED_DOWN, &[&[reason][..], &device_labels(group)].concat());
}
