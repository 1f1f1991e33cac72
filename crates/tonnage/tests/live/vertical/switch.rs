//! Workloads that have no autoscaler of their own, with their history in a real Prometheus.

use serde_json::json;
use tonnage_testbed::Prometheus;

use super::*;
use crate::inspection::await_words;

const OLD_POD: &str = "web-5db84d7f96-fpnrw";

#[test]
fn beside_the_real_hpa_replicas_follow_the_load_and_no_size_oscillates() {
    let (plane, prometheus) = (ControlPlane::start_with_brisk_scaling(), Prometheus::receiving(&[]));
    let pool = fixed_pool("p", "large").set("spec.disruption", "consolidateAfter: Never");
    plane.apply(&[
        node_class("default"),
        pool,
        deployment("web", 2, "cpu: 1, memory: 2Gi"),
        horizontal_autoscaler("web", 30),
    ]);
    prometheus.write_steady(OLD_POD, "main", 30, [300, 500 << 20]);
    let metrics = MetricsApi::start(&plane);
    metrics.share("web", 600, "500Mi");
    let address = format!("--prometheus-address={}", prometheus.url());
    let tonnage = start_parts(&plane, &["--vpa", "--storage=prometheus", &address]);
    let first = names(&plane.running("app=web", 2));
    await_webhook(&plane);
    plane.patch("Namespace/default", "metadata: {labels: {tonnage.dev/rightsize: 'true'}}");

    let target = || the_only(&plane, "HorizontalPodAutoscaler")["spec"]["metrics"][0]["resource"]["target"].clone();
    let millicores = |pod: &Value| cpu(pod).parse::<tonnage_model::Quantity>().unwrap().millis();
    let mut sizes = std::collections::BTreeMap::<String, Vec<i64>>::new();
    let mut settle = |replicas: usize| {
        let (mut steady_since, passes) = (None, || tonnage.metric(PASSES, &["updater"]).unwrap_or(0.0));
        plane.wait_until(&format!("{replicas} small replicas to last"), || {
            let pods = plane.list("Pod");
            for pod in &pods {
                sizes.entry(name(pod).into()).or_default().push(millicores(pod));
            }
            let is_settled = pods.len() == replicas && pods.iter().all(|pod| millicores(pod) < 1000);
            steady_since = is_settled.then(|| steady_since.unwrap_or_else(passes));
            steady_since.is_some_and(|since| passes() >= since + 6.0)
        });
    };
    settle(2);
    assert_eq!((target(), names(&plane.list("Pod"))), (json!({"type": "AverageValue", "averageValue": "300m"}), first));
    // At 30% of the template's core, these loads need four pods and two.
    for (load, replicas) in [(1200, 4), (600, 2)] {
        metrics.share("web", load, "500Mi");
        settle(replicas);
    }
    for (pod, seen) in &sizes {
        let steps = seen.iter().dedup().skip_while(|cpu| **cpu == 1000).collect_vec();
        assert!(steps.is_sorted() && steps.len() <= 3, "{pod}: {steps:?}");
    }
    assert!(sizes.len() == 4, "{:?}", sizes.keys());
    await_words(&plane, &["explain", "deployment/web"], &["with the adaptive estimator", "which follows usage"]);
    let checkpoint = the_only(&plane, "VerticalPodAutoscalerCheckpoint");
    assert!(
        checkpoint["metadata"]["annotations"]["tonnage.dev/adaptive"].is_string()
            && checkpoint["status"]["version"] == "v3"
    );

    plane.patch("Namespace/default", "metadata: {labels: {tonnage.dev/rightsize: null}}");
    await_gone(&plane, "VerticalPodAutoscaler/tonnage-deployment-web");
    await_passes(&plane, &tonnage, "recommender");
    assert_eq!(target()["type"], "AverageValue");
    plane.patch("Deployment/web", "spec: {template: {metadata: {labels: {revision: '2'}}}}");
    plane.wait_until("the utilization to come back", || {
        target() == json!({"type": "Utilization", "averageUtilization": 30})
    });
    await_cpus(&plane, "web", "1 1");
}

#[test]
fn the_patches_of_a_plan_apply_and_a_dry_run_names_what_the_switch_would_do() {
    let (plane, prometheus) = (
        cluster(&[deployment("web", 1, "cpu: 1, memory: 2Gi"), cron_job("nightly", "cpu: 1")]),
        Prometheus::receiving(&[]),
    );
    for pod in [OLD_POD, "nightly-29471040-rk4pm"] {
        prometheus.write_steady(pod, "main", 30, [500, 1000 << 20]);
    }
    the_only(&plane, "Pod");
    let tonnage = Autoscaler::spawn(&plane, BINARY.as_ref(), &["--vpa", "--rightsize", "--dry-run"]);
    await_log(&plane, &tonnage, "would follow the switch", "tonnage-deployment-web");
    assert!(plane.list("VerticalPodAutoscaler").is_empty());

    let mut plan = std::process::Command::new(BINARY);
    plan.env_clear().env("KUBECONFIG", plane.kubeconfig()).args([
        "plan",
        "--rightsize",
        "-o",
        "patches",
        "--prometheus",
        &prometheus.url(),
    ]);
    for patch in documents(&String::from_utf8(plan.output().unwrap().stdout).unwrap()) {
        plane.merge_strategically(&patch);
    }
    let (web, nightly) = (the_only(&plane, "Deployment"), the_only(&plane, "CronJob"));
    for template in [&web["spec"]["template"], &nightly["spec"]["jobTemplate"]["spec"]["template"]] {
        assert_eq!((cpu(template), text(&template["spec"]["containers"][0]["image"])), ("587m", "pause"));
    }
}

#[test]
fn a_webhook_whose_service_is_missing_is_neither_registered_nor_taken_for_alive() {
    let plane = cluster(&[]);
    let tonnage = Autoscaler::start(&plane, BINARY.as_ref(), &["--vpa", "--port=0"]);
    await_log(&plane, &tonnage, "the webhook is not in order", "--register-by-url");
    assert!(plane.list("MutatingWebhookConfiguration").is_empty() && plane.call("GET", LEASE, None).is_err());
}
