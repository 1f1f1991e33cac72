//! How many of one controller's pods may be disturbed at once.

use tonnage_api::vertical::Resizing;
use tonnage_api::{Crew, Inventory, PodRecord};

use crate::UpdateRules;

#[derive(Clone, Copy, Debug)]
pub struct Tolerance {
    /// For any running pod, and for a ready one.
    left: [usize; 2],
    has_enough_replicas: bool,
}

fn serves(pod: &PodRecord) -> bool {
    pod.is_running && !pod.vitals.as_ref().is_some_and(|own| matches!(own.resizing, Some(Resizing::InProgress(_))))
}

impl Tolerance {
    /// A pod on a node that is leaving counts as disturbed, as does one that `is_taken`.
    pub fn of(crew: &Crew, inventory: &Inventory, rules: &UpdateRules, is_taken: impl Fn(&PodRecord) -> bool) -> Self {
        let configured = crew.configured.unwrap_or(0);
        let must_run = configured - ((configured as f64 * rules.eviction_tolerance) as usize).max(1).min(configured);
        let undisturbed = crew
            .pods
            .iter()
            .map(|(_, pod)| pod)
            .filter(|pod| serves(pod) && !is_taken(pod) && !is_leaving(inventory, pod));
        let counts = [undisturbed.clone().count(), undisturbed.filter(|pod| pod.is_ready).count()];
        let least = crew.autoscaler.min_replicas.unwrap_or(rules.min_replicas);
        Self {
            left: counts.map(|count| count.saturating_sub(must_run)),
            has_enough_replicas: configured > 0 && crew.pods.len() >= least,
        }
    }

    /// Uses up the pod's share, if there is one. A pod that does not run takes none.
    pub fn take(&mut self, pod: &PodRecord) -> bool {
        let needs = [serves(pod), serves(pod) && pod.is_ready].map(usize::from);
        let is_allowed =
            self.has_enough_replicas && self.left.into_iter().zip(needs).all(|(left, needed)| left >= needed);
        self.left = [0, 1].map(|at| self.left[at] - if is_allowed { needs[at] } else { 0 });
        is_allowed
    }
}

pub fn is_leaving(inventory: &Inventory, pod: &PodRecord) -> bool {
    pod.node
        .as_ref()
        .is_some_and(|node| inventory.nodes().contains_key(node) && inventory.is_departing(&inventory.host_of(node)))
}
