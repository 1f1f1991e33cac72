//! What one step of a lifecycle knows, and how it ends.

use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use jiff::Timestamp;
use tonnage_api::field::FieldError;
use tonnage_model::Name;
use tonnage_provider::{Error as ProviderError, MachineRef, Order, Outcome, Shortage, Termination};
use tonnage_state::{ClaimRecord, Key};

use crate::api::ApiError;
use crate::context::Context;
use crate::events::Subject;
use crate::writes::write::Write;

/// For a machine that has nothing to wait for but a change.
pub const RESYNC: Duration = Duration::from_mins(5);
/// Between two looks at a node that is being drained.
pub const DRAIN_POLL: Duration = Duration::from_secs(2);
/// Between two looks at a machine that is shutting down.
pub const TERMINATION_POLL: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum LifecycleError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Provider(#[from] ProviderError),
    #[error("its requirements cannot be read: {0}")]
    Requirements(#[from] FieldError),
    #[error("its changes are accepted and do not last; check for a webhook or controller that undoes them")]
    Undone,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RemovalKind {
    Eviction,
    /// At a drain's deadline, or of a released pod that nothing wants.
    Deletion,
    /// From its ReplicaSet, which then makes its successor.
    Release,
}
pub struct PodRemoval {
    pub key: Key,
    pub uid: Name,
    pub node: Subject,
    pub kind: RemovalKind,
    pub is_in_group: bool,
    /// The workload, if the pod counts as its canary.
    pub canary_of: Option<Name>,
}

/// The call that must be answered before the lifecycle can go on, or why it cannot.
pub enum Step {
    Write(Write),
    RemovePods(Vec<(PodRemoval, Write)>),
    ReadNode(Name),
    Launch {
        supplier: usize,
        order: Box<Order>,
        timeout: Duration,
    },
    Terminate(usize, MachineRef),
    CheckMachine(usize, MachineRef),
    Fail(LifecycleError),
    /// The machine is gone, or is not ours.
    Done,
}

/// `?` stops at a [`Step`]. A step that needs no call ends with the time until the next look.
pub type Flow<T = ()> = ControlFlow<Step, T>;

pub fn send(write: impl Into<Option<Write>>) -> Flow {
    write.into().map_or(Continue(()), |write| Break(Step::Write(write)))
}

/// What the calls since the last wait have shown, where the state does not show it.
#[derive(Default)]
pub struct Round {
    pub writes: u32,
    pub conflicts: u32,
    /// The first write that fails gets one more step, which may give the machine up.
    pub has_failed: bool,
    pub failure: Option<ApiError>,
    pub out_of_stock: Vec<Shortage>,
    pub refusals: u32,
    pub launched: Option<Result<Outcome, ProviderError>>,
    pub has_removed_pods: bool,
    pub has_evicted: bool,
    pub node_exists: Option<bool>,
    pub machine_exists: Option<bool>,
    pub termination: Option<Termination>,
}

impl Round {
    /// False only on proof that it is gone.
    pub fn machine_exists(&self, context: &Context, claim: &ClaimRecord) -> Flow<bool> {
        match (self.machine_exists, context.suppliers.of_class(&claim.object.spec.node_class_ref), claim.provider_id())
        {
            (None, Some((supplier, _)), Some(_)) => Break(Step::CheckMachine(supplier, claim_machine(context, claim))),
            (known, ..) => Continue(known.unwrap_or(true)),
        }
    }

    /// Has the machine terminated, and says whether that is over.
    pub fn is_gone(&self, supplier: usize, machine: impl FnOnce() -> MachineRef) -> Flow<bool> {
        match self.termination {
            None => Break(Step::Terminate(supplier, machine())),
            Some(progress) => Continue(progress == Termination::Gone),
        }
    }
}

pub fn claim_machine(context: &Context, claim: &ClaimRecord) -> MachineRef {
    MachineRef {
        claim: claim.name.clone(),
        provider_id: claim.provider_id().map(Into::into),
        age: claim.machine_age(context.now),
        abandoned_for: None,
    }
}

/// What outlasts a round.
#[derive(Default)]
pub struct Memory {
    pub failed_creations: u32,
    /// The claim's recorded launch attempt, once it is known to have given no machine.
    pub refused_attempt: Option<String>,
    /// For a deleted Node without a claim.
    pub empty_since: Option<Timestamp>,
    /// When a group's drain last waited for a pod that it had evicted, to stop or to be replaced.
    pub drain_progressed: Option<Timestamp>,
}
