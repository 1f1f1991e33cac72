use crate::*;

const HOLD: &str = "tonnage.dev/hold";
const BOUND: &str = "tonnage_pods_bound_total";
const STARTING: &str = "startupTaints: [{key: agent, effect: NoSchedule}]";

fn await_taints(plane: &ControlPlane, expected: &[&str]) {
    plane.wait_until(&format!("the taints {expected:?}"), || taints(&the_only(plane, "Node")) == expected);
}

#[test]
fn a_packing_with_no_slack_happens_exactly_even_across_a_restart() {
    let sizes = [("a", 6, "2500m"), ("b", 6, "1500m"), ("c", 6, "1100m"), ("d", 6, "900m"), ("e", 12, "1")];
    let mut workloads = sizes.map(|(name, replicas, cpu)| deployment(name, replicas, &format!("cpu: {cpu}")));
    workloads[4] = workloads[4].clone().with(&spread("e", ZONE, ""));
    let plane = cluster(&[&workloads[..], &[pool("p")]].concat());
    await_unschedulable(&plane, 36);
    // The process that plans is not the one that binds.
    let crashed = start(&plane, &["--simulate=slow-boot,delay=1h"]);
    let planned = await_log(&plane, &crashed, "planned new nodes", "")["nodeclaims"].as_u64().unwrap() as usize;
    plane.wait_until("every launch", || crashed.logged("launched nodeclaim").len() == planned);
    drop(crashed);
    let tonnage = start(&plane, &["--simulate=slow-boot,zone=b,delay=2s"]);
    let pods = plane.running("", 36);
    await_metric(&plane, &tonnage, "karpenter_cluster_utilization_percent", &[r#"resource_type="cpu""#], 100.0);
    assert_eq!(tonnage.logged("planned new nodes").len(), 0);
    let zone_of =
        |pod: &Value| label(&plane.get(&format!("Node/{}", text(&pod["spec"]["nodeName"]))).unwrap(), ZONE).to_owned();
    assert_eq!(
        pods.iter().filter(|pod| label(pod, "app") == "e").counts_by(zone_of).into_values().collect_vec(),
        [4, 4, 4]
    );
}

#[test]
fn the_hold_does_not_starve_a_device_plugin_that_tolerates_only_its_own_taint() {
    let own_taint = "tolerations: [{key: example.com/gpu, operator: Exists}]";
    let plane = cluster(&[
        pool("p").with("taints: [{key: example.com/gpu, effect: NoSchedule}]"),
        daemon_set("plugin", "cpu: 100m").with(own_taint).with("schedulingGates: [{name: test}]"),
        pod("train", "example.com/gpu: 2").with(own_taint),
    ]);
    let tonnage = start(&plane, &["--simulate-device-plugin=default/plugin", "--hold-timeout=1h"]);
    let claim = format!("NodeClaim/{}", name(&the_only(&plane, "NodeClaim")));
    assert!(plane.condition(&claim, ["Initialized", "Unknown", "ResourceNotRegistered"]).contains("example.com/gpu"));
    assert_eq!(the_only(&plane, "Node")["spec"]["unschedulable"], true);

    plane.patch(
        &format!("Pod/{}", name(&the_only(&plane, "Pod?labelSelector=app=plugin"))),
        "spec: {schedulingGates: null}",
    );
    plane.running("", 2);
    await_metric(&plane, &tonnage, BOUND, &[], 1.0);
    await_taints(&plane, &["example.com/gpu"]);
    assert!(the_only(&plane, "Node")["spec"]["unschedulable"].is_null());
}

#[test]
fn a_binding_that_no_longer_passes_the_filters_is_not_made() {
    let plane = cluster(&[pool("p").with(STARTING), pod("planned", "cpu: 1")]);
    let _tonnage = start(&plane, &[]);
    await_taints(&plane, &["agent", HOLD]);
    let node = name(&the_only(&plane, "Node")).to_owned();
    plane.apply(&[pod("intruder", "").with(&format!("nodeName: {node}")).with(&affinity(
        "podAntiAffinity",
        "planned",
        HOSTNAME,
    ))]);
    plane.running("app=intruder", 1);
    plane.patch("NodePool/p", "spec: {template: {spec: {startupTaints: null}}}");
    plane.patch(&format!("Node/{node}"), &format!("spec: {{taints: [{{key: {HOLD}, effect: NoSchedule}}]}}"));
    assert_ne!(plane.running("app=planned", 1)[0]["spec"]["nodeName"], node);
}

#[test]
fn pods_with_things_that_are_not_modelled_are_left_to_their_scheduler() {
    let class = "provisioner: disks, volumeBindingMode: WaitForFirstConsumer";
    let claim = "storageClassName: disk, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}";
    let plane = cluster(&[
        pool("p"),
        object("storage.k8s.io/v1", "StorageClass", "disk", class),
        object("v1", "PersistentVolumeClaim", "data", "").with(claim),
        pod("plain", ""),
        pod("foreign", "").with("schedulerName: other"),
        pod("unbound", "").with("volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]"),
    ]);
    plane.patch(
        "Pod/foreign/status",
        "status: {conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable}]}",
    );
    await_unschedulable(&plane, 3);
    let tonnage = start(&plane, &[]);
    plane.event("Nominated", "foreign");
    // The scheduler asks for the volume once the node is released.
    plane.wait_until("the scheduler to choose a node", || {
        plane.get("PersistentVolumeClaim/data").unwrap()["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].is_string()
    });
    assert_eq!(tonnage.metric(BOUND, &[]), Some(1.0));
    assert_eq!(
        ["foreign", "unbound"].map(|pod| plane.get(&format!("Pod/{pod}")).unwrap()["spec"]["nodeName"].is_null()),
        [true; 2]
    );
}

#[test]
fn a_hold_ends_with_a_restart_or_at_its_timeout() {
    let plane = cluster(&[pool("p").with(STARTING), pod("first", "cpu: 2")]);
    let crashed = start(&plane, &["--hold-timeout=1h"]);
    await_taints(&plane, &["agent", HOLD]);
    drop(crashed);
    let tonnage = start(&plane, &["--hold-timeout=3s", "--log-level=debug"]);
    await_taints(&plane, &["agent"]);

    plane.apply(&[pod("second", "cpu: 2")]);
    plane.wait_until("a second release", || tonnage.logged("released node").len() == 2);
    assert_eq!(plane.list("Node").iter().map(taints).collect_vec(), [["agent"]; 2]);
}

#[test]
fn the_flag_or_a_missing_permission_leaves_placement_to_the_scheduler() {
    let plane = cluster(&[pool("p"), pod("first", "cpu: 2")]);
    let by_flag = start(&plane, &["--placement=scheduler"]);
    plane.running("", 1);
    assert_eq!(by_flag.metric(BOUND, &[]), None);
    by_flag.stop(&plane);

    let reads = "{apiGroups: ['*'], resources: ['*'], verbs: [get, list, watch, patch]}";
    let creates = "{apiGroups: ['*'], resources: [nodeclaims, nodes, leases, events], verbs: [create, update]}";
    let by_permission = start(&plane, &[&limited_to(&plane, "no-binding", &format!("{reads}, {creates}"))]);
    plane.apply(&[pod("second", "cpu: 2")]);
    plane.running("", 2);
    assert_eq!((by_permission.metric(BOUND, &[]), by_permission.logged("there is no permission").len()), (None, 1));
}
