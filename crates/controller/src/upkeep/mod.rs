//! The rules that need no plan: what each claim's conditions say, expiry, repair, and the size of static pools.

mod conditions;
mod drift;
mod forced;
mod static_pools;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use drift::Standards;
pub use static_pools::{replacement, spare_places};
use tonnage_state::ClaimRecord;

use crate::state::State;
use crate::{Context, cluster, lifecycle};

const TICK: Duration = Duration::from_secs(1);
/// In a large cluster, it takes no more than this share of the time.
const IDLE_FOR_EACH_BUSY: u32 = 20;
const CALLS_AT_ONCE: usize = 16;

pub async fn run(context: Arc<Context>) -> String {
    // Conditions can be thousands of writes, which must not hold up the rest.
    let conditions = async {
        loop {
            let busy = conditions::write(&context).await;
            tokio::time::sleep(TICK.max(busy * IDLE_FOR_EACH_BUSY)).await;
        }
    };
    let sizes = async {
        loop {
            let started = Instant::now();
            forced::remove_due(&context).await;
            if context.settings.gates.static_capacity {
                static_pools::resize(&context).await;
            }
            tokio::time::sleep_until((started + TICK).into()).await;
        }
    };
    tokio::select! { never = conditions => never, never = sizes => never }
}

/// Ours, and not being deleted.
pub fn living<'s>(context: &Context, state: &'s State) -> impl Iterator<Item = &'s ClaimRecord> {
    let all = state.inventory.claims().values();
    all.filter(move |claim| !claim.is_deleting() && lifecycle::is_ours(context, state, claim))
}

/// What has failed is tried again on the next tick.
fn log_failure(claim: &ClaimRecord, action: &str, result: Result<(), cluster::Error>) {
    if let Some(error) = result.err().filter(|error| !error.is_outdated()) {
        tracing::warn!(nodeclaim = %claim.name, %error, "cannot {action}");
    }
}
