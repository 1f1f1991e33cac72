//! What can go wrong.

use serde::Serialize;
use tonnage_decide::{Action, GroupChange};

use crate::calls;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Fault {
    /// The process ends between two actions. Calls that are on their way may still land.
    Crash,
    /// It is told to stop, and another takes over.
    Restart,
    /// It fails to renew its Lease, and runs on beside the next leader with its calls held up.
    LeaderChange,
    LateWatch,
    /// A watch loses its events, and lists its kind again.
    RestartedWatch,
    StaleSolve,
    SlowWrite,
    FailedWrite,
    LostAnswer,
    StockOut,
    Quota,
    MachineNeverJoins,
    MachineVanishes,
    /// A node that is about to be drained, or one of its pods, gets `do-not-disrupt` for some minutes.
    LateProtection,
}

impl Fault {
    /// These need no particular action or object.
    pub(super) const ALWAYS_POSSIBLE: [Self; 4] =
        [Self::Crash, Self::LeaderChange, Self::LateWatch, Self::RestartedWatch];

    /// Whether it can strike this action. `None` for a fault that strikes no single action.
    pub(super) fn strikes(self, action: Option<&Action>) -> Option<bool> {
        Some(match self {
            Self::StaleSolve => matches!(action, Some(Action::Solve(..))),
            Self::SlowWrite | Self::FailedWrite | Self::LostAnswer => action.is_some_and(calls::is_write),
            Self::StockOut | Self::Quota | Self::MachineNeverJoins => {
                matches!(action, Some(Action::Launch { .. } | Action::ChangeGroup { change: GroupChange::Grow(_), .. }))
            }
            _ => return None,
        })
    }
}
