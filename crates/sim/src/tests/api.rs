use super::*;
use crate::store::{NODE_CLAIM, Part, Refusal, named};

#[test]
fn writes_keep_to_versions_uids_finalizers_and_the_status_subresource() {
    let store = &mut Cluster::new(&[], &[]).world.store;
    let (objects, log, key) = (&mut store.objects, &mut store.log, &named("c"));
    let created = objects.create(log, NODE_CLAIM, yaml("metadata: {name: c, finalizers: [f]}")).unwrap();
    assert!(matches!(objects.create(log, NODE_CLAIM, yaml("metadata: {name: c}")), Err(Refusal::AlreadyExists)));

    let patch = json!({"metadata": {"resourceVersion": created["metadata"]["resourceVersion"]}, "spec": {"a": 1}, "status": {"b": 2}});
    let patched = objects.patch(log, NODE_CLAIM, key, &patch, Part::Status).unwrap();
    assert_eq!((&patched["spec"], &patched["status"]), (&Value::Null, &patch["status"]));
    assert!(matches!(objects.patch(log, NODE_CLAIM, key, &patch, Part::AllButStatus), Err(Refusal::Modified)));

    assert!(matches!(objects.delete(log, NODE_CLAIM, key, Some("other")), Err(Refusal::OtherUid)));
    assert!(objects.delete(log, NODE_CLAIM, key, created["metadata"]["uid"].as_str()).unwrap().is_some());
    objects.patch(log, NODE_CLAIM, key, &yaml("metadata: {finalizers: []}"), Part::AllButStatus).unwrap();
    assert!(objects.get(NODE_CLAIM, key).is_none());
}

/// How many of five pods the Eviction API lets go at once.
fn evictions_allowed(budgets: &[Value]) -> usize {
    let mut cluster = Cluster::new(&[machine("a", 8)], &[budgets, &[deployment("web", 5, "1", "")]].concat());
    let status =
        cluster.world.store.objects.list("PodDisruptionBudget").next().map(|(_, budget)| budget["status"].clone());
    let mut evicted = 0;
    for pod in cluster.pods("web") {
        let World { store, pod_budgets, .. } = &mut cluster.world;
        if pod_budgets.allow_eviction(store, &pod).is_ok() {
            store.pods.delete(&mut store.log, pod.id, None);
            cluster.propagate(Author::Leader);
            evicted += 1;
        }
    }
    if let [_] = budgets {
        assert_eq!(status.unwrap()["disruptionsAllowed"], evicted);
    }
    assert_eq!(cluster.broken_rules(), if evicted == 5 { &[Rule::Outage][..] } else { &[] });
    evicted
}

#[test]
fn the_eviction_api_and_the_status_follow_the_budget() {
    for (spec, allowed) in
        [("minAvailable: 2", 3), ("minAvailable: 50%", 2), ("maxUnavailable: 0", 0), ("maxUnavailable: 30%", 2)]
    {
        assert_eq!(evictions_allowed(&[pod_budget("web", spec)]), allowed, "{spec}");
    }
    let second = merged(pod_budget("web", "minAvailable: 1"), "metadata: {name: second}");
    assert_eq!(evictions_allowed(&[pod_budget("web", "minAvailable: 1"), second]), 0);
    assert_eq!(evictions_allowed(&[]), 5);
}
