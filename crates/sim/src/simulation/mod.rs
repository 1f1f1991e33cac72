//! The loop that moves time forward, to whatever is due next.

mod injection;
mod manual;
mod replicas;

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use injection::Injector;
pub use manual::ManualSimulation;
pub use replicas::Interference;
use replicas::{ProcessId, Progress, Replicas};
use serde::Serialize;
use tonnage_decide::{Action, KubeEvent, Settings};

use crate::checks::{self, Author, Checks, Rule, Violation};
use crate::controllers::Webhook;
use crate::error::Error;
use crate::faults::{FaultCounts, Faults};
use crate::figures::{BillMeter, Figures, Floor, Meter};
use crate::process;
use crate::reclaims::{Reclaimer, Reclaims};
use crate::recommender::{Fit, Recommender, Rightsizing};
use crate::scenario::Scenario;
use crate::time::Time;
use crate::timeline::{Event, Timeline};
use crate::timers::earliest;
use crate::world::{Timings, World};

/// After the last fault, the cluster must settle within this time. It is looked at this often.
const SETTLING_TIME: Duration = Duration::from_hours(3);
const SETTLING_INTERVAL: Duration = Duration::from_mins(1);
/// A process that takes more steps than this while no time passes will never stop.
const MOST_STEPS_AT_ONCE: u32 = 100_000;
/// Progress is reported so many times.
const REPORTS: u32 = 1000;

#[derive(Clone, Default)]
pub struct Options {
    pub settings: Settings,
    pub timings: Timings,
    pub seed: u64,
    pub faults: u32,
    /// Leaves the floor at zero, which saves its plans.
    pub skips_floor: bool,
    /// It applies to the usage in the timeline, where the settings have vertical autoscaling.
    pub rightsizing: Rightsizing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// With the time that has been played.
    Playing(Duration),
    /// The timeline is over, and the cluster recovers from its faults.
    Settling,
    Floor,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub seed: u64,
    /// The pods that had no node when the timeline ended, or after faults when the cluster had settled.
    pub pending_at_end: usize,
    /// Pods that failed because their kubelet could not run them.
    pub rejected_by_kubelets: u64,
    pub violations: Vec<Violation>,
    /// The autoscaler's Warning events, by reason.
    pub warnings: BTreeMap<&'static str, Warnings>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub faults: Option<FaultCounts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reclaims: Option<Reclaims>,
    /// For CPU and memory, if the timeline has usage.
    #[serde(skip)]
    pub fit: Option<[Fit; 2]>,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Warnings {
    pub count: u64,
    /// The object and the message of the last one.
    pub last: String,
}

struct Simulation<'t> {
    world: World,
    /// Those that are yet to come.
    events: &'t [(Time, Event)],
    replicas: Replicas,
    faults: Faults,
    injector: Injector,
    reclaimer: Reclaimer,
    checks: Checks,
    meter: Meter,
    recommender: Recommender,
    warnings: BTreeMap<&'static str, Warnings>,
    /// Sees each action that no fault strikes, and says what happens to it.
    intercept: Box<dyn FnMut(&Action) -> Interference>,
    steps_at_once: u32,
    has_failed: bool,
}

/// Plays the timeline against the real autoscaler. The same arguments give the same outcome.
pub fn simulate(
    scenario: &Scenario,
    timeline: &Timeline,
    options: &Options,
    report: &mut dyn FnMut(Stage),
) -> Result<Outcome, Error> {
    let mut simulation = Simulation::new(scenario, timeline, options)?;
    let play = AssertUnwindSafe(|| simulation.play(timeline.end, options.faults > 0, report));
    match std::panic::catch_unwind(play) {
        Ok(played) => played?,
        Err(panic) => {
            let message = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
            simulation.fail(Rule::Panic, message.unwrap_or("it gave no message").into());
        }
    }
    report(Stage::Floor);
    let Simulation { world, faults, checks, meter, warnings, recommender, reclaimer, .. } = simulation;
    Ok(Outcome {
        seed: options.seed,
        pending_at_end: world.pending_pods(),
        rejected_by_kubelets: world.kubelets.rejected,
        violations: checks.violations,
        warnings,
        faults: Some(faults.counts).filter(|_| options.faults > 0),
        reclaims: reclaimer.counts(),
        fit: recommender.fit(),
        figures: meter.finish(),
    })
}

