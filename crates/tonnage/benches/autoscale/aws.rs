//! `--aws`: each scenario through the stand-in for AWS, and then an idle cluster of 1,000 nodes.

use std::time::{Duration, Instant};

use itertools::Itertools;
use serde_json::Value;
use tonnage_testbed::clouds::aws::{AwsServer, CLUSTER, QUEUE, Type};
use tonnage_testbed::manifests::{self, Manifest, deployment, ec2_class, on_ec2, pool};
use tonnage_testbed::{Autoscaler, ControlPlane};
use tonnage_transport::Clock;

use crate::live::{self, placeable};
use crate::offline::Outcome;
use crate::scenario::Scenario;
use crate::{TONNAGE, print_table};

const IDLE_NODES: u32 = 1000;
const IDLE_FOR: Duration = Duration::from_mins(5);

struct Run {
    tonnage: Autoscaler,
    plane: ControlPlane,
    aws: AwsServer,
    /// Until every pod was bound: the seconds, the CPU seconds and the peak MiB.
    cost: [f64; 3],
}

fn bind_all(types: Vec<Type>, objects: Vec<Value>, pods: usize) -> anyhow::Result<Run> {
    let (mut plane, aws) =
        (ControlPlane::start_without_node_checks(), AwsServer::start(types, Clock::Real(Instant::now())));
    plane.patience = live::PATIENCE;
    let adapt = |object: Value| match object["kind"] == "NodePool" {
        true => on_ec2(object, "default").set("spec.disruption", "consolidateAfter: Never"),
        false => object,
    };
    plane.apply(&objects.into_iter().map(adapt).chain([ec2_class("default")]).collect_vec());
    live::await_pending(&plane, pods);
    aws.join(&plane);
    let own = ["--provider=aws".into(), format!("--cluster-name={CLUSTER}"), format!("--interruption-queue={QUEUE}")];
    let (flags, started) = ([&own[..], &aws.variables()].concat(), Instant::now());
    let mut tonnage = Autoscaler::spawn(&plane, TONNAGE.as_ref(), &flags.iter().map(String::as_str).collect_vec());
    let cost = live::until_bound(&plane, &mut tonnage.process, started)?;
    Ok(Run { tonnage, plane, aws, cost })
}

fn row(name: &str, Run { aws, cost: [seconds, cpu, memory], .. }: &Run, planned: Option<f64>) -> [String; 9] {
    let account = aws.account();
    let price_of =
        |name: &str| account.types.iter().find(|kind| kind.name() == name).map_or(0.0, |kind| kind.on_demand);
    let price: f64 = account.instances.iter().map(|instance| price_of(instance.kind())).sum();
    [
        name.into(),
        format!("{seconds:.1}"),
        account.instances.len().to_string(),
        format!("{price:.2}"),
        planned.map(|planned| format!("{:.3}", price / planned)).unwrap_or_default(),
        account.calls.len().to_string(),
        account.throttled.to_string(),
        format!("{cpu:.1}"),
        format!("{memory:.0}"),
    ]
}

/// From when every instance has its tags.
fn idle_calls(Run { plane, aws, tonnage, .. }: &Run) -> String {
    let is_tagged = |claim: &Value| claim["metadata"]["annotations"]["karpenter.k8s.aws/tagged"].is_string();
    plane.wait_until("every instance to be tagged", || plane.list("NodeClaim").iter().all(is_tagged));
    let before = aws.account().calls.len();
    std::thread::sleep(IDLE_FOR);
    assert_eq!(tonnage.probe("/healthz"), Some(200));
    let account = aws.account();
    let (calls, nodes) = (&account.calls[before..], account.running().len());
    let counts = calls
        .iter()
        .counts_by(|(action, _)| action)
        .into_iter()
        .sorted()
        .map(|(action, count)| format!("{action} {count}"));
    format!(
        "Idle with {nodes} nodes: {:.2} calls a second ({})",
        calls.len() as f64 / IDLE_FOR.as_secs_f64(),
        { counts }.join(", ")
    )
}

pub fn run(scenarios: &[Scenario], offline: &[Outcome]) -> anyhow::Result<()> {
    let mut rows = Vec::new();
    for (scenario, planned) in placeable(scenarios, offline) {
        let types = Type::all_of(&tonnage_manifests::catalog::load(&scenario.catalog)?);
        anyhow::ensure!(
            types.iter().any(|kind| !kind.zones.is_empty()),
            "{}: its catalog is not for us-east-1",
            scenario.name
        );
        let run = bind_all(types, manifests::read(&scenario.file), planned.placed.unwrap_or(0))?;
        rows.push(row(&scenario.name, &run, Some(planned.price)));
        eprintln!("{}", rows[rows.len() - 1].join("  "));
    }
    let on_demand =
        pool("p").with("requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}]");
    let run = bind_all(
        Type::named("m5.large"),
        vec![on_demand, deployment("web", IDLE_NODES, "cpu: 1500m")],
        IDLE_NODES as usize,
    )?;
    let idle = idle_calls(&run);
    rows.push(row("a node for each pod", &run, None));
    print_table(
        [
            "Scenario",
            "All bound, s",
            "Launches",
            "$/hour",
            "Price / offline plan",
            "AWS calls",
            "Throttled",
            "CPU s",
            "Peak MiB",
        ],
        rows,
    );
    println!("{idle}");
    Ok(())
}
