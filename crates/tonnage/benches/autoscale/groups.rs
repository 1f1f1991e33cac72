//! Runs each scenario on node groups behind one gRPC server, under Tonnage and under Cluster Autoscaler.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use itertools::Itertools;
use tonnage_model::{CapacityType, Catalog, keys};
use tonnage_testbed::clouds::{Fleet, Group, GrpcServer, Layout};
use tonnage_testbed::{ControlPlane, manifests};

use crate::live::{self, placeable};
use crate::offline::Outcome;
use crate::scenario::Scenario;
use crate::{TONNAGE, print_table};

/// Cores and GiB: a small and a large machine, each at two, four and eight GiB for a core.
const SHAPES: [(u32, u32); 6] = [(8, 16), (8, 32), (8, 64), (32, 64), (32, 128), (32, 256)];
/// Far less than a cloud takes, which favours the program that needs more rounds.
const BOOT_TIME: Duration = Duration::from_secs(10);

/// For each shape, the catalog's cheapest x86 type in each of its first three zones.
fn groups(catalog: &Catalog) -> Vec<Group> {
    let of_shape = |&(cpu, gib): &(u32, u32)| {
        let suits = catalog.types.iter().filter(|kind| {
            let has_memory =
                (kind.capacity.get(keys::MEMORY) as f64 / f64::from(gib) / f64::from(1 << 30) - 0.95).abs() < 0.06;
            kind.capacity.get(keys::CPU) == i64::from(cpu) * 1000
                && has_memory
                && kind.labels.text(keys::ARCH) == "amd64"
        });
        let offers = suits.flat_map(|kind| {
            kind.offers
                .iter()
                .filter(|offer| offer.capacity_type == CapacityType::OnDemand)
                .map(move |offer| (kind, offer))
        });
        let cheapest = offers.sorted_by_key(|(_, offer)| offer.price).unique_by(|(_, offer)| &offer.zone).take(3);
        cheapest.map(move |(kind, offer)| Group {
            max: 1000,
            memory_gib: gib,
            instance_type: kind.name.to_string(),
            zones: vec![offer.zone.to_string()],
            labels: kind.labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
            ..Group::new(&format!("c{cpu}m{gib}-{}", offer.zone), cpu, offer.price.dollars())
        })
    };
    SHAPES.iter().flat_map(of_shape).collect()
}

fn measure(
    scenario: &Scenario,
    pods: usize,
    (name, binary, flags): (&str, &Path, &[&str]),
) -> anyhow::Result<[String; 8]> {
    let (mut plane, fleet) =
        (ControlPlane::start_bare(), Fleet::new(groups(&tonnage_manifests::catalog::load(&scenario.catalog)?)));
    (plane.patience, fleet.books().boot_time) = (live::PATIENCE, BOOT_TIME);
    let server = GrpcServer::start(&fleet, Layout::New, &plane.path(""));
    plane.apply(
        &manifests::read(&scenario.file).into_iter().filter(|object| object["kind"] != "NodePool").collect_vec(),
    );
    live::await_pending(&plane, pods);
    fleet.join(&plane);

    let mut command = Command::new(std::path::absolute(binary)?);
    command
        .env_clear()
        .args(["--cloud-provider=externalgrpc", "--address=127.0.0.1:0", "--leader-elect=false"])
        .args(flags);
    command.arg("--cloud-config").arg(&server.config).arg("--kubeconfig").arg(plane.kubeconfig());
    let (started, mut process) = (Instant::now(), plane.spawn("autoscaler", &mut command));
    let [seconds, cpu, memory] = live::until_bound(&plane, &mut process, started)?;
    let books = fleet.books();
    let nodes: u32 = books.groups.iter().map(|group| group.target).sum();
    let price: f64 = books.groups.iter().map(|group| f64::from(group.target) * group.price.unwrap_or(0.0)).sum();
    let row = [
        &scenario.name,
        name,
        &format!("{seconds:.1}"),
        &books.writes.len().to_string(),
        &nodes.to_string(),
        &format!("{price:.2}"),
        &format!("{cpu:.1}"),
        &format!("{memory:.0}"),
    ];
    eprintln!("{}", row.join("  "));
    Ok(row.map(String::from))
}

pub fn run(scenarios: &[Scenario], offline: &[Outcome], peer: &Path) -> anyhow::Result<()> {
    let programs: [(_, &Path, &[&str]); 3] = [
        ("Tonnage", TONNAGE.as_ref(), &[]),
        ("Cluster Autoscaler", peer, &[]),
        (
            "The same, tuned",
            peer,
            &["--expander=price", "--balance-similar-node-groups", "--kube-client-qps=200", "--kube-client-burst=300"],
        ),
    ];
    let runs = placeable(scenarios, offline).into_iter().cartesian_product(programs);
    let rows: Vec<_> = runs
        .map(|((scenario, planned), program)| measure(scenario, planned.placed.unwrap_or(0), program))
        .try_collect()?;
    print_table(["Scenario", "Program", "All bound, s", "Resizes", "Nodes", "$/hour", "CPU s", "Peak MiB"], rows);
    Ok(())
}
