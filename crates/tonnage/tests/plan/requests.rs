use crate::*;

fn container(cpu: &str, more: &str) -> String {
    format!("{{name: c, resources: {{requests: {{cpu: {cpu}}}}}, {more}}}")
}

/// What the pod requests, read from the reason why a machine of no size cannot hold it.
#[track_caller]
fn assert_cpu(objects: &[Value], cpu: &str) {
    let catalog = "name,price:on-demand,allocatable:cpu,allocatable:memory\ntiny,1,1m,1Ti\n";
    plan_with(catalog, &[], objects).leaves(1, &[&format!("it requests {cpu} cpu")]);
}

#[test]
fn an_init_container_runs_beside_only_the_sidecars_before_it() {
    let (sidecar, init) = (container("1", "restartPolicy: Always"), container("3", ""));
    assert_cpu(&[pod("p", "cpu: 1").with(&format!("initContainers: [{sidecar}, {init}]"))], "4");
    assert_cpu(&[pod("p", "cpu: 1").with(&format!("initContainers: [{init}, {sidecar}]"))], "3");
    assert_cpu(&[pod("p", "cpu: 2.5").with(&format!("initContainers: [{init}, {sidecar}]"))], "3.5");
}

#[test]
fn a_limit_stands_in_only_for_a_missing_request() {
    let limited = |requests| pod("p", requests).set("spec.containers.0.resources.limits", "cpu: 3");
    assert_cpu(&[limited("")], "3");
    assert_cpu(&[limited("cpu: 1")], "1");
}

#[test]
fn pod_level_resources_replace_the_sum_and_overhead_comes_on_top() {
    assert_cpu(&[pod("p", "cpu: 1").with("resources: {requests: {cpu: 3}}, overhead: {cpu: 250m}")], "3.25");
    assert_cpu(&[pod("p", "").with("resources: {limits: {cpu: 3}}")], "3");
    assert_cpu(&[pod("p", "cpu: 1").with("resources: {limits: {cpu: 3}}")], "1");
}

#[test]
fn limit_ranges_and_runtime_classes_apply_wherever_they_stand_in_the_input() {
    let range = |limit| object("v1", "LimitRange", "r", &format!("spec: {{limits: [{{type: Container, {limit}}}]}}"));
    assert_cpu(&[pod("p", ""), range("defaultRequest: {cpu: 2}, default: {cpu: 4}")], "2");
    assert_cpu(&[deployment("d", 1, ""), range("default: {cpu: 4}")], "4");
    assert_cpu(&[pod("p", "cpu: 1"), range("max: {cpu: 4}")], "1");
    assert_eq!(plan(&[pod("p", ""), range("max: {cpu: 4}").set("metadata", "namespace: other")]).types(), "small");

    let class = object("node.k8s.io/v1", "RuntimeClass", "vm", "overhead: {podFixed: {cpu: 500m}}");
    assert_cpu(&[pod("p", "cpu: 1").with("runtimeClassName: vm"), class.clone()], "1.5");
    let pinned = class.set("scheduling", &in_zone("c"));
    assert_eq!(plan(&[pod("p", "").with("runtimeClassName: vm"), pinned]).all("zone"), "c");
}

#[test]
fn quantities_are_exact() {
    assert_eq!(plan(&[deployment("d", 10, "cpu: 0.2")]).types(), "small");
    assert_eq!(plan(&[pod("p", "cpu: 2001m")]).types(), "medium");
    assert_eq!(plan(&[pod("p", "memory: 8589934592")]).types(), "small");
    assert_eq!(plan(&[pod("p", "memory: 8589934593")]).types(), "medium");
}

#[test]
fn devices_huge_pages_and_the_pod_count_are_resources_too() {
    assert_eq!(plan(&[deployment("d", 3, "example.com/gpu: 1")]).types(), "gpu gpu");
    assert_eq!(plan(&[pod("p", "hugepages-2Mi: 512Mi")]).types(), "large");
    assert_eq!(plan(&[deployment("d", 11, "")]).types(), "medium");
    plan(&[pod("p", "example.com/fpga: 1")]).leaves(1, &["no type", "example.com/fpga"]);
}

#[test]
fn the_cheapest_nodes_win_whether_they_are_few_or_many() {
    assert_eq!(plan(&[deployment("d", 4, "cpu: 1")]).types(), "medium");
    assert_eq!(plan(&[deployment("d", 8, "cpu: 1")]).types(), "medium medium");
    assert_eq!(plan(&[deployment("d", 6, "cpu: 1")]).types(), "medium small");
}

#[test]
fn a_pod_too_large_names_the_nearest_type_and_stops_no_other() {
    let plan = plan(&[pod("huge", "cpu: 9"), pod("fine", "cpu: 1")]);
    plan.leaves(1, &["too large for NodePool default", "requests 9 cpu", "request 8 or less"]);
    assert_eq!(plan.placed(), 1);
}

#[test]
fn each_pod_that_asks_for_what_nothing_has_is_told_its_own_resource() {
    let hopeless = (0..300).map(|at| pod(&format!("p{at}"), &format!("example.com/r{at}: 2")));
    let plan = plan(&hopeless.chain([deployment("d", 4, "cpu: 1")]).collect_vec());
    assert_eq!(plan.placed(), 4);
    plan.leaves(300, &["requests 2 example.com/r0,", "requests 2 example.com/r299,"]);
}
