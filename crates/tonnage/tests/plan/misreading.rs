//! Input that is well-formed, and that would give a wrong plan if it were read without a word.

use crate::*;

const WEB: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 5
  template:
    spec:
      containers:
      - name: main
        resources:
          requests:
            cpu: 1
";

#[track_caller]
fn assert_refused(files: &[(&str, &str)], message: &str) {
    let arguments = ["plan", "-f"].into_iter().chain(files.iter().map(|(name, _)| *name)).collect_vec();
    let outcome = tonnage(&arguments, &files.iter().map(|(name, text)| (*name, text.as_bytes())).collect_vec());
    assert!(outcome.status == 2 && outcome.stderr.contains(message), "{message} is not in: {}", outcome.stderr);
}

fn plan_text(text: &str) -> Plan {
    plan_files(&["-f", "in"], &[("in", text.as_bytes())])
}

#[test]
fn different_objects_of_one_name_are_refused_until_each_input_has_a_namespace() {
    let staging = format!("# staging\n{}", WEB.replace("replicas: 5", "replicas: 1"));
    let message = "b:5: Deployment web: metadata.name: a:1 has a different Deployment of this name; drop one, or give each input a namespace";
    assert_refused(&[("a", WEB), ("b", &staging)], message);
    assert_refused(&[("a", &stream(&[pool("p"), pool("p").set("spec", "weight: 2")]))], "a:2 has a different NodePool");
    let [a, b] =
        [WEB, &staging].map(|text| text.replace("apps/v1", "example.com/v1").replace("Deployment", "CloneSet"));
    assert_refused(&[("a", &a), ("b", &b)], "a:1 has a different CloneSet");
    let listed = |uid| stream(&[pod("p", "").set("metadata", &format!("uid: {uid}"))]);
    assert_refused(&[("a", &listed("u1")), ("b", &listed("u2"))], "has a different Pod");

    let labelled = |release: &str| pool("p").set("metadata.labels", &format!("release: {release}"));
    assert_eq!(plan(&[labelled("a"), labelled("b"), pod("p", "")]).placed(), 1);

    let files = [("a", WEB.as_bytes()), ("stdin", staging.as_bytes()), ("x=y", WEB.as_bytes())];
    let plan = plan_files(&["-f", "prod=a", "-f", "staging=-", "-f", "x=y"], &files);
    assert_eq!(plan.placed(), 11);
    assert!(
        ["prod", "staging", "default"]
            .iter()
            .all(|namespace| plan.0.to_string().contains(&format!("Deployment/{namespace}/web")))
    );
}

#[test]
fn a_copy_or_a_manifest_over_a_dump_counts_once_with_a_note() {
    let as_json = documents(WEB)[0].clone().set("metadata", "namespace: default").to_string();
    let plan = plan_files(&["-f", "a", "b"], &[("a", WEB.as_bytes()), ("b", as_json.as_bytes())]);
    assert!(plan.placed() == 5 && plan.notes().contains("the same in a and b counts once: Deployment default/web"));
    let dump = WEB.replace("name: web", "name: web\n  uid: u").replace("replicas: 5", "replicas: 2");
    let plan = plan_files(&["-f", "a", "b"], &[("a", dump.as_bytes()), ("b", WEB.as_bytes())]);
    assert!(plan.placed() == 5 && plan.notes().contains("in both a and b counts as b has it"));
}

