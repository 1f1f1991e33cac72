//! ProvisioningRequests.

mod atomic;
mod booking;
mod kueue;
mod on_groups;
mod selection;

use crate::*;

const ENABLED: &str = "--enable-provisioning-requests";
const ANSWERS: &str = "tonnage_provisioning_request_answers_total";
const FOUND: [&str; 3] = ["Provisioned", "True", "CapacityIsFound"];
const BOUGHT: [&str; 3] = ["Provisioned", "True", "CapacityIsProvisioned"];
const WAITS: [&str; 3] = ["Provisioned", "False", "Provisioning"];
const REFUSED: [&str; 3] = ["Provisioned", "False", "CapacityIsNotFound"];
const EXPIRED: [&str; 3] = ["BookingExpired", "True", "CapacityReservationTimeExpired"];

#[track_caller]
fn answer(plane: &ControlPlane, request: &str, condition: [&str; 3]) -> String {
    plane.condition(&format!("ProvisioningRequest/{request}"), condition)
}

fn template(name: &str, requests: &str) -> Value {
    pod_template(pod(name, requests))
}

fn definition() -> Value {
    let is_it = |crd: &Value| name(crd).starts_with("provisioningrequests.");
    tonnage_api::crd::definitions().into_iter().find(is_it).unwrap()
}

fn held(plane: &ControlPlane) -> usize {
    plane.list("Node").iter().filter(|node| taints(node).contains(&"tonnage.dev/hold")).count()
}

fn created(tonnage: &Autoscaler) -> f64 {
    tonnage.metric("karpenter_nodeclaims_created_total", &[]).unwrap_or(0.0)
}

#[track_caller]
fn await_nothing_left(plane: &ControlPlane) {
    plane.wait_until("every machine to go", || plane.list("NodeClaim").len() + plane.list("Node").len() == 0);
}
