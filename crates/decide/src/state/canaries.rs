//! Of a workload's pods, one is evicted first, and the others only once its controller has created another.
//!
//! What an admission policy or webhook would say to a new pod cannot be read from the cluster. A dry run would tell,
//! but takes the permission to create any pod.

use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tonnage_model::Name;

/// How long a new pod shows that the next will be admitted too.
const PROOF_LASTS: Duration = Duration::from_secs(60);
/// After the evicted pod's grace period. A controller that was scaled down meanwhile makes no other, and one that
/// cannot has shown that in its status by then.
const CREATES_WITHIN: Duration = Duration::from_secs(30);

struct Canary {
    is_replaced: bool,
    until: Timestamp,
}

/// By workload.
#[derive(Default)]
pub struct Canaries(FxHashMap<Name, Canary>);

impl Canaries {
    pub fn allow_eviction(&self, workload: &Name, now: Timestamp) -> bool {
        self.0.get(workload).is_none_or(|canary| canary.is_replaced || now >= canary.until)
    }

    /// For an eviction that is about to be asked for. `grace_period` is the pod's, in seconds.
    pub fn note_eviction(&mut self, workload: &Name, grace_period: u32, now: Timestamp) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, canary| now < canary.until);
        }
        if self.0.get(workload).is_none_or(|canary| now >= canary.until) {
            let until = now + Duration::from_secs(grace_period.into()) + CREATES_WITHIN;
            self.0.insert(workload.clone(), Canary { is_replaced: false, until });
        }
    }

    /// For one that did not happen.
    pub fn note_refusal(&mut self, workload: &Name) {
        if self.0.get(workload).is_some_and(|canary| !canary.is_replaced) {
            self.0.remove(workload);
        }
    }

    pub fn note_new_pod(&mut self, workload: &Name, now: Timestamp) {
        if let Some(canary) = self.0.get_mut(workload) {
            *canary = Canary { is_replaced: true, until: now + PROOF_LASTS };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_pod_is_evicted_once_the_first_is_replaced_was_not_evicted_or_is_long_gone() {
        let (start, workload) = (Timestamp::UNIX_EPOCH, Name::from("Deployment/default/web"));
        let at = |second| start + Duration::from_secs(second);
        let mut canaries = Canaries::default();
        canaries.note_eviction(&workload, 10, at(0));
        assert_eq!([39, 40].map(|second| canaries.allow_eviction(&workload, at(second))), [false, true]);
        assert!(canaries.allow_eviction(&"Deployment/default/other".into(), at(0)));
        canaries.note_refusal(&workload);
        assert!(canaries.allow_eviction(&workload, at(0)));

        canaries.note_eviction(&workload, 10, at(0));
        canaries.note_new_pod(&workload, at(1));
        let next_after = |second| {
            canaries.note_eviction(&workload, 10, at(second));
            canaries.allow_eviction(&workload, at(second))
        };
        assert_eq!([2, 60, 61].map(next_after), [true, true, false]);
    }
}
