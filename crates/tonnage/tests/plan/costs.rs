//! Who pays.

use crate::*;

const TYPES: &str = "name,zones,price:on-demand,allocatable:cpu,allocatable:memory,allocatable:nvidia.com/gpu
plain,a,1,4,16Gi,
gpu,a,3,4,16Gi,2";

/// For each grouping, such as `a=0.5 idle=0.5`.
fn shares(output: &Value) -> Vec<String> {
    let each = items(&output["costs"]).iter().map(|breakdown| {
        let payers =
            items(&breakdown["payers"]).iter().map(|payer| format!("{}={}", text(&payer["name"]), payer["perHour"]));
        payers.chain([format!("idle={}", breakdown["idle"]["perHour"])]).join(" ")
    });
    each.collect()
}

#[test]
fn a_plans_price_is_shared_out_by_requests_with_idle_room_apart() {
    let objects = [
        deployment("web", 2, "cpu: 1, memory: 2Gi").set("spec.template.metadata.labels", "team: red"),
        deployment("db", 1, "cpu: 1, memory: 8Gi").set("metadata", "namespace: data"),
        object("v1", "Namespace", "data", "").set("metadata.labels", "team: blue"),
        daemon_set("agent", "cpu: 500m"),
        cron_job("nightly", "cpu: 3"),
    ];
    let plan = plan_with(TYPES, &["--cost-by=namespace,workload,label:team"], &objects).0;
    let expected = [
        "default=0.4375 data=0.375 idle=0.1875",
        "Deployment/data/db=0.375 Deployment/default/web=0.375 DaemonSet/default/agent=0.0625 idle=0.1875",
        "blue=0.375 red=0.375 =0.0625 idle=0.1875",
    ];
    assert_eq!(shares(&plan), expected);
    assert_eq!(plan["costs"][0]["idle"]["perMonth"], 136.875);
    let on_gpu = plan_with(TYPES, &["--cost-by=namespace"], &[pod("train", "cpu: 1, nvidia.com/gpu: 2")]).0;
    assert_eq!(shares(&on_gpu), ["default=1.25 idle=1.75"]);
}

#[test]
fn status_shows_the_nodes_as_they_are_and_a_plan_as_they_would_be() {
    let input = stream(&explain::wasteful());
    let said = |arguments: &[&str]| {
        tonnage(&[arguments, &["--catalog", "catalog.csv", "-f", "in"]].concat(), &[("in", input.as_bytes())])
    };
    let [now, after] = [&["status", "-o", "json"][..], &["plan", "--consolidate", "-o", "json"]]
        .map(|it| shares(&said(it).stdout.parse().unwrap()));
    assert_eq!([&now[0], &after[0]], ["default=0.265625 idle=0.734375", "default=0.25625 idle=0.34375"]);
    assert!(after[1].starts_with("Pod/default/guarded=0.21875 "), "{after:?}");
    let table = said(&["status", "--cost-by=label:app"]).stdout.split_whitespace().join(" ");
    assert!(table.contains("app PER HOUR PER MONTH guarded $0.2188 $159.69 light"), "{table}");
    assert!(said(&["plan", "--cost-by=team"]).stderr.contains("write namespace, workload or label:KEY"));
}
