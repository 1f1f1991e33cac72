//! Which requests follow usage under the adaptive estimator, and how a status says so.
//!
//! Such a request's lower bound equals its target, and its upper bound is the size that lasts. Any other keeps the
//! histogram's recommendation.

use jiff::{SignedDuration, Timestamp};
use tonnage_state::AutoscaledPods;
use tonnage_state::vertical::{Advice, ContainerSize, RESIZE_REFUSED, amount};

/// After that, a resize in place is tried again, as the cluster may have been upgraded.
const REFUSAL_COUNTS_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);
/// A limit that moves with its request would throttle or kill the container, unless it is this many times as high.
const LEAST_LIMIT: f64 = 1.5;

pub fn is_refused(autoscaled: &AutoscaledPods, now: Timestamp) -> bool {
    let stored = autoscaled.autoscaler.holding(RESIZE_REFUSED).and_then(|it| it.last_transition_time.as_ref());
    autoscaled
        .refused
        .into_iter()
        .chain(stored.map(|time| time.0))
        .any(|time| now.duration_since(time) < REFUSAL_COUNTS_FOR)
}

/// Whether a change of that request is free for every pod.
pub fn may_follow(autoscaled: &AutoscaledPods, name: &str, resource: usize, now: Timestamp) -> bool {
    let autoscaler = &autoscaled.autoscaler;
    let is_free = |container: &ContainerSize| {
        let limit = container.ask.limits[resource].filter(|_| !autoscaler.policy(name).keeps_limits);
        let request = container.ask.request(resource) as f64;
        !container.restarts[resource]
            && limit.is_none_or(|limit| request > 0.0 && amount(resource, limit) as f64 >= LEAST_LIMIT * request)
    };
    let mut sizings = autoscaled.members.iter().map(|member| &member.sizing).chain(&autoscaled.next);
    autoscaler.wants_adaptive
        && autoscaler.resizes_in_place()
        && !autoscaler.target.is_job()
        && !is_refused(autoscaled, now)
        && sizings.all(|sizing| {
            sizing.resources.pod_level.is_none() && sizing.containers.iter().filter(|it| it.name == name).all(is_free)
        })
}

/// `lasting` has been through every cap. `current` is `None` for a request that does not follow usage.
pub fn written(lasting: Advice, current: Option<i64>) -> Advice {
    match current.map(|current| current.min(lasting.target)) {
        Some(target) => {
            let uncapped = if target < lasting.target { target } else { lasting.uncapped };
            Advice { target, lower: target, upper: lasting.target, uncapped }
        }
        None => Advice { lower: lasting.lower.min(lasting.target - 1), ..lasting },
    }
}
