//! `plan --rightsize --prometheus`, against a real Prometheus.

use std::io::{BufRead, BufReader, Write};

use serde_json::json;
use tonnage_state::vertical::Pair;
use tonnage_testbed::{ContainerRun, Prometheus, until_now};

use crate::*;

const MIB: i64 = 1 << 20;
const LARGE: &str = "cpu: 2, memory: 4Gi";

fn pod_of(deployment: &str) -> String {
    format!("{deployment}-5db84d7f96-fpnrw")
}

fn rightsize(url: &str, flags: &[&str], objects: &[Value]) -> Outcome {
    let arguments = ["plan", "--rightsize", "--catalog", "catalog.csv", "-f", "in", "--prometheus", url];
    tonnage(&[&arguments, flags].concat(), &[("in", stream(objects).as_bytes())])
}

/// By `workload/container`.
fn containers(server: &Prometheus, objects: &[Value]) -> Value {
    let outcome = rightsize(&server.url(), &["-o", "json"], objects);
    let plan: Value = outcome.stdout.parse().unwrap_or_else(|_| panic!("{}", outcome.stderr));
    let name = |it: &Value| format!("{}/{}", text(&it["workload"]).rsplit('/').next().unwrap(), text(&it["container"]));
    items(&plan["rightsizing"]["containers"]).iter().map(|container| (name(container), container.clone())).collect()
}

/// The millicores and MiB of the recommended requests and limits. Zero is none.
fn size(container: &Value) -> [i64; 4] {
    let amount = |side: &str, field: &str| container["recommended"][side][field].as_i64().unwrap_or(0);
    let [a, b] = ["requests", "limits"].map(|side| [amount(side, "cpuMillicores"), amount(side, "memoryBytes") / MIB]);
    [a[0], a[1], b[0], b[1]]
}

/// Days with a peak at noon, and noise.
fn daily(seed: u64, days: i64) -> Vec<Pair> {
    let mut random = fastrand::Rng::with_seed(seed);
    let level = |step: i64| 200 - (step % 288 - 144).abs();
    (0..288 * days)
        .map(|step| [level(step) * 4 + random.i64(0..200), (500 + level(step) + random.i64(0..50)) * MIB])
        .collect()
}

fn assert_equal_to_backtest(all: &[Vec<Pair>]) {
    // No long range passes this limit.
    let server = Prometheus::receiving(&[&format!("--query.max-samples={}", 400 * all.len())]);
    let mut files = Vec::new();
    for (at, used) in all.iter().enumerate() {
        let samples = until_now(used.iter().copied());
        server.write(&ContainerRun {
            pod: &pod_of(&format!("w{at:02}")),
            container: "main",
            samples: &samples,
            reset: None,
        });
        let rows = samples.iter().map(|(time, [cpu, memory])| format!("{time},{cpu}m,{memory}\n"));
        files.push((format!("usage/w{at:02}.csv"), format!("time,cpu,memory\n{}", { rows }.join(""))));
    }
    let files = files.iter().map(|(name, content)| (name.as_str(), content.as_bytes())).collect_vec();
    let replayed: Value =
        tonnage(&["backtest", "--estimator=adaptive", "-o", "json", "usage"], &files).stdout.parse().unwrap();
    let found = containers(&server, &(0..all.len()).map(|at| deployment(&format!("w{at:02}"), 1, LARGE)).collect_vec());
    for (at, used) in all.iter().enumerate() {
        let (read, expected) = (&found[format!("w{at:02}/main")], &replayed["series"][at]);
        assert_eq!(
            [&read["recommended"]["requests"], &read["adaptive"]],
            [&expected["lasting"], &expected["target"]],
            "{read}"
        );
        assert_eq!(read["historySeconds"], 300 * (used.len() - 1));
    }
}

#[test]
fn the_sizes_equal_those_from_files() {
    assert_equal_to_backtest(&[daily(1, 3), daily(2, 9), daily(3, 2)]);
}

