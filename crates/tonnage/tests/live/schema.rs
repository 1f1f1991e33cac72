//! What the API server refuses. With `TONNAGE_TEST_CRDS`, the same cases judge another set of definitions.

use crate::*;

#[test]
fn the_definitions_default_and_validate() {
    let plane = cluster(&[pool("p")]);
    let stored = plane.get("NodePool/p").unwrap();
    let disruption = "{consolidateAfter: 0s, consolidationPolicy: WhenEmptyOrUnderutilized, budgets: [{nodes: 10%}]}";
    assert_eq!(
        (&stored["spec"]["disruption"], text(&stored["spec"]["template"]["spec"]["expireAfter"])),
        (&yaml(disruption), "720h")
    );
    plane.condition("KWOKNodeClass/default", ["Ready", "True", "Ready"]);

    let requiring = |requirement: &str| pool("q").with(&format!("requirements: [{{{requirement}}}]"));
    let labelled = |label| pool("q").set("spec.template.metadata.labels", label);
    let budget = |budget: &str| pool("q").set("spec.disruption", &format!("budgets: [{{{budget}}}]"));
    let is_admitted =
        |pool: &Value| plane.call("POST", "/apis/karpenter.sh/v1/nodepools?dryRun=All", Some(pool)).is_ok();
    for valid in [
        requiring("key: karpenter.sh/capacity-type, operator: In, values: [spot], minValues: 1"),
        requiring("key: kubernetes.io/role, operator: Gte, values: ['0']"),
        labelled("karpenter.sh/capacity-type: spot"),
        budget("nodes: '3', schedule: '@daily', duration: 1h30m, reasons: [Empty]"),
        pool("q").set("spec", "replicas: 0, limits: {nodes: 3}").with("expireAfter: Never"),
    ] {
        assert!(is_admitted(&valid), "{valid}");
    }
    for invalid in [
        requiring("key: k, operator: In"),
        requiring("key: k, operator: In, values: []"),
        requiring("key: k, operator: In, values: [a], minValues: 2"),
        requiring("key: k, operator: Exists, minValues: 51"),
        requiring("key: k, operator: Gt, values: ['-1']"),
        requiring("key: k, operator: Lte, values: [one]"),
        requiring("key: k, operator: Equals"),
        requiring("key: 'a b', operator: Exists"),
        requiring("key: kubernetes.io/hostname, operator: Exists"),
        requiring("key: karpenter.sh/nodepool, operator: Exists"),
        requiring("key: sub.karpenter.sh/x, operator: Exists"),
        labelled("karpenter.sh/nodepool: x"),
        labelled("kubernetes.io/hostname: x"),
        labelled("k: 'not valid'"),
        budget("nodes: 101%"),
        budget("nodes: '1', schedule: '@daily'"),
        budget("nodes: '1', reasons: [Bored]"),
        pool("q").with("taints: [{key: k, effect: Never}]"),
        pool("q").with("expireAfter: 30d"),
        pool("q").with("nodeClassRef: {name: ''}"),
        pool("q").with("requirements: null"),
        pool("q").set("spec", "weight: 0"),
        pool("q").set("spec", "limits: {cpu: lots}"),
        pool("q").set("spec", "limits: {cpu: true}"),
        pool("q").set("spec", "replicas: 1, weight: 1"),
        pool("q").set("spec", "replicas: 1, limits: {cpu: 1}"),
    ] {
        assert!(!is_admitted(&invalid), "{invalid}");
    }

    let mut claim = object("karpenter.sh/v1", "NodeClaim", "c", "");
    claim["spec"] = stored["spec"]["template"]["spec"].clone();
    plane.apply(&[claim]);
    for (object, change) in [
        ("NodePool/p", "spec: {replicas: 1}"),
        ("NodePool/p", "spec: {template: {spec: {nodeClassRef: {kind: Other}}}}"),
        ("NodeClaim/c", "spec: {expireAfter: 1h}"),
    ] {
        assert!(plane.try_patch(object, change).is_err_and(|error| error.starts_with("Invalid")), "{change}");
    }
}
