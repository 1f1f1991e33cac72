use std::time::Duration;

use tonnage_sim::{Failure, Interference};

use crate::*;

const ROLLBACKS: &str = "karpenter_voluntary_disruption_queue_failures_total";

/// A Deployment of no pods, whose pods would also land on a node that is being removed.
fn latecomer(cpu: u32) -> Value {
    deployment("late", 0, &format!("cpu: {cpu}")).with("tolerations: [{key: karpenter.sh/disrupted, operator: Exists}]")
}

/// One pod on a large node, which is tainted while its small replacement boots.
fn mid_move() -> (Cluster, Vec<(String, String)>) {
    let mut cluster = Cluster::new(&[fixed_pool("p", "large"), deployment("d", 1, "cpu: 1"), latecomer(4)]);
    let pods = cluster.await_pods(1);
    cluster.open_pool("p", "1");
    cluster.await_true("the replacement", |cluster| cluster.labels("NodeClaim", INSTANCE_TYPE) == "large small");
    assert!(is_disrupted(&cluster.list("Node")[0]));
    (cluster, pods)
}

/// Longer than provisioning pauses, so that it plans while a node still has its taint.
fn slow_node_writes(action: &Action) -> Interference {
    let is_slow = matches!(action, Action::Api(_, request) if request.kind == Kind::Node);
    Interference { delay: Duration::from_secs(if is_slow { 15 } else { 0 }), ..Interference::default() }
}

#[test]
fn a_pod_that_lands_at_the_last_moment_undoes_the_move_and_gets_no_node() {
    let (mut cluster, before) = mid_move();
    cluster.interfere(slow_node_writes);
    cluster.scale("late", 1);
    cluster.await_event("DisruptionBlocked", "has landed on it");
    cluster.await_types("large");
    assert!(cluster.await_pods(2).iter().all(|(_, node)| *node == before[0].1));
    assert_eq!([cluster.count(CREATED, &["provisioned"]), cluster.count(DRAINED, &[])], [1.0, 0.0]);
}

#[test]
fn a_move_that_a_crash_cut_off_is_undone_and_its_pods_get_no_node() {
    let (mut cluster, before) = mid_move();
    // Its replacement would have room for the pod.
    let replacement = cluster.list("NodeClaim").into_iter().find(|claim| label(claim, INSTANCE_TYPE) == "small");
    cluster.simulation.crash();
    cluster.delete(&format!("NodeClaim/{}", name(&replacement.unwrap())));
    cluster.patch("NodePool/p", "spec: {disruption: {consolidateAfter: Never}}");
    cluster.interfere(slow_node_writes);
    cluster.await_types("large");
    cluster.await_true("the condition to go", |cluster| {
        !cluster.list("NodeClaim")[0]["status"].to_string().contains("DisruptionReason")
    });
    assert_eq!((cluster.await_pods(1), cluster.count(CREATED, &["provisioned"])), (before, 1.0));
}

#[test]
fn a_new_leader_finishes_a_move_that_had_passed_validation() {
    let (mut cluster, before) = mid_move();
    let old = format!("Node/{}", before[0].1);
    cluster.await_true("the drain to be stored", |cluster| {
        text(&cluster.get(&old).unwrap()["metadata"]["annotations"]["tonnage.dev/command"]).contains("Draining")
    });
    cluster.simulation.crash();
    cluster.await_true("the old node to go", |cluster| cluster.get(&old).is_none_or(|node| !is_disrupted(&node)));
    assert_eq!(cluster.labels("Node", INSTANCE_TYPE), "small");
    cluster.await_pods(1);
    assert_eq!([cluster.count(CREATED, &[]), cluster.count(ROLLBACKS, &[])], [2.0, 0.0]);
    cluster.await_event("DisruptionLaunching", "Underutilized");
    cluster.await_event("DisruptionWaitingReadiness", "");
}

#[test]
fn a_node_whose_move_may_be_rolled_back_keeps_its_share_of_the_limit() {
    let limited = fixed_pool("p", "large").set("spec.limits", "cpu: 8");
    let mut cluster = Cluster::new(&[limited, deployment("d", 1, "cpu: 1"), deployment("more", 0, "cpu: 3")]);
    cluster.await_pods(1);
    cluster.simulation.machines().failing_boots = 1;
    cluster.open_pool("p", "1");
    cluster.await_true("the replacement", |cluster| cluster.list("NodeClaim").len() == 2);
    cluster.scale("more", 1);
    cluster.await_event("DisruptionBlocked", "rolled back");
    assert_eq!(cluster.count(CREATED, &["provisioned"]), 1.0);
    cluster.await_pods(2);
}

