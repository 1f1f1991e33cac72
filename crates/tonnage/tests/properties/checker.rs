//! The checker must be able to fail.

use tonnage_model::keys::{HOSTNAME, ZONE};
use tonnage_model::{Plan, Price, Target};
use tonnage_solver::{check, solve};
use tonnage_testbed::random::CATALOG;

use crate::*;

/// The fault in a plan that was made for `easy` pods, when they turn out to be `strict`.
fn fault(easy: &[Value], strict: &[Value]) -> String {
    let plan = solve(&snapshot(CATALOG, easy));
    check(&snapshot(CATALOG, strict), &plan).expect_err("the plan passed").message
}

#[test]
fn it_refuses_each_broken_rule() {
    let web = deployment("web", 2, "cpu: 500m").with(&format!("nodeSelector: {{{ZONE}: a}}"));
    let elsewhere = node("far", 0, &format!("{ZONE}: b"));
    let cases = [
        (deployment("web", 2, "cpu: 1500m"), pool("p"), "too little cpu"),
        (web.clone().with("nodeSelector: {cores: '8'}"), pool("p"), "does not match"),
        (web.clone(), pool("p").with("taints: [{key: k, effect: NoExecute}]"), "does not tolerate"),
        (web.clone().set("spec.template.spec.containers.0", "ports: [{hostPort: 80}]"), pool("p"), "port 80"),
        (web.clone().with(&affinity("podAntiAffinity", "web", HOSTNAME)), pool("p"), "anti-affinity"),
        (web.clone().with(&affinity("podAntiAffinity", "web", ZONE)), pool("p"), "anti-affinity"),
        (web.clone().with(&affinity("podAffinity", "db", ZONE)), pool("p"), "its affinity"),
        (web.clone().with(&spread("web", ZONE, "nodeAffinityPolicy: Ignore")), pool("p"), "too uneven"),
        (web.clone(), pool("p").set("spec.limits", "cpu: 1"), "limit on cpu"),
        (
            web.clone(),
            pool("p").with("requirements: [{key: cores, operator: Gt, values: ['2']}]"),
            "outside the requirements",
        ),
        (web.clone(), pool("p").with("requirements: [{key: cores, operator: Exists, minValues: 4}]"), "too few values"),
        (web.clone().set("spec", "replicas: 3"), pool("p"), "accounts for 2"),
    ];
    for (strict, strict_pool, expected) in cases {
        let found = fault(&[web.clone(), pool("p"), elsewhere.clone()], &[strict, strict_pool, elsewhere.clone()]);
        assert!(found.contains(expected), "{expected} is not in: {found}");
    }
    assert!(
        fault(&[web.clone(), pool("p")], &[web, pool("p"), daemon_set("d", "cpu: 1500m")]).contains("too little cpu")
    );
}

#[test]
fn it_refuses_a_plan_that_misstates_itself() {
    let snapshot = snapshot(CATALOG, &[pool("p"), deployment("web", 2, "cpu: 5")]);
    let edits: [fn(&mut Plan); 3] = [
        |plan| plan.new_nodes[0].launch.price = Price(1),
        |plan| plan.lower_bound = Price(u64::MAX),
        |plan| {
            for placement in &mut plan.placements {
                placement.target = Target::New(0);
            }
        },
    ];
    for edit in edits {
        let mut plan = solve(&snapshot);
        edit(&mut plan);
        assert!(check(&snapshot, &plan).is_err());
    }
}
