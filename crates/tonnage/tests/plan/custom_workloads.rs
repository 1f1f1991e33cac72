//! Workloads of other projects' kinds, and what scales them.

use serde_json::json;

use crate::*;

/// In `spec`, `POD` stands for a pod template of one core.
fn custom(api_version: &str, kind: &str, spec: &str) -> Value {
    let template = &deployment("w", 1, "cpu: 1")["spec"]["template"];
    object(api_version, kind, "w", "").set("spec", &spec.replace("POD", &template.to_string()))
}

fn owned(object: Value, kind: &str, name: &str) -> Value {
    object.set("metadata", &format!("ownerReferences: [{{kind: {kind}, name: {name}, controller: true}}]"))
}

fn running(name: &str, labels: &str, (kind, owner): (&str, &str)) -> Value {
    owned(pod(name, "cpu: 1").set("metadata.labels", labels).with("nodeName: elsewhere"), kind, owner)
}

/// Each kind of pod that is missing, as `count×millicores/MiB`.
fn missing(objects: &[Value]) -> String {
    let demands = snapshot(CATALOG, objects).demands;
    let sizes = demands
        .iter()
        .map(|demand| ((demand.shape.requests.get("cpu"), demand.shape.requests.get("memory") >> 20), demand.count));
    let sums = sizes.into_grouping_map().sum().into_iter().sorted();
    sums.map(|((cpu, memory), count)| format!("{count}×{cpu}/{memory}")).join(" ")
}

fn at_max(objects: &[Value]) -> u64 {
    plan_with(CATALOG, &["--max-replicas"], objects).placed()
}

fn rollout(spec: &str) -> Value {
    custom("argoproj.io/v1alpha1", "Rollout", spec)
}

fn job_set() -> Value {
    let job = |name, replicas| {
        format!("{{name: {name}, replicas: {replicas}, template: {{spec: {{parallelism: 2, template: POD}}}}}}")
    };
    custom("jobset.x-k8s.io/v1alpha2", "JobSet", &format!("replicatedJobs: [{}, {}]", job("a", 1), job("b", 2)))
}

fn leader_worker_set() -> Value {
    let leader = "leaderTemplate: {spec: {containers: [{name: c, resources: {requests: {cpu: 500m}}}]}}";
    let spec = format!("replicas: 2, leaderWorkerTemplate: {{size: 3, workerTemplate: POD, {leader}}}");
    custom("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", &spec)
}

const RAY: &str = "headGroupSpec: {template: POD}, workerGroupSpecs: [\
    {groupName: g, replicas: 1, minReplicas: 2, maxReplicas: 5, numOfHosts: 2, template: POD}, \
    {groupName: idle, replicas: 9, suspend: true, template: POD}]";

#[test]
fn a_rollout_has_its_own_template_or_a_deployments() {
    let planned = plan(&[rollout("replicas: 5, template: POD, strategy: {canary: {}}")]);
    assert_eq!((planned.placed(), &planned.0["skipped"]), (5, &json!({})));
    assert_eq!(planned.nodes()[0]["pods"][0]["workload"], "Rollout/default/w");

    let referring = |more: &str| rollout(&format!("replicas: 3, workloadRef: {{kind: Deployment, name: d, {more}}}"));
    assert_eq!(missing(&[referring(""), deployment("d", 1, "cpu: 2")]), "4×2000/0");
    assert_eq!(missing(&[referring("scaleDown: onsuccess"), deployment("d", 1, "cpu: 2")]), "3×2000/0");
    assert!(plan(&[referring("")]).notes().contains("Warning: Rollout default/w is not planned"));
}

#[test]
fn sets_of_jobs_and_of_leaders_count_every_group() {
    assert_eq!(missing(&[job_set()]), "6×1000/0");
    assert_eq!(missing(&[job_set().set("status", "replicatedJobsStatus: [{name: b, succeeded: 1}]")]), "4×1000/0");
    assert_eq!(missing(&[job_set().set("status", "conditions: [{type: Completed, status: 'True'}]")]), "");
    assert_eq!(missing(&[leader_worker_set()]), "2×500/0 4×1000/0");
}

