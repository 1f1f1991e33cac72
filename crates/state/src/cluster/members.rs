//! The machines of node groups. Each has a claim that exists only here, since its group's size is its record.

use std::time::Duration;

use jiff::Timestamp;
use tonnage_api::crd::NodeClaim;
use tonnage_model::{Labels, Name, Resources, Taint, keys};

use super::{ClaimRecord, ClusterState, PodRecord};

/// What a new node of a group looks like.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Template {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub capacity: Resources,
    pub allocatable: Resources,
    pub attach_limits: Resources,
}

/// Which pods are worth a node of a group.
#[derive(Clone, Copy, Debug)]
pub struct GroupDemand {
    pub least_priority: i32,
    pub least_age: Duration,
}

impl ClaimRecord {
    pub fn group(&self) -> Option<&Name> {
        self.labels.get(keys::GROUP)
    }
}

impl ClusterState {
    pub fn add_member(&mut self, name: &Name, object: NodeClaim, template: Template) {
        let Template { labels, taints, capacity, allocatable, attach_limits } = template;
        self.put_claim(ClaimRecord {
            name: name.clone(),
            object,
            labels,
            capacity,
            allocatable,
            attach_limits,
            taints,
            startup_taints: Vec::new(),
            is_overdue: false,
            is_chosen: false,
            moving_pods: None,
        });
    }

    pub fn edit_member(&mut self, name: &Name, edit: impl FnOnce(&mut ClaimRecord)) {
        if let Some(mut record) = self.claims.get(name).cloned() {
            edit(&mut record);
            self.put_claim(record);
        }
    }

    /// Whether a pending pod must grow older before it gets a node.
    pub(super) fn is_too_new(&self, pod: &PodRecord, now: Timestamp) -> bool {
        let delay = self.group_demand.map(|demand| demand.least_age.max(pod.shared.eviction_hints.scale_up_delay));
        delay.is_some_and(|delay| !delay.is_zero() && pod.created.checked_add(delay).map_or(true, |due| now < due))
    }
}
