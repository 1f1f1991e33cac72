//! ProvisioningRequests.

mod atomic;
mod booking;
mod kueue;
mod on_groups;
mod selection;

use crate::*;

pub const ENABLED: &str = "--enable-provisioning-requests";
const ANSWERS: &str = "tonnage_provisioning_request_answers_total";
const FOUND: [&str; 3] = ["Provisioned", "True", "CapacityIsFound"];
pub const BOUGHT: [&str; 3] = ["Provisioned", "True", "CapacityIsProvisioned"];
pub const WAITS: [&str; 3] = ["Provisioned", "False", "Provisioning"];
const REFUSED: [&str; 3] = ["Provisioned", "False", "CapacityIsNotFound"];
const EXPIRED: [&str; 3] = ["BookingExpired", "True", "CapacityReservationTimeExpired"];

#[track_caller]
pub fn answer(plane: &ControlPlane, request: &str, condition: [&str; 3]) -> String {
    plane.condition(&format!("ProvisioningRequest/{request}"), condition)
}

fn template(name: &str, requests: &str) -> Value {
    pod_template(pod(name, requests))
}

fn definition() -> Value {
    let is_it = |crd: &Value| name(crd).starts_with("provisioningrequests.");
    tonnage_api::crd::definitions().into_iter().find(is_it).unwrap()
}

pub fn held(plane: &ControlPlane) -> usize {
    plane.list("Node").iter().filter(|node| taints(node).contains(&"tonnage.dev/hold")).count()
}

pub fn created(tonnage: &Autoscaler) -> f64 {
    tonnage.metric("karpenter_nodeclaims_created_total", &[]).unwrap_or(0.0)
}

#[track_caller]
fn await_nothing_left(plane: &ControlPlane) {
    plane.wait_until("every machine to go", || plane.list("NodeClaim").len() + plane.list("Node").len() == 0);
}

/// They fill nodes of 4 cpu exactly, as one of each. Spread evenly, the small ones leave no room for the large.
const SIZES: [(&str, &str); 3] = [("s", "cpu: 500m"), ("m", "cpu: 1200m"), ("l", "cpu: 2300m")];

pub fn three_sizes(request: fn(&str, &[(&str, i64)]) -> Value) -> Vec<Value> {
    let templates = SIZES.map(|(name, size)| template(name, size));
    [&templates[..], &[request("r", &SIZES.map(|(name, _)| (name, 4)))]].concat()
}

pub fn consume_smallest_first(plane: &ControlPlane) {
    for (name, size) in SIZES {
        plane.apply(&[consuming("r", deployment(name, 4, size))]);
        plane.running(&format!("app={name}"), 4);
    }
}