#[test]
fn an_exclusive_topology_gives_each_group_a_domain() {
    let exclusive =
        |set: Value, key: &str| plan(&[set.set("metadata.annotations", &format!("{key}/exclusive-topology: {ZONE}"))]);
    assert_eq!(exclusive(job_set(), "alpha.jobset.sigs.k8s.io").by_zone("w"), [2, 2, 2]);
    let zones = exclusive(leader_worker_set(), "leaderworkerset.sigs.k8s.io").by_zone("w");
    assert_eq!(zones.into_iter().sorted().collect_vec(), [0, 3, 3]);
}

#[test]
fn a_ray_cluster_has_its_head_its_bounded_groups_and_what_its_operator_adds() {
    let cluster = custom("ray.io/v1", "RayCluster", RAY);
    assert_eq!(
        (missing(std::slice::from_ref(&cluster)), at_max(std::slice::from_ref(&cluster))),
        ("5×1000/0".into(), 5)
    );
    let autoscaled = [cluster.set("spec", "enableInTreeAutoscaling: true")];
    assert_eq!((missing(&autoscaled), at_max(&autoscaled)), ("4×1000/0 1×1500/512".into(), 11));
    assert_eq!(missing(&[custom("ray.io/v1", "RayService", &format!("rayClusterConfig: {{{RAY}}}"))]), "5×1000/0");
    assert_eq!(missing(&[custom("ray.io/v1", "RayJob", &format!("rayClusterSpec: {{{RAY}}}"))]), "1×500/200 5×1000/0");
}

#[test]
fn spark_pods_request_their_heap_and_its_overhead() {
    let spark = |spec: &str| [custom("sparkoperator.k8s.io/v1beta2", "SparkApplication", spec)];
    let sized = "driver: {cores: 1, memory: 512m}, executor: {instances: 3, cores: 2, memory: 10g}";
    for (spec, expected) in [
        (format!("type: Scala, {sized}"), "1×1000/896 3×2000/11264"),
        (format!("type: Python, {sized}"), "1×1000/896 3×2000/14336"),
        (format!("memoryOverheadFactor: '1', {sized}"), "1×1000/1024 3×2000/20480"),
        ("executor: {coreRequest: 250m, memory: 1G, memoryOverhead: '100'}".into(), "1×250/1124 1×1000/1408"),
        ("sparkConf: {spark.executor.instances: '2', spark.executor.cores: '3'}".into(), "1×1000/1408 2×3000/1408"),
    ] {
        assert_eq!(missing(&spark(&spec)), expected, "{spec}");
    }
    let gpu = "spark.executor.resource.gpu.amount: '1'";
    let vendor = "spark.executor.resource.gpu.vendor: example.com";
    assert_eq!(plan(&spark(&format!("sparkConf: {{{gpu}, {vendor}}}"))).types(), "gpu");
    let lacking = stream(&spark(&format!("sparkConf: {{{gpu}}}")));
    assert!(tonnage(&["plan", "-f", "in"], &[("in", lacking.as_bytes())]).stderr.contains("gpu.vendor"));
    let other = custom("spark.apache.org/v1", "SparkApplication", "sparkConf: {spark.executor.instances: '9'}");
    assert!(plan(&[other]).notes().contains("seems to run pods"));
    let dynamic = spark("dynamicAllocation: {enabled: true, minExecutors: 2, maxExecutors: 6}");
    assert_eq!((plan(&dynamic).placed(), at_max(&dynamic)), (3, 7));
    let error = tonnage(&["plan", "-f", "in"], &[("in", stream(&spark("driver: {memory: 4Gi}")).as_bytes())]).stderr;
    assert!(error.contains("in:2: SparkApplication w: spec.driver.memory: \"4Gi\" is not a size"), "{error}");
}

#[test]
fn kubeflow_jobs_count_every_role() {
    for (kind, field) in [("PyTorchJob", "pytorch"), ("TFJob", "tf"), ("MPIJob", "mpi"), ("XGBoostJob", "xgb")] {
        let roles =
            format!("{field}ReplicaSpecs: {{Master: {{template: POD}}, Worker: {{replicas: 3, template: POD}}}}");
        let job = custom("kubeflow.org/v1", kind, &roles);
        assert_eq!(missing(std::slice::from_ref(&job)), "4×1000/0", "{kind}");
        assert_eq!(missing(&[job.set("spec.runPolicy", "suspend: true")]), "");
    }
    let trainer = |kind, spec: &str| custom("trainer.kubeflow.org/v1alpha1", kind, spec);
    let jobs = "replicatedJobs: [{name: node, template: {spec: {template: POD}}}]";
    let runtime =
        trainer("ClusterTrainingRuntime", &format!("mlPolicy: {{numNodes: 2}}, template: {{spec: {{{jobs}}}}}"));
    let job = |fields: &str| trainer("TrainJob", &format!("runtimeRef: {{name: w}}, trainer: {{{fields}}}"));
    assert_eq!(missing(&[runtime.clone(), job("")]), "2×1000/0");
    let larger = job("numNodes: 3, resourcesPerNode: {limits: {cpu: 2}}");
    assert_eq!([missing(&[runtime, larger.clone()]), missing(&[larger])], ["3×2000/0"; 2]);
}

