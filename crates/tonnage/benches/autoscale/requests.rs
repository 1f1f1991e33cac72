//! Times check-capacity requests on a real control plane: deciding them, against writing their statuses.

use std::time::Duration;

use tonnage_testbed::manifests::{check_request, node, pod, pod_template};
use tonnage_testbed::{Autoscaler, ControlPlane, items};

use crate::{TONNAGE, print_table};

pub const NAME: &str = "requests";
const NODES: usize = 1000;
const REQUESTS: usize = 1000;
const TEMPLATES: usize = 20;

fn measure(seed: u64, batch: usize) -> [String; 5] {
    let (mut plane, mut random) = (ControlPlane::start_without_node_checks(), fastrand::Rng::with_seed(seed));
    plane.patience = Duration::from_secs(600);
    let names: Vec<_> = (0..TEMPLATES).map(|at| format!("t{at}")).collect();
    for name in &names {
        let size = format!("cpu: {}m, memory: {}Gi", 250 * random.u32(1..=16), random.u32(1..=12));
        plane.apply(&[pod_template(pod(name, &size))]);
    }
    for at in 0..REQUESTS {
        let sets: Vec<_> =
            (0..random.usize(1..=3)).map(|_| (&*names[random.usize(..TEMPLATES)], random.i64(1..=4))).collect();
        plane.apply(&[check_request(&format!("r{at}"), &sets)]);
    }
    for at in 0..NODES {
        plane.apply(&[node(&format!("n{at}"), [4, 8, 16][at % 3], "")]);
    }
    plane.wait_until("open nodes", || plane.list("Node").iter().all(|node| items(&node["spec"]["taints"]).is_empty()));

    let flags = format!(
        "--enable-provisioning-requests --check-capacity-batch-processing={} \
         --check-capacity-provisioning-request-max-batch-size={batch} --provisioning-request-initial-backoff-time=1h \
         --kube-client-qps=100000 --allow-real-nodes --external-kubelet",
        batch > 1
    );
    let tonnage = Autoscaler::start(&plane, TONNAGE.as_ref(), &flags.split(' ').collect::<Vec<_>>());
    let metric =
        |end: &str, label| tonnage.metric(&format!("tonnage_provisioning_request_{end}"), &[label]).unwrap_or(0.0);
    plane.wait_until("every answer", || {
        // A scrape takes the controller's lock, so it must be rare.
        std::thread::sleep(Duration::from_secs(2));
        metric("answers_total", "") >= REQUESTS as f64
    });
    let [deciding, writing] = ["decide", "write"].map(|step| metric("round_seconds_sum", step));
    let fitting = metric("answers_total", "CapacityIsFound");
    [
        batch.to_string(),
        fitting.to_string(),
        format!("{deciding:.2}"),
        format!("{writing:.2}"),
        format!("{:.2}", deciding / writing),
    ]
}

pub fn run(seed: u64) {
    print_table(
        ["Batch", "That fit", "Deciding, s", "Writing, s", "Ratio"],
        [1, 10, 100].map(|batch| measure(seed, batch)),
    );
}
