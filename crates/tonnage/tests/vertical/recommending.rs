use tonnage_model::Quantity;
use tonnage_testbed::name;
use tonnage_vertical::{Recommender, Tuning, Usage};

use crate::*;

struct Run {
    cluster: ClusterState,
    recommender: Recommender,
    autoscaler: Value,
    writes: usize,
}

impl Run {
    fn new(autoscaler: Value, pods: &[Value]) -> Self {
        let cluster = cluster(2, &[std::slice::from_ref(&autoscaler), pods].concat());
        Self { cluster, recommender: Recommender::new(Tuning::default()), autoscaler, writes: 0 }
    }

    /// Each sample is a pod, the minute of the sample, and its usage.
    fn pass(&mut self, minute: i64, samples: &[(&str, i64, &str)]) -> Value {
        let items = samples.iter().map(|(pod, minute, usage)| {
            let containers = ["main", "side"].map(|name| json!({"name": name, "usage": yaml(&format!("{{{usage}}}"))}));
            json!({"metadata": {"namespace": "default", "name": pod}, "timestamp": at(*minute).to_string(), "containers": containers})
        });
        let usage = Usage::parse(&json!({"items": items.collect_vec()}).to_string(), at(minute)).unwrap();
        for (_, status) in self.recommender.pass(&self.cluster.autoscaled_pods(|_| true), &usage, at(minute), |_| None)
        {
            (self.autoscaler["status"], self.writes) =
                (json!(tonnage_api::crd::vertical::VerticalStatus::from(status)), self.writes + 1);
            store(&mut self.cluster, &self.autoscaler);
        }
        self.autoscaler["status"]["recommendation"]["containerRecommendations"].clone()
    }

    /// Another recommender, with only the checkpoint that this one would write.
    fn restart(&mut self, minute: i64) {
        let saved = self.recommender.checkpoint(&self.recommender.unsaved()[0], at(minute)).unwrap();
        self.autoscaler["status"] = Value::Null;
        store(&mut self.cluster, &self.autoscaler);
        self.recommender = Recommender::new(Tuning::default());
        let autoscaler = self.cluster.autoscalers().values().next().unwrap();
        self.recommender
            .load(autoscaler, "main".into(), &serde_json::from_value(json!(saved)).unwrap(), at(minute))
            .unwrap();
    }

    /// The target for memory, in MiB, after these minutes in which each pod has used 100 MiB.
    fn idle(&mut self, pods: &[Value], minutes: impl Iterator<Item = i64>) -> i64 {
        let samples = |minute| pods.iter().map(|pod| (name(pod), minute, "cpu: 1m, memory: 100Mi")).collect_vec();
        let found = minutes.map(|minute| self.pass(minute, &samples(minute))).last().unwrap();
        text(&found[0]["target"]["memory"]).parse::<Quantity>().unwrap().units() >> 20
    }

    fn steady(&mut self, minutes: std::ops::Range<i64>, usage: &str) -> Value {
        minutes.map(|minute| self.pass(minute, &[("p", minute, usage)])).last().unwrap()
    }
}

#[test]
fn bounds_close_in_with_confidence_and_are_written_only_when_they_have_moved() {
    let mut run = Run::new(autoscaler("d", "Off"), &[member("p", "")]);
    let first = run.steady(0..1, "cpu: 1, memory: 1Gi");
    assert_eq!(
        [&first[0]["lowerBound"], &first[0]["upperBound"]],
        [&yaml("{cpu: 25m, memory: 250Mi}"), &yaml("{cpu: 100G, memory: 100T}")]
    );
    run.steady(1..1440, "cpu: 1, memory: 1Gi");
    let written = std::mem::take(&mut run.writes);
    run.autoscaler["status"] = Value::Null;
    store(&mut run.cluster, &run.autoscaler);
    // After a day the confidence is 1: the upper bound is doubled, and the lower divided by 1.001².
    let day = run.steady(1440..1441, "cpu: 1, memory: 1Gi");
    assert_eq!(
        ["lowerBound", "target", "upperBound"].map(|field| text(&day[0][field]["cpu"])),
        ["1165m", "1168m", "2336m"]
    );
    assert!(written < 500, "{written}");
}