#[test]
fn a_replacement_that_is_out_of_stock_rolls_back() {
    let mut cluster = Cluster::new(&[fixed_pool("p", "large"), deployment("d", 1, "cpu: 3")]);
    cluster.simulation.machines().stock_outs.insert("medium".into(), Duration::MAX);
    let before = cluster.await_pods(1);
    cluster.open_pool("p", "1");
    cluster.await_event("DisruptionBlocked", "rolled back: its replacement");
    cluster.await_types("large");
    assert_eq!((cluster.await_pods(1), cluster.count(ROLLBACKS, &["replace"])), (before, 1.0));
}

#[test]
fn a_node_that_cannot_be_tainted_does_not_keep_the_other_empty_ones() {
    let mut cluster = Cluster::new(&[fixed_pool("p", "small"), apart("d", 3)]);
    let (_, stubborn) = cluster.await_pods(3).remove(0);
    let refused = stubborn.clone();
    cluster.interfere(move |action| {
        let is_refused = matches!(action, Action::Api(_, request) if request.key.name == refused);
        Interference { failure: is_refused.then_some(Failure::Denied), ..Interference::default() }
    });
    cluster.scale("d", 0);
    cluster.open_pool("p", "3");
    assert_eq!(cluster.await_only("Node"), stubborn);
}

#[test]
fn empty_nodes_go_and_a_protected_one_says_why_it_stays() {
    let only_empty = pool("p").set("spec.disruption", "consolidationPolicy: WhenEmpty");
    let mut cluster = Cluster::new(&[only_empty, apart("d", 2)]);
    let (_, kept) = cluster.await_pods(2).remove(0);
    cluster.patch(&format!("Node/{kept}"), &format!("metadata: {{{PROTECTED}}}"));
    cluster.scale("d", 0);
    cluster.await_event("DisruptionBlocked", "do-not-disrupt");
    let claim = format!("NodeClaim/{}", cluster.await_only("NodeClaim"));
    cluster.await_condition(&claim, ["Consolidatable", "True", "Consolidatable"]);
    assert_eq!(cluster.names("Node"), [kept]);
    assert!(cluster.get(&claim).unwrap()["status"]["lastPodEventTime"].is_string());
    assert_eq!(cluster.count("karpenter_voluntary_disruption_decisions_total", &["delete", "empty"]), 1.0);
}

/// Each buffer's pod fills a node that looks empty to the scheduler. The two other pods could share one.
fn beside_a_buffer(binds_pods: bool) -> Cluster {
    let only_small = fixed_pool("p", "small").set("spec.disruption", "budgets: [{nodes: '1'}]");
    let buffer = capacity_buffer("b", "podTemplateRef: {name: t}, replicas: 1");
    let objects = [only_small, deployment("a", 1, "cpu: 900m"), deployment("filler", 1, "cpu: 1100m")];
    let objects = [&objects[..], &[deployment("b", 0, "cpu: 900m"), pod_template(pod("t", "cpu: 2"))]].concat();
    let mut cluster = Cluster::with_settings(&objects, |settings| {
        (settings.gates.capacity_buffer, settings.binds_pods) = (true, binds_pods);
    });
    cluster.await_pods(2);
    cluster.scale("b", 1);
    cluster.await_pods(3);
    cluster.create(buffer.set("metadata", "namespace: default"));
    cluster.await_types("small small small");
    cluster.scale("filler", 0);
    cluster.run(3 * 3600);
    cluster
}

#[test]
fn a_moved_pod_is_kept_off_a_buffers_room() {
    let cluster = beside_a_buffer(true);
    assert_eq!((cluster.list("Node").len(), cluster.count(CREATED, &[]), cluster.count(DRAINED, &[])), (2, 3.0, 1.0));
}

#[test]
fn a_workload_that_the_scheduler_puts_into_a_buffers_room_is_not_moved_again() {
    let evictions = beside_a_buffer(false).count(DRAINED, &[]);
    assert!((1.0..=2.0).contains(&evictions), "{evictions}");
}

