//! The processes of Tonnage that run, and their calls that are on the way.

use std::collections::BTreeMap;
use std::time::Duration;

use tonnage_decide::{Action, Event, Settings, Suppliers};

use crate::calls::{self, Failure};
use crate::checks::Author;
use crate::process::Process;
use crate::scenario::ObjectError;
use crate::time::{self, Time};
use crate::timers::{Timers, earliest};
use crate::world::World;

/// How long the kubelet takes to restart a process, and how long it lets one take to stop.
const RESTART_TIME: Duration = Duration::from_secs(2);
const STOP_TIME: Duration = Duration::from_secs(30);
/// The default of `--leader-elect-lease-duration`.
pub const LEASE_DURATION: Duration = Duration::from_secs(15);

pub type ProcessId = u32;

/// What a fault does to one call.
#[derive(Clone, Copy, Default)]
pub struct Interference {
    /// Before it is sent.
    pub delay: Duration,
    /// After it has had its effect.
    pub reply_delay: Duration,
    pub failure: Option<Failure>,
}

pub struct Outgoing {
    action: Action,
    failure: Option<Failure>,
    reply_delay: Duration,
}

enum Task {
    /// The new process is elected at that time.
    Start(Time),
    Elect(ProcessId),
    Kill(ProcessId),
    /// A call that was sent by a process which has since ended.
    Land(Box<Action>, Author),
}

struct Replica {
    process: Process,
    outgoing: Timers<Outgoing>,
}

/// What one call of [`Replicas::run`] has done.
pub enum Progress {
    /// A process has taken a step, and [`Replicas::send`] must get its actions.
    Stepped(ProcessId, Vec<Action>),
    Wrote(Author),
}

pub struct Replicas {
    pub settings: Settings,
    suppliers: Suppliers,
    running: BTreeMap<ProcessId, Replica>,
    started: ProcessId,
    /// The process that holds the Lease and is to keep it.
    leader: Option<ProcessId>,
    tasks: Timers<Task>,
    rng: fastrand::Rng,
}

impl Replica {
    fn author(&self, now: Time) -> Author {
        if now < self.process.lease_until { Author::Leader } else { Author::FormerLeader }
    }

    fn may_send(&mut self, action: &Action) -> bool {
        calls::id_of(action).is_none_or(|id| self.process.autoscaler.may_send(id))
    }
}

impl Replicas {
    pub fn new(settings: Settings, suppliers: Suppliers, rng: fastrand::Rng) -> Self {
        let mut tasks = Timers::default();
        tasks.add(Time::ZERO, Task::Start(Time::ZERO));
        Self { settings, suppliers, running: BTreeMap::new(), started: 0, leader: None, tasks, rng }
    }

    pub fn leader(&mut self) -> Option<(ProcessId, &mut Process)> {
        let id = self.leader?;
        Some((id, &mut self.running.get_mut(&id)?.process))
    }

    pub fn has_leader(&self) -> bool {
        self.leader.is_some()
    }

    pub fn processes(&mut self) -> impl Iterator<Item = &mut Process> {
        self.running.values_mut().map(|replica| &mut replica.process)
    }

    /// The process that serves the admission webhook, if any does.
    pub fn webhook_server(&self) -> Option<&Process> {
        self.running.values().next_back().map(|replica| &replica.process).filter(|_| self.settings.vertical.is_some())
    }

    pub fn set_time(&mut self, now: Time) {
        for process in self.processes() {
            process.autoscaler.set_time(time::timestamp(now));
        }
    }

    pub fn next_due(&self) -> Option<Time> {
        let of_replicas =
            self.running.values().flat_map(|replica| [replica.process.next_due(), replica.outgoing.next_due()]);
        earliest(of_replicas.chain([self.tasks.next_due()]))
    }

