//! The gauges of this process.

use itertools::Itertools;
use tonnage_decide::State;

use crate::context::Context;
use crate::registry::Registry;

pub fn describe(context: &Context, state: &mut State, all: &mut Registry) -> prometheus::Result<()> {
    let version = env!("CARGO_PKG_VERSION");
    let build =
        all.gauge("karpenter_build_info", "The running version.", &["version", "goversion", "goarch", "commit"])?;
    build.with_label_values(&[version, "", std::env::consts::ARCH, ""]).set(1.0);
    let build = all.gauge("tonnage_build_info", "1 for each replica.", &["version", "dry_run"])?;
    build.with_label_values(&[version, &context.settings.deciding.is_dry.to_string()]).set(1.0);

    let leader = all.gauge("leader_election_master_status", "1 while this replica has the Lease.", &["name"])?;
    let mut leases = context.settings.leases().map(|lease| lease.name.as_str()).collect_vec();
    if leases.is_empty() && context.suppliers.has_nodes() {
        leases.push("");
    }
    for name in leases {
        leader.with_label_values(&[name]).set((state.is_leading && context.settings.leadership.holds()).into());
    }
    for (name, (_, leadership)) in context.part_leases.lock().iter() {
        leader.with_label_values(&[name]).set(leadership.holds().into());
    }
    Ok(())
}
