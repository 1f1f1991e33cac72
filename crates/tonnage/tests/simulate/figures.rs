//! Each figure, on timelines that are small enough to work out by hand.

use crate::*;

#[test]
fn a_node_costs_from_its_registration_until_its_pods_have_gone() {
    let objects = [pool("p"), deployment("web", 9, "cpu: 1")];
    let run = figures(&["--consolidate-after", "5m"], &objects, "900,web,replicas,4; 2700,web,replicas,0; 3600,,end,");
    assert_eq!((&run["launched"], &run["evictions"], &run["finalPricePerHour"]), (&json!(1), &json!(0), &json!(0.0)));
    // It exists for 30 minutes less its boot, and for 5 more and its drain.
    assert_between(&run["cost"], PRICE * 2080.0 / 3600.0, PRICE * 2110.0 / 3600.0);
    assert_eq!(run["cost"], run["meanPricePerHour"]);
    assert_between(&run["meanFloorPerHour"], PRICE / 2.0 - 1e-6, PRICE / 2.0);
    assert_between(&run["pendingPodSeconds"], 4.0 * 21.0, 4.0 * 25.0);
    assert_eq!(run["onOneNode"], 1.0);
}

#[test]
fn a_workload_that_the_timeline_does_not_name_starts_at_its_own_replicas() {
    let run = figures(&["--boot-time", "2m"], &[pool("p"), deployment("web", 3, "cpu: 3")], "600,,end,");
    assert_eq!((&run["launched"], &run["onOneNode"]), (&json!(3), &json!(0.0)));
    assert_between(&run["pendingPodSeconds"], 3.0 * 121.0, 3.0 * 125.0);
}

#[test]
fn an_ec2_node_class_changes_what_fits_and_a_missing_one_is_named() {
    let (pool, web) = (on_ec2(pool("p"), "default"), deployment("web", 4, "cpu: 1"));
    let class = ec2_class("default").with("kubelet: {systemReserved: {cpu: 1500m}}");
    let runs =
        [&[pool.clone(), web.clone()][..], &[pool, web, class]].map(|objects| figures(&[], objects, "600,,end,"));
    let seen = runs.map(|run| (run["launched"].clone(), run["notes"].to_string().contains("is not in the input")));
    assert_eq!(seen, [(json!(1), true), (json!(2), false)]);
}

/// `small` and `filler` share one node and `web` gets a second. Once `filler` has gone, one of the nodes is emptied.
fn consolidation(flags: &[&str], more: &[Value]) -> Value {
    consolidation_of("RollingUpdate", flags, more)
}

fn consolidation_of(strategy: &str, flags: &[&str], more: &[Value]) -> Value {
    let single = |name| deployment(name, 1, "cpu: 1").set("spec", &format!("strategy: {{type: {strategy}}}"));
    let objects = [pool("p"), single("small"), deployment("filler", 1, "cpu: 3"), single("web")];
    figures(
        flags,
        &[&objects, more].concat(),
        "0,filler,replicas,1; 300,web,replicas,1; 600,filler,replicas,0; 1800,,end,",
    )
}

#[test]
fn evicting_the_only_pod_of_a_workload_is_an_outage_unless_it_surges() {
    for (strategy, outages) in [("Recreate", 1), ("RollingUpdate", 0)] {
        let run = consolidation_of(strategy, &[], &[]);
        assert_eq!((&run["evictions"], &run["outages"]), (&json!(1), &json!({"single": outages, "replicated": 0})));
        assert_eq!(run["finalPricePerHour"], PRICE);
        assert_eq!(items(&run["stoppedWorkloads"]).len(), outages);
        assert_eq!(run["notes"].to_string().contains("down while they moved: Deployment/default/"), outages > 0);
    }
}

#[test]
fn budgets_and_consolidate_after_keep_nodes() {
    let budgets = ["small", "web"].map(|app| pod_budget(app, "maxUnavailable: 0"));
    for run in [consolidation(&[], &budgets), consolidation(&["--consolidate-after", "Never"], &[])] {
        assert_eq!((&run["evictions"], &run["finalPricePerHour"]), (&json!(0), &json!(2.0 * PRICE)));
    }
}