    /// Does one thing that is due.
    pub fn run(&mut self, world: &mut World) -> Result<Progress, ObjectError> {
        let now = world.now();
        if let Some(task) = self.tasks.pop_due(now) {
            return self.run_task(world, task).map(Progress::Wrote);
        }
        for (id, replica) in &mut self.running {
            if let Some(Outgoing { action, failure, reply_delay }) = replica.outgoing.pop_due(now) {
                let failure = if replica.may_send(&action) { failure } else { Some(Failure::NotSent) };
                tracing::debug!(?now, process = id, ?failure, "{}", calls::describe(&action));
                let latency = calls::latency(&action).unwrap_or_default();
                // A group may launch what it lacks while it is being listed, which is not the reader's doing.
                let author = if calls::is_write(&action) { replica.author(now) } else { Author::Cluster };
                if let Some(reply) = calls::perform(world, action, failure) {
                    replica.process.replies.add(now + latency + reply_delay, reply);
                }
                return Ok(Progress::Wrote(author));
            }
            if replica.process.next_due().is_some_and(|due| due <= now) {
                return Ok(Progress::Stepped(*id, replica.process.run(&world.store)?));
            }
        }
        Ok(Progress::Wrote(Author::Cluster))
    }

    fn run_task(&mut self, world: &mut World, task: Task) -> Result<Author, ObjectError> {
        let now = world.now();
        match task {
            Task::Start(elected) => {
                let process =
                    Process::start(self.settings.clone(), self.suppliers.clone(), &world.store, &mut self.rng)?;
                self.started += 1;
                self.running.insert(self.started, Replica { process, outgoing: Timers::default() });
                self.tasks.add(elected, Task::Elect(self.started));
            }
            Task::Elect(id) => {
                tracing::debug!(?now, process = id, "elected");
                self.leader = Some(id);
                if let Some((_, process)) = self.leader() {
                    process.elect();
                }
            }
            Task::Kill(id) => self.kill(now, id, LEASE_DURATION),
            Task::Land(action, author) => {
                tracing::debug!(?now, "late: {}", calls::describe(&action));
                calls::perform(world, *action, None);
                return Ok(author);
            }
        }
        Ok(Author::Cluster)
    }

    /// Queues one action of a process.
    pub fn send(&mut self, now: Time, id: ProcessId, action: Action, interference: Interference) {
        let Interference { delay, reply_delay, failure } = interference;
        let Some(replica) = self.running.get_mut(&id) else { return };
        match calls::latency(&action) {
            Some(latency) => {
                let turn = if matches!(action, Action::Api(..)) { replica.process.take_turn(now) } else { now };
                replica.outgoing.add(turn + delay + latency, Outgoing { action, failure, reply_delay });
            }
            // It gives up its Lease, so the next process need not wait for that to end.
            None if matches!(action, Action::Stopped) => self.kill(now, id, RESTART_TIME),
            None if matches!(action, Action::Record(_)) => tracing::debug!(?now, "{}", calls::describe(&action)),
            None => {}
        }
    }

    /// Each of its writes that is about to go out may have left already. A launch may take the cloud a long time.
    pub fn kill(&mut self, now: Time, id: ProcessId, until_next_leader: Duration) {
        let Some(mut replica) = self.running.remove(&id) else { return };
        while let Some(Outgoing { action, .. }) = replica.outgoing.pop_due(now + Duration::from_millis(100)) {
            if calls::is_write(&action) && self.rng.u8(..4) > 0 && replica.may_send(&action) {
                let longest = if matches!(action, Action::Provider(_, tonnage_decide::ProviderCall::Launch(..))) {
                    30_000
                } else {
                    1_000
                };
                self.tasks.add(
                    now + Duration::from_millis(self.rng.u64(..longest)),
                    Task::Land(Box::new(action), replica.author(now)),
                );
            }
        }
        if self.leader.take_if(|leader| *leader == id).is_some() {
            self.tasks.add(now + RESTART_TIME, Task::Start(now + until_next_leader));
        }
    }

    pub fn stop_leader(&mut self, now: Time) {
        let Some((id, process)) = self.leader() else { return };
        process.autoscaler.handle(Event::Stop);
        self.tasks.add(now + STOP_TIME, Task::Kill(id));
    }

    /// The leader's Lease ends then. It runs on for a while, as a process that was paused does.
    pub fn end_lease(&mut self, now: Time, until: Time) {
        let Some((id, process)) = self.leader() else { return };
        process.renew_leases(until);
        self.leader = None;
        self.tasks.add(now, Task::Start(until + RESTART_TIME));
        self.tasks.add(until + STOP_TIME, Task::Kill(id));
    }
}