#[test]
#[ignore = "needs TONNAGE_TEST_USAGE, a folder of series for `backtest`"]
fn the_sizes_equal_those_from_a_folder_of_series() {
    let files =
        std::fs::read_dir(std::env::var("TONNAGE_TEST_USAGE").unwrap()).unwrap().map(|file| file.unwrap().path());
    let read =
        |file| tonnage_vertical::backtest::parse(&std::fs::read_to_string(file).unwrap(), [4000, 16 << 30]).unwrap();
    assert_equal_to_backtest(
        &files.sorted().map(|file| read(file).samples.iter().map(|(_, used)| *used).collect()).collect_vec(),
    );
}

#[test]
fn gaps_resets_renamed_pods_and_missing_series_lower_nothing() {
    let (server, samples) = (Prometheus::receiving(&[]), until_now(vec![[1000, 1000 * MIB]; 3 * 288]));
    let write =
        |pod: &str, samples: &[_], reset| server.write(&ContainerRun { pod, container: "main", samples, reset });
    write(&pod_of("whole"), &samples, None);
    write(&pod_of("reset"), &samples, Some(samples[860].0));
    write(&pod_of("gappy"), &[&samples[..400], &samples[700..]].concat(), None);
    for (part, letters) in samples.chunks(2).zip("bcdfghjklmnpqrstvwxz2456".chars().permutations(2)) {
        write(&format!("renamed-5db84d7f96-fpn{}", letters.iter().join("")), part, None);
    }
    let weekend = until_now([vec![[1000, 1000 * MIB]; 2 * 288], vec![[50, 1000 * MIB]; 4 * 288]].concat());
    write(&pod_of("weekly"), &weekend, None);
    write(&pod_of("young"), &samples[800..], None);
    write(&pod_of("silent"), &samples[..400], None);
    write(&pod_of("absent-canary"), &samples, None);
    let names = ["whole", "reset", "gappy", "renamed", "young", "silent", "absent", "weekly"];
    let found = containers(&server, &names.map(|name| deployment(name, 1, LARGE)));
    let of = |name: &str| &found[format!("{name}/main")];
    for name in &names[..4] {
        assert_eq!((size(of(name)), &of(name)["adaptive"]), ([1168, 1182, 0, 0], &of("whole")["adaptive"]), "{name}");
    }
    assert_eq!(size(of("weekly")), size(of("whole")));
    assert!(of("gappy")["historySeconds"].as_i64() < Some(2 * 86_400));
    for (name, note) in [("young", "too short"), ("silent", "no usage from the last day"), ("absent", "no usage of it")]
    {
        assert!(size(of(name)) == [2000, 4096, 0, 0] && text(&of(name)["note"]).contains(note), "{}", of(name));
    }
}

fn limited(name: &str, limits: &str) -> Value {
    deployment(name, 1, LARGE).set("spec.template.spec.containers.0.resources.limits", limits)
}