#[test]
fn a_misspelt_or_misplaced_field_is_refused_with_its_line() {
    for (right, wrong, message) in [
        ("replicas:", "replica:", "in:6: Deployment web: spec.replica: there is no such field; write replicas"),
        ("requests:", "Requests:", "in:12: Deployment web: spec.template.spec.containers[0].resources.Requests: there"),
        ("cpu:", "cpus:", "in:13: Deployment web: spec.template.spec.containers[0].resources.requests.cpus: there"),
        ("  name: web", "  name: web\n  namspace: x", "in:5: Deployment web: metadata.namspace: there is no such"),
        (
            "  template:",
            "  nodeSelector: {a: b}\n  template:",
            "in:7: Deployment web: spec.nodeSelector: this field does not",
        ),
        (
            "            cpu",
            "          cpu",
            "in:13: Deployment web: spec.template.spec.containers[0].resources.cpu: this",
        ),
        ("Deployment", "Deploymnet", "in:2: Deploymnet web: kind: there is no \"Deploymnet\"; write Deployment"),
        ("apps/v1", "app/v1", "in:1: Deployment web: apiVersion: \"app/v1\" has no Deployment; write apps/v1"),
    ] {
        assert_refused(&[("in", &WEB.replace(right, wrong))], message);
    }
    let spec = |api_version, kind, fields| object(api_version, kind, "x", "").set("spec", fields);
    for (object, message) in [
        (pool("p").set("spec", "limit: {cpu: 2}"), "spec.limit: there is no such field; write limits"),
        (pool("p").with("taints: [{key: k, effect: NoSchedule, valeu: v}]"), "taints[0].valeu: there is no such"),
        (pod_budget("a", "minAvaliable: 1"), "write minAvailable"),
        (spec("autoscaling/v2", "HorizontalPodAutoscaler", "minReplica: 3"), "write minReplicas"),
        (spec("keda.sh/v1alpha1", "ScaledObject", "minReplicas: 3"), "write minReplicaCount"),
        (
            spec("kubeflow.org/v1", "TFJob", "tfReplicaSpecs: {Worker: {template: {spec: {container: [a]}}}}"),
            "write containers",
        ),
        (spec("monitoring.coreos.com/v1", "Prometheus", "shard: 3"), "write shards"),
        (yaml("{apiVersion: v1, kind: LIST, items: []}"), "write List"),
    ] {
        assert_refused(&[("in.json", &object.to_string())], message);
    }
}

#[test]
fn a_field_of_another_version_gets_a_note_unless_an_api_server_wrote_it() {
    let newer = WEB.replace("      containers:", "      schedulingGroup: {name: g}\n      containers:");
    let plan = plan_text(&newer);
    assert!(
        plan.placed() == 5
            && plan.notes().contains("in:9: Deployment web: spec.template.spec.schedulingGroup: this field is unknown")
    );
    let dumped = newer.replace("name: web", "name: web\n  uid: u");
    assert!(!plan_text(&dumped).notes().contains("schedulingGroup"));
    assert!(
        plan_text(&dumped.replace("replicas:", "replica:"))
            .notes()
            .contains("in:7: Deployment web: spec.replica: there is no")
    );
}

#[test]
fn a_slip_that_cannot_change_the_plan_gets_only_a_note() {
    let plan =
        plan_text(&format!("{WEB}        securityContext: {{runAsNonroot: true}}\n        imagePullPolcy: Always\n"));
    let expected = ["in:14: Deployment web", "the nearest is runAsNonRoot", "the nearest is imagePullPolicy"];
    assert!(plan.placed() == 5 && expected.iter().all(|words| plan.notes().contains(words)), "{}", plan.notes());
}

