//! Random budgets over random pods, against the disruption controller and the Eviction API.

use fastrand::Rng;
use serde_json::json;
use tonnage_state::Key;

use crate::*;

/// A workload on the node `host` with its budgets, and its number of pods.
fn draw(dice: &mut Rng, app: &str) -> (Vec<Value>, usize) {
    let replicas = dice.usize(1..=4);
    let of_kind = |kind| workload(kind, app, "").with("nodeName: host");
    let mut objects = match dice.u8(..8) {
        0 => (0..replicas)
            .map(|at| pod(app, "").with("nodeName: host").set("metadata", &format!("name: {app}-{at}")))
            .collect(),
        1 => vec![
            of_kind("Job")
                .with("restartPolicy: Never")
                .set("spec", &format!("parallelism: {replicas}, selector: null")),
        ],
        2 => vec![of_kind("StatefulSet").set("spec", &format!("replicas: {replicas}, podManagementPolicy: Parallel"))],
        3 => vec![of_kind("ReplicaSet").set("spec", &format!("replicas: {replicas}"))],
        _ => vec![of_kind("Deployment").set("spec", &format!("replicas: {replicas}"))],
    };
    let field = dice.choice(["minAvailable", "maxUnavailable"]).unwrap();
    let count = dice.choice(["0", "1", "1", "2", "3", "0%", "1%", "34%", "50%", "75%", "100%"]).unwrap();
    let policy = dice.choice(["AlwaysAllow", "IfHealthyBudget", "null", "null"]).unwrap();
    objects.push(pod_budget(app, &format!("{field}: {count}, unhealthyPodEvictionPolicy: {policy}")));
    if dice.u8(..12) == 0 {
        objects.push(pod_budget(app, "minAvailable: 0").set("metadata", &format!("name: {app}-second")));
    }
    (objects, replicas)
}

fn is_ready(pod: &Value) -> bool {
    items(&pod["status"]["conditions"]).iter().any(|found| found["type"] == "Ready" && found["status"] == "True")
}

fn dump(plane: &ControlPlane, group: &str, kind: &str) -> Vec<Value> {
    let list = plane.call("GET", &format!("{group}/namespaces/default/{}s", kind.to_lowercase()), None).unwrap();
    let typed = format!("kind: {kind}, apiVersion: {}", text(&list["apiVersion"]));
    items(&list["items"]).iter().map(|object| object.clone().set("", &typed)).collect()
}

#[test]
fn the_eviction_api_refuses_what_a_budget_is_said_to_keep() {
    let plane = cluster(&[node("host", 64, "")]);
    let (mut dice, mut count) = (Rng::with_seed(1), 0);
    for round in 0..super::rounds(40) {
        let (objects, pods) = draw(&mut dice, &format!("w{round}"));
        plane.apply(&objects);
        count += pods;
    }
    let pods = plane.wait_for("the pods", || Some(plane.list("Pod")).filter(|pods| pods.len() == count));
    for pod in pods.iter().sorted_by_key(|pod| label(pod, "app")) {
        let states =
            [("Running", "True"), ("Running", "True"), ("Running", "True"), ("Running", "False"), ("Pending", "False")];
        let (phase, ready) = dice.choice(states).unwrap();
        let status = format!("status: {{phase: {phase}, conditions: [{{type: Ready, status: '{ready}'}}]}}");
        plane.patch(&format!("Pod/{}/status", name(pod)), &status);
    }
    let pods = dump(&plane, "/api/v1", "Pod");
    let budgets = plane.list("PodDisruptionBudget");
    // Of two budgets, a pod's change updates only one. Evictions are refused whatever their statuses say.
    let is_alone = |budget: &&Value| {
        budgets.iter().filter(|other| other["spec"]["selector"] == budget["spec"]["selector"]).count() == 1
    };
    for budget in budgets.iter().filter(is_alone) {
        let covered = pods
            .iter()
            .filter(|pod| budget["spec"]["selector"]["matchLabels"]["app"] == label(pod, "app"))
            .collect_vec();
        let needs_scale = !budget["spec"]["minAvailable"].is_number();
        let expected = match covered[0]["metadata"]["ownerReferences"][0]["kind"].as_str() {
            // The controller then counts nothing, and allows nothing.
            Some("Job") if needs_scale => continue,
            None if needs_scale => 0,
            _ => covered.len(),
        };
        let healthy = covered.into_iter().filter(|pod| is_ready(pod)).count();
        plane.wait_until(&format!("{healthy} healthy of {expected} in {budget}"), || {
            let status = &plane.get(&format!("PodDisruptionBudget/{}", name(budget))).unwrap()["status"];
            status["expectedPods"] == expected && status["currentHealthy"] == healthy
        });
    }
    let budgets = dump(&plane, "/apis/policy/v1", "PodDisruptionBudget");

    let owners = ["Deployment", "ReplicaSet", "StatefulSet"].map(|kind| dump(&plane, "/apis/apps/v1", kind)).concat();
    let without_status = budgets.iter().cloned().update(|budget| budget["status"] = json!({})).collect_vec();
    let known = [budgets, without_status]
        .map(|budgets| cluster_state(tonnage_testbed::random::CATALOG, &[&pods[..], &owners, &budgets].concat()));
    let mut refused = 0;
    for pod in &pods {
        let eviction = object("policy/v1", "Eviction", name(pod), "deleteOptions: {dryRun: [All]}");
        let answer =
            plane.call("POST", &format!("/api/v1/namespaces/default/pods/{}/eviction", name(pod)), Some(&eviction));
        let key = Key { namespace: "default".into(), name: name(pod).into() };
        for (cluster, source) in known.iter().zip(["its status", "its spec"]) {
            let why = cluster.why_kept(cluster.pod(&key).unwrap()).filter(|why| why.contains("PodDisruptionBudget"));
            assert_eq!(why.is_some(), answer.is_err(), "{key}, by {source}: {why:?}, but {answer:?}");
        }
        refused += usize::from(answer.is_err());
    }
    println!("the Eviction API refused {refused} of {count} pods");
    assert!(refused > count / 8 && refused < count * 7 / 8);
}
