//! The chart, installed by Helm, and `tonnage doctor`.

use std::process::Command;

use tonnage_testbed::clouds::Group;

use crate::groups::{Bed, Cloud};
use crate::*;

/// Its exit status, and what it has printed.
fn doctor(kubeconfig: &Path, flags: &[&str]) -> (i32, String) {
    let output = Command::new(BINARY)
        .env_clear()
        .arg("doctor")
        .args(flags)
        .arg("--kubeconfig")
        .arg(kubeconfig)
        .output()
        .unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn the_chart_installs_and_its_own_arguments_run_under_its_own_account() {
    let plane = ControlPlane::start_bare();
    for (values, cause) in [
        ("{}", "set provider"),
        ("provider: gcp", "provider"),
        ("{provider: azure, featureGates: {NodeOverlays: true}}", "NodeOverlays"),
        ("{provider: azure, replica: 1}", "replica"),
    ] {
        assert!(plane.helm("install", "faulty", &yaml(values)).is_err_and(|error| error.contains(cause)), "{values}");
    }
    let monitored = yaml(
        "{provider: azure, azure: {workloadIdentity: id}, nodeGroups: {cloudConfigSecret: s}, serviceMonitor: {enabled: true, labels: {a: b}}, alerts: true, dashboard: true}",
    );
    let rendered = plane.helm("template", "other", &monitored).unwrap();
    assert!(
        [
            "kind: ServiceMonitor",
            "alert: TonnageDown",
            "grafana_dashboard",
            "azure.workload.identity/use",
            "secretName: \"s\""
        ]
        .iter()
        .all(|part| rendered.contains(part))
    );

    plane.patch("Namespace/kube-system", "metadata: {labels: {pod-security.kubernetes.io/enforce: restricted}}");
    let values = "{provider: simulated, provisioningRequests: true, featureGates: {NodeOverlay: true}, vpa: {parts: [webhook, updater]}}";
    plane.helm("install", "tonnage", &yaml(values)).unwrap();
    let pods =
        plane.wait_for("both replicas to be admitted", || Some(plane.list("Pod")).filter(|pods| pods.len() == 2));
    let container = &pods[0]["spec"]["containers"][0];
    assert_eq!(
        (&container["securityContext"]["readOnlyRootFilesystem"], plane.list("PodDisruptionBudget").len()),
        (&true.into(), 1)
    );

    let (arguments, kubeconfig) =
        (items(&container["args"])[1..].iter().map(text).collect_vec(), plane.kubeconfig_of("tonnage"));
    let (status, report) = doctor(&kubeconfig, &arguments);
    assert!(status == 0 && report.contains("ok    It has every permission"), "{report}");
    let (status, report) = doctor(&kubeconfig, &[&arguments[..], &["--vpa=recommender"]].concat());
    assert!(
        status == 1
            && report.contains("FAIL  It may not list pods of metrics.k8s.io.")
            && report.contains("metrics-server"),
        "{report}"
    );

    let user = format!("--kubeconfig={}", kubeconfig.display());
    let tonnage =
        start(&plane, &[&arguments[..], &["--metrics-port=0", "--health-probe-port=0", "--port=0", &user]].concat());
    plane.apply(&[node_class("default"), pool("p"), deployment("d", 2, "cpu: 1")]);
    plane.running("app=d", 2);
    for probe in ["livenessProbe", "readinessProbe"] {
        plane.wait_until(probe, || tonnage.probe(text(&container[probe]["httpGet"]["path"])) == Some(200));
    }
}

#[test]
fn the_doctor_finds_missing_definitions_groups_and_rivals() {
    let bed = Bed::new(Cloud::Azure, [Group::new("a", 2, 0.1)]);
    let (flags, admin) = (bed.flags.iter().map(String::as_str).collect_vec(), bed.plane.kubeconfig());
    let (status, report) = doctor(&admin, &flags);
    assert!(status == 0 && report.contains("ok    The provider lists a."), "{report}");

    let held = format!(
        "holderIdentity: rival, leaseDurationSeconds: 600, renewTime: '{}'",
        jiff::Timestamp::now().strftime("%FT%T%.6fZ")
    );
    bed.plane.apply(
        &["karpenter-leader-election", "cluster-autoscaler"]
            .map(|name| object("coordination.k8s.io/v1", "Lease", name, "").with(&held)),
    );
    bed.plane.apply(&[object("coordination.k8s.io/v1", "Lease", "cluster-autoscaler", "")
        .with(&held)
        .set("metadata", "namespace: kube-system")]);
    let unmatched = flags.iter().map(|flag| flag.replace("enabled=true", "enabled=never")).collect_vec();
    let (status, report) =
        doctor(&admin, &unmatched.iter().map(String::as_str).chain(["--enable-provisioning-requests"]).collect_vec());
    for line in [
        "FAIL  autoscaling.x-k8s.io/v1 does not serve provisioningrequests.\n      Run `tonnage crds",
        "FAIL  rival has the Lease default/karpenter-leader-election.",
        "FAIL  rival has the Lease default/cluster-autoscaler.\n      Tonnage would take one in kube-system",
        "note  rival has the Lease kube-system/cluster-autoscaler.",
        "FAIL  The provider has no node group.",
    ] {
        assert!(status == 1 && report.contains(line), "{report}");
    }
    assert_eq!(bed.fleet.writes(), [""; 0]);
}
