use serde_json::json;

use crate::*;

#[test]
fn the_shop_runs_on_the_nodes_of_its_plan() {
    let plane = ControlPlane::start();
    plane.apply(&[read(&example("nodepool.yaml")), read(&example("shop.yaml"))].concat());
    await_unschedulable(&plane, 96);
    let plan = planned(&["--catalog", "azure", "--kubeconfig", plane.kubeconfig().to_str().unwrap()]);
    let (price, nodes) = (plan["pricePerHour"].as_f64().unwrap(), items(&plan["newNodes"]).len());

    let tonnage = start(&plane, &["--catalog", "azure"]);
    plane.running("app!=log-agent", 96);
    plane.running("app=log-agent", nodes);
    await_metric(&plane, &tonnage, "karpenter_nodepools_cost_total", &[], price);
    await_metric(&plane, &tonnage, "karpenter_nodeclaims_created_total", &[r#"reason="provisioned""#], nodes as f64);
    await_metric(&plane, &tonnage, "karpenter_nodes_created_total", &[r#"nodepool="default""#], nodes as f64);
    await_metric(&plane, &tonnage, "karpenter_pods_scheduling_decision_duration_seconds_count", &[], 96.0);
    await_metric(&plane, &tonnage, "karpenter_pods_provisioning_bound_duration_seconds_count", &[], 96.0);
    await_metric(&plane, &tonnage, "karpenter_pods_state", &[r#"phase="Running""#], (96 + nodes) as f64);
    plane.wait_until("every hold to be lifted", || {
        plane.list("Node").iter().all(|node| taints(node).is_empty() && node["spec"]["unschedulable"].is_null())
    });
    plane.wait_until("the pool to count its nodes", || {
        plane.get("NodePool/default").unwrap()["status"]["nodes"] == nodes
    });
    plane.condition("NodePool/default", ["NodeRegistrationHealthy", "True", "NodeRegistrationHealthy"]);
    assert!(plane.event("Nominated", "storefront").contains("nodeclaim/default-"));
    assert_eq!(tonnage.logged("found provisionable pods")[0]["count"], 96);
    // The simulated kubelet finds a node's pods by the cache's index, since etcd would read them all for each node.
    let served = plane.call("GET", "/metrics", None).unwrap();
    let is_by_node = |line: &str| line.starts_with("apiserver_cache_list_total") && line.contains("f:spec.nodeName");
    assert!(text(&served).lines().any(is_by_node));
    assert_eq!((tonnage.probe("/healthz").unwrap(), tonnage.probe("/readyz").unwrap()), (200, 200));
}

#[test]
fn a_claim_and_its_node_carry_the_template() {
    let requirements = "requirements: [{key: cores, operator: Gt, values: ['2']}, {key: team, operator: Exists}]";
    let template =
        pool("p").with(requirements).set("spec.template.metadata", "labels: {tier: web}, annotations: {note: hello}");
    let plane = cluster(&[template, pod("p", "cpu: 1").with("nodeSelector: {team: red}")]);
    let tonnage = start(&plane, &[]);
    plane.running("", 1);
    let claim = format!("NodeClaim/{}", name(&the_only(&plane, "NodeClaim")));
    plane.condition(&claim, ["Ready", "True", "Ready"]);

    let (claim, node) = (the_only(&plane, "NodeClaim"), the_only(&plane, "Node"));
    for (object, owner) in [(&claim, "NodePool"), (&node, "NodeClaim")] {
        let keys = ["tier", "team", NODE_POOL, INSTANCE_TYPE, "karpenter.kwok.sh/kwoknodeclass"];
        assert_eq!(keys.map(|key| label(object, key)), ["web", "red", "p", "medium", "default"]);
        assert_eq!(object["metadata"]["annotations"]["note"], "hello");
        assert_eq!(object["metadata"]["finalizers"], json!(["karpenter.sh/termination"]));
        assert_eq!(object["metadata"]["ownerReferences"][0]["kind"], owner);
    }
    assert_eq!(["registered", "initialized"].map(|key| label(&node, &format!("karpenter.sh/{key}"))), ["true"; 2]);
    assert_eq!(claim["status"]["providerID"], format!("kwok://{}", name(&node)));
    assert_eq!(
        (&node["status"]["capacity"]["cpu"], &claim["spec"]["resources"]["requests"]["cpu"]),
        (&json!("4"), &json!("1"))
    );
    let requirements = items(&claim["spec"]["requirements"]);
    assert!(requirements.contains(&yaml("{key: cores, operator: Gte, values: ['3']}")));
    assert_eq!(tonnage.logged("created nodeclaim")[0]["instance_types"], "medium, large, gpu");
    plane.wait_until("status.resources", || plane.get("NodePool/p").unwrap()["status"]["resources"]["cpu"] == "4");
}

#[test]
fn pods_that_no_new_node_can_serve_are_ignored_and_counted() {
    let by_name = "{nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [gone]}]}]}";
    let plane = cluster(&[
        pool("p"),
        pod("opted-out", "").with(&node_affinity(&[&format!("{{key: {NODE_POOL}, operator: DoesNotExist}}")])),
        pod("restricted", "").with(&format!("nodeSelector: {{{HOSTNAME}: gone}}")),
        pod("by-name", "").with(&format!(
            "affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {by_name}}}}}"
        )),
        pod("unclaimed", "").with("volumes: [{name: v, persistentVolumeClaim: {claimName: absent}}]"),
        pod("soft", "").with(&spread("soft", ZONE, "whenUnsatisfiable: ScheduleAnyway")),
    ]);
    await_unschedulable(&plane, 5);
    let tonnage = start(&plane, &[]);
    plane.running("app=soft", 1);
    await_metric(&plane, &tonnage, "karpenter_scheduler_ignored_pods_count", &[], 4.0);
    assert!(plane.event("FailedScheduling", "unclaimed").contains("absent does not exist"));
    assert!(plane.event("FailedScheduling", "by-name").contains("metadata.name=gone"));
    assert_eq!(plane.list("Event?fieldSelector=source=karpenter,involvedObject.name=opted-out"), [json!(null); 0]);
    assert_eq!((plane.list("NodeClaim").len(), tonnage.logged("a soft rule").len()), (1, 1));
}

#[test]
fn only_ready_pools_count_and_each_other_says_why() {
    let class_named = |pool: Value, name| pool.set("spec.template.spec.nodeClassRef", &format!("name: {name}"));
    let plane = cluster(&[pod("p", "cpu: 1")]);
    let tonnage = start(&plane, &[]);
    await_log(&plane, &tonnage, "no nodepools found", "");
    plane.apply(&[
        class_named(pool("classless"), "late"),
        pool("invalid").with("taints: [{key: k, effect: NoSchedule}, {key: k, effect: NoSchedule}]"),
        pool("foreign").set("spec.template.spec.nodeClassRef", "group: karpenter.k8s.aws, kind: EC2NodeClass"),
        pool("empty").with("requirements: [{key: cores, operator: Gt, values: ['99']}]"),
        node_class("broken").with("nodeRegistrationDelay: 99999999999h"),
        class_named(pool("unresolved"), "broken"),
    ]);
    plane.condition("NodePool/classless", ["NodeClassReady", "False", "NodeClassNotFound"]);
    plane.condition("NodePool/classless", ["Ready", "False", "UnhealthyDependents"]);
    assert!(
        plane
            .condition("NodePool/invalid", ["ValidationSucceeded", "False", "NodePoolValidationFailed"])
            .contains("taints[1]")
    );
    assert!(plane.event("NoCompatibleInstanceTypes", "empty").contains("cores > 99"));
    await_log(&plane, &tonnage, "skipping nodepool", "instance types cannot be resolved");
    assert_eq!(plane.list("NodeClaim").len(), 0);

    plane.apply(&[node_class("late")]);
    plane.running("", 1);
    assert_eq!(labels(&plane, "Node", NODE_POOL), "classless");
    assert!(plane.get("NodePool/foreign").unwrap()["status"]["conditions"].is_null());
}

#[test]
fn one_failed_create_stops_no_other_and_is_tried_again() {
    let plane = cluster(&[]);
    veto(
        &plane,
        "{apiGroups: [karpenter.sh], resources: [nodeclaims], operations: [CREATE]}",
        "!object.metadata.name.startsWith('vetoed')",
    );
    plane.apply(&[own_pool("vetoed"), own_pool("fine"), in_pool("vetoed"), in_pool("fine")]);
    let _tonnage = start(&plane, &[]);
    plane.running("app=fine", 1);
    assert!(plane.event("FailedCreate", "vetoed").contains("denied"));
    lift_veto(&plane);
    plane.running("", 2);
    assert_eq!(labels(&plane, "NodeClaim", NODE_POOL), "fine vetoed");
}

#[test]
fn nothing_is_decided_until_every_cache_has_synced() {
    let plane = cluster(&[pool("p"), pod("p", "cpu: 1")]);
    let all_but_apps = "{apiGroups: ['', karpenter.sh, karpenter.kwok.sh, storage.k8s.io, node.k8s.io, policy, coordination.k8s.io], resources: ['*'], verbs: ['*']}";
    let user = limited_to(&plane, "most", all_but_apps);
    await_unschedulable(&plane, 1);
    let tonnage = Autoscaler::spawn(&plane, BINARY.as_ref(), &[&user, "--batch-idle-duration=1ms"]);
    plane.wait_until("the watch to fail twice", || tonnage.logged("a watch failed").len() >= 2);
    assert_eq!((tonnage.probe("/healthz").unwrap(), tonnage.probe("/readyz").unwrap()), (200, 503));
    assert_eq!((tonnage.metric("karpenter_cluster_state_synced", &[]), plane.list("NodeClaim").len()), (Some(0.0), 0));
    limited_to(&plane, "rest", "{apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}");
    plane.running("", 1);
}

#[test]
fn a_workload_that_the_scheduler_keeps_refusing_backs_off_as_a_whole() {
    const STORAGE: &str = "storage.k8s.io/v1";
    let claim = "storageClassName: lvm, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}";
    let volumes = format!("volumes: [{{name: v, ephemeral: {{volumeClaimTemplate: {{spec: {{{claim}}}}}}}}}]");
    let plane = cluster(&[
        pool("p"),
        object(STORAGE, "CSIDriver", "lvm", "spec: {storageCapacity: true}"),
        object(STORAGE, "StorageClass", "lvm", "provisioner: lvm, volumeBindingMode: WaitForFirstConsumer"),
        deployment("db", 1, "cpu: 1500m").with(&volumes),
    ]);
    let tonnage = start(&plane, &[]);
    let words = ["Deployment/default/db, so it gets no other before", "did not have enough free storage"];
    let said = plane.event("FailedScheduling", "db");
    assert!(words.iter().all(|part| said.contains(part)), "{said}");
    let first = name(&the_only(&plane, "Pod")).to_owned();
    crate::inspection::await_words(
        &plane,
        &["explain", &format!("pod/{first}")],
        &["is pending It belongs", "cpu. The scheduler did not use"],
    );

    plane.patch("Deployment/db", "spec: {replicas: 2}");
    let second = plane.wait_for("another pod", || names(&plane.list("Pod")).into_iter().find(|pod| *pod != first));
    assert!(plane.event("FailedScheduling", &second).contains(words[0]));
    assert_eq!(tonnage.logged("created nodeclaim").len(), 1);

    plane.patch("Deployment/db", "spec: {template: {spec: {volumes: null}}}");
    plane.running("", 2);
}