#[test]
fn a_rollout_buys_room_for_its_surge_and_evicts_nothing() {
    let web = deployment("web", 1, "cpu: 3").set("spec.strategy.rollingUpdate", "maxUnavailable: 0");
    let run = figures(&[], &[pool("p"), web], "0,web,replicas,1; 300,web,rollout,; 900,,end,");
    assert_eq!((&run["launched"], &run["evictions"], &run["finalPricePerHour"]), (&json!(2), &json!(0), &json!(PRICE)));
}

#[test]
fn each_run_of_a_job_is_one_pod_for_its_time() {
    let run =
        figures(&[], &[pool("p"), workload("Job", "task", "cpu: 4")], "0,task,run,600; 0,task,run,1200; 3600,,end,");
    assert_eq!((&run["launched"], &run["finalPricePerHour"]), (&json!(2), &json!(0.0)));
    assert_between(&run["cost"], PRICE * 1800.0 / 3600.0, PRICE * 1860.0 / 3600.0);
}

#[test]
fn pools_of_any_class_kind_run_side_by_side() {
    let of_class = |name: &str, class: &str| {
        let pods = deployment(name, 1, "cpu: 1")
            .set("spec.template.spec.nodeSelector", &format!("karpenter.sh/nodepool: {name}"));
        [pool(name).set("spec.template.spec.nodeClassRef", class), pods]
    };
    let objects = [
        of_class("aws", "group: karpenter.k8s.aws, kind: EC2NodeClass"),
        of_class("azure", "group: karpenter.azure.com, kind: AKSNodeClass"),
        of_class("groups", "group: tonnage.dev, kind: NodeGroupClass"),
    ];
    assert_eq!(figures(&[], &objects.concat(), "300,,end,")["launched"], 3);
}

#[test]
fn a_pod_that_stays_pending_gives_status_1() {
    let outcome = simulate(&[], &[pool("p"), deployment("huge", 2, "cpu: 64")], "300,,end,");
    assert!(outcome.status == 1 && outcome.stdout.contains("2 pods still pending at the end"), "{}", outcome.stdout);
}

#[test]
fn faults_are_counted_and_a_seed_repeats_them() {
    let objects = [pool("p"), deployment("web", 1, "cpu: 1"), pod_budget("web", "maxUnavailable: 1")];
    let rows = "0,web,replicas,20; 600,web,replicas,7; 900,web,rollout,; 1200,web,replicas,12; 1800,,end,";
    let run = |seed| figures(&["--faults", "30", "--seed", seed], &objects, rows);
    let first = run("1");
    assert_eq!(first["faults"]["total"], 30);
    assert_eq!(first, run("1"));
    assert_ne!(first["faults"], run("2")["faults"]);
}

#[test]
fn a_workload_that_is_only_rolled_out_starts_at_its_own_replicas() {
    let run = figures(&[], &[deployment("web", 3, "cpu: 1")], "300,web,rollout,; 600,,end,");
    assert_eq!(items(&run["periods"]).last().unwrap()["pods"], 3.0);
}

#[test]
fn pods_that_waited_for_a_limit_are_explained_though_none_is_left() {
    let objects = [pool("p").set("spec.limits", "cpu: 4"), deployment("web", 0, "cpu: 3")];
    let outcome = simulate(&[], &objects, "0,web,replicas,2; 300,web,replicas,1; 600,,end,");
    assert!(outcome.status == 0 && outcome.stdout.contains("raise limits.cpu to 8"), "{}", outcome.stdout);
}

#[test]
fn nodes_that_keep_expiring_do_not_count_as_a_failure_to_settle() {
    let objects = [pool("p").with("expireAfter: 10m"), deployment("web", 2, "cpu: 1")];
    assert!(figures(&["--faults=1"], &objects, "1800,,end,")["launched"].as_u64() > Some(2));
}
