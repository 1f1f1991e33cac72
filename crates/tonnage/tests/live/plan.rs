use crate::*;

#[test]
fn a_live_plan_needs_only_list_rights_and_equals_the_plan_of_a_dump() {
    let plane = cluster(&[
        pool("p"),
        node("old", 2, ""),
        pod("running", "cpu: 1").with("nodeName: old"),
        deployment("d", 3, "cpu: 2"),
    ]);
    await_unschedulable(&plane, 3);
    let reader = limited_to(&plane, "reader", "{apiGroups: ['', apps, karpenter.sh], resources: ['*'], verbs: [list]}");
    plane.wait_until("the role to apply", || {
        std::process::Command::new(BINARY).args(["plan", &reader]).output().unwrap().status.success()
    });
    let live = planned(&[&reader, "--context=testbed", "--catalog", CATALOG]);
    assert_eq!(live["pricePerHour"], 0.29);
    assert!(live["notes"].to_string().contains("leaves out storageclasses"));

    let lists = [
        "/api/v1/pods",
        "/api/v1/nodes",
        "/apis/karpenter.sh/v1/nodepools",
        "/apis/apps/v1/deployments",
        "/apis/apps/v1/replicasets",
    ];
    std::fs::write(plane.path("dump.json"), lists.map(|path| plane.call("GET", path, None).unwrap()).iter().join("\n"))
        .unwrap();
    assert_eq!(
        planned(&["-f", plane.path("dump.json").to_str().unwrap(), "--catalog", CATALOG])["newNodes"],
        live["newNodes"]
    );

    // The same address, once nothing listens there.
    let folder = tempfile::tempdir().unwrap();
    let mut config: Value = std::fs::read_to_string(plane.kubeconfig()).unwrap().parse().unwrap();
    config["clusters"][0]["cluster"]["certificate-authority"].take();
    std::fs::write(folder.path().join("config"), config.to_string()).unwrap();
    drop(plane);
    let output = std::process::Command::new(BINARY)
        .arg("plan")
        .env("KUBECONFIG", folder.path().join("config"))
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("no answer from the cluster"));
}
