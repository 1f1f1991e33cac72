//! Checks that the daemons which a plan does not count would really be preempted.

use std::collections::BTreeMap;

use itertools::Itertools;
use tonnage_model::{Name, Node, Plan, Resources, Snapshot};

use super::fault::Fault;

/// By position, each node that loses daemons, without them.
pub fn apply(snapshot: &Snapshot, plan: &Plan, nodes: &[&Node]) -> Result<BTreeMap<usize, Node>, Fault> {
    let placements = plan.placements.iter().take_while(|_| !plan.preemptions.is_empty());
    let placements = placements.into_group_map_by(|placement| placement.target);
    let mut changed = BTreeMap::new();
    for preemption in &plan.preemptions {
        let at = preemption.target.position(snapshot.nodes.len());
        let node = changed.get(&at).unwrap_or(nodes[at]);
        let after = node.keeping(|resident| !preemption.evicts(&node.residents[resident].shape));
        for daemon in node.residents.iter().map(|resident| &resident.shape).filter(|pod| preemption.evicts(pod)) {
            let pods = placements.get(&preemption.target).into_iter().flatten();
            let (above, others): (Vec<_>, Vec<_>) = pods
                .map(|placement| (&snapshot.demands[placement.demand].shape, placement.count))
                .partition(|(pod, _)| pod.can_preempt(daemon.priority));
            let mut asked = Resources::default();
            for (pod, count) in &others {
                asked.add_all(&pod.requests, (*count).into());
            }
            let fits_beside = |(name, amount): (&Name, i64)| {
                let taken = after.residents.requested().get(name).saturating_add(daemon.requests.get(name));
                amount == 0 || amount <= node.allocatable.get(name).saturating_sub(taken)
            };
            if above.is_empty() || !asked.iter().all(fits_beside) {
                return Err(Fault::of_plan(format!(
                    "a daemon on {} is not counted, but its pods cannot preempt it",
                    node.name
                )));
            }
        }
        changed.insert(at, after);
    }
    Ok(changed)
}
