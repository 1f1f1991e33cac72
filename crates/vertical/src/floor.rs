//! The memory that a recommendation does not go under, whatever was measured.

use tonnage_state::AutoscaledPods;
use tonnage_state::vertical::{Advice, ContainerSize, MEMORY, amount};

/// The containers of that name: those that run, and the one that the template would make.
fn containers<'f>(autoscaled: &'f AutoscaledPods, name: &'f str) -> impl Iterator<Item = &'f ContainerSize> {
    let sizings = autoscaled.members.iter().map(|member| &member.sizing).chain(&autoscaled.next);
    sizings.flat_map(|sizing| &sizing.containers).filter(move |container| container.name == name)
}

/// A limit beside a request of zero would become the target too.
fn present(container: &ContainerSize) -> i64 {
    let request = Some(container.ask.request(MEMORY)).filter(|request| *request > 0);
    request.or(container.ask.limits[MEMORY].map(|limit| amount(MEMORY, limit))).unwrap_or(0)
}

/// What its declared heap needs, and while its history is short, what it has now.
pub fn memory(autoscaled: &AutoscaledPods, name: &str, is_short: bool) -> i64 {
    let each = containers(autoscaled, name)
        .map(|container| container.memory_for_heap().max(if is_short { present(container) } else { 0 }));
    each.max().unwrap_or(0)
}

/// The lower bound stays within what running containers have, so the floor alone evicts no pod at once.
pub fn apply(autoscaled: &AutoscaledPods, name: &str, is_short: bool, advice: Advice) -> Advice {
    let floor = memory(autoscaled, name, is_short);
    raise(advice, floor, containers(autoscaled, name).map(present).fold(floor, i64::min))
}

pub fn raise(advice: Advice, target: i64, lower: i64) -> Advice {
    Advice {
        target: advice.target.max(target),
        lower: advice.lower.max(lower),
        upper: advice.upper.max(target),
        uncapped: advice.uncapped.max(target),
    }
}