#[test]
fn the_prometheus_operators_servers_have_its_sidecars_labels_and_defaults() {
    let server = |kind, spec: &str| [custom("monitoring.coreos.com/v1", kind, spec)];
    let sharded = "replicas: 2, shards: 3, resources: {requests: {cpu: 1, memory: 400Mi}}, ruleSelector: {a: b}";
    assert_eq!(missing(&server("Prometheus", sharded)), "6×1010/450");
    let patched = "thanos: {resources: {requests: {cpu: 100m}}}, containers: [{name: config-reloader, resources: {requests: {cpu: 1}}}]";
    assert_eq!(missing(&server("Prometheus", patched)), "1×1100/50");
    assert_eq!(missing(&server("ThanosRuler", "replicas: 2")), "2×0/200");
    let apart = affinity("podAntiAffinity", "w", HOSTNAME).replace("app: w", "alertmanager: w");
    let managers = server("Alertmanager", &format!("replicas: 3, {apart}"));
    assert_eq!((missing(&managers), plan(&managers).types()), ("3×10/250".into(), "small small small".into()));
}

#[test]
fn a_dump_with_a_workloads_children_or_pods_counts_each_pod_once() {
    let child = |kind, name, size: &str, owner: (&str, &str)| {
        owned(workload(kind, name, "cpu: 1").set("spec", size), owner.0, owner.1)
    };
    let job_labels = "jobset.sigs.k8s.io/jobset-name: w, jobset.sigs.k8s.io/replicatedjob-name: b";
    let set_name = "leaderworkerset.sigs.k8s.io/name: w";
    let ray_service = custom("ray.io/v1", "RayService", &format!("rayClusterConfig: {{{RAY}}}"));
    let ray_cluster = owned(custom("ray.io/v1", "RayCluster", RAY).set("metadata", "name: w-x"), "RayService", "w");
    let spark_labels = |role| format!("sparkoperator.k8s.io/app-name: w, spark-role: {role}");
    // The workload, its children, its pods, and what is missing without the pods and with them.
    let cases = [
        (
            rollout("replicas: 3, template: POD"),
            vec![child("ReplicaSet", "w-h", "replicas: 3", ("Rollout", "w"))],
            vec![running("p", "app: w, rollouts-pod-template-hash: h", ("ReplicaSet", "w-h"))],
            ["3×1000/0", "2×1000/0"],
        ),
        (
            job_set(),
            vec![child("Job", "w-b-0", "parallelism: 2", ("JobSet", "w"))],
            vec![running("p", job_labels, ("Job", "w-b-0"))],
            ["6×1000/0", "5×1000/0"],
        ),
        (
            leader_worker_set(),
            vec![
                child("StatefulSet", "w", "replicas: 2", ("LeaderWorkerSet", "w")),
                child("StatefulSet", "w-0", "replicas: 2", ("Pod", "w-0"))
                    .set("spec.template.metadata.labels", set_name),
            ],
            vec![
                running(
                    "w-0",
                    &format!("{set_name}, leaderworkerset.sigs.k8s.io/worker-index: '0'"),
                    ("StatefulSet", "w"),
                ),
                running("w-0-1", set_name, ("StatefulSet", "w-0")),
            ],
            ["2×500/0 4×1000/0", "1×500/0 3×1000/0"],
        ),
        (
            ray_service.set("status", "activeServiceStatus: {rayClusterName: w-x}"),
            vec![ray_cluster],
            vec![running("p", "ray.io/cluster: w-x, ray.io/group: g", ("RayCluster", "w-x"))],
            ["5×1000/0", "4×1000/0"],
        ),
        (
            custom("sparkoperator.k8s.io/v1beta2", "SparkApplication", "executor: {instances: 2, cores: 2}"),
            vec![],
            vec![
                running("d", &spark_labels("driver"), ("SparkApplication", "w")),
                running("e", &spark_labels("executor"), ("Pod", "d")),
            ],
            ["1×1000/1408 2×2000/1408", "1×2000/1408"],
        ),
        (
            custom("monitoring.coreos.com/v1", "Prometheus", "replicas: 2"),
            vec![child("StatefulSet", "prometheus-w", "replicas: 2", ("Prometheus", "w"))],
            vec![running("prometheus-w-0", "", ("StatefulSet", "prometheus-w"))],
            ["2×10/50", "1×10/50"],
        ),
    ];
    for (top, children, pods, [without_pods, with_pods]) in cases {
        let top = [top];
        assert_eq!(missing(&[&top[..], &children].concat()), without_pods, "{}", top[0]["kind"]);
        assert_eq!(missing(&[&top[..], &pods].concat()), with_pods, "{}", top[0]["kind"]);
        assert_eq!(missing(&[&top[..], &children, &pods].concat()), with_pods, "{}", top[0]["kind"]);
    }
}