#[test]
fn the_minimum_is_split_and_each_policy_applies_to_its_own_container() {
    let policies = "resourcePolicy: {containerPolicies: [{containerName: '*', controlledResources: [memory]}, \
        {containerName: main, minAllowed: {cpu: 50m}, maxAllowed: {memory: 100Mi}}, {containerName: idle, mode: 'Off'}]}";
    let containers = ["main", "side", "idle"].map(|name| format!("{{name: {name}}}")).join(", ");
    let mut run = Run::new(
        autoscaler("d", "Off").with(policies),
        &[member("p", "").with(&format!("containers: [{containers}]"))],
    );
    let found = run.steady(0..2, "cpu: 1m, memory: 1Mi");
    assert_eq!(
        [&found[0]["target"], &found[0]["uncappedTarget"]],
        [&yaml("{cpu: 50m, memory: 100Mi}"), &yaml("{cpu: 12m, memory: 125Mi}")]
    );
    assert_eq!((&found[1]["target"], &found[2]), (&yaml("{memory: 125Mi}"), &Value::Null));
}

#[test]
fn missing_stale_repeated_or_absurd_samples_never_lower_a_recommendation() {
    let stored = autoscaler("d", "Off").set("", &recommending("cpu: 3, memory: 3Gi"));
    let mut run = Run::new(stored, &[member("p", ""), member("q", "")]);
    let (low, high) = ("cpu: 1m, memory: 1Mi", yaml("{cpu: '3', memory: 3Gi}"));
    for (minute, usage) in [
        (60, "cpu: 1m, memory: 0"),
        (60, "cpu: -1, memory: 1Mi"),
        (60, "cpu: 1m"),
        (60, "cpu: 1E, memory: 1Mi"),
        (40, low),
        (80, low),
    ] {
        assert_eq!(run.pass(60, &[("p", minute, usage), ("q", minute, usage)])[0]["target"], high, "{usage}");
    }
    assert_eq!(run.pass(61, &[("p", 61, low)])[0]["target"], high);
    assert_eq!(run.pass(62, &[("p", 61, low), ("q", 61, low)])[0]["target"], high);
    assert_eq!(run.pass(20 * 1440, &[])[0]["target"], high);
    let later = 20 * 1440 + 1;
    assert_eq!(run.pass(later, &[("p", later, low), ("q", later, low)])[0]["target"]["cpu"], "25m");
}

#[test]
fn a_kill_counts_once_and_outlives_a_restart_in_the_checkpoint() {
    let killed = format!(
        "containerStatuses: [{{name: main, lastState: {{terminated: {{reason: OOMKilled, finishedAt: '{}'}}}}}}]",
        at(5)
    );
    let pod = |memory: &str| serde_json::from_value::<Pod>(member("p", memory).set("status", &killed)).unwrap();
    let mut run = Run::new(autoscaler("d", "Off"), &[member("p", "")]);
    run.steady(0..5, "cpu: 1, memory: 100Mi");
    run.cluster.note_kills(&pod("memory: 300Mi"));
    // 400 MiB is in the bucket that ends at 445,019,988 bytes.
    assert_eq!(run.steady(5..7, "cpu: 1, memory: 100Mi")[0]["target"]["memory"], "511772986");

    let saved = run.recommender.checkpoint(&run.recommender.unsaved()[0], at(7)).unwrap();
    assert_eq!(json!(saved)["status"]["memoryHistogram"]["bucketWeights"], json!({}));
    let mut next = Run::new(autoscaler("d", "Off"), &[member("p", "")]);
    let autoscaler = next.cluster.autoscalers().values().next().unwrap();
    next.recommender.load(autoscaler, "main".into(), &serde_json::from_value(json!(saved)).unwrap(), at(8)).unwrap();
    next.cluster.note_kills(&pod("memory: 511772986"));
    assert_eq!(next.steady(8..10, "cpu: 1, memory: 100Mi")[0]["target"]["memory"], "511772986");
}

