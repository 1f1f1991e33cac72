use crate::*;

#[track_caller]
fn error_for(name: &str, content: &[u8]) -> String {
    let outcome = tonnage(&["plan", "-f", name], &[(name, content)]);
    assert_eq!((outcome.status, &*outcome.stdout), (2, ""), "{}", outcome.stderr);
    outcome.stderr
}

#[track_caller]
fn assert_refused(content: &str, words: &[&str]) {
    let error = error_for("in.yaml", content.as_bytes());
    assert!(words.iter().all(|word| error.contains(word)), "{words:?} are not all in: {error}");
}

const BAD_CPU: &str = "\
kind: Service
apiVersion: v1
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  containers:
  - name: first
  - name: second
    resources:
      requests:
        memory: 1Gi
        cpu: 2 cores
";

#[test]
fn an_error_names_file_line_object_field_and_cause() {
    let cause = "Pod web: spec.containers[1].resources.requests.cpu: \"2 cores\" is not a quantity";
    assert_refused(BAD_CPU, &[&format!("error: in.yaml:14: {cause}")]);

    let list =
        serde_json::json!({"kind": "List", "items": [pod("fine", ""), yaml(BAD_CPU.split_once("---").unwrap().1)]});
    let text = format!("{list:#}");
    let line = text.lines().position(|line| line.contains("2 cores")).unwrap() + 1;
    assert!(error_for("in.json", text.as_bytes()).contains(&format!("in.json:{line}: {cause}")));
    assert_refused(&format!("# a dump\n{text}"), &[&format!("in.yaml:{}: {cause}", line + 1)]);
}

#[test]
fn every_bad_object_is_reported() {
    let taint = "{key: k, effect: NoSchedule}";
    let cases = [
        (deployment("d", 1, "").set("spec", "replicas: many"), "spec.replicas: found string \"many\""),
        (deployment("d", 1, "").set("spec", "replicas: -1"), "spec.replicas: it is negative"),
        (deployment("d", 1, "cpu: -1"), "requests.cpu: \"-1\" is negative"),
        (deployment("d", 1, "memory: 1e99"), "too large"),
        (object("apps/v1", "Deployment", "d", ""), "spec.template: it is missing"),
        (pod("p", "").with("containers: []"), "spec.containers: a pod needs"),
        (
            pod("p", "").with("nodeSelector: {gpu: true}"),
            "nodeSelector.gpu: found boolean `true`, but expected a string",
        ),
        (pod("p", "").with(&node_affinity(&["{key: k, operator: Equals}"])), "operator: \"Equals\" is not one of"),
        (pod("p", "").with(&node_affinity(&["{key: k, operator: Gt, values: [x]}"])), "\"x\" is not a whole number"),
        (pod("p", "").with(&spread("p", ZONE, "maxSkew: 0")), "maxSkew: it must be 1 or more"),
        (pod("p", "").set("metadata", "name: ''"), "metadata.name: it is missing"),
        (pool("p").set("spec", "weight: 101"), "spec.weight"),
        (pool("p").set("spec.limits", "cpu: lots"), "spec.limits.cpu"),
        (
            pool("p").with(&format!("taints: [{taint}], startupTaints: [{taint}]")),
            "startupTaints[0]: k:NoSchedule is listed twice",
        ),
        (pool("p").with(&format!("requirements: [{{key: {HOSTNAME}, operator: Exists}}]")), "a pool cannot set"),
        (node("n1", 1, "").with("taints: [{key: k, effect: Never}]"), "spec.taints[0].effect"),
        (object("apps/v1", "deployment", "d", ""), "kind: there is no \"deployment\"; write Deployment"),
        (yaml("{apiVersion: v1, metadata: {name: x}}"), "kind: it is missing"),
    ];
    let (objects, causes): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let error = error_for("in.yaml", stream(&objects).as_bytes());
    assert_eq!(error.lines().count(), causes.len(), "{error}");
    for (index, (line, cause)) in error.lines().zip(causes).enumerate() {
        assert!(
            line.starts_with(&format!("error: in.yaml:{}: ", 2 * index + 2)) && line.contains(cause),
            "{cause}: {line}"
        );
    }
}

