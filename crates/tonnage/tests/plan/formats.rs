use serde_json::json;

use crate::*;

const CLEAN: &str = "\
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
          requests: {cpu: 1}
---
apiVersion: v1
kind: Pod
metadata: {name: lone}
spec: {containers: [{name: main, resources: {requests: {cpu: 3}}}]}
";

fn objects() -> Vec<Value> {
    documents(CLEAN)
}

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

#[track_caller]
fn assert_same_plan(arguments: &[&str], files: &[(&str, &[u8])]) {
    let clean = plan_files(&["-f", "in"], &[("in", CLEAN.as_bytes())]);
    assert_eq!(clean.placed(), 6);
    assert_eq!(plan_files(arguments, files).nodes(), clean.nodes());
}

#[test]
fn every_encoding_and_line_ending_gives_the_same_plan() {
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let (little, big) = (utf16(&windows, u16::to_le_bytes), utf16(&windows, u16::to_be_bytes));

    let joined = format!("\u{feff}{}", CLEAN.replace("---\n", "\u{feff}---\n"));
    for bytes in [windows.as_bytes(), &little, &big, joined.as_bytes()] {
        assert_same_plan(&["-f", "in"], &[("in", bytes)]);
    }
}

#[test]
fn helm_output_with_empty_documents_and_nulls_gives_the_same_plan() {
    let rendered = CLEAN
        .replace("---\n", "---\n# Source: chart/empty.yaml\n---\n\n---\n")
        .replace("  name: web", "  name: web\n  labels:");
    assert_same_plan(&["-f", "-"], &[("stdin", format!("---\n{rendered}...\n---\n").as_bytes())]);
}

#[test]
fn lists_arrays_and_json_streams_give_the_same_plan() {
    let [web, lone] = objects().try_into().unwrap();
    let list = json!({"apiVersion": "v1", "items": [web, lone.clone().with("tolerations: null")], "kind": "List"});
    let mut bare = lone.clone();
    bare.as_object_mut().unwrap().retain(|key, _| key != "kind" && key != "apiVersion");
    let typed = json!({"apiVersion": "v1", "items": [bare], "kind": "PodList"});
    let as_json =
        [format!("{list:#}"), json!([web, lone]).to_string(), format!("{web}\n{lone}"), format!("{web}{typed}")];
    for text in as_json.into_iter().chain([stream(&[list]), stream(&[web, typed])]) {
        assert_same_plan(&["-f", "in"], &[("in", text.as_bytes())]);
    }
}

#[test]
fn a_whole_number_may_have_a_point() {
    let yaml = CLEAN.replace("replicas: 5", "replicas: 5.0");
    let json = json!(objects()).to_string().replace("\"replicas\":5", "\"replicas\":5.0");
    for text in [yaml, json] {
        assert!(text.contains("5.0"));
        assert_same_plan(&["-f", "in"], &[("in", text.as_bytes())]);
    }
}

#[test]
fn anchors_and_merge_keys_are_followed() {
    let merged = CLEAN
        .replace("{name: lone}", "{name: lone, annotations: &size {cpu: 3}}")
        .replace("requests: {cpu: 3}", "requests: {<<: *size}");
    assert_same_plan(&["-f", "in"], &[("in", merged.as_bytes())]);
}

#[test]
fn folders_are_walked_and_only_their_manifests_read() {
    let [web, lone] = objects().try_into().map(|all: [Value; 2]| all.map(|object| object.to_string())).unwrap();
    let files = [
        ("app/web.YAML", &*web),
        ("app/deep/lone.json", &lone),
        ("app/values.yaml", "replicas: 2"),
        ("app/README.md", "{"),
        ("app/.git/x.yaml", "{"),
    ];
    let files = files.map(|(name, text)| (name, text.as_bytes()));
    assert_same_plan(&["-f", "app"], &files);
    assert_same_plan(&["-f", "app/web.YAML", "-f", "app/deep"], &files);
}

#[test]
fn a_dump_of_150_000_pods_loads() {
    let template = pod("NAME", "cpu: 100m").set("metadata", "uid: NAME").with("nodeName: NODE").to_string();
    let pods =
        (0..150_000).map(|n| template.replace("NAME", &format!("p{n}")).replace("NODE", &format!("n{}", n / 30)));
    let nodes = (0..5000).map(|n| node(&format!("n{n}"), if n == 4321 { 4 } else { 3 }, "").to_string());
    let dump = format!(
        r#"{{"kind": "List", "items": [{}]}}"#,
        pods.chain(nodes).chain([pod("new", "cpu: 1").to_string()]).join(",")
    );
    assert_eq!(plan_files(&["-f", "dump.json"], &[("dump.json", dump.as_bytes())]).on_existing(), "n4321:1");
}
