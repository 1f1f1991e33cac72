//! The real Kueue controller, without its webhooks, on `examples/kueue.yaml`.

use std::process::Command;

use serde_json::json;
use tonnage_testbed::clouds::Group;
use tonnage_testbed::{Process, free_ports};

use super::*;
use crate::groups::Cloud;

fn start_kueue(plane: &ControlPlane) -> Process {
    let ([webhook], certificates) = (free_ports().unwrap(), plane.path("kueue-certificates"));
    let files = std::fs::read_dir(given("TONNAGE_TEST_KUEUE_CRDS")).unwrap().flatten();
    let definitions = files.flat_map(|file| read(&file.path())).map(|mut crd| {
        // Kueue starts only if it can give each a certificate. With one version, nothing is ever converted.
        crd["spec"]["versions"].as_array_mut().unwrap().retain(|version| version["storage"] == true);
        let hook =
            format!("conversionReviewVersions: [v1], clientConfig: {{url: 'https://127.0.0.1:{webhook}/convert'}}");
        crd.set("spec.conversion", &format!("strategy: Webhook, webhook: {{{hook}}}"))
    });
    plane.install_definitions(definitions.collect());
    plane.apply(&[object("v1", "Secret", "kueue-webhook-server-cert", "metadata: {namespace: kube-system}")]);
    std::fs::create_dir(&certificates).unwrap();
    for end in ["crt", "key"] {
        std::fs::copy(plane.path(&format!("serving.{end}")), certificates.join(format!("tls.{end}"))).unwrap();
    }
    let settings = json!({
        "apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "namespace": "kube-system",
        "webhook": {"host": "127.0.0.1", "port": webhook, "certDir": certificates},
        "health": {"healthProbeBindAddress": "0"}, "metrics": {"bindAddress": "0"},
        "leaderElection": {"leaderElect": false}, "integrations": {"frameworks": ["batch/job"]},
        "featureGates": {"VisibilityOnDemand": false},
    });
    std::fs::write(plane.path("kueue.yaml"), settings.to_string()).unwrap();
    let mut command = Command::new(given("TONNAGE_TEST_KUEUE"));
    plane.spawn("kueue", command.env_clear().arg("--config").arg(plane.path("kueue.yaml")))
}

/// Returns the nodes on which its pods run.
fn admit_job(plane: &ControlPlane) -> Vec<String> {
    let mut kueue = start_kueue(plane);
    plane.apply(&read(&example("kueue.yaml")));
    plane.wait_until("Kueue to admit the Job", || {
        assert_eq!(kueue.exit_status(), None, "{}", kueue.log_tail(10));
        plane.get("Job/training").is_some_and(|job| job["spec"]["suspend"] == false)
    });
    let (request, ready) = (the_only(plane, "ProvisioningRequest"), names(&plane.list("Node")));
    answer(plane, name(&request), BOUGHT);
    let pods = plane.running("", 4);
    assert!(pods.iter().all(|pod| pod["metadata"]["annotations"][tonnage_api::marks::CONSUMES[0]] == name(&request)));
    let used = pods.iter().map(|pod| text(&pod["spec"]["nodeName"]).to_owned()).sorted().dedup().collect_vec();
    assert_eq!(used, ready);
    used
}

#[test]
#[ignore = "needs TONNAGE_TEST_KUEUE and TONNAGE_TEST_KUEUE_CRDS"]
fn kueue_admits_a_job_onto_a_node_pool() {
    let plane = cluster(&[pool("p")]);
    let _tonnage = start(&plane, &[ENABLED]);
    assert_eq!(admit_job(&plane).len(), 4);
    await_types(&plane, "medium medium medium medium");
    plane.delete("Job/training?propagationPolicy=Background");
    await_nothing_left(&plane);
}

#[test]
#[ignore = "needs TONNAGE_TEST_KUEUE and TONNAGE_TEST_KUEUE_CRDS"]
fn kueue_admits_a_job_onto_a_scale_set() {
    let bed = on_groups::bed(Cloud::Azure, [Group::new("set", 8, 0.4)], &[]);
    let _tonnage = bed.start(&[ENABLED]);
    assert_eq!(admit_job(&bed.plane), ["set-0", "set-1"]);
    assert_eq!(bed.fleet.writes(), ["set+2"]);
}