#[test]
fn a_move_whose_destination_is_taken_finds_another_and_keeps_its_replacement() {
    let single = |name: &str, cpu: &str, kind: &str| {
        let on = format!("nodeSelector: {{{NODE_POOL}: {kind}}}");
        [deployment(name, 1, &format!("cpu: {cpu}")), deployment(name, 1, &format!("cpu: {cpu}")).with(&on)]
    };
    let ([_, anchor], [_, late]) = (single("anchor", "2500m", "fixed"), single("late", "1500m", "fixed"));
    let moving = [("big", "3"), ("little", "1500m")].map(|(name, cpu)| single(name, cpu, "")[0].clone());
    let pools = [fixed_pool("fixed", "medium"), fixed_pool("p", "large").set("spec", "weight: 10")];
    let mut cluster = Cluster::new(
        &[&pools[..], &moving, &[anchor.set("spec", "replicas: 0"), late.set("spec", "replicas: 0")]].concat(),
    );
    cluster.await_pods(2);
    cluster.scale("anchor", 1);
    cluster.await_pods(3);
    cluster.run(60);
    cluster.open_pool("p", "1");
    cluster
        .await_true("the replacement", |cluster| cluster.labels("NodeClaim", INSTANCE_TYPE) == "large medium medium");
    cluster.scale("late", 1);
    cluster.await_types("medium medium small");
    cluster.await_pods(4);
    assert_eq!([cluster.count(ROLLBACKS, &[]), cluster.count(DRAINED, &[])], [0.0, 2.0]);
}

#[test]
fn the_default_budget_merges_a_small_pool_and_still_drains_one_node_at_a_time() {
    let pair = ["a", "b"].map(|name| deployment(name, 1, "cpu: 2"));
    let mut cluster = Cluster::new(&[&[fixed_pool("p", "small")], &pair[..]].concat());
    cluster.await_pods(2);
    cluster.open_pool("p", "10%");
    cluster.await_true("one node", |cluster| {
        assert!(
            cluster.list("NodeClaim").iter().filter(|claim| claim["metadata"]["deletionTimestamp"].is_string()).count()
                <= 1
        );
        cluster.labels("NodeClaim", INSTANCE_TYPE) == "medium"
    });
    assert_eq!(cluster.count(DRAINED, &[]), 2.0);
}

#[test]
fn a_wave_buys_for_later_ones_only_if_they_can_use_the_room() {
    let catalog = "name,price:on-demand,allocatable:cpu,allocatable:memory\n\
                   old,10,1,8Gi\nsmall,0.3,2,8Gi\nlarge,0.8,8,32Gi\n";
    for (wait, types) in [("0s", "large"), ("10m", "small small small small")] {
        let pods = (0..8).map(|at| deployment(&format!("d{at}"), 1, "cpu: 1").set("spec.strategy", "type: Recreate"));
        let pool = fixed_pool("p", "old").set("spec.disruption", &format!("consolidateAfter: {wait}"));
        let mut cluster = Cluster::build(catalog, &pods.chain([pool]).collect_vec(), Vec::new(), |_| {});
        cluster.await_pods(8);
        cluster.run(660);
        cluster.open_pool("p", "2");
        cluster.await_true("the old nodes to go", |cluster| !cluster.labels("Node", INSTANCE_TYPE).contains("old"));
        assert_eq!((&*cluster.labels("Node", INSTANCE_TYPE), cluster.count(DRAINED, &[])), (types, 8.0));
    }
}

#[test]
fn a_merge_waits_for_a_wave_that_drains_slowly() {
    let slow = "lifecycle: {preStop: {sleep: {seconds: 200}}}";
    let pair = ["a", "b"].map(|name| {
        deployment(name, 1, "cpu: 2")
            .set("spec.template.spec.containers.0", slow)
            .with("terminationGracePeriodSeconds: 300")
    });
    let mut cluster = Cluster::new(&[&[fixed_pool("p", "small")], &pair[..]].concat());
    cluster.await_pods(2);
    cluster.open_pool("p", "10%");
    cluster.await_types("medium");
    assert_eq!(cluster.count("karpenter_voluntary_disruption_queue_failures_total", &[]), 0.0);
}

#[test]
fn a_job_is_moved_only_while_that_saves_more_than_its_lost_work_costs() {
    let evictions = |age: u64| {
        let job = workload("Job", "j", "cpu: 2").set("spec", "parallelism: 0").with("restartPolicy: Never");
        let mut cluster = Cluster::new(&[fixed_pool("p", "large"), job]);
        cluster.play("j", |workload| tonnage_sim::Event::Run { workload, time: Duration::from_hours(24) });
        cluster.await_pods(1);
        cluster.run(age);
        cluster.open_pool("p", "1");
        cluster.run(600);
        cluster.count(DRAINED, &[])
    };
    assert_eq!([evictions(60), evictions(18 * 3600)], [1.0, 0.0]);
}
