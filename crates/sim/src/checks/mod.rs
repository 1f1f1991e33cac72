//! The safety rules. They are checked on every change, and read the world, never the autoscaler's state.

mod budgets;
mod delays;
mod launches;
mod outages;
mod pods;
mod settling;
mod violation;

use std::time::Duration;

use budgets::Budgets;
use delays::Delays;
use launches::Launches;
use pods::Protections;
use violation::Finding;
pub use violation::{Rule, Violation};

use crate::cloud::MachineEvent;
use crate::store::{Change, NODE_CLAIM, Pod, is_deleting};
use crate::time::Time;
use crate::world::World;

/// Later ones most likely follow from the first.
const MOST_VIOLATIONS: usize = 20;
/// A cluster has settled if no machine or pod has been added or removed for this long.
const QUIET_TIME: Duration = Duration::from_mins(15);

/// Who has made a change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Author {
    Cluster,
    Leader,
    /// A process of the autoscaler whose Lease had ended when it sent the call.
    FormerLeader,
}

#[derive(Default)]
pub struct Checks {
    seed: u64,
    pub violations: Vec<Violation>,
    pub delays: Delays,
    launches: Launches,
    budgets: Budgets,
    protections: Protections,
    outages: outages::Outages,
    last_activity: Time,
}

/// The pod as it was, if this change began its deletion.
pub fn deleted_pod(change: &Change) -> Option<&Pod> {
    let Change::Pod { before: Some(before), after } = change else { return None };
    (!before.is_terminating() && after.as_ref().is_none_or(|pod| pod.is_terminating())).then_some(before)
}

impl Checks {
    pub fn new(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    pub fn report(&mut self, now: Time, finding: Option<Finding>) {
        if let Some((rule, message)) = finding.filter(|_| self.violations.len() < MOST_VIOLATIONS) {
            tracing::error!(?now, %rule, message, "a safety rule is broken");
            self.violations.push(Violation { rule, seconds: now.as_secs_f64(), message, seed: self.seed });
        }
    }

    pub fn note_machine(&mut self, world: &World, event: &MachineEvent, author: Author) {
        let (machine, finding) = match event {
            MachineEvent::Launched(machine) => (machine, self.launches.check_launch(world, machine)),
            MachineEvent::Terminated(machine) => {
                (machine, self.protections.check_termination(world, &self.delays, &machine.name, machine.claim()))
            }
            MachineEvent::Vanished(machine) => (machine, None),
        };
        self.last_activity = world.now();
        self.report(world.now(), finding);
        if author == Author::FormerLeader {
            let message = format!("a process whose Lease had ended launched or terminated {}", machine.name);
            self.report(world.now(), Some((Rule::NotLeader, message)));
        }
    }

    pub fn note(&mut self, world: &World, change: &Change, author: Author) {
        let now = world.now();
        if author == Author::FormerLeader {
            let message = format!("a process whose Lease had ended wrote {} {}", change.kind(), change.key());
            self.report(now, Some((Rule::NotLeader, message)));
        }
        if let Some(pod) = deleted_pod(change).filter(|_| author != Author::Cluster) {
            self.last_activity = now;
            self.report(now, self.protections.check_eviction(world, &self.delays, pod));
            self.report(now, self.outages.check_eviction(world, &self.delays, pod));
        }
        self.outages.note(now, change, author != Author::Cluster);
        match change {
            Change::Pod { before, after: Some(pod) } => {
                self.protections.note_pod(now, pod.id, Some(pod));
                if before.as_ref().is_some_and(|before| before.node.is_none()) {
                    self.report(now, pods::check_binding(world, &self.delays, pod));
                }
            }
            Change::Pod { before: Some(pod), after: None } => self.protections.note_pod(now, pod.id, None),
            Change::Node { after: Some(node), .. } => self.protections.note_node(now, &node.name, Some(node)),
            Change::Node { before: Some(node), after: None } => {
                self.protections.note_node(now, &node.name, None);
                self.budgets.note_removal(now, node);
            }
            Change::Object { kind, key, before, after } if kind == NODE_CLAIM => {
                let finding = self.launches.note_claim(world, &key.name, after.as_deref());
                self.report(now, finding);
                let was_staying = before.as_ref().is_some_and(|before| !is_deleting(before));
                if let Some(claim) =
                    after.as_ref().filter(|claim| was_staying && is_deleting(claim) && author != Author::Cluster)
                    && let Some(reason) =
                        budgets::disruption_reason(claim).filter(|_| !budgets::has_expired(claim, now))
                {
                    self.report(now, self.budgets.check_deletion(world, claim));
                    self.report(now, self.protections.check_disruption(world, &self.delays, claim, reason));
                }
            }
            _ => {}
        }
    }

    /// Why the cluster has not settled yet.
    pub fn unsettled(&self, world: &World) -> Option<Finding> {
        let is_active = world.now() < self.last_activity + QUIET_TIME && !settling::do_nodes_expire_soon(world);
        let activity = || (Rule::NotSettled, "machines are still being launched or terminated, or pods evicted".into());
        settling::unfinished(world).or_else(|| is_active.then(activity))
    }
}
