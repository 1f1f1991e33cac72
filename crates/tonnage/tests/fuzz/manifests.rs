//! Manifests as text, and the objects in them all the way to a checked plan and its moves.

use std::sync::Arc;

use tonnage_api::files::Manifests;
use tonnage_api::{Caution, Inventory, Pending, catalog};
use tonnage_model::Policy;
use tonnage_model::keys::{CAPACITY_TYPE, HOSTNAME, INSTANCE_TYPE, NODE_POOL, ZONE};

use crate::*;

/// A larger plan takes long, and reads nothing more.
const MOST_PODS: u64 = 500;

pub fn load(text: &str) -> Option<Inventory> {
    let mut manifests = Manifests::new(Arc::new(catalog::parse("", include_str!("../plan/catalog.csv")).unwrap()));
    manifests.add_text("in", Ok(text.into()), false);
    manifests.finish("in").ok().map(|loaded| loaded.inventory)
}

pub fn plans(objects: &Value) -> bool {
    let Some(mut inventory) = load(&json!({"kind": "List", "apiVersion": "v1", "items": objects}).to_string()) else {
        return false;
    };
    inventory.set_admitting(true);
    for request in inventory.requests().clone().values() {
        let _ = (request.valid_for(), request.misspelt_parameter(), request.stage());
        let _ = inventory.begin_booking(request, false);
    }
    let pools =
        inventory.pools().iter().flat_map(|(name, pool)| tonnage_api::pool(pool, inventory.catalog_of(name))).collect();
    let view = inventory.view(Pending::Unbound, pools, Policy::default());
    if view.snapshot.demands.iter().map(|demand| u64::from(demand.count)).sum::<u64>() <= MOST_PODS {
        tonnage_solver::solve_checked(&view.snapshot).unwrap();
        tonnage_solver::forecast(&inventory.survey(view, &Caution::default(), |_| true, |_| None).review);
    }
    true
}

#[test]
fn yaml_and_json() {
    let anchored = "apiVersion: v1\nkind: Pod\nmetadata: &m {name: a, labels: {k: 'v', \"n\": !!str 1}}\nspec:\n  containers:\n  - &c\n    name: >-\n      x\n    resources: {requests: {cpu: 0.5, memory: 1e9}}\n  - <<: *c\n---\n# nothing\n";
    let listed = json!({"kind": "List", "apiVersion": "v1", "items": [pod("p", "cpu: 1"), pool("p")]});
    let examples = [
        anchored,
        include_str!("../../../../examples/nodepool.yaml"),
        &format!("{listed:#}"),
        &format!("{listed}\n{listed}"),
    ];
    fuzz_text(3000, &examples, |text| load(text).is_some());
}

fn cluster() -> Value {
    let machine = format!("{NODE_POOL}: p, {INSTANCE_TYPE}: large, {ZONE}: a, {CAPACITY_TYPE}: on-demand");
    let marked = "creationTimestamp: '2026-01-01T00:00:00Z', annotations: {karpenter.sh/do-not-disrupt: 1s, controller.kubernetes.io/pod-deletion-cost: '5'}";
    let booked = "provisioningClassDetails: {tonnage.dev/booking: '+a=1 g#1=1'}, conditions: [{type: Provisioned, status: 'True', reason: R, message: m, lastTransitionTime: '2026-01-01T00:00:00Z'}]";
    let objects = [
        pool("p")
            .with("expireAfter: 720h, requirements: [{key: cores, operator: Gt, values: ['1'], minValues: 1}], startupTaints: [{key: k, effect: NoSchedule}]")
            .set("spec", "weight: 5, limits: {cpu: '40', nodes: '9'}, disruption: {consolidateAfter: 0s, budgets: [{nodes: 50%}]}"),
        node("a", 8, &machine).set("spec", "providerID: a"),
        object("karpenter.sh/v1", "NodeClaim", "c", "")
            .set("metadata", "annotations: {tonnage.dev/planned-pods: 'ab:2 cd:1', tonnage.dev/planned: large b, tonnage.dev/cohort: a-b}")
            .set("spec", "requirements: [], expireAfter: 1h, nodeClassRef: {group: g, kind: K, name: x}")
            .set("status", "providerID: a, capacity: {cpu: '8'}, conditions: [{type: Initialized, status: 'True', reason: R, message: m, lastTransitionTime: '2026-01-01T00:00:00Z'}]"),
        pod("old", "cpu: 1, memory: 1Gi").with("nodeName: a, priority: 3, terminationGracePeriodSeconds: 30, overhead: {cpu: 10m}").set("metadata", marked),
        deployment("d", 3, "cpu: 500m").with(&spread("d", ZONE, "minDomains: 2")).with(&affinity("podAntiAffinity", "d", HOSTNAME)),
        workload("Job", "j", "cpu: 1, example.com/gpu: 1").set("spec", "parallelism: 2, completions: 3").with("initContainers: [{name: i, restartPolicy: Always, ports: [{hostPort: 80}], resources: {limits: {cpu: 1}}}]"),
        daemon_set("agent", "cpu: 100m"),
        pod_budget("old", "minAvailable: 0"),
        object("v1", "LimitRange", "r", "").with("limits: [{type: Container, min: {cpu: 1m}, max: {cpu: '9'}, default: {memory: 1Gi}, maxLimitRequestRatio: {memory: '4'}}]"),
        overlay("o", "small", "priceAdjustment: '-10%', weight: 2, capacity: {example.com/x: '2'}"),
        capacity_buffer("b", "podTemplateRef: {name: t}, replicas: 2, limits: {cpu: '4'}"),
        autoscaler("d", "Recreate").set("", &recommending("cpu: 700m, memory: 2Gi")),
        pod_template(pod("t", "cpu: 1")),
        atomic_request("r", &[("t", 2)]).with("parameters: {ValidUntilSeconds: '60'}").set("status", booked),
    ];
    json!(objects)
}

#[test]
fn objects() {
    assert!(plans(&cluster()));
    fuzz_tree(1500, &cluster(), plans);
}

#[test]
fn commands() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fuzz_tree(60, &cluster(), |objects| {
        std::fs::write(&file, json!({"kind": "List", "apiVersion": "v1", "items": objects}).to_string()).unwrap();
        let commands = ["status", "explain pod/old", "plan --consolidate --rightsize -o html"];
        commands.iter().all(|arguments| {
            let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_tonnage"));
            command.env_clear().args(arguments.split(' ')).arg("-f").arg(file.path());
            let output = command
                .args(["--catalog", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/plan/catalog.csv")])
                .output()
                .unwrap();
            assert!(matches!(output.status.code(), Some(0..=2)), "{}", String::from_utf8_lossy(&output.stderr));
            output.status.code() != Some(2)
        })
    });
}
