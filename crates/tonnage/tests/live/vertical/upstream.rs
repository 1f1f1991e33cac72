//! Beside the Vertical Pod Autoscaler's own programs, each way round.

use std::process::Command;

use tonnage_model::Quantity;
use tonnage_testbed::{Process, free_ports};

use super::*;

fn upstream(plane: &ControlPlane, program: &str, flags: &[&str]) -> Process {
    let folder = PathBuf::from(std::env::var_os("TONNAGE_TEST_VPA").expect("TONNAGE_TEST_VPA is not set"));
    let mut command = Command::new(folder.join(program));
    command.env_clear().arg("--address=127.0.0.1:0").arg("--kubeconfig").arg(plane.kubeconfig());
    plane.spawn(program, command.args(flags))
}

fn targets(plane: &ControlPlane) -> [f64; 2] {
    let target = plane.wait_for("a recommendation", || recommendations(plane, "d").pop())["target"].take();
    ["cpu", "memory"].map(|resource| text(&target[resource]).parse::<Quantity>().unwrap().millis() as f64)
}

#[test]
#[ignore = "needs TONNAGE_TEST_VPA"]
fn either_recommender_carries_on_from_the_others_checkpoints() {
    let plane = cluster(&[fixed_pool("p", "large"), autoscaler("d", "Off"), deployment("d", 3, "cpu: 100m")]);
    let (metrics, _nodes) = (MetricsApi::start(&plane), start(&plane, &[]));
    let flags =
        ["--recommender-interval=1s", "--memory-aggregation-interval=3s", "--memory-aggregation-interval-count=1000"];
    let theirs = || Autoscaler { may_be_refused: false, process: upstream(&plane, "recommender", &flags) };
    let ours = || start_parts(&plane, &[&flags[..], &[NO_NODES, "--vpa=recommender", "--leader-elect=false"]].concat());
    let samples = || {
        plane
            .get("VerticalPodAutoscalerCheckpoint/d-main")
            .and_then(|saved| saved["status"]["totalSamplesCount"].as_u64())
    };
    let parts: [&dyn Fn() -> Autoscaler; 2] = [&ours, &theirs];
    for (round, (writer, reader)) in [(parts[0], parts[1]), (parts[1], parts[0])].into_iter().enumerate() {
        let writing = writer();
        for step in [3, 9, 1, 7, 2, 5].map(|step| step * (1 + 2 * round)) {
            metrics.set("d", &format!("cpu: {step}00m, memory: {step}00Mi"));
            let before = samples().unwrap_or(0);
            plane.wait_until("more samples", || samples() >= Some(before + 12));
        }
        // The reader has nothing to go by but the checkpoint.
        metrics.set("d", "");
        drop(writing);
        plane.call("DELETE", "/apis/metrics.k8s.io/v1beta1/namespaces/default/pods", None).unwrap();
        let written = targets(&plane);
        plane.patch("VerticalPodAutoscaler/d/status", "status: {recommendation: null}");
        let _reading = reader();
        let read = targets(&plane);
        println!("{written:?} was read as {read:?}");
        // A bucket is 5% wider than the one before, and the first is 10 millicores or 10 MB.
        for ((written, read), first) in written.into_iter().zip(read).zip([10.0, 1e10]) {
            assert!((written - read).abs() <= 0.05 * written.max(read) + 1.15 * first, "{written} against {read}");
        }
    }
}

#[test]
#[ignore = "needs TONNAGE_TEST_VPA"]
fn either_updater_accepts_the_others_lease() {
    let plane = cluster(&[fixed_pool("p", "large"), deployment("d", 2, "cpu: 1"), autoscaler("d", "Recreate")]);
    let _nodes = start_parts(&plane, &["--vpa=planner"]);
    plane.running("", 2);
    {
        let updater = upstream(&plane, "updater", &["--updater-interval=1s"]);
        recommend(&plane, "d", "cpu: 500m");
        plane.wait_until("it to miss the Lease", || updater.log().contains("Admission Controller status"));
        let _webhook = start_parts(&plane, &[NO_NODES, "--vpa=webhook"]);
        await_cpus(&plane, "d", "500m 500m");
    }
    plane.call("DELETE", LEASE, None).unwrap();
    let ([port], [certificate, key]) =
        (free_ports().unwrap(), ["crt", "key"].map(|end| plane.path(&format!("serving.{end}"))));
    let flags = format!(
        "--port={port} --register-by-url --webhook-address=https://127.0.0.1 --webhook-port={port} --client-ca-file={0} \
         --tls-cert-file={0} --tls-private-key={1}",
        certificate.display(),
        key.display()
    );
    let _webhook = upstream(&plane, "admission-controller", &flags.split(' ').collect_vec());
    let _updater = start(&plane, &[NO_NODES, "--vpa=updater", "--updater-interval=1s"]);
    recommend(&plane, "d", "cpu: 200m");
    await_cpus(&plane, "d", "200m 200m");
}