#[test]
fn broken_syntax_has_a_line_and_a_hint() {
    assert_refused("kind: Pod\nspec:\n\tcontainers: []\n", &["in.yaml:3", "not valid YAML"]);
    assert_refused("kind: Pod\nmetadata:\n  name: {{ .Release.Name }}\n", &["in.yaml:3", "helm template"]);
    assert_refused("kind: Pod\napiVersion: v1\nkind: Job\n", &["in.yaml:3", "`---`"]);
    assert_refused("apiVersion:\u{a0}v1\nkind: Pod\n", &["in.yaml:2", "no-break space"]);
    assert!(error_for("in.json", b"// pods\n{}").contains("in.json:1: not valid JSON"));
    assert!(error_for("in.json", b"{\n\"kind\": \"Pod\",\n").contains("in.json:3: not valid JSON"));
}

#[test]
fn text_that_cannot_be_decoded_names_its_cause() {
    for (bytes, cause) in [
        (&b"kind: Pod\n# caf\xe9\n"[..], "in.yaml:2: it is not valid UTF-8; save the file as UTF-8"),
        (b"\xff\xfek\0i\0n", "in.yaml:1: it is not valid UTF-16LE"),
        (b"k\0i\0n\0d\0", "UTF-16 without a byte order mark"),
    ] {
        let error = error_for("in.yaml", bytes);
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn input_with_nothing_to_plan_is_an_error() {
    assert_refused("# nothing\n---\n", &["in.yaml: there is no Kubernetes object"]);
    assert_refused("Error: chart not found", &["in.yaml:1"]);
    assert!(error_for("in.yaml", b"\x7fELF\0\0\0").contains("not a text file"));
    assert!(tonnage(&["plan", "-f", "absent.yaml"], &[]).stderr.contains("absent.yaml: cannot be read"));
}

#[test]
fn input_past_a_limit_is_refused() {
    let laughs = (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(", "))).join("");
    assert_refused(&format!("a0: &a0 x\n{laughs}"), &["aliases expand past the limit"]);
    assert_refused(&format!("a: {}{}", "[".repeat(100_000), "]".repeat(100_000)), &["in.yaml:1", "limit"]);
    let ladder = (1..200).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).join("");
    assert_refused(&format!("a0: &a0 x\n{ladder}"), &["nests deeper than the limit of 100"]);
    assert_refused(&stream(&[deployment("d", 2_000_000_000, "")]), &["spec.replicas", "limit of 1000000 pods"]);
    assert_refused(&stream(&[deployment("a", 600_000, ""), deployment("b", 600_000, "")]), &["Deployment b", "limit"]);

    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(5 << 30).unwrap();
    assert!(tonnage(&["plan", "-f", huge.path().to_str().unwrap()], &[]).stderr.contains("limit of 4096 MiB"));
}

#[test]
fn without_files_or_a_cluster_it_says_what_to_pass() {
    let outcome = tonnage(&["plan"], &[]);
    assert!(
        outcome.status == 2 && outcome.stderr.contains("-f") && outcome.stderr.contains("KUBECONFIG"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn no_damage_to_a_valid_file_causes_a_crash() {
    let valid = ["nodepool", "shop"]
        .map(|name| std::fs::read(repository().join(format!("examples/{name}.yaml"))).unwrap())
        .join(&b"---\n"[..]);
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..60 {
        let (mut manifests, mut catalog) = (valid.clone(), CATALOG.as_bytes().to_vec());
        let victim = if random.bool() { &mut manifests } else { &mut catalog };
        let (at, junk) =
            (random.usize(..victim.len()), ["9999999999999999999", "-", "\u{e9}", "\"", ",", "*a", "0", "\n", "e18"]);
        victim.splice(at..(at + random.usize(..3)).min(victim.len()), random.choice(junk).unwrap().bytes());
        let outcome = tonnage(
            &["plan", "-f", "in", "--catalog", "catalog.csv"],
            &[("in", &manifests), ("catalog.csv", &catalog)],
        );
        assert!(outcome.status <= 2 && !outcome.stderr.contains("own check"), "{}", outcome.stderr);
    }
}
