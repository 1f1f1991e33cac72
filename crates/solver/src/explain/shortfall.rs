//! Says in numbers what a plan has found no room for.

use itertools::Itertools;
use tonnage_model::{Plan, Resources, Snapshot, Target, keys};

use super::some_of;
use crate::Scheduler;

/// Demands that get a sentence of their own.
const MOST_NAMED: usize = 3;

/// `None` if every pod is placed. Without any pool, it gives what stops each node instead of what stops a new one.
pub fn shortfall(snapshot: &Snapshot, plan: &Plan) -> Option<String> {
    let demands = &snapshot.demands;
    let lefts = plan.unplaced.iter().into_group_map_by(|left| left.demand).into_iter().sorted_by_key(|(at, _)| *at);
    let lefts = lefts.map(|(at, lefts)| (&demands[at], lefts.iter().map(|left| left.count).sum::<u32>(), lefts[0]));
    let lefts = Some(lefts.collect_vec()).filter(|lefts| !lefts.is_empty())?;
    let mut missing = Resources::default();
    for (demand, count, _) in &lefts {
        missing.add_all(&demand.shape.requests, (*count).into());
    }
    let amounts = missing.iter().filter(|(name, _)| *name != keys::PODS);
    let amounts = amounts.map(|(name, amount)| Resources::describe(name, amount)).join(", ");
    let mut text = format!(
        "There is no room for {} of {} pods{}{amounts}.",
        lefts.iter().map(|(_, count, _)| count).sum::<u32>(),
        demands.iter().map(|demand| demand.count).sum::<u32>(),
        if amounts.is_empty() { "" } else { ", which ask for " },
    );

    let mut scheduler = Scheduler::new(snapshot, snapshot.nodes.iter().map(AsRef::as_ref).collect());
    for placement in &plan.placements {
        if let Target::Existing(node) = placement.target {
            scheduler.add(&demands[placement.demand].shape, node, placement.count);
        }
    }
    for (demand, count, left) in lefts.into_iter().take(MOST_NAMED) {
        let cause = match snapshot.nodes.len() {
            _ if !snapshot.pools.is_empty() => left.reason.clone(),
            0 => "There is no node.".into(),
            nodes => {
                let misfits = (0..nodes).filter_map(|node| scheduler.admits(&demand.shape, node).err()).counts();
                let misfits = misfits.into_iter().map(|(misfit, count)| (std::cmp::Reverse(count), misfit.to_string()));
                let each = misfits.sorted().map(|(count, misfit)| format!("on {} of {nodes} nodes {misfit}", count.0));
                some_of(each).replacen("on", "On", 1) + "."
            }
        };
        text += &format!(" {}, {count} of {}: {cause}", demand.workload, demand.count);
    }
    Some(text)
}
