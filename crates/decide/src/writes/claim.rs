//! Changes to a claim. That of a group's machine exists only in memory, so it changes at once and needs no call.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};
use tonnage_api::crd::{NodeClaim, NodeClaimStatus};
use tonnage_api::marks;
use tonnage_model::{Name, keys};
use tonnage_state::{ClaimRecord, ClusterState, Host};

use super::write::Write;
use crate::api::{Kind, Request, Verb};
use crate::context::Context;
use crate::metric;
use crate::metric::Sample;

pub fn patch(claim: &ClaimRecord, mut patch: Value) -> Write {
    patch["metadata"]["resourceVersion"] = json!(claim.object.metadata.resource_version);
    let verb = if patch.get("status").is_some() { Verb::PatchStatus(patch) } else { Verb::Patch(patch) };
    Write::new(Request::named(Kind::NodeClaim, &claim.name, verb))
}

/// Writes the status as `edit` leaves it.
pub fn update_status(
    context: &Context,
    cluster: &mut ClusterState,
    claim: &ClaimRecord,
    edit: impl FnOnce(&mut NodeClaimStatus),
) -> Option<Write> {
    let mut status = claim.object.status.clone().unwrap_or_default();
    if claim.group().is_some() {
        cluster.edit_member(&claim.name, |member| edit(member.object.status.get_or_insert_default()));
        return None;
    }
    edit(&mut status);
    replace_status(context, claim, status)
}

/// Only for a claim that is an object.
pub fn replace_status(context: &Context, claim: &ClaimRecord, mut status: NodeClaimStatus) -> Option<Write> {
    status.conditions.conclude(&NodeClaim::READY_WHEN, claim.object.metadata.generation, context.now);
    if claim.object.status.as_ref() == Some(&status) {
        return None;
    }
    let metrics = [&metric::CLAIM_TRANSITIONS, &metric::CLAIM_STATUS_LASTED];
    let samples = metric::transitions(metrics, claim.conditions(), &status.conditions, context.now);
    Some(patch(claim, json!({"status": status})).with_samples(samples))
}

pub fn set_true(context: &Context, cluster: &mut ClusterState, claim: &ClaimRecord, condition: &str) -> Option<Write> {
    update_status(context, cluster, claim, |status| status.conditions.set_true(condition, context.now))
}

/// Sets when its drain ends, whatever the pods say.
pub fn set_drain_deadline(claim: &ClaimRecord, deadline: Timestamp) -> Write {
    patch(claim, json!({"metadata": {"annotations": {marks::DRAIN_DEADLINE: deadline.strftime("%FT%TZ").to_string()}}}))
}

/// Begins the machine's drain.
pub fn delete(context: &Context, cluster: &mut ClusterState, claim: &ClaimRecord) -> Option<Write> {
    if claim.group().is_some() {
        delete_member(context, cluster, &claim.name);
        return None;
    }
    let uid = Some(claim.object.metadata.uid.as_deref().unwrap_or_default().into());
    Some(Write::new(Request::named(Kind::NodeClaim, &claim.name, Verb::Delete { uid, grace_period: None })))
}

/// A group's machine without a Node cannot be named, so it is left to come, and is then judged like any other.
pub fn delete_member(context: &Context, cluster: &mut ClusterState, claim: &Name) {
    if cluster.claims().get(claim).and_then(ClaimRecord::provider_id).is_some() {
        cluster.edit_member(claim, |member| {
            member.object.metadata.deletion_timestamp.get_or_insert(Time(context.now));
        });
    } else {
        cluster.forget_claim(claim);
    }
    context.wake_claim(claim);
}

/// Deletes a claim of our own accord, and counts it. `reason` is the label of the metrics.
pub fn disrupt(context: &Context, cluster: &mut ClusterState, claim: &ClaimRecord, reason: &str) -> Option<Write> {
    let samples = disruption_samples(cluster, claim, reason);
    match delete(context, cluster, claim) {
        Some(write) => Some(write.with_samples(samples)),
        None => {
            context.measure_all(samples);
            None
        }
    }
}

fn disruption_samples(cluster: &ClusterState, claim: &ClaimRecord, reason: &str) -> Vec<Sample> {
    let pool = claim.labels.text(keys::NODE_POOL);
    let rules = cluster.pools().get(pool).and_then(|pool| pool.spec.disruption.as_ref());
    let policy = rules.and_then(|rules| rules.consolidation_policy.as_deref());
    let policy = policy.filter(|_| reason == "empty" || reason == "underutilized").unwrap_or_default();
    let mode = match reason {
        "unhealthy" => "forceful",
        "empty" | "underutilized" | "drifted" | "expired" if claim.grace_period().is_some() => "eventual",
        "empty" | "underutilized" | "drifted" | "expired" => "graceful",
        _ => "",
    };
    let labels = [reason, pool, claim.labels.text(keys::CAPACITY_TYPE), policy, mode];
    let pods = cluster.nodes_of(claim).flat_map(|node| cluster.pods_on(&node.name));
    let pods = pods.filter(|(_, pod)| !pod.is_fixture()).count();
    vec![metric::CLAIMS_DISRUPTED.sample(&labels, 1.0), metric::PODS_DISRUPTED.sample(&labels, pods as f64)]
}

/// Sets a condition on the claim of a group's machine.
pub fn mark_member(context: &Context, cluster: &mut ClusterState, claim: &Name, condition: &str) {
    cluster.edit_member(claim, |member| {
        member.object.status.get_or_insert_default().conditions.set_true(condition, context.now);
    });
}

/// For claims that will give no node. Their pods are planned again at once.
pub fn forget_all(context: &Context, cluster: &mut ClusterState, claims: impl IntoIterator<Item = Name>) {
    for claim in claims {
        if cluster.nominees(&Host::Claim(claim.clone())).next().is_some() {
            context.plan_now();
        }
        cluster.forget_claim(&claim);
    }
}
