//! `cargo demo`: a real control plane, `tonnage run`, and an application whose pods need nodes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, ensure};
use clap::{Parser, ValueEnum};
use serde_json::Value;
use tonnage_model::{Quantity, keys};
use tonnage_testbed::clouds::aws::{self, AwsServer, Type};
use tonnage_testbed::{Autoscaler, ControlPlane, MetricsApi, cargo, manifests, name, text};
use tonnage_transport::Clock;

const CATALOG: &str = "azure";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Provider {
    Simulated,
    /// Against a stand-in for AWS on loopback, with a spot interruption at the end
    Aws,
}

/// Starts a control plane on loopback, runs Tonnage against it, and deploys examples/shop.yaml.
#[derive(Parser)]
#[command(name = "cargo demo")]
struct Arguments {
    /// Where machines come from
    #[arg(long, default_value = "simulated")]
    provider: Provider,
    /// Leave the cluster running until Ctrl-C, to try things with kubectl
    #[arg(long)]
    keep: bool,
    /// Start only the control plane, and leave it running for your own `tonnage run`
    #[arg(long)]
    empty: bool,
    /// Serve metrics.k8s.io, in which each container of the pods with that label `app` uses so much. May be repeated
    #[arg(long, value_name = "app=NAME,cpu=N,memory=N", value_parser = usage)]
    usage: Vec<[String; 3]>,
}

fn usage(text: &str) -> Result<[String; 3], &'static str> {
    let value = |key: &str| text.split(',').find_map(|part| part.strip_prefix(key));
    let amount = |key| value(key)?.parse::<Quantity>().ok().map(|amount| amount.to_string());
    let all = || Some([value("app=")?.into(), amount("cpu=")?, amount("memory=")?]);
    all().ok_or("write app=api,cpu=600m,memory=1Gi")
}

fn build_tonnage(root: &Path) -> anyhow::Result<PathBuf> {
    // With the examples, Cargo chooses the same features as for this program, and so builds nothing twice.
    let build = cargo().args(["build", "--quiet", "--bins", "--examples"]).current_dir(root).status()?;
    ensure!(build.success(), "cannot build tonnage");
    Ok(std::env::current_exe()?.ancestors().nth(2).context("no target folder")?.join("tonnage"))
}

