//! Replicas on two nodes and in two zones. small, medium and large have 2, 4 and 8 cpu for $0.10, $0.19 and $0.50.

use crate::*;

/// How many nodes and zones each workload's pods are on, in the order of their names.
fn exposure(plan: &Plan) -> Vec<(usize, usize)> {
    let placed = plan
        .nodes()
        .iter()
        .flat_map(|node| items(&node["pods"]).iter().map(move |pods| (text(&pods["workload"]), node)));
    let by_workload = placed.into_group_map().into_iter().sorted_by_key(|(workload, _)| *workload);
    by_workload.map(|(_, nodes)| (nodes.len(), nodes.iter().map(|node| text(&node["zone"])).unique().count())).collect()
}

fn four_pairs() -> Vec<Value> {
    [pool("p")].into_iter().chain(["a", "b", "c", "d"].map(|name| deployment(name, 2, "cpu: 1"))).collect()
}

#[test]
fn workloads_of_one_size_trade_places_for_nothing() {
    let spread = plan(&four_pairs());
    assert_eq!((spread.types(), exposure(&spread)), ("medium medium".into(), vec![(2, 2); 4]));
    let packed = plan_with(CATALOG, &["--spread-replicas=false"], &four_pairs());
    assert_eq!((exposure(&packed), &packed.0["spreading"]["onOneNode"]), (vec![(1, 1); 4], &4.into()));
}

#[test]
fn no_second_node_is_bought_only_to_spread() {
    assert_eq!(plan(&[pool("p"), deployment("d", 4, "cpu: 1")]).types(), "medium");
}

#[test]
fn the_plan_says_what_spreading_costs_and_its_floor_stays_below_the_unspread_price() {
    let objects = [pool("p"), deployment("pair", 2, "cpu: 2"), deployment("whole", 1, "cpu: 4")];
    let found = plan(&objects);
    assert_eq!(
        (found.types(), &found.0["spreading"]["unspreadPricePerHour"]),
        ("medium small small".into(), &0.38.into())
    );
    assert!(found.0["lowerBoundPerHour"].as_f64().unwrap() <= 0.38);
    let table =
        tonnage(&["plan", "-f", "in.yaml", "--catalog", "catalog.csv"], &[("in.yaml", stream(&objects).as_bytes())]);
    assert!(table.stdout.contains("Spreading them costs $0.0100 an hour (2.6%)"), "{}", table.stdout);
}

#[test]
fn rules_and_limits_come_before_spreading() {
    let in_zone = deployment("d", 8, "cpu: 1").with(&format!("nodeSelector: {{{ZONE}: b}}"));
    assert_eq!(exposure(&plan(&[pool("p"), in_zone])), [(2, 1)]);
    let limited =
        [pool("p").set("spec.limits", "nodes: 2"), deployment("pair", 2, "cpu: 4"), deployment("whole", 1, "cpu: 8")];
    assert_eq!(plan(&limited).types(), "large large");
    let together = deployment("d", 2, "cpu: 1").with(&affinity("podAffinity", "d", HOSTNAME));
    assert_eq!(exposure(&plan(&[pool("p"), together, deployment("whole", 1, "cpu: 4")]))[0], (1, 1));
}

#[test]
fn replicas_that_follow_another_workload_follow_two_of_its_pods() {
    let followers = deployment("a", 4, "cpu: 100m").with(&affinity("podAffinity", "b", HOSTNAME));
    let found = plan(&[pool("p"), followers, deployment("b", 2, "cpu: 3")]);
    assert_eq!(exposure(&found), [(2, 2), (2, 2)]);
}

#[test]
fn a_misspelt_or_misplaced_annotation_is_an_error() {
    let (single, template) = (|| deployment("d", 1, "cpu: 1"), "spec.template.metadata");
    for (object, cause) in [
        (single().set("metadata", "annotations: {tonnage.dev/surge: 'false'}"), "in a workload's pod template"),
        (single().set(template, "annotations: {tonnage.dev/surg: 'false'}"), "write tonnage.dev/surge"),
        (single().set(template, "annotations: {tonnage.dev/allow-downtime: 'no'}"), "write true or false"),
        (pool("p").set("metadata", "labels: {tonnage.dev/consolidation-level: '1'}"), "belongs under annotations"),
        (pool("p").set(template, "annotations: {tonnage.dev/allow-downtime: 'false'}"), "a NodePool's own metadata"),
    ] {
        let outcome = tonnage(&["plan", "-f", "in.yaml"], &[("in.yaml", stream(&[object]).as_bytes())]);
        assert!(outcome.status == 2 && outcome.stderr.contains(cause), "{}", outcome.stderr);
    }
}

#[test]
fn a_jobs_pods_are_not_spread() {
    let job = workload("Job", "j", "cpu: 2").set("spec", "parallelism: 2");
    assert_eq!(plan(&[pool("p"), job, deployment("whole", 1, "cpu: 4")]).types(), "medium medium");
}

#[test]
fn a_schedulers_default_constraints_bind_the_pods_that_have_none() {
    let rules = format!("defaultConstraints: [{{maxSkew: 1, topologyKey: {ZONE}, whenUnsatisfiable: DoNotSchedule}}]");
    let whole = format!(
        "kind: KubeSchedulerConfiguration\nprofiles: [{{pluginConfig: [{{name: PodTopologySpread, args: {{{rules}}}}}]}}]"
    );
    let (short, objects) =
        (format!("podTopologySpread: {{{rules}}}"), stream(&[pool("p"), deployment("d", 3, "cpu: 1")]));
    for source in ["scheduler.yaml", &whole, &short] {
        let files = [("in.yaml", objects.as_bytes()), ("scheduler.yaml", whole.as_bytes())];
        assert_eq!(plan_files(&["-f", "in.yaml", "--scheduler-config", source], &files).all("zone"), "a b c");
    }
    let own = deployment("d", 3, "cpu: 1").with(&spread("d", ZONE, "maxSkew: 3"));
    assert_eq!(plan_with(CATALOG, &["--scheduler-config", &short], &[pool("p"), own]).types(), "medium");

    for (source, cause) in [
        (short.replace("maxSkew: 1", "maxSkew: 0"), "podTopologySpread.defaultConstraints[0].maxSkew"),
        (short.replace("Constraints", "Constrains"), "there is no such field; write defaultConstraints"),
        (whole.replace("Spread,", "Spead,"), "pluginConfig[0].name: there is no such plugin"),
        ("kind: ConfigMap".into(), "it is not KubeSchedulerConfiguration"),
        ("absent.yaml".into(), "absent.yaml"),
    ] {
        let outcome =
            tonnage(&["plan", "-f", "in.yaml", "--scheduler-config", &source], &[("in.yaml", objects.as_bytes())]);
        assert!(outcome.status == 2 && outcome.stderr.contains(cause), "{}", outcome.stderr);
    }
}
