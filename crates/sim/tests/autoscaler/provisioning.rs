use crate::*;

#[test]
fn a_long_list_of_types_is_cut_but_keeps_its_min_values() {
    let rows = (0..700).map(|n| format!("t{n},{},2,2Gi,{}", 1 + n, if n == 699 { "rare" } else { "common" }));
    let catalog = format!("name,price:spot,allocatable:cpu,allocatable:memory,label:family\n{}", rows.format("\n"));
    let varied = pool("p").with("requirements: [{key: family, operator: Exists, minValues: 2}]");
    let mut cluster = Cluster::build(&catalog, &[varied, deployment("d", 1, "cpu: 1")], Vec::new(), |_| {});
    cluster.await_pods(1);
    let claim = cluster.list("NodeClaim").remove(0);
    let types = items(&claim["spec"]["requirements"][0]["values"]);
    assert_eq!((types.len(), text(&types[0]), text(&types[599])), (600, "t0", "t699"));
}

#[test]
fn launching_nodes_are_used_first_even_after_a_restart() {
    let mut cluster =
        Cluster::new(&[pool("p"), deployment("first", 1, "cpu: 2500m"), deployment("second", 0, "cpu: 1")]);
    let claim = cluster.await_only("NodeClaim");
    cluster.await_condition(&format!("NodeClaim/{claim}"), ["Launched", "True", "Launched"]);
    cluster.scale("second", 1);
    cluster.run(2);
    cluster.simulation.crash();
    cluster.await_pods(2);
    assert_eq!((cluster.names("NodeClaim"), cluster.count(CREATED, &[])), (vec![claim], 1.0));
}

#[test]
fn a_limit_holds_until_it_is_raised() {
    let mut cluster = Cluster::new(&[pool("p").set("spec.limits", "cpu: 4"), deployment("d", 2, "cpu: 3")]);
    cluster.await_event("FailedScheduling", "raise limits.cpu to 8");
    cluster.run(600);
    assert_eq!(cluster.labels("Node", INSTANCE_TYPE), "medium");
    cluster.patch("NodePool/p", "spec: {limits: {cpu: 8}}");
    cluster.await_pods(2);
    assert_eq!(cluster.labels("Node", INSTANCE_TYPE), "medium medium");
}
