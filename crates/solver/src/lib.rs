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

use std::borrow::Cow;

pub use check::{Fault, Misfit, Scheduler, check};
pub use explain::why_empty;
use tonnage_model::{Blocker, Plan, Snapshot, Unplaced};

/// Workloads that may be set aside before the whole plan is given up.
const MOST_SET_ASIDE: usize = 8;

/// The cheapest set of new nodes found for the snapshot's demand, and a reason for each pod left out.
pub fn solve(snapshot: &Snapshot) -> Plan {
    if snapshot.demands.is_empty() {
        return Plan::default();
    }
    let problem = problem::Problem::compile(snapshot);
    let (packing, steps) = pack::pack(&problem);
    report::plan(&packing, &steps)
}

/// A plan that has passed the checker. If the checker faults a workload, the others are planned without it.
pub fn solve_checked(snapshot: &Snapshot) -> Result<Plan, Fault> {
    let (mut rest, mut set_aside) = (Cow::Borrowed(snapshot), Vec::new());
    loop {
        let mut plan = solve(&rest);
        match check(&rest, &plan) {
            Ok(()) => {
                plan.unplaced.append(&mut set_aside);
                return Ok(plan);
            }
            Err(Fault { demand: Some(demand), message }) if set_aside.len() < MOST_SET_ASIDE => {
                let count = std::mem::take(&mut rest.to_mut().demands[demand].count);
                let reason = format!("Its plan failed Tonnage's own check ({message}); please report this as a bug.");
                set_aside.push(Unplaced { demand, count, blocker: Blocker::PodRule, reason });
            }
            Err(fault) => return Err(fault),
        }
    }
}
