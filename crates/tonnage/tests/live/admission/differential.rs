//! Random LimitRanges, quotas and pods. `TONNAGE_TEST_ROUNDS` sets the number of namespaces.

use fastrand::Rng;
use serde::de::DeserializeOwned;
use serde_json::json;
use tonnage_api::crd::VerticalPodAutoscaler;
use tonnage_api::objects::{LimitRange, Pod, ReplicaSetOwner, ResourceQuota, RuntimeClass};
use tonnage_state::vertical::Gates;
use tonnage_state::{ClusterState, Stored};

use crate::*;

const PODS_EACH: usize = 12;
/// Each rises. Few values, so that bounds are often met exactly.
const SIZES: [(&str, [&str; 6]); 2] = [
    ("cpu", ["50m", "100m", "300m", "500m", "1", "2"]),
    ("memory", ["32Mi", "100M", "256Mi", "512Mi", "1.1Gi", "2Gi"]),
];
const HARD: [(&str, [&str; 3]); 12] = [
    ("cpu", ["1", "3", "12"]),
    ("requests.cpu", ["1", "3", "12"]),
    ("limits.cpu", ["2", "6", "20"]),
    ("memory", ["1Gi", "3Gi", "12Gi"]),
    ("requests.memory", ["1Gi", "3Gi", "12Gi"]),
    ("limits.memory", ["2Gi", "6Gi", "20Gi"]),
    ("pods", ["0", "2", "9"]),
    ("count/pods", ["1", "2", "9"]),
    ("requests.example.com/gpu", ["0", "1", "2"]),
    ("hugepages-2Mi", ["0", "2Mi", "4Mi"]),
    ("requests.ephemeral-storage", ["0", "1Gi", "2Gi"]),
    ("limits.ephemeral-storage", ["0", "1Gi", "2Gi"]),
];

fn pick<T: Copy>(random: &mut Rng, all: &[T]) -> T {
    all[random.usize(..all.len())]
}

fn one_in(random: &mut Rng, count: u32) -> bool {
    random.u32(..count) == 0
}

fn limit_range(random: &mut Rng) -> Value {
    let mut items = [json!({"type": "Container"}), json!({"type": "Pod"})];
    for (resource, sizes) in SIZES {
        for (field, from, odds) in [("min", 0, 5), ("defaultRequest", 1, 3), ("default", 3, 2), ("max", 4, 4)] {
            if one_in(random, odds) {
                items[0][field][resource] = sizes[from + random.usize(..2)].into();
            }
        }
        for (field, from) in [("min", 1), ("max", 4)] {
            if one_in(random, 5) {
                items[1][field][resource] = sizes[from + random.usize(..2)].into();
            }
        }
        if one_in(random, 5) {
            items[random.usize(..2)]["maxLimitRequestRatio"][resource] = pick(random, &["2", "3333m", "10"]).into();
        }
    }
    let mut range = object("v1", "LimitRange", "r", "");
    range["spec"]["limits"] = json!(items);
    range
}

fn quota(random: &mut Rng, name: &str) -> Value {
    let selector =
        |operator| format!("scopeSelector: {{matchExpressions: [{{scopeName: PriorityClass, operator: {operator}}}]}}");
    let mut quota = object("v1", "ResourceQuota", name, "").with(&match random.u32(..14) {
        0..4 => {
            format!("scopes: [{}]", pick(random, &["Terminating", "NotTerminating", "NotBestEffort", "BestEffort"]))
        }
        4 => "scopes: [CrossNamespacePodAffinity]".into(),
        5..7 => selector(pick(random, &["Exists", "DoesNotExist", "In, values: [high]", "NotIn, values: [high]"])),
        _ => String::new(),
    });
    for _ in 0..random.u32(1..3) {
        let (name, amounts) = pick(random, &HARD);
        quota["spec"]["hard"][name] = pick(random, &amounts).into();
    }
    quota
}

fn container(random: &mut Rng, name: &str, has_extras: bool) -> Value {
    let mut resources = json!({"requests": {}, "limits": {}});
    for (resource, sizes) in SIZES {
        let request = random.usize(..4);
        for (side, at) in [("requests", request), ("limits", request + random.usize(..3))] {
            if !one_in(random, 4) {
                resources[side][resource] = sizes[at].into();
            }
        }
    }
    if has_extras && resources["limits"]["cpu"].is_string() && one_in(random, 3) {
        let (name, amount) =
            pick(random, &[("example.com/gpu", "1"), ("hugepages-2Mi", "2Mi"), ("ephemeral-storage", "1Gi")]);
        resources["limits"][name] = amount.into();
    }
    json!({"name": name, "image": "pause", "resources": if one_in(random, 8) { json!({}) } else { resources }})
}

fn random_pod(random: &mut Rng, name: &str) -> Value {
    let (mut pod, is_pod_level) = (object("v1", "Pod", name, ""), one_in(random, 12));
    pod["spec"]["containers"] =
        ["main", "helper"][..random.usize(1..3)].iter().map(|name| container(random, name, !is_pod_level)).collect();
    let init = ["first", "second"][..pick(random, &[0, 0, 1, 2])].iter().map(|name| {
        container(random, name, !is_pod_level).set("", if random.bool() { "restartPolicy: Always" } else { "" })
    });
    pod["spec"]["initContainers"] = init.collect();
    let far = "affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: k, namespaces: [far]}]}}";
    let traits = ["activeDeadlineSeconds: 600", "priorityClassName: high", "runtimeClassName: boxed", far];
    let whole = is_pod_level.then_some("resources: {requests: {cpu: 8, memory: 8Gi}, limits: {cpu: 9, memory: 9Gi}}");
    traits.into_iter().filter(|_| one_in(random, 4)).chain(whole).fold(pod, Manifest::with)
}

