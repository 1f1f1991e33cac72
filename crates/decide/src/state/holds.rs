//! The nodes that are closed to the scheduler, so that planned pods can be bound there, and who wants each so.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use tonnage_model::Name;
use tonnage_state::Host;

use super::scheduler::{LAG, SchedulerActivity};
use crate::time;

/// However many bindings go through elsewhere, a hold ends after this many timeouts.
const MOST_TIMEOUTS: u32 = 5;
/// While Tonnage binds pods elsewhere, the scheduler's watch of pods lags further behind that of nodes.
const LAG_WHILE_BINDING: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HoldOwner {
    Command(u64),
    Resize,
    /// A booking asks once. Its hold lasts while the booking needs it, but gives way to a pod that cannot be bound.
    Booking,
}

#[derive(Default)]
pub struct Holds {
    /// By node. A hold on a Node that is not here is stale.
    pub active: BTreeMap<Name, ActiveHold>,
    /// A machine may be asked for before it has a Node.
    wanted: BTreeMap<Host, BTreeSet<HoldOwner>>,
}

impl Holds {
    pub fn request(&mut self, owner: HoldOwner, hosts: impl IntoIterator<Item = Host>) {
        for host in hosts {
            self.wanted.entry(host).or_default().insert(owner);
        }
    }

    pub fn release(&mut self, owner: HoldOwner, is_done: impl Fn(&Host) -> bool) {
        self.wanted.retain(|host, owners| {
            if owners.contains(&owner) && is_done(host) {
                owners.remove(&owner);
            }
            !owners.is_empty()
        });
    }

    pub fn has_owner(&self, owner: HoldOwner) -> bool {
        self.wanted.values().any(|owners| owners.contains(&owner))
    }

    /// For a binding of ours, when it is sent, answered or seen in the watch.
    pub fn note_binding(&mut self, node: &Name, now: Timestamp) {
        if let Some(hold) = self.active.get_mut(node) {
            hold.last_binding = Some(now);
        }
    }

    pub fn is_requested_by(&self, owner: HoldOwner, host: &Host) -> bool {
        self.wanted.get(host).is_some_and(|owners| owners.contains(&owner))
    }

    /// Whether pods that are yet to be evicted are meant to go there.
    pub fn awaits_evicted_pods(&self, host: &Host) -> bool {
        self.wanted.get(host).is_some_and(|owners| owners.iter().any(|owner| *owner != HoldOwner::Booking))
    }

    /// For a running node that is about to be closed.
    pub fn renew(&mut self, node: &Name, now: Timestamp) {
        self.active.entry(node.clone()).or_insert(ActiveHold::new(false, now)).renewed = now;
    }
}

#[derive(Clone, Copy)]
pub struct ActiveHold {
    pub began: Timestamp,
    pub renewed: Timestamp,
    /// Whether the node is new, as opposed to being closed again.
    pub is_first: bool,
    pub exposure: Exposure,
    /// When Tonnage last bound a pod there, or saw such a binding in its watch.
    pub last_binding: Option<Timestamp>,
}

/// Whether the scheduler may have pods on their way to a held node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exposure {
    /// Some taint has kept it off ever since the node registered.
    None,
    /// The hold is yet to be written.
    Open,
    ClosedAt(Timestamp),
}

impl ActiveHold {
    pub fn new(is_first: bool, now: Timestamp) -> Self {
        Self { began: now, renewed: now, is_first, exposure: Exposure::Open, last_binding: None }
    }

    /// For a node that is seen to be held. A new one that is still starting has never been open.
    pub fn note_held(&mut self, is_starting: bool, now: Timestamp) {
        if self.exposure == Exposure::Open {
            self.exposure = if self.is_first && is_starting { Exposure::None } else { Exposure::ClosedAt(now) };
        }
    }

    pub fn may_bind(&self, scheduler: &SchedulerActivity, now: Timestamp) -> bool {
        match self.exposure {
            Exposure::None => true,
            Exposure::Open => false,
            Exposure::ClosedAt(closed) => scheduler.has_caught_up(closed, now),
        }
    }

    /// The scheduler must have seen the pods that were bound before it sees the node open, or it gives their room away.
    pub fn may_release(&self, is_binding_elsewhere: bool, now: Timestamp) -> bool {
        let lag = if is_binding_elsewhere { LAG_WHILE_BINDING } else { LAG };
        self.last_binding.is_none_or(|last| now >= time::add(last, lag))
    }

    pub fn is_over(&self, timeout: Duration, now: Timestamp) -> bool {
        now >= time::add(self.renewed, timeout).min(time::add(self.began, timeout.saturating_mul(MOST_TIMEOUTS)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp::UNIX_EPOCH;

    #[test]
    fn pods_are_bound_at_once_only_on_a_node_that_was_never_open() {
        let idle = SchedulerActivity::default();
        for (is_first, is_starting, at_once) in [(true, true, true), (true, false, false), (false, true, false)] {
            let mut hold = ActiveHold::new(is_first, START);
            assert!(!hold.may_bind(&idle, START + 100 * LAG));
            hold.note_held(is_starting, START);
            hold.note_held(false, START + LAG);
            assert_eq!([START, START + LAG].map(|now| hold.may_bind(&idle, now)), [at_once, true]);
        }
    }

    #[test]
    fn a_hold_outlasts_its_last_binding() {
        let hold = ActiveHold { last_binding: Some(START), ..ActiveHold::new(true, START) };
        assert_eq!([START, START + LAG].map(|now| hold.may_release(false, now)), [false, true]);
        assert!(!hold.may_release(true, START + LAG) && ActiveHold::new(true, START).may_release(true, START));
    }

    #[test]
    fn a_hold_ends_without_progress_and_in_the_end_despite_it() {
        let minute = Duration::from_secs(60);
        let is_over = |renewed: u32, now: u32| {
            let hold = ActiveHold { renewed: START + minute * renewed, ..ActiveHold::new(true, START) };
            hold.is_over(minute * 2, START + minute * now)
        };
        assert_eq!([is_over(0, 1), is_over(0, 2), is_over(8, 9), is_over(10, 10)], [false, true, false, true]);
    }

    #[test]
    fn a_machine_is_wanted_until_its_last_owner_releases_it() {
        let (mut holds, host) = (Holds::default(), Host::Claim("a".into()));
        for owner in [HoldOwner::Command(1), HoldOwner::Resize, HoldOwner::Booking] {
            holds.request(owner, [host.clone()]);
        }
        let after_release = [HoldOwner::Command(1), HoldOwner::Resize].map(|owner| {
            holds.release(owner, |_| true);
            holds.awaits_evicted_pods(&host)
        });
        assert_eq!(after_release, [true, false]);
    }
}
