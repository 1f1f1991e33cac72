//! Drift, expiry and repair.

use crate::*;

#[test]
fn a_node_too_full_for_a_new_daemon_drifts_if_asked() {
    let plane = cluster(&[pool("p"), deployment("d", 1, "cpu: 2")]);
    let _tonnage = start(&plane, &["--drift-for-daemonsets"]);
    plane.running("", 1);
    plane.apply(&[daemon_set("agent", "cpu: 1")]);
    await_types(&plane, "medium");
    // The daemon's pod for the old node stays pending until its controller next looks.
    plane.running("&fieldSelector=spec.nodeName!=", 2);
}

#[test]
fn an_expired_node_goes_whatever_the_budget_and_a_deadline_ends_its_protection() {
    let short_lived = fixed_pool("p", "small").with("expireAfter: 15s, terminationGracePeriod: 8s");
    let guarded =
        deployment("d", 1, "cpu: 1").set("spec.template.metadata", PROTECTED).with("terminationGracePeriodSeconds: 1");
    let plane = cluster(&[short_lived, guarded, pod_budget("d", "minAvailable: 1")]);
    let tonnage = start(&plane, &[]);
    let old = name(&the_only(&plane, "NodeClaim")).to_owned();
    plane.patch("NodePool/p", "spec: {template: {spec: {expireAfter: Never}}}");
    assert!(plane.event("FailedDraining", &old).contains("do-not-disrupt"));
    plane.event("TerminationGracePeriodExpiring", &old);
    plane.event("Disrupted", "d-");
    await_gone(&plane, &format!("NodeClaim/{old}"));
    plane.running("", 1);
    await_metric(&plane, &tonnage, DISRUPTED, &[r#"reason="expired""#, r#"termination_mode="eventual""#], 1.0);
}