#[test]
fn every_kind_of_container_gets_a_size_in_every_form() {
    let server = Prometheus::receiving(&[]);
    let sidecar =
        "initContainers: [{name: proxy, image: pause, restartPolicy: Always, resources: {requests: {cpu: 1}}}]";
    let objects = [
        limited("burst", "cpu: 4, memory: 8Gi"),
        limited("fixed", LARGE),
        deployment("mesh", 1, LARGE).with(sidecar),
        deployment("out", 1, LARGE).set("metadata.labels", "tonnage.dev/rightsize: 'false'"),
        deployment("scaled", 1, LARGE),
        horizontal_autoscaler("scaled", 50),
        deployment("owned", 1, LARGE),
        autoscaler("owned", "Off").with(&for_all_containers("minAllowed: {cpu: 1500m}")),
        cron_job("nightly", LARGE),
        limited("java", LARGE).set("spec.template.spec.containers.0", "args: ['-XX:MaxRAMPercentage=75']"),
        deployment("restated", 1, LARGE),
        horizontal_autoscaler("restated", 50)
            .set("metadata.annotations", r#"tonnage.dev/utilization-targets: '{"cpu": [50, "1", 2000]}'"#)
            .set("spec.metrics.0.resource.target", "type: AverageValue, averageValue: 1, averageUtilization: null"),
        deployment("odd", 1, LARGE).set("metadata", "name: '=1+<b>'"),
    ];
    for name in ["burst", "fixed", "mesh", "out", "scaled", "owned", "java", "restated"] {
        server.write_steady(&pod_of(name), "main", 30, [500, 1000 * MIB]);
    }
    server.write_steady(&pod_of("mesh"), "proxy", 30, [100, 200 * MIB]);
    for (run, samples) in until_now(vec![[500, 1000 * MIB]; 3 * 288]).chunks(288).enumerate() {
        server.write(&ContainerRun {
            pod: &format!("nightly-2947104{run}-rk4pm"),
            container: "main",
            samples: &samples[..1],
            reset: None,
        });
    }
    let found = containers(&server, &objects);
    for (name, expected) in [
        ("burst/main", [587, 1182, 4000, 2364]),
        ("fixed/main", [587, 1182, 587, 1182]),
        ("mesh/proxy", [126, 237, 0, 0]),
        ("out/main", [2000, 4096, 0, 0]),
        ("scaled/main", [2000, 1182, 0, 0]),
        ("restated/main", [2000, 1182, 0, 0]),
        ("java/main", [587, 4096, 587, 4096]),
        ("owned/main", [1500, 1182, 0, 0]),
        ("nightly/main", [587, 1182, 0, 0]),
    ] {
        assert_eq!(size(&found[name]), expected, "{}", found[name]);
    }

    let printed = |format| rightsize(&server.url(), &["-o", format], &objects).stdout;
    let table = printed("table").split_whitespace().join(" ");
    for words in ["burst main 1 29.9h 2 → 0.587 4 4Gi → 1.15Gi 8Gi → 2.3Gi", "scaled scales on cpu too", "would save $"]
    {
        assert!(table.contains(words), "{words} is not in {table}");
    }
    let sheet = printed("csv");
    assert!(
        sheet.contains("default,Deployment,mesh,proxy,1,29.9,1000,,,,126,,248512512,,\n")
            && sheet.contains(",'=1+<b>,"),
        "{sheet}"
    );
    let page = printed("html");
    assert_eq!((page.matches("<svg class=\"usage\"").count(), page.contains("=1+&lt;b&gt;")), (20, true));
    let patches = documents(&printed("patches"));
    assert_eq!(
        patches.iter().map(tonnage_testbed::name).join(" "),
        "burst fixed java mesh owned restated scaled nightly"
    );
    let proxy = json!([{"name": "proxy", "resources": {"requests": {"cpu": "126m", "memory": "237Mi"}}}]);
    assert_eq!(
        patches[5]["spec"]["template"]["spec"]["containers"][0]["resources"],
        json!({"requests": {"memory": "1182Mi"}})
    );
    assert_eq!(patches[3]["spec"]["template"]["spec"]["initContainers"], proxy);

    let unmatched = rightsize(&server.url(), &["--container-pod-name-label=pod_name"], &objects).stderr;
    assert!(unmatched.contains("Check --container-pod-name-label. The namespaces are: default"), "{unmatched}");
    let error = rightsize(&server.url(), &["--prometheus-cadvisor-job-name=other\"}"], &objects);
    assert!(
        error.status == 2 && error.stderr.contains("it has no container_cpu_usage_seconds_total"),
        "{}",
        error.stderr
    );
}

#[test]
fn credentials_are_sent_and_never_shown() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, token) = (listener.local_addr().unwrap(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&token, "secret\n").unwrap();
    let from_file = format!("--prometheus-bearer-token-file={}", token.path().display());
    for (user, flags, expected) in [
        ("", &["--prometheus-bearer-token=secret"][..], "Bearer secret"),
        ("", &[&from_file], "Bearer secret"),
        ("", &["--username=me", "--password=secret"], "Basic bWU6c2VjcmV0"),
        ("me:secret@", &[], "Basic bWU6c2VjcmV0"),
    ] {
        let refuse = || {
            let (mut connection, _) = listener.accept().unwrap();
            let head =
                BufReader::new(&connection).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).join("\n");
            connection.write_all(b"HTTP/1.1 401 No\r\ncontent-length: 0\r\n\r\n").unwrap();
            head
        };
        std::thread::scope(|scope| {
            let server = scope.spawn(refuse);
            let said = rightsize(&format!("http://{user}{address}"), flags, &[deployment("d", 1, LARGE)]).stderr;
            assert!(said.contains("check the credentials") && !said.contains("secret"), "{said}");
            assert!(server.join().unwrap().contains(&format!("authorization: {expected}")));
        });
    }
}
