//! Chooses when each fault strikes, and what.
//!
//! Most phases last milliseconds, so a fault at a random time would nearly always find the autoscaler idle. Instead a
//! fault becomes due at a random time, and then waits for an action that it can strike, or for a phase that few have.

mod counts;
mod kind;

use std::collections::VecDeque;
use std::time::Duration;

pub use counts::FaultCounts;
use itertools::Itertools;
pub use kind::Fault;
use strum::VariantArray;
use tonnage_decide::{Action, Autoscaler};

use crate::time::Time;

/// A fault waits at least this long for its chance, and then strikes in any way that it can.
const SHORTEST_WAIT: Duration = Duration::from_secs(300);
/// So many faults wait at once.
const MOST_WAITING: usize = 8;
/// A phase is rare while fewer than one in so many faults have struck it.
const RARE: u64 = 25;

struct Planned {
    due: Time,
    /// `None` is any fault, in a rare phase.
    fault: Option<Fault>,
}

pub struct Strike {
    pub fault: Fault,
    /// The position of the action that it strikes.
    pub action: Option<usize>,
}

pub struct Faults {
    planned: VecDeque<Planned>,
    wait: Duration,
    rng: fastrand::Rng,
    pub counts: FaultCounts,
}

impl Faults {
    pub fn new(count: u32, end: Time, mut rng: fastrand::Rng) -> Self {
        let planned = (0..count).map(|_| Planned {
            due: end.mul_f64(rng.f64()),
            fault: rng.choice(Fault::VARIANTS).copied().filter(|_| rng.u8(..4) > 0),
        });
        let planned = planned.sorted_by_key(|planned| planned.due).collect();
        Self { planned, wait: SHORTEST_WAIT.max(end / count.max(1)), rng, counts: FaultCounts::default() }
    }

    /// When the next fault stops waiting.
    pub fn deadline(&self) -> Option<Time> {
        self.planned.front().map(|planned| planned.due + self.wait)
    }

    /// For each step of the leader. `is_possible` says whether the world has what a fault needs.
    pub fn strike(
        &mut self,
        now: Time,
        leader: &Autoscaler,
        actions: &[Action],
        is_possible: impl Fn(Fault) -> bool,
    ) -> Option<Strike> {
        let waiting = self.planned.iter().take(MOST_WAITING).take_while(|planned| planned.due <= now).count();
        if waiting == 0 {
            return None;
        }
        let phases = leader.phases();
        let is_rare =
            phases.iter().any(|(machine, phase)| self.counts.of_phase(machine, phase) <= self.counts.total / RARE);
        let is_overdue = self.deadline().is_some_and(|deadline| deadline <= now);
        let (position, strike) = (0..waiting).find_map(|position| {
            let fault = match self.planned[position].fault {
                _ if is_overdue => self.rng.choice(Fault::ALWAYS_POSSIBLE)?,
                None if is_rare => *self.rng.choice(Fault::VARIANTS)?,
                None => return None,
                // Without a write it would most often find nothing going on.
                Some(fault) if fault.strikes(None).is_none() && !actions.iter().any(crate::calls::is_write) => {
                    return None;
                }
                Some(fault) => fault,
            };
            if fault.strikes(None).is_none() {
                return is_possible(fault).then_some((position, Strike { fault, action: None }));
            }
            let targets = actions.iter().positions(|action| fault.strikes(Some(action)) == Some(true)).collect_vec();
            Some((position, Strike { fault, action: Some(self.rng.choice(targets)?) }))
        })?;
        self.planned.remove(position);
        self.counts.count(strike.fault, phases);
        Some(strike)
    }
}
