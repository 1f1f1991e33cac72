//! The autoscaler on small simulated clusters. The safety rules are checked throughout each test.

mod cluster;
mod consolidation;
mod drift;
mod groups;
mod lifecycle;
mod provisioning;

use cluster::*;
use itertools::Itertools;
use serde_json::Value;
use tonnage_decide::{Action, Kind, Settings, Verb};
use tonnage_model::keys::{HOSTNAME, INSTANCE_TYPE, NODE_POOL, ZONE};
use tonnage_testbed::manifests::*;
use tonnage_testbed::{items, name, text};

const PROTECTED: &str = "annotations: {karpenter.sh/do-not-disrupt: 'true'}";
const DISRUPTED: &str = "karpenter_nodeclaims_disrupted_total";
const DRAINED: &str = "karpenter_pods_drained_total";
const CREATED: &str = "karpenter_nodeclaims_created_total";

fn label<'a>(object: &'a Value, key: &str) -> &'a str {
    text(&object["metadata"]["labels"][key])
}

fn is_disrupted(node: &Value) -> bool {
    items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == "karpenter.sh/disrupted")
}

/// A pool of one type that removes nothing by choice, until [`Cluster::open_pool`].
fn fixed_pool(name: &str, kind: &str) -> Value {
    let only = format!("requirements: [{{key: {INSTANCE_TYPE}, operator: In, values: [{kind}]}}]");
    pool(name).with(&only).set("spec.disruption", "budgets: [{nodes: '0'}]")
}

/// A Deployment with one pod on each node.
fn apart(name: &str, replicas: u32) -> Value {
    deployment(name, replicas, "cpu: 1").with(&affinity("podAntiAffinity", name, HOSTNAME))
}
