//! What each fault does.

use std::ops::Range;
use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};
use tonnage_api::marks;
use tonnage_decide::Action;
use tonnage_model::{Name, keys};

use super::replicas::{Interference, LEASE_DURATION, ProcessId, Replicas};
use crate::calls::Failure;
use crate::faults::{Fault, Strike};
use crate::store::{NODE, NODE_CLAIM, NODE_POOL, Part, PodId, Refusal, named};
use crate::time::Time;
use crate::timers::Timers;
use crate::world::World;

/// The watches that faults interrupt. `None` is all of them.
const WATCHES: [Option<&str>; 10] = [
    None,
    Some("Pod"),
    Some("Pod"),
    Some(NODE),
    Some(NODE),
    Some(NODE_CLAIM),
    Some(NODE_POOL),
    Some("PodDisruptionBudget"),
    Some("ReplicaSet"),
    Some("ProvisioningRequest"),
];

enum Protected {
    Node(Name),
    Pod(PodId),
}

pub struct Injector {
    /// When each protection that a fault has added is removed.
    protections: Timers<Protected>,
    /// The machines that the cloud will take away.
    interrupted: Timers<Name>,
    rng: fastrand::Rng,
}

/// The nodes that the autoscaler has tainted for removal, and that still have pods.
fn chosen_nodes(world: &World) -> Vec<Name> {
    let nodes = world.store.objects.nodes().values();
    let tainted = nodes.filter(|node| node.has_taint(marks::DISRUPTED) || node.has_taint(marks::TO_BE_DELETED));
    tainted.map(|node| node.name.clone()).filter(|node| !unprotected_pods(world, node).is_empty()).collect()
}

fn unprotected_pods(world: &World, node: &str) -> Vec<PodId> {
    let pods = world.store.pods.on_node(node).filter(|pod| !pod.is_daemon() && !pod.is_terminating());
    pods.filter(|pod| pod.template.protected_for().is_none()).map(|pod| pod.id).collect()
}

pub fn is_possible(world: &World, is_stopping: bool, fault: Fault) -> bool {
    match fault {
        Fault::Restart => !is_stopping,
        Fault::MachineVanishes => world.cloud.machines.all().next().is_some(),
        Fault::Interruption | Fault::StrayMachine => {
            world.cloud.machines.all().any(|machine| machine.claim().is_some())
        }
        Fault::LateProtection => !chosen_nodes(world).is_empty(),
        _ => true,
    }
}

/// How long before it takes a machine away the cloud says so.
const NOTICE: Duration = Duration::from_secs(120);

/// Sets `do-not-disrupt`, or with a null removes it.
fn annotate(world: &mut World, target: &Protected, value: Value) -> Result<(), Refusal> {
    let (store, annotations) = (&mut world.store, json!({marks::DO_NOT_DISRUPT: value}));
    let written = match target {
        Protected::Pod(id) => store.patch_pod(*id, &json!({"annotations": annotations})),
        Protected::Node(name) => {
            let patch = json!({"metadata": {"annotations": annotations}});
            store.objects.patch(&mut store.log, NODE, &named(name), &patch, Part::All).map(drop)
        }
    };
    if matches!(written, Err(Refusal::NotFound)) { Ok(()) } else { written }
}

impl Injector {
    pub fn new(rng: fastrand::Rng) -> Self {
        Self { protections: Timers::default(), interrupted: Timers::default(), rng }
    }

