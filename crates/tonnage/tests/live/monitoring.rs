//! The dashboard and the alerts, on a real Prometheus.

use std::process::Command;

use serde_json::json;
use tonnage_testbed::{free_ports, get, program};

use crate::*;

fn shipped(file: &str) -> PathBuf {
    example("../deploy/chart/monitoring").join(file)
}

fn contents(file: &str) -> Value {
    yaml(&std::fs::read_to_string(shipped(file)).unwrap())
}

#[track_caller]
fn promtool(arguments: &[&str], file: &Path) {
    let output = Command::new("promtool").args(arguments).arg(file).output().expect("this needs promtool");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

#[test]
fn each_alert_fires_for_its_cause_and_none_for_a_healthy_cluster() {
    let healthy = [
        (r#"tonnage_build_info{job="t",instance="a",dry_run="false"}"#, "1+0"),
        (r#"tonnage_build_info{job="t",instance="b",dry_run="false"}"#, "1+0"),
        (r#"leader_election_master_status{job="t",instance="a"}"#, "1+0"),
        (r#"leader_election_master_status{job="t",instance="b"}"#, "0+0"),
        (r#"tonnage_oldest_pending_pod_seconds{job="t"}"#, "60+0"),
        (r#"karpenter_nodepools_usage{job="t",nodepool="p"}"#, "5+0"),
        (r#"karpenter_nodepools_limit{job="t",nodepool="p"}"#, "10+0"),
        (r#"tonnage_leaving_nodes{job="t"}"#, "1+0"),
        (r#"karpenter_nodes_terminated_total{job="t"}"#, "0+1"),
        (r#"cluster_autoscaler_errors_total{job="t"}"#, "3+0"),
        (r#"cluster_autoscaler_cluster_safe_to_autoscale{job="t",instance="a"}"#, "1+0"),
        (r#"tonnage_vpa_webhook_alive{job="t",instance="a"}"#, "1+0"),
        (r#"tonnage_vpa_objects{job="t",mode="Recreate"}"#, "1+0"),
    ];
    // Each as an alert, a position among those series, and its other values.
    let causes = [
        ("HasNoLeader", 2, "0+0"),
        ("HasTwoLeaders", 3, "1+0"),
        ("PodsStayPending", 4, "0+60"),
        ("PoolNearLimit", 5, "10+0"),
        ("NodesStayLeaving", 8, "0+0"),
        ("ProviderFails", 9, "0+1"),
        ("ClusterUnhealthy", 10, "0+0"),
        ("WebhookDown", 11, "0+0"),
    ];
    let case = |alert: Option<&str>, series: &[(&str, &str)]| {
        let input = series.iter().map(|(name, values)| json!({"series": name, "values": format!("{values}x150")}));
        let firing = alert.map(|alert| json!({"labels": format!(r#"{{alertname="Tonnage{alert}"}}"#), "value": 1}));
        let check = json!({"expr": r#"count by (alertname) (ALERTS{alertstate="firing"})"#, "eval_time": "140m", "exp_samples": Vec::from_iter(firing)});
        json!({"interval": "1m", "input_series": input.collect_vec(), "promql_expr_test": [check]})
    };
    let faulty = causes.map(|(alert, at, values)| {
        let mut series = healthy;
        series[at].1 = values;
        case(Some(alert), &series)
    });
    let cases = [&faulty[..], &[case(None, &healthy), case(Some("Down"), &[])]].concat();
    assert_eq!(items(&contents("alerts.yaml")["groups"][0]["rules"]).len(), cases.len() - 1);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({"rule_files": [shipped("alerts.yaml")], "tests": cases}).to_string()).unwrap();
    promtool(&["check", "rules"], &shipped("alerts.yaml"));
    promtool(&["test", "rules"], file.path());
}

#[test]
fn prometheus_scrapes_it_and_answers_the_dashboard() {
    let plane = cluster(&[pool("p").set("spec", "limits: {cpu: 99}"), deployment("d", 2, "cpu: 1")]);
    let tonnage = start(&plane, &["--vpa=recommender"]);
    plane.running("", 2);
    let (config, [port]) = (plane.path("prometheus.json"), free_ports().unwrap());
    let job = json!({"job_name": "t", "static_configs": [{"targets": [tonnage.address("metrics-port")]}]});
    let settings =
        json!({"global": {"scrape_interval": "1s"}, "rule_files": [shipped("alerts.yaml")], "scrape_configs": [job]});
    std::fs::write(&config, settings.to_string()).unwrap();
    let (mut command, address) = (Command::new(program("prometheus").unwrap()), format!("127.0.0.1:{port}"));
    command
        .env_clear()
        .current_dir(plane.path(""))
        .args(["--web.listen-address", &address, "--config.file"])
        .arg(config);
    let _prometheus = plane.spawn("prometheus", &mut command);
    let ask = |query: &str| {
        let encoded: String = query.replace("$job", "t").bytes().map(|byte| format!("%{byte:02x}")).collect();
        let mut answer: Value = get(&address, &format!("/api/v1/query?query={encoded}"))?.1.parse().ok()?;
        assert_eq!(answer["status"], "success", "{query}: {answer}");
        Some(answer["data"]["result"].take())
    };
    plane.wait_until("a few scrapes", || {
        ask("count_over_time(karpenter_pods_state[1m]) > 2").is_some_and(|found| items(&found).len() == 2)
    });

    let dashboard = contents("dashboard.json");
    let values = items(&dashboard["panels"]).iter().map(|panel| {
        let answers = items(&panel["targets"]).iter().map(|target| ask(text(&target["expr"])).unwrap()).collect_vec();
        (text(&panel["title"]), answers[0][0]["value"][1].as_str().map(String::from))
    });
    let (filled, empty): (Vec<_>, Vec<_>) = values.partition(|(_, value)| value.is_some());
    assert_eq!(filled.iter().take(4).flat_map(|(_, value)| value).join(" "), "1 1 0.1 0");
    assert_eq!(
        empty.iter().map(|(title, _)| title).join("; "),
        "Provider errors a minute; Node group targets; ProvisioningRequests; Pods resized a minute; A dry run, an hour"
    );
    // Those, and the alerts, ask only for metrics that some settings have.
    let known = std::fs::read_to_string(example("../docs/reference.md")).unwrap();
    let both = format!("{dashboard}{}", contents("alerts.yaml"));
    let words = both.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    for metric in words
        .filter(|word| ["karpenter_", "tonnage_", "cluster_autoscaler_"].iter().any(|start| word.starts_with(start)))
    {
        assert!(known.contains(&format!("| `{}` |", metric.trim_end_matches("_bucket"))), "{metric}");
    }
}
