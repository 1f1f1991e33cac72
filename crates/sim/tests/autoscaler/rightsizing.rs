//! How nodes follow pods that change their size.

use crate::*;

const UPDATES: &str = "tonnage_vpa_pod_updates_total";

fn switched_on(objects: &[Value]) -> Cluster {
    let namespace = object("v1", "Namespace", "default", "").set("metadata.labels", "tonnage.dev/rightsize: 'true'");
    Cluster::with_settings(&[objects, &[namespace]].concat(), |settings| settings.vertical = Some(Default::default()))
}

fn millicores(cluster: &Cluster, app: &str) -> Vec<i64> {
    let pods = cluster
        .simulation
        .pods()
        .into_iter()
        .filter(|pod| tonnage_api::objects::label(&pod.metadata, "app") == Some(app));
    pods.map(|pod| tonnage_state::PodResources::of(&pod.spec).requests().get("cpu")).collect()
}

#[test]
fn pods_follow_the_day_in_place_and_no_peak_launches_a_node() {
    let mut cluster = switched_on(&[pool("p"), deployment("web", 6, "cpu: 1900m, memory: 2Gi")]);
    cluster.use_cpu("web", 6, &[500, 100, 100, 100]);
    cluster.run(3 * 3600);
    let (pods, launched) = (cluster.await_pods(6), cluster.count(CREATED, &[]));
    assert_eq!(cluster.labels("Node", INSTANCE_TYPE), "medium");
    cluster.run(15 * 3600);
    assert!(
        millicores(&cluster, "web").iter().all(|cpu| (100..150).contains(cpu)),
        "{:?}",
        millicores(&cluster, "web")
    );
    cluster.run(8 * 3600);
    assert!(millicores(&cluster, "web").iter().all(|cpu| *cpu > 500), "{:?}", millicores(&cluster, "web"));
    assert_eq!((cluster.await_pods(6), cluster.count(CREATED, &[])), (pods, launched));

    cluster.patch("Namespace/default", "metadata: {labels: {tonnage.dev/rightsize: 'false'}}");
    cluster.await_true("the autoscaler to go", |cluster| cluster.list("VerticalPodAutoscaler").is_empty());
    cluster.run(1);
    cluster.play("web", |workload| tonnage_sim::Event::Rollout { workload });
    cluster.await_true("the template's size", |cluster| millicores(cluster, "web") == [1900; 6]);
}

#[test]
fn a_pod_that_grows_on_a_full_node_stays_and_its_cheapest_neighbour_moves() {
    let out = |name, replicas, requests| {
        deployment(name, replicas, requests).set("metadata.labels", "tonnage.dev/rightsize: 'false'")
    };
    let pool = fixed_pool("p", "medium").set("spec.disruption", "consolidateAfter: Never");
    let mut cluster = switched_on(&[
        pool,
        deployment("db", 1, "cpu: 1200m, memory: 2Gi"),
        out("light", 2, "cpu: 400m"),
        out("heavy", 2, "cpu: 900m"),
    ]);
    cluster.use_cpu("db", 6, &[1000]);
    cluster.run(1800);
    let (before, resizes) = (cluster.await_pods(5), cluster.count(UPDATES, &[]));
    assert_eq!(cluster.labels("Node", INSTANCE_TYPE), "medium");
    cluster.use_cpu("db", 6, &[1330]);
    cluster.await_event("EvictedByVPA", "can grow in place");
    cluster.run(3600);
    let after = cluster.await_pods(5);
    let gone = before.iter().filter(|pod| !after.contains(pod)).map(|(name, _)| &name[..5]).collect_vec();
    assert_eq!(gone, ["light"]);
    assert!(millicores(&cluster, "db")[0] > 1330 && cluster.count(UPDATES, &[]) > resizes);
    assert!(cluster.simulation.pods().iter().all(|pod| pod.status.condition("PodResizePending").is_none()));
}
