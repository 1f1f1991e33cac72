//! Chooses when each fault strikes, and what.
//!
//! Most phases last milliseconds, so a fault at a random time would nearly always find the autoscaler idle. Instead a
//! fault becomes due at a random time, and then waits: most for an action that they can strike, some for one phase.

mod counts;
mod kind;

use std::collections::VecDeque;
use std::time::Duration;

pub use counts::FaultCounts;
use itertools::Itertools;
pub use kind::Fault;
use strum::VariantArray;
use tonnage_decide::{Action, Autoscaler};

use crate::calls;
use crate::time::Time;

/// A fault waits at least this long for its action, and then strikes in any way that it can.
const SHORTEST_WAIT: Duration = Duration::from_secs(300);
/// So many faults wait for an action at once.
const MOST_WAITING: usize = 8;
/// Up to one in so many faults waits for a phase, and no two wait for the same.
const PHASE_SHARE: usize = 3;

/// A state machine and its phase.
type Phase = (&'static str, &'static str);

pub struct Strike {
    pub fault: Fault,
    /// The position of the action that it strikes.
    pub action: Option<usize>,
}

pub struct Faults {
    /// By the time at which each becomes due.
    for_actions: VecDeque<(Time, Fault)>,
    /// Each is due from its time on, and waits until the end of the timeline.
    for_phases: Vec<(Time, Phase)>,
    wait: Duration,
    end: Time,
    rng: fastrand::Rng,
    pub counts: FaultCounts,
}

impl Faults {
    pub fn new(count: u32, end: Time, mut rng: fastrand::Rng) -> Self {
        let counts = FaultCounts::default();
        let mut phases = counts.phases().map(|(machine, phase, _)| (machine, phase)).collect_vec();
        rng.shuffle(&mut phases);
        phases.truncate(count as usize / PHASE_SHARE);
        let for_phases = phases.into_iter().map(|phase| (end.mul_f64(rng.f64() / 2.0), phase)).collect_vec();
        let for_actions = (for_phases.len()..count as usize)
            .map(|_| (end.mul_f64(rng.f64()), Fault::VARIANTS[rng.usize(..Fault::VARIANTS.len())]));
        let for_actions = for_actions.sorted().collect();
        Self { for_actions, for_phases, wait: SHORTEST_WAIT.max(end / count.max(1)), end, rng, counts }
    }

    /// When the next fault stops waiting.
    pub fn deadline(&self) -> Option<Time> {
        let for_action = self.for_actions.front().map(|(due, _)| *due + self.wait);
        for_action.into_iter().chain(self.for_phases.first().map(|_| self.end)).min()
    }

    /// For each step of the leader. `is_possible` says whether the world has what a fault needs.
    pub fn strike(
        &mut self,
        now: Time,
        leader: &Autoscaler,
        actions: &[Action],
        is_possible: impl Fn(Fault) -> bool,
    ) -> Option<Strike> {
        self.deadline()?;
        let phases = leader.phases();
        let aim = |rng: &mut fastrand::Rng, fault: Fault| {
            if !fault.needs_an_action() {
                return is_possible(fault).then_some(Strike { fault, action: None });
            }
            let targets = actions.iter().positions(|action| fault.can_strike(action)).collect_vec();
            Some(Strike { fault, action: Some(rng.choice(targets)?) })
        };
        let is_ready = |(due, phase): &(Time, Phase)| now >= self.end || (*due <= now && phases.contains(phase));
        let strike = if let Some(position) = self.for_phases.iter().position(is_ready) {
            self.for_phases.swap_remove(position);
            let possible = Fault::VARIANTS.iter().filter_map(|fault| aim(&mut self.rng, *fault)).collect_vec();
            self.rng.choice(possible)?
        } else if self.for_actions.pop_front_if(|(due, _)| *due + self.wait <= now).is_some() {
            Strike { fault: self.rng.choice(Fault::ALWAYS_POSSIBLE)?, action: None }
        } else {
            // In a step with no write, it would most often find nothing going on.
            let has_write = actions.iter().any(calls::is_write);
            let waiting = self.for_actions.iter().take(MOST_WAITING).take_while(|(due, _)| *due <= now).enumerate();
            let (position, strike) = waiting
                .filter(|(_, (_, fault))| has_write || fault.needs_an_action())
                .find_map(|(position, (_, fault))| Some((position, aim(&mut self.rng, *fault)?)))?;
            self.for_actions.remove(position);
            strike
        };
        self.counts.count(strike.fault, phases);
        Some(strike)
    }
}
