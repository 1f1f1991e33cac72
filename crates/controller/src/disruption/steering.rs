//! How long a move keeps its nodes held.

use std::time::{Duration, Instant};

use tonnage_state::{ClaimRecord, Host};

use super::carry_out::POLL;
use super::moves::Undertaking;
use crate::Context;
use crate::state::State;

/// Running nodes are opened again once no pod has moved for this long, as when a budget makes the drain slow.
const STALL: Duration = Duration::from_secs(10);
/// And after this long in any case, with a little more for each pod.
const LONGEST_STEERING: [Duration; 2] = [Duration::from_secs(30), Duration::from_millis(50)];

/// The steps that pods have yet to take to reach the held machines: eviction, coming back, binding.
fn steps_left(state: &State, fence: &[Host]) -> usize {
    let inventory = &state.inventory;
    let of_host = |host: &Host| {
        let pods = inventory.nominees(host).filter(|(_, pod)| inventory.can_steer(pod) && pod.is_evicted());
        let steps = pods.map(|(_, pod)| match &pod.node {
            Some(node) => {
                3 * usize::from(inventory.parts_of(&inventory.host_of(node)).0.is_some_and(ClaimRecord::is_deleting))
            }
            None => 1,
        });
        steps.sum::<usize>() + 2 * inventory.vacancies_on(host)
    };
    fence.iter().map(of_host).sum()
}

/// Waits while the placement loop binds the successors of the evicted pods.
pub async fn steer(context: &Context, undertaking: &Undertaking) {
    let longest = LONGEST_STEERING[0] + LONGEST_STEERING[1] * undertaking.pods.len() as u32;
    let (started, mut progressed, mut before) = (Instant::now(), Instant::now(), 0);
    while started.elapsed() < longest && progressed.elapsed() < STALL {
        match steps_left(&context.state.lock(), &undertaking.fence) {
            0 => return,
            left if left != before => (before, progressed) = (left, Instant::now()),
            _ => {}
        }
        tokio::time::sleep(POLL / 2).await;
    }
    tracing::info!(
        nodeclaims = undertaking.removed.join(", "),
        "a drain is slow, so its pods are left to the scheduler"
    );
}
