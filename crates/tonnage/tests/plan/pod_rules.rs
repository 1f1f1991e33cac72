use crate::*;

fn web(replicas: u32, rule: &str) -> Value {
    deployment("web", replicas, "cpu: 100m").with(rule)
}

fn sorted(mut counts: [u64; 3]) -> [u64; 3] {
    counts.sort_unstable();
    counts
}

fn zones(names: &str) -> String {
    format!("requirements: [{{key: {ZONE}, operator: In, values: [{names}]}}]")
}

#[test]
fn anti_affinity_takes_one_domain_for_each_pod() {
    assert_eq!(plan(&[web(4, &affinity("podAntiAffinity", "web", HOSTNAME))]).nodes().len(), 4);
    let plan = plan(&[web(4, &affinity("podAntiAffinity", "web", ZONE))]);
    assert_eq!(plan.by_zone("web"), [1, 1, 1]);
    plan.leaves(1, &["anti-affinity", "a, b, c"]);
    assert!(plan.0["lowerBoundPerHour"].as_f64().unwrap() > 0.2999);
}

#[test]
fn a_running_pods_anti_affinity_binds_newcomers() {
    let loner = pod("loner", "").with("nodeName: n1").with(&affinity("podAntiAffinity", "web", ZONE));
    let plan = plan(&[pool("p").with(&zones("a, b")), node("n1", 4, &format!("{ZONE}: a")), loner, web(2, "")]);
    assert_eq!((plan.on_existing(), plan.by_zone("web")), (String::new(), [0, 2, 0]));
}

#[test]
fn a_term_looks_only_in_its_namespaces() {
    let apart = |scope: &str| {
        let path = "spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution.0";
        let loner = pod("loner", "").with(&affinity("podAntiAffinity", "web", HOSTNAME)).set(path, scope);
        let namespace = object("v1", "Namespace", "shop", "").set("metadata.labels", "tier: front");
        plan(&[namespace, loner, web(1, "").set("metadata", "namespace: shop")]).nodes().len() == 2
    };
    assert!(!apart("") && !apart("namespaceSelector: {matchLabels: {tier: back}}"));
    assert!(apart("namespaces: [shop]") && apart("namespaceSelector: {}"));
    assert!(apart("namespaceSelector: {matchLabels: {tier: front}}"));
    assert!(apart("namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: shop}}"));
}

#[test]
fn affinity_follows_its_target_even_if_that_is_pending_too() {
    let database = pod("db", "cpu: 1").with(&in_zone("c"));
    assert_eq!(plan(&[web(3, &affinity("podAffinity", "db", ZONE)), database.clone()]).by_zone("web"), [0, 0, 3]);
    assert_eq!(plan(&[web(15, &affinity("podAffinity", "db", HOSTNAME)), database]).types(), "medium");
    plan(&[web(1, &affinity("podAffinity", "db", ZONE))]).leaves(1, &["app=db", "none is running or planned"]);
}

#[test]
fn a_group_that_attracts_itself_stays_in_one_domain() {
    assert_eq!(sorted(plan(&[web(70, &affinity("podAffinity", "web", ZONE))]).by_zone("web")), [0, 0, 70]);
}

#[test]
fn spread_counts_domains_that_have_no_node_yet() {
    assert_eq!(sorted(plan(&[web(7, &spread("web", ZONE, ""))]).by_zone("web")), [2, 2, 3]);
    assert_eq!(plan(&[web(6, &spread("web", HOSTNAME, "maxSkew: 2"))]).nodes().len(), 3);
}

#[test]
fn spread_ignores_domains_where_no_node_can_be_launched_for_the_pod() {
    let closed = pool("closed").with(&zones("c")).with("taints: [{key: k, effect: NoSchedule}]");
    let spent = pool("spent").with(&zones("c")).set("spec", "limits: {cpu: 0}");
    let plan = plan(&[pool("open").with(&zones("a, b")), closed, spent, web(6, &spread("web", ZONE, ""))]);
    assert_eq!(plan.by_zone("web"), [3, 3, 0]);
}

#[test]
fn spread_works_on_a_pools_own_key() {
    let racks = pool("p").with("requirements: [{key: rack, operator: In, values: [r1, r2, r3, r4]}]");
    assert_eq!(plan(&[racks, web(4, &spread("web", "rack", ""))]).nodes().len(), 4);
    plan(&[web(4, &spread("web", "rack", ""))]).leaves(4, &["topology key rack"]);
}

#[test]
fn too_few_domains_hold_each_to_the_skew() {
    let plan = plan(&[web(5, &spread("web", ZONE, "minDomains: 4"))]);
    assert_eq!(plan.by_zone("web"), [1, 1, 1]);
    plan.leaves(2, &["minDomains 4"]);
}

