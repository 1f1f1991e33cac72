//! `cargo demo-groups`: a real control plane and a stand-in for a cloud, to try node groups on.

use std::time::Instant;

use clap::{Parser, ValueEnum};
use tonnage_testbed::ControlPlane;
use tonnage_testbed::clouds::{ArmServer, Fleet, Group, GrpcServer, Layout, cluster_api};
use tonnage_transport::Clock;

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "lower")]
enum Provider {
    Azure,
    ClusterApi,
    ExternalGrpc,
}

/// Starts a control plane and three node groups on loopback, and leaves them running until Ctrl-C.
#[derive(Parser)]
#[command(name = "cargo demo-groups")]
struct Arguments {
    provider: Provider,
}

fn main() -> anyhow::Result<()> {
    let (provider, plane) = (Arguments::parse().provider, ControlPlane::start_bare());
    let small = Group { min: 1, target: 1, ..Group::new("small", 2, 0.1) };
    let fleet = Fleet::new([small, Group::new("medium", 8, 0.35), Group::new("large", 32, 1.5)]);
    let (mut arm, mut grpc) = (None, None);
    let flags = match provider {
        Provider::Azure => {
            let file = plane.path("azure.json");
            std::fs::write(
                &file,
                arm.insert(ArmServer::start(&fleet, Clock::Real(Instant::now()))).config().to_string(),
            )?;
            format!(
                "azure --cloud-config={} --node-group-auto-discovery=label:cluster-autoscaler-enabled=true",
                file.display()
            )
        }
        Provider::ClusterApi => {
            cluster_api(&plane, &fleet);
            "clusterapi".into()
        }
        Provider::ExternalGrpc => {
            format!(
                "externalgrpc --cloud-config={}",
                grpc.insert(GrpcServer::start(&fleet, Layout::New, &plane.path(""))).config.display()
            )
        }
    };
    fleet.join(&plane);
    println!(
        "In another terminal:\n\n  export KUBECONFIG={}\n  tonnage run --cloud-provider={flags}\n",
        plane.kubeconfig().display()
    );
    let mut shown = String::new();
    loop {
        if std::mem::replace(&mut shown, fleet.targets()) != shown {
            println!("{shown}");
        }
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
}