impl<'t> Simulation<'t> {
    fn new(scenario: &Scenario, timeline: &'t Timeline, options: &Options) -> Result<Self, Error> {
        let (mut rng, settings) = (fastrand::Rng::with_seed(options.seed), &options.settings);
        let world = World::new(scenario, timeline, options.timings, &mut rng)?;
        let floor = match options.skips_floor {
            true => None,
            false => Some(Floor::new(scenario, &world.store, settings.policy, settings.gates.node_overlay)?),
        };
        Ok(Self {
            world,
            events: &timeline.events,
            replicas: Replicas::new(settings.clone(), process::suppliers(scenario), rng.fork()),
            faults: Faults::new(options.faults, timeline.end, rng.fork()),
            injector: Injector::new(rng.fork()),
            reclaimer: Reclaimer::new(scenario, timeline.end, rng.fork()),
            checks: Checks::new(options.seed),
            meter: Meter::new(timeline.end, floor, BillMeter::new(scenario, timeline.end)?),
            recommender: Recommender::new(options.rightsizing.clone()),
            warnings: BTreeMap::new(),
            intercept: Box::new(|_| Interference::default()),
            steps_at_once: 0,
            has_failed: false,
        })
    }
    fn fail(&mut self, rule: Rule, message: String) {
        self.checks.report(self.world.now(), Some((rule, message)));
        self.has_failed = true;
    }

    fn play(&mut self, end: Time, must_settle: bool, report: &mut dyn FnMut(Stage)) -> Result<(), Error> {
        self.propagate(Author::Cluster)?;
        for part in 1..=REPORTS {
            self.run_until(end * part / REPORTS)?;
            report(Stage::Playing(self.world.now()));
        }
        if must_settle {
            report(Stage::Settling);
            self.settle()?;
        }
        Ok(())
    }

    /// A pod that no node can take stays pending, which is no violation, so pending pods only keep the wait going.
    fn settle(&mut self) -> Result<(), Error> {
        while self.faults.deadline().is_some() && !self.has_failed {
            self.run_until(self.world.now() + SETTLING_INTERVAL)?;
        }
        let deadline = self.world.now() + SETTLING_TIME;
        while !self.has_failed {
            self.run_until(self.world.now() + SETTLING_INTERVAL)?;
            let unsettled = self.checks.unsettled(&self.world);
            if self.world.now() >= deadline || (unsettled.is_none() && self.world.pending_pods() == 0) {
                self.checks.report(self.world.now(), unsettled);
                break;
            }
        }
        Ok(())
    }

    fn apply(&mut self, event: &Event) -> Result<(), Error> {
        if let Event::Usage { workload, series } = event {
            self.recommender.set_series(self.world.now(), self.world.workloads[*workload], series.clone());
        }
        self.world.apply(event)
    }

    fn set_time(&mut self, now: Time) {
        if now > self.world.now() {
            self.world.store.log.now = now;
            self.replicas.set_time(now);
            self.steps_at_once = 0;
        }
    }