#[test]
fn a_key_with_two_values_is_refused_with_the_line_of_the_second() {
    assert_refused(&[("in", &format!("{WEB}  replicas: 1\n"))], "in:14: Deployment web: replicas: it appears twice");
    assert_refused(&[("in", &format!("{WEB}            cpu: 2\n"))], "in:14: Deployment web: cpu: it appears twice");
    let json = format!("{:#}", serde_json::json!([documents(WEB)[0]]))
        .replace("\"replicas\": 5,", "\"replicas\": 5,\n\"replicas\": 1,");
    let line = json.lines().position(|line| line == "\"replicas\": 1,").unwrap() + 1;
    assert_refused(&[("in.json", &json)], &format!("in.json:{line}: Deployment web: spec.replicas: it appears twice"));
    let lists =
        format!(r#"{{"kind": "List", "apiVersion": "v1", "items": [{}], "items": [{}]}}"#, pod("a", ""), pod("b", ""));
    assert_refused(&[("in.json", &lists)], "items: it appears twice");

    let harmless = format!("{WEB}  replicas: 5\n---\napiVersion: v1\nkind: ConfigMap\ndata: {{a: b, a: c}}\n");
    assert_eq!(plan_text(&harmless).placed(), 5);
    assert!(
        tonnage_manifests::files::parse_one::<Value>("a:\n  b: 1\n  b: 2\n")
            .unwrap_err()
            .to_string()
            .starts_with("line 3: b: it appears")
    );
}

#[test]
fn a_pools_bad_budget_or_duration_is_refused_without_consolidate() {
    for (fields, message) in [
        ("budgets: [{nodes: -1}]", "spec.disruption.budgets[0].nodes: \"-1\" is neither a count"),
        ("budgets: [{nodes: 120%}]", "budgets[0].nodes: \"120%\""),
        ("budgets: [{nodes: '1', schedule: daily, duration: 1h}]", "budgets[0].schedule:"),
        ("consolidateAfter: 5 minutes", "spec.disruption.consolidateAfter:"),
    ] {
        assert_refused(&[("in", &stream(&[pool("p").set("spec.disruption", fields)]))], message);
    }
}

#[test]
fn doubtful_input_gets_a_note_in_the_table_and_on_the_page() {
    let spot = pool("cheap")
        .with(&format!("requirements: [{{key: {CAPACITY_TYPE}, operator: In, values: [spot, on-demand]}}]"));
    let unknown = object("example.com/v1", "Thing", "t", "spec: {containers: [{name: a}]}");
    let objects = stream(&[spot, unknown, object("v1", "Service", "s", ""), pod("p", "cpu: 1, memory: 512")]);
    let printed = |format, catalog| {
        tonnage(&["plan", "-f", "in", "--catalog", catalog, "-o", format], &[("in", objects.as_bytes())]).stdout
    };
    let (table, page) = (printed("table", "catalog.csv"), printed("html", "catalog.csv"));
    let notes = table.lines().filter(|line| line.starts_with("Note: ") || line.starts_with("Warning: ")).collect_vec();
    let expected =
        ["Thing t seems to run pods", "NodePool cheap asks for spot", "without a unit is in bytes", "1 Service"];
    assert!(
        notes.len() == 4 && notes.iter().zip(expected).all(|(note, words)| note.contains(words) && page.contains(note)),
        "{table}"
    );
    assert!(!printed("table", "generic").contains("asks for spot"));
}

#[test]
fn releases_in_two_namespaces_may_label_what_they_share_differently() {
    let release = |name: &str| {
        let shared =
            [object("storage.k8s.io/v1", "StorageClass", "s", "provisioner: p"), object("v1", "Namespace", "n", "")];
        let shared = shared.map(|object| object.set("metadata", &format!("labels: {{release: {name}}}")));
        stream(&[&shared[..], &[deployment("d", 1, "cpu: 1")]].concat())
    };
    let (a, b) = (release("a"), release("b"));
    assert_eq!(plan_files(&["-f", "x=a", "-f", "y=b"], &[("a", a.as_bytes()), ("b", b.as_bytes())]).placed(), 2);
}

#[test]
fn what_seems_to_run_pods_is_named_and_what_cannot_run_is_not_priced() {
    for spec in ["taskManager: {replicas: 10, resource: {cpu: 4}}", "template: {spec: {domain: {cpu: {cores: 8}}}}"] {
        assert!(
            plan(&[object("example.com/v1", "Thing", "t", "").set("spec", spec)]).notes().contains("seems to run pods")
        );
    }
    let skipped = workload("Job", "j", "cpu: 1").set("metadata.annotations", "argocd.argoproj.io/hook: Skip");
    assert_eq!(plan(&[skipped]).placed(), 0);
    let scheduled = |schedule: &str| {
        let job = serde_json::json!({"spec": workload("Job", "j", "cpu: 1")["spec"]});
        let cron =
            object("batch/v1", "CronJob", "c", "").set("spec", &format!("schedule: '{schedule}', jobTemplate: {job}"));
        tonnage(&["plan", "-f", "in"], &[("in", stream(&[cron]).as_bytes())])
    };
    assert!(scheduled("0 25 * * *").stderr.contains("in:2: CronJob c: spec.schedule: "));
    assert_eq!(
        ["@every 6h", "0 0 ? * SUN", "CRON_TZ=UTC 0 3 * * *"].map(|schedule| scheduled(schedule).status),
        [0; 3]
    );
}
