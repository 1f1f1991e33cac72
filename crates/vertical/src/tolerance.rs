//! How many of one controller's pods may be disturbed at once.

use std::array::from_fn;

use tonnage_state::vertical::Resizing;
use tonnage_state::{ClusterState, ControllerPods, PodRecord};

use crate::update::is_leaving;
use crate::{Action, UpdateRules};

#[derive(Clone, Copy, Debug)]
pub struct Tolerance {
    /// For each of [`shares`].
    left: [usize; 4],
    /// The fewest pods that the controller must have, if it has fewer.
    pub lacks_replicas: Option<usize>,
}

/// What the pod counts as: running and ready for a resize, and the same for an eviction. One that is being resized
/// still serves, so evicting it is a loss.
fn shares(pod: &PodRecord) -> [usize; 4] {
    let is_steady = !pod.vitals.as_ref().is_some_and(|vitals| matches!(vitals.resizing, Some(Resizing::InProgress(_))));
    [is_steady, is_steady && pod.is_ready, true, pod.is_ready].map(|counts| usize::from(counts && pod.is_running))
}

impl Tolerance {
    /// A pod on a node that is leaving counts as disturbed, as does one that `is_taken`.
    pub fn of(
        siblings: &ControllerPods,
        cluster: &ClusterState,
        rules: &UpdateRules,
        is_taken: impl Fn(&PodRecord) -> bool,
    ) -> Self {
        let configured = siblings.configured.unwrap_or(0);
        let must_run = configured - ((configured as f64 * rules.eviction_tolerance) as usize).max(1).min(configured);
        let undisturbed = siblings.pods.iter().filter(|(_, pod)| !is_taken(pod) && !is_leaving(cluster, pod));
        let counts =
            undisturbed.map(|(_, pod)| shares(pod)).fold([0; 4], |sum, of_pod| from_fn(|at| sum[at] + of_pod[at]));
        let least = siblings.autoscaler.min_replicas.unwrap_or(rules.min_replicas);
        Self {
            left: counts.map(|count| count.saturating_sub(must_run)),
            lacks_replicas: (configured == 0 || siblings.pods.len() < least).then_some(least),
        }
    }

    /// Uses up the pod's share, if there is one. A pod that does not run takes none.
    pub fn take(&mut self, pod: &PodRecord, action: &Action) -> bool {
        let (needs, mut counted) = (shares(pod), if action.evicts() { 2..4 } else { 0..2 });
        let is_allowed = self.lacks_replicas.is_none() && counted.all(|at| self.left[at] >= needs[at]);
        if is_allowed {
            self.left = from_fn(|at| self.left[at].saturating_sub(needs[at]));
        }
        is_allowed
    }
}
