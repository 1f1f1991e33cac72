//! Amounts of CPU and memory, as every command's JSON has them.

use serde::Serialize;
use tonnage_state::vertical::Pair;

#[derive(Clone, Copy, Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "camelCase")]
pub struct Requests {
    pub cpu_millicores: i64,
    pub memory_bytes: i64,
}

impl From<Pair> for Requests {
    fn from([cpu_millicores, memory_bytes]: Pair) -> Self {
        Self { cpu_millicores, memory_bytes }
    }
}
