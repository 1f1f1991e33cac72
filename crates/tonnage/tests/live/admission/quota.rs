use crate::vertical::{await_passes, await_webhook, recommend, start_parts};
use crate::*;

#[track_caller]
fn await_limits(plane: &ControlPlane, limit: &str) -> Vec<String> {
    plane.wait_for(&format!("four pods with limits of {limit}"), || {
        let pods = plane.running("", 4);
        pods.iter()
            .all(|pod| pod["spec"]["containers"][0]["resources"]["limits"]["memory"] == limit)
            .then(|| names(&pods))
    })
}

#[track_caller]
fn await_event(plane: &ControlPlane, reason: &str, words: &str) {
    plane.wait_until(&format!("a {reason} event with {words:?}"), || {
        plane
            .list(&format!("Event?fieldSelector=reason={reason}"))
            .iter()
            .any(|found| text(&found["message"]).contains(words))
    });
}

#[test]
fn a_quota_costs_no_pod_by_a_resize_or_by_consolidation() {
    let limited =
        deployment("d", 4, "cpu: 100m").set("spec.template.spec.containers.0.resources", "limits: {memory: 1Gi}");
    let quota = object("v1", "ResourceQuota", "q", "").with("hard: {limits.memory: 5Gi}");
    let plane = cluster(&[fixed_pool("p", "large"), quota, limited, autoscaler("d", "Recreate")]);
    let tonnage = start_parts(&plane, &["--vpa=webhook,updater", "--consolidation-cooldown=0s"]);
    let pods = await_limits(&plane, "1Gi");
    await_webhook(&plane);
    recommend(&plane, "d", "memory: 4Gi");
    await_event(&plane, "UpdateBlocked", "ResourceQuota q has no room");
    await_passes(&plane, &tonnage, "updater");
    assert_eq!(await_limits(&plane, "1Gi"), pods);

    // A rollout needs a fifth pod.
    plane.patch("ResourceQuota/q", "spec: {hard: {limits.memory: 6400Mi}}");
    plane.patch("VerticalPodAutoscaler/d", "spec: {updatePolicy: {updateMode: InPlaceOrRecreate}}");
    assert_eq!(await_limits(&plane, "1280Mi"), pods);

    plane.patch("ResourceQuota/q", "spec: {hard: {limits.memory: 3Gi}}");
    plane.wait_until("the lower quota", || {
        plane.get("ResourceQuota/q").unwrap()["status"]["hard"]["limits.memory"] == "3Gi"
    });
    open_pool(&plane, "p", "100%");
    await_event(&plane, "DisruptionBlocked", "ResourceQuota q");
    assert_eq!(await_limits(&plane, "1280Mi"), pods);

    plane.patch("ResourceQuota/q", "spec: {hard: {limits.memory: 6400Mi}}");
    await_types(&plane, "small");
    await_limits(&plane, "1280Mi");
}
