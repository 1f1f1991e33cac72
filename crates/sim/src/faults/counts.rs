//! How many faults there have been, and what the autoscaler was doing when they struck.

use std::collections::BTreeMap;

use serde::Serialize;
use strum::VariantArray;
use tonnage_decide::PHASES;

use super::kind::Fault;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FaultCounts {
    pub total: u64,
    pub by_kind: BTreeMap<Fault, u64>,
    /// By state machine and phase. A fault counts for each phase that some state machine was in.
    pub by_phase: BTreeMap<&'static str, BTreeMap<&'static str, u64>>,
}

impl Default for FaultCounts {
    fn default() -> Self {
        let by_phase =
            PHASES.iter().map(|(machine, phases)| (*machine, phases.iter().map(|phase| (*phase, 0)).collect()));
        Self {
            total: 0,
            by_kind: Fault::VARIANTS.iter().map(|fault| (*fault, 0)).collect(),
            by_phase: by_phase.collect(),
        }
    }
}

impl FaultCounts {
    pub fn of_phase(&self, machine: &str, phase: &str) -> u64 {
        self.by_phase.get(machine).and_then(|phases| phases.get(phase)).copied().unwrap_or(0)
    }

    /// Each as state machine, phase and count, in the order in which they are declared.
    pub fn phases(&self) -> impl Iterator<Item = (&'static str, &'static str, u64)> {
        PHASES
            .iter()
            .flat_map(|(machine, phases)| phases.iter().map(|phase| (*machine, *phase, self.of_phase(machine, phase))))
    }

    pub(super) fn count(&mut self, fault: Fault, phases: impl IntoIterator<Item = (&'static str, &'static str)>) {
        self.total += 1;
        *self.by_kind.entry(fault).or_default() += 1;
        for (machine, phase) in phases {
            *self.by_phase.entry(machine).or_default().entry(phase).or_default() += 1;
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.total += other.total;
        for (fault, count) in &other.by_kind {
            *self.by_kind.entry(*fault).or_default() += count;
        }
        for (machine, phase, count) in other.phases() {
            *self.by_phase.entry(machine).or_default().entry(phase).or_default() += count;
        }
    }
}
