//! A safety rule that was broken.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Rule {
    /// A machine was launched for a claim that had not been written with its finalizer.
    LaunchWithoutClaim,
    LaunchedTwice,
    MachineLeaked,
    PoolLimit,
    DisruptionBudget,
    PodDisruptionBudget,
    /// A pod or node with `do-not-disrupt` was disrupted.
    Protected,
    /// A machine was terminated under pods that had not been evicted.
    NotDrained,
    /// The last serving pod of a replicated workload was evicted, or a released pod before its successor served.
    Outage,
    NodeOverfull,
    /// A process wrote after its Lease had ended.
    NotLeader,
    NotSettled,
    Panic,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Violation {
    pub rule: Rule,
    pub seconds: f64,
    pub message: String,
    /// The same input and this seed give the same run.
    pub seed: u64,
}

/// A violation, before its time and seed are added.
pub type Finding = (Rule, String);
