//! Pods that would not come back as they were, and the budgets that guard the others.

use super::*;

const SAFE: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

fn waste() -> Vec<Value> {
    machine("n1", "large", "a", &[1.0])
}

fn host_folder(is_read_only: bool) -> Vec<Value> {
    let mount = format!("volumeMounts: [{{name: v, mountPath: /v, readOnly: {is_read_only}}}]");
    edited(edited(waste(), 1, "spec", "volumes: [{name: v, hostPath: {path: /data}}]"), 1, "spec.containers.0", &mount)
}

fn drifted(objects: Vec<Value>) -> Vec<Value> {
    let reached = |kind| format!("{{type: {kind}, status: 'True', lastTransitionTime: '2020-01-01T00:00:00Z'}}");
    let status = format!("providerID: id, conditions: [{}, {}]", reached("Initialized"), reached("Drifted"));
    let claim =
        object("karpenter.sh/v1", "NodeClaim", "c", "spec: {terminationGracePeriod: 1h}").set("status", &status);
    [edited(objects, 0, "spec", "providerID: id"), vec![claim]].concat()
}

#[test]
fn a_pod_that_would_be_lost_keeps_its_node_from_every_move() {
    let marked = |objects, value: &str| edited(objects, 1, "metadata", &format!("annotations: {{{SAFE}: '{value}'}}"));
    let bare = || edited(waste(), 1, "metadata", "ownerReferences: []");
    for (objects, words) in [
        (bare(), "no controller"),
        (edited(waste(), 1, "metadata", "uid: from-a-cluster"), "no controller"),
        (marked(waste(), "false"), "safe-to-evict: false"),
        (host_folder(false), "hostPath"),
        (
            edited(
                edited(waste(), 1, "spec", "restartPolicy: Never"),
                1,
                "metadata",
                "ownerReferences: [{kind: TaskRun, name: t, controller: true}]",
            ),
            "runs to completion",
        ),
    ] {
        consolidate(open_pool(), std::slice::from_ref(&objects)).keeps("n1", words);
        consolidate(open_pool(), &[drifted(objects.clone())]).keeps("n1", words);
        assert_eq!(consolidate(open_pool(), &[marked(objects, "true")]).swap(), "n1 > small");
    }
    assert_eq!(consolidate(open_pool(), &[host_folder(true)]).swap(), "n1 > small");
    let daemon = edited(host_folder(false), 1, "metadata", "ownerReferences: [{kind: DaemonSet, name: logs}]");
    assert_eq!(consolidate(open_pool(), &[daemon]).swap(), "n1 >");
    assert!(consolidate(open_pool(), &[marked(bare(), "true")]).notes().contains("not come back: 1"));
    consolidate_with(CATALOG, &["--keep-bare-pods"], open_pool(), &[bare()]).keeps("n1", "no controller");
}

#[test]
fn a_budget_counts_as_the_eviction_api_would_count_it() {
    let in_state = |phase: &str, is_ready: &str| {
        edited(waste(), 1, "status", &format!("phase: {phase}, conditions: [{{type: Ready, status: '{is_ready}'}}]"))
    };
    let spent = |healthy: u32| {
        let status = format!("disruptionsAllowed: 0, currentHealthy: {healthy}, desiredHealthy: 2, expectedPods: 3");
        vec![pod_budget("a", "minAvailable: 2").set("status", &status)]
    };
    let blank = "disruptionsAllowed: 0, currentHealthy: 0, desiredHealthy: 0, expectedPods: 0";
    for (objects, budget, swap) in [
        (in_state("Running", "True"), vec![pod_budget("a", "minAvailable: 1%")], ">"),
        (in_state("Running", "True"), vec![pod_budget("a", "maxUnavailable: 1%")], "n1 > small"),
        (in_state("Running", "True"), vec![pod_budget("a", "maxUnavailable: 1").set("status", blank)], "n1 > small"),
        (in_state("Running", "True"), spent(2), ">"),
        (in_state("Running", "False"), spent(2), "n1 > small"),
        (in_state("Running", "False"), spent(1), ">"),
        (in_state("Pending", "False"), spent(1), "n1 > small"),
    ] {
        assert_eq!(consolidate(open_pool(), &[objects, budget.clone()]).swap(), swap, "{budget:?}");
    }
}

#[test]
fn pods_that_no_drain_evicts_must_fit_their_budget_all_at_once() {
    let tolerant = |objects, at| edited(objects, at, "spec", "tolerations: [{operator: Exists}]");
    let two = tolerant(tolerant(machine("n1", "large", "a", &[1.0, 1.0]), 1), 2);
    let under = |budget: &str| consolidate(open_pool(), &[two.clone(), vec![pod_budget("a", budget)]]);
    under("minAvailable: 2").keeps("n1", "allows no eviction");
    under("maxUnavailable: 1").keeps("n1", "allows 1 of the 2 pods");
    assert_eq!(under("maxUnavailable: 2").swap(), "n1 > small");
}

