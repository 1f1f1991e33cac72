//! What can be seen of kube-scheduler's progress.
//!
//! It chooses a node, and sends the binding later, through a queue with a rate limit. So a node that was open when it
//! chose may get pods for many seconds after it has been closed, and the room that they take shows nowhere until then.

use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tonnage_model::Name;

use crate::time;

/// A change reaches the scheduler, and a binding that it has sent reaches Tonnage, within this time.
pub const LAG: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct SchedulerActivity {
    /// By UID, when each unbound pod was first seen.
    arrivals: FxHashMap<Name, Timestamp>,
    last_binding: Option<Timestamp>,
    /// The latest arrival among the pods that it has bound.
    newest_bound: Option<Timestamp>,
}

impl SchedulerActivity {
    pub fn note_arrival(&mut self, uid: &Name, now: Timestamp) {
        self.arrivals.insert(uid.clone(), now);
    }

    pub fn note_binding(&mut self, uid: &Name, now: Timestamp) {
        (self.last_binding, self.newest_bound) = (Some(now), self.newest_bound.max(self.arrivals.remove(uid)));
    }

    pub fn forget(&mut self, uid: &Name) {
        self.arrivals.remove(uid);
    }

    pub fn is_binding(&self, now: Timestamp) -> bool {
        self.last_binding.is_some_and(|last| time::since(last, now) < LAG)
    }

    /// Whether every pod that it could have given a node which was closed then has shown up there. That is so once its
    /// queue has run dry, or has delivered a pod that came later.
    pub fn has_caught_up(&self, closed: Timestamp, now: Timestamp) -> bool {
        let seen = closed + LAG;
        now >= seen && (!self.is_binding(now) || self.newest_bound.is_some_and(|arrived| arrived >= seen))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_node_is_safe_once_the_queue_is_dry_or_has_passed_it() {
        let (mut activity, closed) = (SchedulerActivity::default(), Timestamp::UNIX_EPOCH);
        let at = |millis| closed + Duration::from_millis(millis);
        assert_eq!([999, 1000].map(|now| activity.has_caught_up(closed, at(now))), [false, true]);

        activity.note_arrival(&"old".into(), closed);
        activity.note_arrival(&"new".into(), at(2000));
        activity.note_binding(&"old".into(), at(8000));
        assert_eq!([8500, 9000].map(|now| activity.has_caught_up(closed, at(now))), [false, true]);
        activity.note_binding(&"new".into(), at(9500));
        assert!(activity.has_caught_up(closed, at(9500)));
    }
}