/// The application's own pods, without its daemons.
fn pods(plane: &ControlPlane) -> Vec<Value> {
    let all = plane.list("Pod").into_iter();
    all.filter(|pod| pod["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet").collect()
}

fn follow(plane: &ControlPlane, wanted: usize) {
    let (started, mut last) = (Instant::now(), String::new());
    plane.wait_until("every pod to run", || {
        let (pods, claims, nodes) = (pods(plane), plane.list("NodeClaim").len(), plane.list("Node").len());
        let bound = pods.iter().filter(|pod| pod["spec"]["nodeName"].is_string()).count();
        let running = pods.iter().filter(|pod| pod["status"]["phase"] == "Running").count();
        let line = format!(
            "{:3} pending {claims:3} claims {nodes:3} nodes {bound:3} bound {running:3} running",
            pods.len() - bound
        );
        if line != last {
            println!("{:5.1} s  {line}", started.elapsed().as_secs_f64());
            last = line;
        }
        running == wanted
    });
}

fn print_bill(plane: &ControlPlane, tonnage: &Autoscaler) {
    let mut on_node: BTreeMap<String, usize> = BTreeMap::new();
    for pod in &pods(plane) {
        *on_node.entry(text(&pod["spec"]["nodeName"]).into()).or_default() += 1;
    }
    let launches = tonnage.logged("launched nodeclaim");
    println!("\n{:21}{:22}{:12}{:11}{:>4}{:>10}", "NODE", "TYPE", "ZONE", "CAPACITY", "PODS", "PER HOUR");
    let mut total = 0.0;
    for node in plane.list("Node") {
        let launch = launches.iter().find(|launch| launch["provider_id"] == node["spec"]["providerID"]);
        let price = launch.and_then(|launch| launch["price_per_hour"].as_f64()).unwrap_or_default();
        let [kind, zone, market] =
            [keys::INSTANCE_TYPE, keys::ZONE, keys::CAPACITY_TYPE].map(|key| text(&node["metadata"]["labels"][key]));
        let pods = on_node.get(name(&node)).unwrap_or(&0);
        println!("{:21}{kind:22}{zone:12}{market:11}{pods:4}{:>10}", name(&node), format!("${price:.4}"));
        total += price;
    }
    println!("\nAll {} pods run, for ${total:.4} an hour.", on_node.values().sum::<usize>());
    if let [plan] = &tonnage.logged("planned new nodes")[..] {
        println!("No plan can cost less than ${:.4}.", plan["lower_bound_per_hour"].as_f64().unwrap_or_default());
    }
}

fn interrupt(plane: &ControlPlane, tonnage: &Autoscaler, cloud: &AwsServer, wanted: usize) {
    let id = cloud.account().running()[0].id().to_owned();
    println!("\nSending a spot interruption warning for {id}\n");
    cloud.account().send(aws::event("Spot Instance Interruption Warning", &id));
    plane.wait_until("its node to go", || plane.get(&format!("Node/{id}")).is_none());
    follow(plane, wanted);
    print_bill(plane, tonnage);
}

fn main() -> anyhow::Result<()> {
    let (arguments, root) = (Arguments::parse(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
    let binary = build_tonnage(&root)?;
    println!("Starting etcd, kube-apiserver, kube-scheduler and kube-controller-manager on loopback");
    let plane = ControlPlane::start();
    let types = Type::all_of(&tonnage_manifests::catalog::load("aws")?);
    let cloud = (arguments.provider == Provider::Aws).then(|| AwsServer::start(types, Clock::Real(Instant::now())));
    let (pool, flags, variables) = match &cloud {
        None => ("nodepool", format!("--provider=simulated --catalog={CATALOG}"), Vec::new()),
        Some(cloud) => {
            cloud.join(&plane);
            (
                "aws",
                format!("--provider=aws --cluster-name={} --interruption-queue={}", aws::CLUSTER, aws::QUEUE),
                cloud.variables(),
            )
        }
    };
    plane.apply(&manifests::read(&root.join(format!("examples/{pool}.yaml"))));
    if !arguments.usage.is_empty() {
        let metrics = MetricsApi::start(&plane);
        for [app, cpu, memory] in &arguments.usage {
            metrics.set(app, &format!("cpu: '{cpu}', memory: '{memory}'"));
        }
    }
    let _tonnage = (!arguments.empty).then(|| {
        println!("Starting `tonnage run {flags}` with examples/{pool}.yaml");
        let all: Vec<_> = flags.split(' ').chain(variables.iter().map(String::as_str)).collect();
        let tonnage = Autoscaler::start(&plane, &binary, &all);
        let shop = manifests::read(&root.join("examples/shop.yaml"));
        println!("Deploying examples/shop.yaml\n");
        plane.apply(&shop);
        let wanted = shop.iter().filter_map(|workload| workload["spec"]["replicas"].as_u64()).sum::<u64>() as usize;
        follow(&plane, wanted);
        print_bill(&plane, &tonnage);
        if let Some(cloud) = &cloud {
            interrupt(&plane, &tonnage, cloud, wanted);
        }
        tonnage
    });
    if arguments.keep || arguments.empty {
        println!(
            "\nThe cluster runs until Ctrl-C. In another shell:\n  export KUBECONFIG={}",
            plane.kubeconfig().display()
        );
        for variable in &variables {
            println!("  export {variable}");
        }
        if arguments.empty {
            println!("  tonnage run {flags}");
        }
        loop {
            std::thread::park();
        }
    }
    Ok(())
}