    fn run_until(&mut self, end: Time) -> Result<(), Error> {
        while !self.has_failed {
            let event = self.events.first().map(|(time, _)| *time);
            let fault = self.faults.deadline().filter(|_| self.replicas.has_leader());
            let (world, injector, replicas) =
                (self.world.next_due(), self.injector.next_due(), self.replicas.next_due());
            let recommender = self.recommender.next_due().map(|due| due.max(self.world.now()));
            let reclaimer = self.reclaimer.next_due();
            let Some(due) =
                earliest([event, world, injector, reclaimer, replicas, fault, recommender]).filter(|due| *due <= end)
            else {
                self.set_time(end);
                break;
            };
            self.set_time(due);
            let mut author = Author::Cluster;
            if event == Some(due) {
                self.apply(&self.events[0].1)?;
                self.events = &self.events[1..];
            } else if world == Some(due) {
                let webhook = self.replicas.webhook_server().map(|process| |pod| process.size_pod(pod));
                self.world.run(webhook.as_ref().map(|webhook| webhook as &Webhook))?;
            } else if injector == Some(due) {
                self.injector.run(&mut self.world)?;
            } else if reclaimer == Some(due) {
                self.reclaimer.run(&mut self.world);
            } else if replicas == Some(due) {
                match self.replicas.run(&mut self.world)? {
                    Progress::Stepped(process, actions) => self.dispatch(process, actions)?,
                    Progress::Wrote(writer) => author = writer,
                }
            } else if recommender == Some(due) {
                let leader = self.replicas.leader().map(|(_, process)| &mut process.autoscaler);
                self.recommender.run(&mut self.world.store, leader)?;
            } else if let Some((leader, _)) = self.replicas.leader() {
                self.dispatch(leader, Vec::new())?;
            }
            self.propagate(author)?;
        }
        Ok(())
    }

    /// Sends the actions of one step, unless a fault comes between.
    fn dispatch(&mut self, process: ProcessId, actions: Vec<Action>) -> Result<(), Error> {
        for action in &actions {
            if let Action::Measure(sample) = action {
                self.meter.note_sample(self.world.now(), sample);
            }
            if let Action::Record(KubeEvent { subject, reason, message, is_warning: true }) = action {
                let warnings = self.warnings.entry(reason).or_default();
                warnings.count += 1;
                warnings.last = format!("{} {}: {message}", subject.kind, subject.key);
            }
        }
        let (now, world) = (self.world.now(), &mut self.world);
        let strike = self.replicas.leader().filter(|(leader, _)| *leader == process).and_then(|(_, leader)| {
            let is_stopping = leader.autoscaler.is_stopping();
            self.faults
                .strike(now, &leader.autoscaler, &actions, |fault| injection::is_possible(world, is_stopping, fault))
        });
        if let Some(strike) = strike {
            tracing::debug!(?now, fault = %strike.fault, "a fault strikes");
            let delay = self.injector.inject(strike, world, &mut self.replicas, (process, actions))?;
            if !delay.is_zero() {
                self.checks.delays.add(now, now + delay);
            }
            return Ok(());
        }
        for action in actions {
            let interference = (self.intercept)(&action);
            self.replicas.send(now, process, action, interference);
        }
        self.steps_at_once += 1;
        if self.steps_at_once > MOST_STEPS_AT_ONCE {
            self.fail(Rule::NotSettled, "the autoscaler keeps taking steps while no time passes".into());
        }
        Ok(())
    }

    /// Shows each change to the world's components, the checks, the meter and the watches.
    fn propagate(&mut self, author: Author) -> Result<(), Error> {
        let (now, (machine_events, changes)) = (self.world.now(), self.world.propagate()?);
        for event in &machine_events {
            tracing::debug!(?now, "{event}");
            self.checks.note_machine(&self.world, event, author);
            self.meter.note_machine(event);
        }
        for change in &changes {
            tracing::trace!(?now, "{change}");
            self.checks.note(&self.world, change, author);
            if let Some(pod) = checks::deleted_pod(change).filter(|_| author != Author::Cluster) {
                self.meter.note_eviction(now, pod, &self.world.store.owners);
            }
            self.meter.note(now, change);
            for process in self.replicas.processes() {
                process.watches.note(now, change);
            }
        }
        Ok(())
    }
}