    fn seconds(&mut self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.rng.u64(range.start * 1000..range.end * 1000))
    }

    pub fn next_due(&self) -> Option<Time> {
        crate::timers::earliest([self.protections.next_due(), self.interrupted.next_due()])
    }

    pub fn run(&mut self, world: &mut World) -> Result<(), Refusal> {
        while let Some(machine) = self.interrupted.pop_due(world.now()) {
            world.cloud.machines.take_away(&machine);
        }
        self.protections.pop_due(world.now()).map_or(Ok(()), |target| annotate(world, &target, Value::Null))
    }

    /// Sends the actions of the leader's step, as far as the fault lets it. Returns for how long the fault keeps news
    /// from the autoscaler, or holds up what it has decided.
    pub fn inject(
        &mut self,
        Strike { fault, action: target }: Strike,
        world: &mut World,
        replicas: &mut Replicas,
        (leader, mut actions): (ProcessId, Vec<Action>),
    ) -> Result<Duration, Refusal> {
        let (now, mut delay) = (world.now(), Duration::ZERO);
        let mut interferences = vec![Interference::default(); actions.len()];
        let mut struck = Interference::default();
        match fault {
            Fault::Crash => {
                actions.truncate(self.rng.usize(..=actions.len()));
                delay = LEASE_DURATION;
            }
            Fault::Restart => {
                replicas.stop_leader(now);
                delay = LEASE_DURATION;
            }
            Fault::LeaderChange => {
                let lease_left = self.seconds(0..10);
                replicas.end_lease(now, now + lease_left);
                for interference in &mut interferences {
                    interference.delay = self.seconds(0..20);
                }
                delay = lease_left + Duration::from_secs(2);
            }
            Fault::LateWatch | Fault::RestartedWatch => {
                delay = self.seconds(1..30);
                let kind = WATCHES[self.rng.usize(..WATCHES.len())];
                tracing::debug!(?kind, ?delay, "a watch is interrupted");
                if let Some((_, process)) = replicas.leader() {
                    process.watches.interrupt(kind, now + delay, fault == Fault::RestartedWatch);
                }
            }
            // The autoscaler knows how the cluster has changed meanwhile, so this excuses nothing.
            Fault::StaleSolve => struck.delay = self.seconds(2..90),
            Fault::SlowWrite => {
                delay = self.seconds(1..20);
                struck.delay = delay;
            }
            Fault::FailedWrite => struck.failure = Some(Failure::Rejected),
            Fault::LostAnswer => struck.failure = Some(Failure::AnswerLost),
            Fault::StockOut => {
                let instance_type = match target.map(|position| &actions[position]) {
                    Some(Action::Provider(_, tonnage_decide::ProviderCall::Launch(_, order, _))) => {
                        order.choices().next().map(|first| &first.kind.name)
                    }
                    Some(Action::ChangeGroup { group, .. }) => {
                        world.cloud.groups.get(group).and_then(|group| group.machine.labels.get(keys::INSTANCE_TYPE))
                    }
                    _ => None,
                };
                let until = now + self.seconds(30..400);
                world.cloud.machines.stock_outs.extend(instance_type.map(|name| (name.clone(), until)));
            }
            Fault::Quota => world.cloud.machines.quota_used_until = now + self.seconds(10..200),
            Fault::MachineNeverJoins => world.cloud.machines.failing_boots += 1,
            Fault::MachineVanishes => {
                let names = world.cloud.machines.all().map(|machine| machine.name.clone()).collect_vec();
                if let Some(name) = self.rng.choice(names) {
                    world.cloud.machines.take_away(&name);
                }
            }
            Fault::Interruption => {
                let claimed = world.cloud.machines.all().filter(|machine| machine.claim().is_some());
                if let Some(name) = self.rng.choice(claimed.map(|machine| machine.name.clone()).collect_vec()) {
                    world.cloud.machines.give_notice(&name, now + NOTICE);
                    self.interrupted.add(now + NOTICE, name);
                }
            }
            Fault::StrayMachine => world.cloud.machines.add_stray(),
            Fault::LateProtection => self.protect(world)?,
        }
        if let Some(position) = target {
            interferences[position] = struck;
        }
        for (action, interference) in actions.into_iter().zip(interferences) {
            replicas.send(now, leader, action, interference);
        }
        if fault == Fault::Crash {
            replicas.kill(now, leader, LEASE_DURATION);
        }
        Ok(delay)
    }

    fn protect(&mut self, world: &mut World) -> Result<(), Refusal> {
        let Some(node) = self.rng.choice(chosen_nodes(world)) else { return Ok(()) };
        let target = match self.rng.choice(unprotected_pods(world, &node)) {
            Some(pod) if self.rng.u8(..4) > 0 => Protected::Pod(pod),
            _ => Protected::Node(node),
        };
        annotate(world, &target, "true".into())?;
        let end = world.now() + self.seconds(60..400);
        self.protections.add(end, target);
        Ok(())
    }
}
