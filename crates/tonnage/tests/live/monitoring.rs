//! The dashboard and the alerts, on a real Prometheus.

use tonnage_testbed::Prometheus;

use crate::*;

fn shipped(file: &str) -> PathBuf {
    example("../deploy/chart/monitoring").join(file)
}

fn contents(file: &str) -> Value {
    yaml(&std::fs::read_to_string(shipped(file)).unwrap())
}

/// The alerts that fire at this second: those for which some series has been there at each minute of their `for`.
fn firing(prometheus: &Prometheus, alerts: &[Value], end: i64) -> Vec<String> {
    let fires = |alert: &&Value| {
        let minutes = tonnage_state::convert::go_duration(text(&alert["for"])).unwrap().as_secs() / 60;
        let [start, end] = [end - 60 * minutes as i64, end].map(|second| second.to_string());
        let range = [("query", text(&alert["expr"])), ("start", &start), ("end", &end), ("step", "60")];
        let found = prometheus.ask("query_range", &range).unwrap();
        items(&found).iter().any(|series| items(&series["values"]).len() as u64 > minutes)
    };
    alerts.iter().filter(fires).map(|alert| text(&alert["alert"]).into()).collect()
}

#[test]
fn each_alert_fires_for_its_cause_and_none_for_a_healthy_cluster() {
    // Each series has a first value and what it gains in a minute.
    let healthy = [
        (r#"tonnage_build_info{job="t",instance="a",dry_run="false"}"#, [1, 0]),
        (r#"tonnage_build_info{job="t",instance="b",dry_run="false"}"#, [1, 0]),
        (r#"leader_election_master_status{job="t",instance="a"}"#, [1, 0]),
        (r#"leader_election_master_status{job="t",instance="b"}"#, [0, 0]),
        (r#"tonnage_oldest_pending_pod_seconds{job="t"}"#, [60, 0]),
        (r#"karpenter_nodepools_usage{job="t",nodepool="p"}"#, [5, 0]),
        (r#"karpenter_nodepools_limit{job="t",nodepool="p"}"#, [10, 0]),
        (r#"tonnage_leaving_nodes{job="t"}"#, [1, 0]),
        (r#"karpenter_nodes_terminated_total{job="t"}"#, [0, 1]),
        (r#"cluster_autoscaler_errors_total{job="t"}"#, [3, 0]),
        (r#"cluster_autoscaler_cluster_safe_to_autoscale{job="t",instance="a"}"#, [1, 0]),
        (r#"tonnage_vpa_webhook_alive{job="t",instance="a"}"#, [1, 0]),
        (r#"tonnage_vpa_objects{job="t",mode="Recreate"}"#, [1, 0]),
    ];
    // Each as an alert, a position among those series, and its other values.
    let causes = [
        ("HasNoLeader", 2, [0, 0]),
        ("HasTwoLeaders", 3, [1, 0]),
        ("PodsStayPending", 4, [0, 60]),
        ("PoolNearLimit", 5, [10, 0]),
        ("NodesStayLeaving", 8, [0, 0]),
        ("ProviderFails", 9, [0, 1]),
        ("ClusterUnhealthy", 10, [0, 0]),
        ("WebhookDown", 11, [0, 0]),
    ];
    let faulty = causes.map(|(alert, at, values)| {
        let mut series = healthy.to_vec();
        series[at].1 = values;
        (Some(alert), series)
    });
    let cases = [&[(None, healthy.to_vec()), (Some("Down"), Vec::new())], &faulty[..]].concat();
    let rules = contents("alerts.yaml");
    let alerts = items(&rules["groups"][0]["rules"]);
    assert_eq!(alerts.len(), cases.len() - 1);

    // Each case has six hours of the past to itself, so that no range reaches the one before.
    let first = jiff::Timestamp::now().as_second() - 6 * 3600 * cases.len() as i64;
    let second = |case: usize, minute: i64| first + 6 * 3600 * case as i64 + 60 * minute;
    let mut page = String::new();
    for (case, (_, series)) in cases.iter().enumerate() {
        for (minute, (name, [value, gain])) in (0..=150).cartesian_product(series) {
            page += &format!("{name} {} {}000\n", value + gain * minute, second(case, minute));
        }
    }
    let prometheus = Prometheus::with_samples(&shipped("alerts.yaml"), page);
    for (case, (alert, _)) in cases.iter().enumerate() {
        let expected = Vec::from_iter(alert.map(|alert| format!("Tonnage{alert}")));
        assert_eq!(firing(&prometheus, alerts, second(case, 140)), expected);
    }
}

#[test]
fn prometheus_scrapes_it_and_answers_the_dashboard() {
    let plane = cluster(&[pool("p").set("spec", "limits: {cpu: 99}"), deployment("d", 2, "cpu: 1")]);
    let tonnage = start(&plane, &["--vpa=recommender"]);
    plane.running("", 2);
    let prometheus = Prometheus::start(&shipped("alerts.yaml"), &tonnage.address("metrics-port").unwrap());
    let ask = |query: &str| prometheus.ask("query", &[("query", &query.replace("$job", "t"))]);
    plane.wait_until("a few scrapes", || {
        ask("count_over_time(karpenter_pods_state[1m]) > 2").is_some_and(|found| items(&found).len() == 2)
    });

    let paid = |metric| tonnage.metric(metric, &[]).unwrap();
    assert_eq!(tonnage.metric("tonnage_cost_dollars_per_hour", &["namespace", "default"]), Some(0.05));
    assert_eq!(paid("tonnage_cost_dollars_per_hour") + paid("tonnage_idle_dollars_per_hour"), 0.1);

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