#[test]
fn a_corrupt_checkpoint_names_its_field() {
    let run = Run::new(autoscaler("d", "Off"), &[]);
    let autoscaler = run.cluster.autoscalers().values().next().unwrap();
    for (status, field) in [
        ("version: v2", "status.version"),
        ("cpuHistogram: {totalWeight: -1}", "status.cpuHistogram.totalWeight"),
        ("memoryHistogram: {bucketWeights: {'176': 1}}", "status.memoryHistogram.bucketWeights"),
        ("memoryHistogram: {bucketWeights: {'1': lots}}", "status.memoryHistogram.bucketWeights.1"),
        ("cpuHistogram: {referenceTimestamp: '2999-01-01T00:00:00Z'}", "status.cpuHistogram.referenceTimestamp"),
        ("totalSamplesCount: -1", "status.totalSamplesCount"),
    ] {
        let checkpoint =
            serde_json::from_value(object("v1", "Checkpoint", "c", "status: {version: v3}").set("status", status))
                .unwrap();
        let error = Recommender::new(Tuning::default())
            .load(autoscaler, "main".into(), &checkpoint, at(0))
            .unwrap_err()
            .to_string();
        assert!(error.starts_with(field), "{error}");
    }
}

fn twenty(memory: &str) -> Vec<Value> {
    (0..20).map(|at| member(&format!("p{at}"), &format!("memory: {memory}"))).collect()
}

#[test]
fn no_memory_is_lowered_until_samples_cover_a_day_whatever_the_replicas_gaps_and_restarts() {
    let pods = twenty("4Gi");
    let mut run = Run::new(autoscaler("d", "Off"), &pods);
    assert_eq!(run.idle(&pods, (0..=720).step_by(10)), 4096);
    assert!(run.autoscaler["status"]["conditions"].to_string().contains("LowConfidence"));
    run.restart(720);
    // Nobody was watching for two days.
    assert_eq!(run.idle(&pods, (3600..=3700).step_by(10)), 4096);
    run.restart(3700);
    assert_eq!(run.idle(&pods, (3710..=4310).step_by(10)), 4096);
    assert_eq!(run.idle(&pods, 4320..4321), 250);
    assert!(!run.autoscaler["status"]["conditions"].to_string().contains("LowConfidence"));
}

#[test]
fn a_target_stays_over_a_declared_heap() {
    let pods = twenty("4Gi").into_iter().map(|pod| pod.set("spec.containers.0", "args: [-Xmx3g]")).collect_vec();
    assert_eq!(Run::new(autoscaler("d", "Off"), &pods).idle(&pods, (0..=1440).step_by(10)), 3532);
}

#[test]
fn repeated_kills_of_one_replica_in_twenty_raise_the_target_until_they_are_old() {
    let pods = twenty("1000Mi");
    let mut run = Run::new(autoscaler("d", "Off"), &pods);
    let kill = |run: &mut Run, minute| {
        let end = format!("{{terminated: {{reason: OOMKilled, finishedAt: '{}'}}}}", at(minute));
        let killed = pods[0].clone().set("status", &format!("containerStatuses: [{{name: main, lastState: {end}}}]"));
        run.cluster.note_kills(&serde_json::from_value(killed).unwrap());
        run.idle(&pods, minute..minute + 1)
    };
    assert_eq!([kill(&mut run, 1), kill(&mut run, 1), kill(&mut run, 5)], [1000, 1000, 1380]);
    let lower = &run.autoscaler["status"]["recommendation"]["containerRecommendations"][0]["lowerBound"]["memory"];
    assert_eq!(lower, "1200Mi");
    run.restart(6);
    assert_eq!(run.idle(&pods, (10..1500).step_by(15).chain([7 * 1440])), 1380);
    assert_eq!(run.idle(&pods, [8 * 1440, 9 * 1440].into_iter()), 250);
}
