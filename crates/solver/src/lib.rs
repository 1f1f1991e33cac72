//! Packs pods onto the cheapest nodes, and checks plans. Internal to Tonnage: no stable API.
//!
//! Nothing here reads a clock or knows a Kubernetes type. All effort is counted in steps, so one snapshot always
//! gives one plan. `docs/architecture.md` describes the method.

mod check;
mod explain;
mod floor;
mod lp;
mod pack;
mod problem;
mod report;

pub use check::{Fault, Misfit, Scheduler, check};
use tonnage_model::{Plan, Snapshot};

/// The cheapest set of new nodes found for the snapshot's demand, and a reason for each pod left out.
pub fn solve(snapshot: &Snapshot) -> Plan {
    if snapshot.demands.is_empty() {
        return Plan::default();
    }
    let problem = problem::Problem::compile(snapshot);
    let (packing, steps) = pack::pack(&problem);
    report::plan(&packing, &steps)
}