#[test]
fn a_node_stays_for_a_pod_that_the_scheduler_is_about_to_put_there() {
    let preemptor = pod("high", "cpu: 1").set("status", "phase: Pending, nominatedNodeName: n1");
    consolidate(open_pool(), &[machine("n1", "large", "", &[]), vec![preemptor]]).keeps("n1", "default/high");
}

#[test]
fn a_replacement_gets_the_static_pods_of_its_pool() {
    let mirror =
        pod("proxy-n1", "cpu: 100m").with("nodeName: n1").set("metadata", "ownerReferences: [{kind: Node, name: n1}]");
    let full = machine("n1", "large", "a", &[2.0]);
    assert_eq!(consolidate(open_pool(), std::slice::from_ref(&full)).swap(), "n1 > small");
    assert_eq!(consolidate(open_pool(), &[full, vec![mirror]]).swap(), "n1 > medium");
}

#[test]
fn pods_that_share_a_disk_move_together_or_not_at_all() {
    let mounted =
        |objects, at| edited(objects, at, "spec", "volumes: [{name: v, persistentVolumeClaim: {claimName: d}}]");
    let pair = mounted(mounted(machine("n1", "medium", "a", &[1.5, 1.5]), 1), 2);
    let gap = |name, used| {
        edited(
            machine(name, "large", "b", &[used]),
            0,
            "metadata",
            "annotations: {karpenter.sh/do-not-disrupt: 'true'}",
        )
    };
    let with = |mode: &str, others: &[Vec<Value>]| {
        let claim =
            object("v1", "PersistentVolumeClaim", "d", "").with(&format!("volumeName: v, accessModes: [{mode}]"));
        consolidate(open_pool(), &[pair.clone(), vec![claim.set("status", "phase: Bound")], others.concat()])
    };
    assert_eq!(with("ReadWriteMany", &[gap("n2", 6.0), gap("n3", 6.0)]).swap(), "n1 >");
    assert_eq!(with("ReadWriteOnce", &[gap("n2", 6.0), gap("n3", 6.0)]).swap(), ">");
    assert_eq!(with("ReadWriteOnce", &[gap("n2", 5.0)]).on_existing(), "n2:2");
    with("ReadWriteOnce", &[gap("n2", 5.0), vec![pod_budget("a", "maxUnavailable: 1")]]).keeps("n1", "shares the");
}

#[test]
fn a_host_folder_behind_a_claim_keeps_its_node() {
    let with = |claim: &str| {
        let mounted =
            edited(waste(), 1, "spec", &format!("volumes: [{{name: v, persistentVolumeClaim: {{{claim}}}}}]"));
        let bound = object("v1", "PersistentVolumeClaim", "d", "status: {phase: Bound}").with("volumeName: v");
        let volume = object("v1", "PersistentVolume", "v", "").with("hostPath: {path: /data}");
        consolidate(open_pool(), &[mounted, vec![bound, volume]])
    };
    with("claimName: d").keeps("n1", "hostPath");
    assert_eq!(with("claimName: d, readOnly: true").swap(), "n1 > small");
}

#[test]
fn nodes_with_which_pods_of_one_budget_or_workload_end_leave_one_at_a_time() {
    let tolerant = |name| edited(machine(name, "large", "a", &[2.0]), 1, "spec", "tolerations: [{operator: Exists}]");
    let budget = vec![pod_budget("a", "maxUnavailable: 1")];
    assert_eq!(consolidate(open_pool(), &[tolerant("n1"), tolerant("n2")]).waves(), [1, 2]);
    let other = edited(machine("n2", "large", "b", &[2.0]), 1, "spec", "tolerations: [{operator: Exists}]");
    assert_eq!(consolidate(open_pool(), &[tolerant("n1"), other]).waves(), [1]);
    let plan = consolidate(open_pool(), &[tolerant("n1"), tolerant("n2"), budget.clone()]);
    let moves = items(&plan.0["consolidation"]["moves"]);
    assert!(!moves.is_empty() && moves.iter().all(|one| items(&one["removedNodes"]).len() == 1), "{moves:?}");
    assert!(plan.waves().iter().all_unique());

    let mut leaving = drifted(tolerant("n1"));
    leaving[2] = leaving[2].take().set("metadata", "deletionTimestamp: '2026-01-01T00:00:00Z'");
    consolidate(open_pool(), &[leaving, tolerant("n2"), budget]).keeps("n2", "others are ending with n1");
}
