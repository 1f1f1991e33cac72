//! What can go wrong.

use serde::Serialize;
use tonnage_decide::{Action, GroupChange, ProviderCall};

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
    /// The cloud gives two minutes' notice, and then takes a machine away.
    Interruption,
    /// A machine that never joins appears for a claim that is gone, as after a launch that took very long.
    StrayMachine,
    /// A node that is about to be drained, or one of its pods, gets `do-not-disrupt` for some minutes.
    LateProtection,
}

impl Fault {
    /// These need no particular action or object.
    pub(super) const ALWAYS_POSSIBLE: [Self; 4] =
        [Self::Crash, Self::LeaderChange, Self::LateWatch, Self::RestartedWatch];

    pub(super) fn needs_an_action(self) -> bool {
        !Self::ALWAYS_POSSIBLE.contains(&self)
            && !matches!(
                self,
                Self::Restart | Self::MachineVanishes | Self::Interruption | Self::StrayMachine | Self::LateProtection
            )
    }

    pub(super) fn can_strike(self, action: &Action) -> bool {
        match self {
            Self::StaleSolve => matches!(action, Action::Solve(..)),
            Self::SlowWrite | Self::FailedWrite | Self::LostAnswer => calls::is_write(action),
            Self::StockOut | Self::Quota | Self::MachineNeverJoins => {
                matches!(
                    action,
                    Action::Provider(_, ProviderCall::Launch(..))
                        | Action::ChangeGroup { change: GroupChange::Grow(_), .. }
                )
            }
            _ => false,
        }
    }
}
