//! Cluster Autoscaler's events, and the logs and counts that go with them.

use std::time::Instant;

use tonnage_provider::groups::Failure;
use tonnage_state::{ClaimRecord, ClusterState, Key, NodeRecord};

use super::accelerators::gpu_of;
use super::account::Account;
use crate::Context;
use crate::events::Subject;

/// The code of a scale-up whose machine did not come.
pub const TIMEOUT: &str = "timeout";

pub fn status_map(context: &Context) -> Subject {
    Subject::config_map(&context.settings.groups.namespace, &context.settings.groups.status_config_map_name)
}

/// The values of `gpu_resource_name`, `gpu_name` and `dra_drivers`.
pub fn device_labels(account: &Account) -> [&str; 3] {
    let template = account.learned.template.as_ref();
    let Some((template, gpu)) = template.and_then(|own| Some((own, gpu_of(&own.allocatable)?))) else { return [""; 3] };
    let kind = template.labels.iter().find(|(key, _)| key.ends_with("accelerator"));
    [gpu, kind.map_or("generic", |(_, value)| value), ""]
}

pub fn grown(context: &Context, account: &mut Account, count: u32) {
    let (group, size) = (&account.group, account.size().map_or(count, |size| size.target));
    let message =
        format!("Scale-up: group {} size set to {size} instead of {} (max: {})", group.id, size - count, group.max);
    tracing::info!(group = %group.id, added = count, size, "scaled up a group");
    context.events.normal(status_map(context), "ScaledUpGroup", message);
    context.metrics.groups.scaled_up.with_label_values(&device_labels(account)).inc_by(count.into());
    account.history.growth = Some(Instant::now());
}

/// Backs the group off.
pub fn growth_failed(context: &Context, account: &mut Account, failure: Failure) {
    let is_timeout = failure.code == TIMEOUT;
    let reason = if is_timeout || failure.is_shortage { failure.code.as_str() } else { "cloudProviderError" };
    context.metrics.groups.failed_scale_ups.with_label_values(&[&[reason][..], &device_labels(account)].concat()).inc();
    tracing::warn!(group = %account.group.id, code = failure.code, cause = failure.message, "a scale-up has failed");
    let event = if is_timeout { "ScaleUpTimedOut" } else { "FailedToScaleUpGroup" };
    context.events.warning(
        status_map(context),
        event,
        format!("Scale-up failed for group {}: {failure}", account.group.id),
    );
    account.backoff.fail(failure, &context.settings.groups, Instant::now());
}

pub fn spot_eviction(context: &Context, account: &Account, node: Option<&NodeRecord>) {
    tracing::warn!(group = %account.group.id, node = node.map(|node| node.name.as_str()), "a spot machine was evicted");
    let message = format!("The cloud has taken back a spot machine of {}", account.group.id);
    context.events.warning(node.map_or_else(|| status_map(context), Subject::node), "SpotEvicted", message);
}

pub fn removed(context: &Context, account: &Account, claim: &ClaimRecord, node: &NodeRecord) {
    let (event, reason) = match claim.has_reached("Occupied") {
        true => ("ScaleDown", "underutilized"),
        false => ("ScaleDownEmpty", "empty"),
    };
    let reason = if node.is_ready == Some(true) { reason } else { "unready" };
    tracing::info!(group = %account.group.id, node = %node.name, reason, "removed a node");
    context.events.normal(
        status_map(context),
        event,
        format!("Scale-down: node {} removed from {}", node.name, account.group.id),
    );
    context.metrics.groups.scaled_down.with_label_values(&[&[reason][..], &device_labels(account)].concat()).inc();
}

/// For a pod that waits for a machine of this claim.
pub fn triggered(context: &Context, inventory: &ClusterState, key: &Key, claim: &ClaimRecord) {
    if let Some((pod, group)) = inventory.pod(key).zip(claim.group()).filter(|_| claim.provider_id().is_none()) {
        let (reason, message) = match claim.annotation(tonnage_api::marks::PLANNED) {
            Some(_) => ("TriggeredScaleUp", format!("pod triggered scale-up: [{{{group}}}]")),
            None => (
                "NotTriggerScaleUp",
                format!("pod didn't trigger scale-up: it waits for a machine of {group} that has no Node yet"),
            ),
        };
        context.events.normal(Subject::pod(key, &pod.uid), reason, message);
    }
}