#[test]
fn an_unknown_kind_with_pods_is_planned_or_named_in_a_warning() {
    let like_a_deployment = plan(&[custom("example.com/v1", "CloneSet", "replicas: 4, template: POD")]);
    assert!(
        like_a_deployment.placed() == 4
            && like_a_deployment.notes().contains("CloneSet default/w is of an unknown kind")
    );

    let warning = "Warning: in.yaml:2: Thing w seems to run pods";
    for spec in ["tasks: [{replicas: 2, template: POD}]", "instances: 3, resources: {requests: {memory: 1Gi}}"] {
        let thing = custom("example.com/v1", "Thing", spec);
        assert!(plan(std::slice::from_ref(&thing)).notes().contains(warning), "{spec}");
        assert!(!plan(&[thing, owned(deployment("d", 1, "cpu: 1"), "Thing", "w")]).notes().contains("Warning"));
    }
    let many = (0..13).map(|at| custom("v1", "Legacy", "steps: [POD]").set("metadata", &format!("name: w{at}")));
    assert!(plan(&many.collect_vec()).notes().contains("Warning: The same holds for 3 more of the kind Legacy."));
    assert!(!plan(&[custom("example.com/v1", "Thing", "host: a")]).notes().contains("Warning"));
}

#[test]
fn a_scalers_bounds_set_the_replicas() {
    let hpa = |kind: &str| {
        let spec = format!("scaleTargetRef: {{kind: {kind}, name: w}}, minReplicas: 3, maxReplicas: 7");
        custom("autoscaling/v1", "HorizontalPodAutoscaler", &format!("{spec}, targetCPUUtilizationPercentage: 70"))
    };
    let keda =
        custom("keda.sh/v1alpha1", "ScaledObject", "scaleTargetRef: {name: w}, minReplicaCount: 2, maxReplicaCount: 4");
    let paused = keda.clone().set("metadata.annotations", "autoscaling.keda.sh/paused-replicas: '1'");
    let web = |replicas| deployment("w", replicas, "cpu: 1");
    for (objects, expected) in [
        (vec![hpa("Deployment"), workload("Deployment", "w", "cpu: 1")], (3, 7)),
        (vec![hpa("Deployment"), web(5)], (5, 7)),
        (vec![hpa("Deployment"), web(0)], (0, 0)),
        (vec![hpa("Rollout"), rollout("template: POD")], (3, 7)),
        (vec![hpa("LeaderWorkerSet"), leader_worker_set()], (9, 21)),
        (vec![keda.clone(), web(0)], (2, 4)),
        (vec![keda, owned(hpa("Deployment"), "ScaledObject", "w"), web(1)], (2, 4)),
        (vec![paused, web(3)], (1, 1)),
        (
            vec![custom(
                "keda.sh/v1alpha1",
                "ScaledJob",
                "minReplicaCount: 1, maxReplicaCount: 3, jobTargetRef: {parallelism: 2, template: POD}",
            )],
            (2, 6),
        ),
    ] {
        assert_eq!((plan(&objects).placed(), at_max(&objects)), expected, "{}", objects[0]);
    }
    assert!(plan(&[hpa("StatefulSet"), web(1)]).notes().contains("sets no replicas: StatefulSet w is not a workload"));
}
