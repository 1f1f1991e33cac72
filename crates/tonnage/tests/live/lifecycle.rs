use crate::*;

#[test]
fn a_stock_out_falls_back_within_the_claim_or_is_planned_around() {
    let pools = [own_pool("zonal"), own_pool("total"), own_pool("hopeless")];
    let plane = cluster(&[&pools[..], &[in_pool("zonal")]].concat());
    let faults = ["stock-out,type=small,zone=a", "stock-out,type=medium", "stock-out,type=gpu"]
        .map(|fault| format!("--simulate={fault}"));
    let tonnage = start(&plane, &faults.each_ref().map(String::as_str));
    plane.running("", 1);
    assert_eq!((labels(&plane, "Node", ZONE), tonnage.logged("created nodeclaim").len()), ("b".into(), 1));

    // One medium is planned. Two small ones cost far less than the large one that is next on its list.
    let mut pair = deployment("total", 2, "");
    pair["spec"]["template"]["spec"] =
        in_pool("total").set("spec.containers.0.resources.requests", "cpu: 2")["spec"].clone();
    plane.apply(&[pair]);
    plane.running("", 3);
    assert_eq!(labels(&plane, "Node", INSTANCE_TYPE), "small small small");
    plane.event("InsufficientCapacityError", "total-");

    plane.apply(&[in_pool("hopeless").with("nodeSelector: {family: fast}")]);
    assert!(plane.event("FailedScheduling", "hopeless").contains("out of stock (gpu in a)"));
    let tried = tonnage
        .logged("out of stock")
        .iter()
        .map(|r| format!("{} {}", text(&r["instance_type"]), text(&r["zone"])))
        .sorted()
        .join(", ");
    assert_eq!(tried, "gpu a, medium a, medium b, medium c, small a");
    await_metric(&plane, &tonnage, DISRUPTED, &[r#"reason="insufficient_capacity""#], 2.0);
}

#[test]
fn a_slow_launch_blocks_nothing_else() {
    let plane = cluster(&[own_pool("slow"), own_pool("quick"), in_pool("slow")]);
    let _tonnage = start(&plane, &["--simulate", "slow-launch,pool=slow,delay=1h"]);
    the_only(&plane, "NodeClaim");
    plane.apply(&[in_pool("quick")]);
    plane.running("app=quick", 1);
    assert_eq!(
        (labels(&plane, "NodeClaim", NODE_POOL), labels(&plane, "Node", NODE_POOL)),
        ("quick slow".into(), "quick".into())
    );
}

#[test]
fn each_step_that_times_out_gets_its_pod_another_node() {
    let names = ["hung", "dead", "sick", "flaky"];
    let plane = cluster(&[names.map(own_pool), names.map(in_pool)].concat());
    let tonnage = start(
        &plane,
        &[
            "--simulate=slow-launch,pool=hung,delay=1h,times=1",
            "--simulate=failed-boot,pool=dead,times=1",
            "--simulate=never-ready,pool=sick,times=1",
            "--simulate=launch-error,pool=flaky,times=2",
            "--launch-timeout=10s",
            "--registration-timeout=12s",
            "--initialization-timeout=10s",
        ],
    );
    plane.running("", 4);
    for (pool, step) in [("hung", "launch"), ("dead", "registration"), ("sick", "initialization")] {
        await_metric(
            &plane,
            &tonnage,
            DISRUPTED,
            &[&format!("nodepool=\"{pool}\""), &format!("\"{step}_timeout\"")],
            1.0,
        );
    }
    // Two errors, and the launch that never answered.
    await_metric(&plane, &tonnage, "karpenter_cloudprovider_errors_total", &[], 3.0);
    plane.wait_until("the failed machines to go", || {
        ["NodeClaim", "Node"].map(|kind| labels(&plane, kind, NODE_POOL)) == ["dead flaky hung sick"; 2]
    });
}

#[test]
fn a_deleted_node_is_replaced_first_and_drained_within_its_budget() {
    let budget = pod_budget("d", "minAvailable: 2");
    let plane = cluster(&[pool("p"), deployment("d", 2, "cpu: 1"), budget]);
    await_unschedulable(&plane, 2);
    let _tonnage = start(&plane, &[]);
    let (before, old) = (plane.running("", 2), name(&the_only(&plane, "Node")).to_owned());

    plane.delete(&format!("Node/{old}"));
    assert!(plane.event("FailedDraining", &old).contains("disruption budget"));
    plane.wait_until("a node for the pods that cannot leave yet", || plane.list("Node").len() == 2);
    assert_eq!(plane.running("", 2).iter().map(name).collect_vec(), before.iter().map(name).collect_vec());

    plane.patch("PodDisruptionBudget/d", "spec: {minAvailable: 1}");
    plane.wait_until("the old claim to go", || plane.get(&format!("NodeClaim/{old}")).is_none());
    let new = the_only(&plane, "Node");
    assert!(name(&new) != old && plane.running("", 2).iter().all(|pod| pod["spec"]["nodeName"] == name(&new)));
}

#[test]
fn a_node_whose_claim_was_removed_by_force_is_still_let_go() {
    let plane = cluster(&[pool("p"), pod("p", "")]);
    let tonnage = start(&plane, &[]);
    plane.running("", 1);
    tonnage.stop(&plane);
    let name = name(&the_only(&plane, "Node")).to_owned();
    plane.patch(&format!("NodeClaim/{name}"), "metadata: {finalizers: null}");
    plane.delete(&format!("NodeClaim/{name}"));
    plane.delete(&format!("Node/{name}"));
    let _restarted = start(&plane, &[]);
    plane.event("Evicted", "p");
    plane.wait_until("the node to go", || plane.get(&format!("Node/{name}")).is_none());
}

#[test]
fn the_replacement_of_an_evicted_pod_takes_the_room_that_was_kept_for_it() {
    let lingering = deployment("d", 1, "cpu: 2").set("spec.template.metadata", "finalizers: [example.com/slow]");
    let plane = cluster(&[pool("p"), lingering, pod_budget("d", "minAvailable: 1")]);
    let first = start(&plane, &[]);
    let (pod, old) = (name(&plane.running("", 1)[0]).to_owned(), name(&the_only(&plane, "Node")).to_owned());
    first.stop(&plane);

    let tonnage = start(&plane, &["--simulate=slow-boot,delay=1h"]);
    plane.delete(&format!("Node/{old}"));
    let new = text(&await_log(&plane, &tonnage, "created nodeclaim", "")["nodeclaim"]).to_owned();
    plane.delete(&format!("Pod/{pod}"));
    let nominations = || {
        plane
            .list("Event?fieldSelector=reason=Nominated")
            .into_iter()
            .find(|event| event["involvedObject"]["name"] != pod)
    };
    assert!(text(&plane.wait_for("the replacement's nomination", nominations)["message"]).ends_with(&new));
}
