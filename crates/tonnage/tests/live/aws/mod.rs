//! NodePools and Auto Scaling groups, on the stand-in for AWS and on moto.

mod chaos;
mod moto;
mod pools;
mod takeover;

use std::time::Instant;

use serde_json::json;
use tonnage_model::keys::CAPACITY_TYPE;
use tonnage_testbed::clouds::aws::{self, AwsServer, Effect, Harm, Type, tag};
use tonnage_transport::Clock;

use crate::*;

const POOLS: [&str; 3] = ["--provider=aws", "--cluster-name=demo", "--interruption-queue=demo"];
const SPOT_WARNING: &str = "Spot Instance Interruption Warning";

struct Bed {
    plane: ControlPlane,
    aws: AwsServer,
    harm: Harm,
}

/// A pool of the class `default`, for one capacity type.
fn ec2_pool(name: &str, capacity_type: &str) -> Value {
    on_ec2(pool(name), "default")
        .with(&format!("requirements: [{{key: {CAPACITY_TYPE}, operator: In, values: [{capacity_type}]}}]"))
}

/// `variables` are such as `AWS_REGION=us-east-1`. A later one replaces an earlier.
fn start_on(plane: &ControlPlane, variables: &[String], flags: &[&str]) -> Autoscaler {
    start_under_chart(
        plane,
        &variables.iter().map(String::as_str).chain(POOLS).chain(flags.iter().copied()).collect_vec(),
    )
}

impl Bed {
    fn new(types: &str, objects: &[Value]) -> Self {
        let (plane, aws) = (ControlPlane::start(), AwsServer::start(Type::named(types), Clock::Real(Instant::now())));
        plane.apply(objects);
        Self { harm: aws.join(&plane), plane, aws }
    }

    /// The variables of a pod that has no static key. `source` gets the path of a file with its token.
    fn keyless(&self, source: impl Fn(&str) -> [String; 2]) -> Vec<String> {
        let file = self.plane.path("token");
        std::fs::write(&file, "first-token").unwrap();
        let others = self.aws.variables().into_iter().filter(|variable| !variable.contains("ACCESS_KEY"));
        others.chain(source(&file.display().to_string())).collect()
    }

    fn running(&self) -> Vec<String> {
        self.aws.account().running().iter().map(|instance| instance.id().to_owned()).collect()
    }
}

fn node_of(plane: &ControlPlane, app: &str) -> String {
    text(&plane.running(&format!("app={app}"), 1)[0]["spec"]["nodeName"]).into()
}
