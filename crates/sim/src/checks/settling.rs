//! Once faults stop, nothing is left half done.

use tonnage_api::marks;
use tonnage_model::Taint;

use super::violation::{Finding, Rule};
use crate::cloud::Origin;
use crate::store::{NODE_CLAIM, NODE_POOL, is_deleting, named, true_condition};
use crate::world::World;

/// What the autoscaler puts on a node for a while.
const PASSING_TAINTS: [&str; 5] =
    [marks::DISRUPTED, marks::TO_BE_DELETED, marks::HOLD, marks::UNREGISTERED, Taint::CORDON_KEY];

/// Whether the node's drain rightly waits for one of its pods.
fn is_drain_blocked(world: &World, node: &str) -> bool {
    let claim = world
        .cloud
        .machines
        .named(node)
        .and_then(|machine| world.store.objects.get(NODE_CLAIM, &named(machine.claim()?)));
    let mut pods = world.store.pods.on_node(node);
    claim.is_some_and(|claim| is_deleting(claim))
        && pods.any(|pod| pod.is_protected(world.now()) || world.pod_budgets.allow_eviction(&world.store, pod).is_err())
}

fn leaked_machine(world: &World) -> Option<String> {
    let (machines, objects) = (&world.cloud.machines, &world.store.objects);
    machines.all().find_map(|machine| match &machine.origin {
        Origin::Claim { name, .. } => {
            let claim = objects.get(NODE_CLAIM, &named(name));
            let is_known = claim.is_some_and(|claim| claim["status"]["providerID"] == machine.provider_id());
            (!is_known).then(|| format!("{} runs, and no NodeClaim has its provider ID", machine.name))
        }
        Origin::Group(group) => {
            let is_above_minimum = machines.of_group(group).count() as u32 > world.cloud.groups.get(group)?.min;
            let is_useless = is_above_minimum && !objects.nodes().contains_key(&machine.name);
            is_useless.then(|| format!("{} of group {group} runs, and has no Node", machine.name))
        }
    })
}

fn unfinished_claim(world: &World) -> Option<String> {
    world.store.objects.list(NODE_CLAIM).find_map(|(key, claim)| {
        match world.cloud.machines.of_claim(&key.name).next() {
            None => Some(format!("NodeClaim {key} has no machine")),
            Some(machine) if is_drain_blocked(world, &machine.name) => None,
            Some(_) if is_deleting(claim) => Some(format!("NodeClaim {key} is still being deleted")),
            Some(_) if true_condition(claim, "Initialized").is_none() => {
                Some(format!("NodeClaim {key} is not initialized"))
            }
            Some(_) => true_condition(claim, "DisruptionReason")
                .map(|_| format!("NodeClaim {key} is still marked for disruption")),
        }
    })
}

fn unfinished_node(world: &World) -> Option<String> {
    world.store.objects.nodes().values().find_map(|node| {
        if world.cloud.machines.named(&node.name).is_none() {
            return Some(format!("Node {} has no machine", node.name));
        }
        let taint =
            PASSING_TAINTS.iter().find(|key| node.has_taint(key)).filter(|_| !is_drain_blocked(world, &node.name))?;
        Some(format!("Node {} still has the taint {taint}", node.name))
    })
}

fn extra_pod(world: &World) -> Option<String> {
    let pods = &world.store.pods;
    let has_successor =
        |pod: &&std::rc::Rc<crate::store::Pod>| pods.of_owner(pod.owner).all(|other| other.is_serving());
    let extra = pods.all().filter(|pod| pod.is_orphan && !pod.is_protected(world.now())).find(has_successor)?;
    Some(format!("pod {} has been released from its ReplicaSet, and still runs", extra.key))
}

/// Such a cluster is never quiet for long.
pub fn do_nodes_expire_soon(world: &World) -> bool {
    let lifetimes = world.store.objects.list(NODE_POOL).filter_map(|(_, pool)| {
        tonnage_state::convert::go_duration(pool["spec"]["template"]["spec"]["expireAfter"].as_str()?).ok()
    });
    lifetimes.min().is_some_and(|lifetime| lifetime < std::time::Duration::from_hours(24))
}

/// The first thing that is not as it should stay.
pub fn unfinished(world: &World) -> Option<Finding> {
    let leak = leaked_machine(world).map(|message| (Rule::MachineLeaked, message));
    leak.or_else(|| {
        Some((
            Rule::NotSettled,
            unfinished_claim(world).or_else(|| unfinished_node(world)).or_else(|| extra_pod(world))?,
        ))
    })
}