#[test]
fn match_label_keys_count_only_the_same_revision() {
    let old = (0..3).map(|n| {
        pod(&format!("old-{n}"), "").set("metadata.labels", "app: web, pod-template-hash: old").with("nodeName: n1")
    });
    let owned =
        old.map(|pod| pod.set("metadata", "ownerReferences: [{kind: ReplicaSet, name: other-old}]")).collect_vec();
    let zones = |keys| {
        plan(&[&owned[..], &[node("n1", 0, &format!("{ZONE}: a")), web(3, &spread("web", ZONE, keys))]].concat())
            .by_zone("web")
    };
    assert_eq!(zones("matchLabelKeys: [pod-template-hash]"), [1, 1, 1]);
    assert_eq!(zones("")[0], 0);
}

#[test]
fn inclusion_policies_decide_which_nodes_are_domains() {
    let elsewhere = node("n1", 4, &format!("{ZONE}: z")).with("taints: [{key: k, effect: NoSchedule}]");
    let placed =
        |rule: &str, more: &str| plan(&[elsewhere.clone(), web(6, &spread("web", ZONE, rule)).with(more)]).placed();
    assert_eq!((placed("", ""), placed("nodeTaintsPolicy: Honor", "")), (3, 6));
    let plain = "nodeSelector: {family: plain}";
    assert_eq!((placed("", plain), placed("nodeAffinityPolicy: Ignore", plain)), (6, 3));
}

#[test]
fn soft_rules_are_kept_as_far_as_they_go() {
    let anyway = web(6, &spread("web", ZONE, "whenUnsatisfiable: ScheduleAnyway"));
    assert_eq!(plan(std::slice::from_ref(&anyway)).by_zone("web"), [2, 2, 2]);
    assert_eq!(plan_with(CATALOG, &["--preference-policy=Ignore"], &[anyway]).types(), "small");

    let term = format!("{{topologyKey: {ZONE}, labelSelector: {{matchLabels: {{app: web}}}}}}");
    let rule = format!("preferredDuringSchedulingIgnoredDuringExecution: [{{weight: 1, podAffinityTerm: {term}}}]");
    let apart = plan(&[web(5, &format!("affinity: {{podAntiAffinity: {{{rule}}}}}"))]);
    assert_eq!(apart.all("zone"), "a b c");
}

#[test]
fn pods_with_a_choice_of_zones_leave_room_for_those_with_none() {
    let loner = pod("loner", "cpu: 1").with(&affinity("podAntiAffinity", "web", ZONE));
    assert_eq!(plan(&[loner.clone(), web(3, &in_zone("a"))]).placed(), 4);
    assert_eq!(plan(&[loner, web(30, &spread("web", HOSTNAME, ""))]).placed(), 31);
}

#[test]
fn a_group_that_must_share_a_host_passes_over_a_node_that_holds_only_some_of_it() {
    let group = deployment("web", 4, "cpu: 1").with(&affinity("podAffinity", "web", HOSTNAME));
    let alone = plan(&[node("n1", 2, ""), group.clone()]);
    assert_eq!((alone.on_existing(), alone.types()), (String::new(), "medium".into()));
    assert_eq!(plan(&[node("n1", 2, ""), node("n2", 4, ""), group.clone()]).on_existing(), "n2:4");

    let too_large = plan(&[node("n1", 2, ""), group.set("spec", "replicas: 9")]);
    too_large.leaves(1, &["none of the 1 such nodes can take it"]);
}

#[test]
fn a_pod_that_others_must_join_goes_where_they_can() {
    let (near, database) = (node("n1", 2, &format!("{ZONE}: a")), pod("db", "cpu: 1"));
    let on_host = deployment("web", 3, "cpu: 1").with(&affinity("podAffinity", "db", HOSTNAME));
    assert_eq!(plan(&[near.clone(), database.clone(), on_host]).types(), "medium");
    let in_zone = plan(&[near, database, web(2, &affinity("podAffinity", "db", ZONE)).with(&in_zone("c"))]);
    assert_eq!((in_zone.by_zone("db"), in_zone.by_zone("web")), ([0, 0, 1], [0, 0, 2]));
}

#[test]
fn tenants_keep_apart_from_each_other_but_not_from_their_own() {
    let path = "spec.template.spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution.0";
    let tenant = |name: &str, tenant: &str| {
        let mut workload = deployment(name, 2, "cpu: 100m").with(&affinity("podAntiAffinity", name, ZONE));
        workload = workload.set(path, "labelSelector: null").set(path, "mismatchLabelKeys: [tenant]");
        workload = workload.set(path, "labelSelector: {matchExpressions: [{key: tenant, operator: Exists}]}");
        workload.set("spec.template.metadata.labels", &format!("tenant: {tenant}"))
    };
    assert_eq!(plan(&[tenant("a", "x"), tenant("b", "x"), web(1, "")]).nodes().len(), 1);
    let four = plan(&["t1", "t2", "t3", "t4"].map(|name| tenant(name, name)));
    four.leaves(2, &["label tenant and tenant not in ("]);
}
