//! No machine is launched without a claim, launched twice, launched past a limit, or left behind.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde::Deserialize;
use serde_json::Value;
use tonnage_api::marks;
use tonnage_api::objects::Amounts;
use tonnage_model::{Name, Resources, keys};
use tonnage_state::convert;

use super::violation::{Finding, Rule};
use crate::cloud::Machine;
use crate::store::{NODE_CLAIM, NODE_POOL, is_deleting, named, true_condition};
use crate::time::Time;
use crate::world::World;

#[derive(Default)]
pub struct Launches {
    /// When each claim was first stored with a finalizer. A late launch may outlive its claim, so none is dropped.
    written: BTreeMap<Name, Time>,
    /// The claims that are leaving or are chosen for a disruption.
    leaving: BTreeSet<Name>,
    /// When each claim's last disruption was rolled back.
    rolled_back: BTreeMap<Name, Time>,
}

impl Launches {
    pub fn note_claim(&mut self, world: &World, name: &Name, claim: Option<&Value>) -> Option<Finding> {
        let Some(claim) = claim else {
            self.leaving.remove(name);
            self.rolled_back.remove(name);
            // A late launch gives a machine that the claim never knew of, which is collected as a stray.
            let is_registered = |machine: &&Rc<Machine>| {
                world.store.objects.nodes().get(&machine.name).is_some_and(|node| !node.has_taint(marks::UNREGISTERED))
            };
            let machine = world.cloud.machines.of_claim(name).find(is_registered)?;
            return Some((
                Rule::MachineLeaked,
                format!("NodeClaim {name} is gone while its machine {} runs", machine.name),
            ));
        };
        if claim["metadata"]["finalizers"].as_array().is_some_and(|finalizers| !finalizers.is_empty()) {
            self.written.entry(name.clone()).or_insert(world.now());
        }
        if is_deleting(claim) || true_condition(claim, "DisruptionReason").is_some() {
            self.leaving.insert(name.clone());
        } else if self.leaving.remove(name) {
            self.rolled_back.insert(name.clone(), world.now());
        }
        None
    }

    pub fn check_launch(&self, world: &World, machine: &Machine) -> Option<Finding> {
        let claim = machine.claim()?;
        let Some(written) = self.written.get(claim) else {
            return Some((
                Rule::LaunchWithoutClaim,
                format!("{} was launched before NodeClaim {claim} was written", machine.name),
            ));
        };
        if let Some(other) = world.cloud.machines.of_claim(claim).find(|other| other.name != machine.name) {
            return Some((
                Rule::LaunchedTwice,
                format!("NodeClaim {claim} has both {} and {}", other.name, machine.name),
            ));
        }
        self.check_limits(world, machine, *written)
    }

    /// A replacement may use the share of the nodes that it replaces, even if their disruption is then rolled back.
    fn check_limits(&self, world: &World, machine: &Machine, written: Time) -> Option<Finding> {
        let pool = machine.spec.labels.get(keys::NODE_POOL)?;
        let limits = Amounts::deserialize(&world.store.objects.get(NODE_POOL, &named(pool))?["spec"]["limits"]).ok()?;
        let stays = |claim: &Name| {
            world.store.objects.get(NODE_CLAIM, &named(claim)).is_some()
                && !self.leaving.contains(claim)
                && self.rolled_back.get(claim).is_none_or(|time| *time < written)
        };
        machine.claim().filter(|claim| stays(claim))?;
        let mut used = Resources::default();
        for other in world.cloud.machines.all().filter(|other| other.spec.labels.get(keys::NODE_POOL) == Some(pool)) {
            if other.claim().is_some_and(stays) {
                used.add_machines(&other.spec.capacity, 1);
            }
        }
        let limits = convert::resources("", &limits).ok()?;
        let (resource, limit) = limits.iter().find(|(resource, limit)| used.get(resource) > *limit)?;
        let [used, limit] = [used.get(resource), limit].map(|amount| Resources::describe(resource, amount));
        Some((Rule::PoolLimit, format!("with {}, NodePool {pool} has {used}, over its limit of {limit}", machine.name)))
    }
}