fn random_autoscaler(random: &mut Rng) -> Value {
    let mut targets = |name| {
        let [cpu, memory] =
            [["10m", "400m", "3", "9"], ["10Mi", "300Mi", "3Gi", "9Gi"]].map(|sizes| pick(random, &sizes));
        format!("{{containerName: {name}, target: {{cpu: {cpu}, memory: {memory}}}}}")
    };
    let status = format!("containerRecommendations: [{}, {}]", targets("main"), targets("helper"));
    let policies = [
        "mode: Auto",
        "controlledValues: RequestsOnly",
        "minAllowed: {cpu: 2, memory: 3Gi}",
        "maxAllowed: {cpu: 20m, memory: 20Mi}",
        "startupBoost: {cpu: {type: Factor, factor: 5}}",
    ];
    autoscaler("r", "Initial")
        .with("targetRef: {kind: ReplicaSet}")
        .with(&for_all_containers(pick(random, &policies)))
        .set("status.recommendation", &status)
}

fn store<K: Stored + DeserializeOwned>(cluster: &mut ClusterState, object: &Value) {
    K::deserialize(object).unwrap().store(cluster).unwrap();
}

#[test]
fn admission_refuses_what_we_say_it_does_and_never_a_pod_for_its_new_size() {
    let plane = ControlPlane::start_bare();
    let boxed = object(
        "node.k8s.io/v1",
        "RuntimeClass",
        "boxed",
        "handler: h, overhead: {podFixed: {cpu: 200m, memory: 128Mi}}",
    );
    plane.apply(&[boxed.clone(), object("scheduling.k8s.io/v1", "PriorityClass", "high", "value: 9")]);
    let rounds = std::env::var("TONNAGE_TEST_ROUNDS").map_or(40, |rounds| rounds.parse().unwrap());
    let (mut admitted, mut refused, mut resized) = (0, 0, 0);
    for seed in 0..rounds {
        let (random, namespace) = (&mut Rng::with_seed(seed), format!("seed-{seed}"));
        let here = |object: Value| object.set("metadata", &format!("namespace: {namespace}"));
        let mut cluster = ClusterState::default();
        cluster.follow_sizes(Gates::ALL, None);
        plane.apply(&[object("v1", "Namespace", &namespace, "")]);
        store::<RuntimeClass>(&mut cluster, &boxed);
        store::<ReplicaSetOwner>(&mut cluster, &here(workload("ReplicaSet", "r", "")));

        // Some draws contradict themselves, and the API server says which.
        let mut policies = Vec::new();
        if !one_in(random, 4) {
            let mut drawn = std::iter::repeat_with(|| here(limit_range(random))).take(100);
            policies.push(drawn.find(|range| plane.create(range).is_ok()).unwrap());
            store::<LimitRange>(&mut cluster, &policies[0]);
        }
        for name in &["a", "b"][..random.usize(..3)] {
            let mut drawn = std::iter::repeat_with(|| here(quota(random, name))).take(100);
            let written = drawn.find(|quota| plane.create(quota).is_ok()).unwrap();
            let path = format!("/api/v1/namespaces/{namespace}/resourcequotas/{name}");
            plane.wait_until("the quota's status", || {
                plane.call("GET", &path, None).unwrap()["status"]["used"].is_object()
            });
            store::<ResourceQuota>(&mut cluster, &written);
            policies.push(written);
        }

        let path = format!("/api/v1/namespaces/{namespace}/pods?dryRun=All");
        let (try_pod, policies) = (|pod: &Value| plane.call("POST", &path, Some(pod)), json!(policies));
        for at in 0..PODS_EACH {
            let pod = here(random_pod(random, &format!("p{at}")));
            let ours =
                cluster.why_refused(&namespace.as_str().into(), &serde_json::from_value(pod["spec"].clone()).unwrap());
            // Admission reads from a cache, which may be a moment behind.
            let what = format!("the verdict {ours:?} rather than {:?} on {pod} under {policies}", try_pod(&pod).err());
            let Ok(stored) =
                plane.wait_for(&what, || Some(try_pod(&pod)).filter(|theirs| theirs.is_err() == ours.is_some()))
            else {
                refused += 1;
                continue;
            };
            admitted += 1;

            let advising = here(random_autoscaler(random));
            store::<VerticalPodAutoscaler>(&mut cluster, &advising);
            let owner = "ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: r, uid: u, controller: true}]";
            let seen: Pod = serde_json::from_value(stored.set("metadata", owner)).unwrap();
            if let Some(new) = cluster.size_new_pod(&namespace.as_str().into(), &seen, true) {
                let mut sized = pod.clone();
                for (index, ask) in new.admitted.iter().enumerate().take(new.sizing.containers.len()) {
                    let fields = ask.to_json().to_string();
                    sized = sized.set(&new.sizing.path(index).replace('/', "."), &fields[1..fields.len() - 1]);
                }
                for operation in new.sizing.pod_level_patch(&new.admitted) {
                    *sized.pointer_mut(text(&operation["path"])).unwrap() = operation["value"].clone();
                }
                assert_eq!(try_pod(&sized).err(), None, "{pod} became {sized} by {advising} under {policies}");
                resized += u64::from(!new.sizing.patch(&new.admitted).is_empty());
            }
            if one_in(random, 3) {
                store::<Pod>(&mut cluster, &plane.create(&pod).unwrap());
            }
        }
    }
    eprintln!("{admitted} admitted, of which {resized} were resized; {refused} refused");
    assert!([admitted, refused, resized].iter().all(|count| *count >= rounds), "too few of some outcome");
}
