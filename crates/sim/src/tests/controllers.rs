use super::*;

/// The most pods that are not terminating, and the fewest that serve, during a rollout of `web`.
fn rollout(web: Value) -> (usize, usize) {
    let mut cluster = Cluster::new(&[machine("a", 64)], &[web]);
    let replicas = cluster.pods("web").len();
    let (mut most, mut fewest) = (0, usize::MAX);
    cluster.apply("web", |workload| Event::Rollout { workload });
    cluster.run_watching(600, |cluster| {
        let pods = cluster.pods("web");
        most = most.max(pods.iter().filter(|pod| !pod.is_terminating()).count());
        fewest = fewest.min(pods.iter().filter(|pod| pod.is_serving()).count());
    });
    let pods = cluster.pods("web");
    assert!(pods.len() == replicas && pods.iter().all(|pod| pod.revision == 2 && pod.is_serving()));
    (most, fewest)
}

#[test]
fn a_rollout_keeps_to_its_strategy() {
    let with = |strategy: &str| merged(deployment("web", 10, "1", ""), &format!("spec: {{strategy: {strategy}}}"));
    assert_eq!(rollout(with("{}")), (13, 8));
    assert_eq!(rollout(with("{rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}")), (11, 10));
    assert_eq!(rollout(with("{rollingUpdate: {maxSurge: 0, maxUnavailable: 30%}}")), (10, 7));
    assert_eq!(rollout(with("{type: Recreate}")), (10, 0));
    assert_eq!(rollout(workload("StatefulSet", "web", 4, "1", "")), (4, 3));
}

#[test]
fn a_rollout_with_no_room_for_its_surge_stalls_without_losing_pods() {
    let web = merged(deployment("web", 4, "1", ""), "spec: {strategy: {rollingUpdate: {maxUnavailable: 0}}}");
    let mut cluster = Cluster::new(&[machine("a", 4)], &[web]);
    cluster.apply("web", |workload| Event::Rollout { workload });
    cluster.run(600);
    assert_eq!(
        cluster.pods("web").iter().map(|pod| (pod.revision, pod.is_serving())).counts(),
        [((1, true), 4), ((2, false), 1)].into()
    );
}

#[test]
fn scaling_down_takes_pending_pods_and_then_those_of_the_most_crowded_node() {
    let mut cluster = Cluster::new(&[machine("a", 4), machine("a", 2)], &[deployment("web", 8, "1", "")]);
    cluster.scale("web", 6);
    assert_eq!((cluster.placement("web"), cluster.world.pending_pods()), (vec![4, 2], 0));
    cluster.scale("web", 3);
    assert_eq!(cluster.placement("web"), [1, 2]);
}

#[test]
fn a_stateful_set_starts_its_pods_in_order_and_brings_one_back_by_name() {
    let mut cluster = Cluster::new(&[machine("a", 8)], &[workload("StatefulSet", "db", 3, "1", "")]);
    let pods = cluster.pods("db");
    assert!(
        pods.len() == 3 && pods.iter().tuple_windows().all(|(earlier, later)| earlier.ready <= Some(later.created))
    );
    let store = &mut cluster.world.store;
    store.pods.delete(&mut store.log, pods[1].id, None);
    cluster.run(60);
    assert_eq!(cluster.pods("db").iter().map(|pod| pod.key.name.as_str()).collect_vec(), ["db-0", "db-2", "db-1"]);
}

#[test]
fn a_daemon_runs_on_each_node_that_it_selects_and_goes_with_it() {
    let agent = workload("DaemonSet", "agent", 0, "1", &format!("nodeSelector: {{{}: a}}", keys::ZONE));
    let mut cluster = Cluster::new(&[machine("a", 2), machine("b", 2), machine("a", 2)], &[agent]);
    assert_eq!(cluster.placement("agent"), [1, 0, 1]);
    cluster.world.cloud.machines.take_away(&node(1));
    cluster.run(600);
    assert_eq!((cluster.placement("agent"), cluster.pods("agent").len()), (vec![0, 1], 1));
}

#[test]
fn a_run_ends_after_its_time_and_starts_over_if_it_is_deleted() {
    let job = merged(workload("Job", "task", 0, "1", ""), "spec: {parallelism: 0}");
    let mut cluster = Cluster::new(&[machine("a", 2)], &[job]);
    cluster.apply("task", |workload| Event::Run { workload, time: Duration::from_secs(100) });
    cluster.run(90);
    let (first, store) = (cluster.pods("task")[0].id, &mut cluster.world.store);
    store.pods.delete(&mut store.log, first, None);
    cluster.run(99);
    assert_eq!(cluster.pods("task").len(), 1);
    cluster.run(2);
    assert_eq!(cluster.pods("task").len(), 0);
}

#[test]
fn a_kubelet_refuses_a_pod_that_does_not_fit() {
    let mut cluster = Cluster::new(&[machine("a", 2)], &[deployment("web", 3, "1", "")]);
    let (pending, store) = (cluster.pods("web")[2].id, &mut cluster.world.store);
    store.pods.bind(&mut store.log, pending, &node(1)).unwrap();
    cluster.run(60);
    assert!(cluster.world.store.pods.get(pending).is_none());
    assert_eq!(
        (cluster.world.kubelets.rejected, cluster.placement("web"), cluster.world.pending_pods()),
        (1, vec![2], 1)
    );
    assert_eq!(cluster.broken_rules(), [Rule::NodeOverfull]);
}
