//! Keeps the scheduler off a new node until its planned pods are on it.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tonnage_api::marks;
use tonnage_api::objects::Taint;
use tonnage_state::{ClaimRecord, ClusterState, Host, NodeRecord};

use super::scheduler::{LAG, SchedulerActivity};
use crate::Context;
use crate::cluster::Error;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    Taint,
    /// Every DaemonSet tolerates a cordon, whatever its template says.
    Cordon,
}

/// However many bindings go through elsewhere, a hold ends after this many timeouts.
const MOST_TIMEOUTS: u32 = 5;

/// How long this process has held a node.
#[derive(Clone, Copy)]
pub struct Term {
    pub began: Instant,
    pub renewed: Instant,
    /// Whether the node is new, as opposed to being closed again for a move.
    pub is_first: bool,
    pub exposure: Exposure,
    /// When Tonnage last bound a pod there, or saw such a binding in its watch.
    pub last_binding: Option<Instant>,
}

/// Whether the scheduler may have pods on their way to a held node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exposure {
    /// Some taint has kept it off ever since the node registered.
    None,
    /// The hold is yet to be written.
    Open,
    ClosedAt(Instant),
}

/// While Tonnage binds pods elsewhere, the scheduler's watch of pods lags further behind that of nodes.
const LAG_WHILE_BINDING: Duration = Duration::from_secs(4);

impl Term {
    pub fn new(is_first: bool) -> Self {
        Self { began: Instant::now(), renewed: Instant::now(), is_first, exposure: Exposure::Open, last_binding: None }
    }

    /// For a node that is seen to be held. A new one that is still starting has never been open.
    pub fn note_held(&mut self, is_starting: bool, now: Instant) {
        if self.exposure == Exposure::Open {
            self.exposure = if self.is_first && is_starting { Exposure::None } else { Exposure::ClosedAt(now) };
        }
    }

    pub fn may_bind(&self, scheduler: &SchedulerActivity, now: Instant) -> bool {
        match self.exposure {
            Exposure::None => true,
            Exposure::Open => false,
            Exposure::ClosedAt(closed) => scheduler.has_caught_up(closed, now),
        }
    }

    /// The scheduler must have seen the pods that were bound before it sees the node open, or it gives their room away.
    pub fn may_release(&self, is_binding_elsewhere: bool, now: Instant) -> bool {
        let lag = if is_binding_elsewhere { LAG_WHILE_BINDING } else { LAG };
        self.last_binding.is_none_or(|last| now.duration_since(last) >= lag)
    }

    pub fn is_over(&self, timeout: Duration, now: Instant) -> bool {
        now - self.renewed >= timeout || (now - self.began) / MOST_TIMEOUTS >= timeout
    }
}

impl Hold {
    pub fn on(node: &NodeRecord) -> Option<Self> {
        node.is_held().then_some(if node.is_held_by_cordon { Self::Cordon } else { Self::Taint })
    }

    /// The hold that lets all of the machine's daemons through, since it may need any of them to start.
    pub fn fitting(inventory: &mut ClusterState, host: &Host) -> Self {
        let (node, taint) = (inventory.planned_node(host), tonnage_model::Taint::no_schedule(marks::HOLD));
        let mut own = inventory.known_daemons().iter().filter(|daemon| daemon.runs_on(&node.labels, &node.taints));
        if own.all(|daemon| daemon.shape.node_rules.tolerates(&taint)) { Self::Taint } else { Self::Cordon }
    }
}

/// The hold that a node should get as it registers: none if we have no pod to bind there.
pub fn begin_hold(context: &Context, claim: &ClaimRecord, node: &NodeRecord) -> Option<Hold> {
    let (state, host) = (&mut *context.state.lock(), Host::Claim(claim.name.clone()));
    let has_work = state.moves.keeps(&host)
        || state.inventory.is_fenced(&host)
        || state.inventory.nominees(&host).any(|(_, pod)| state.inventory.bindable_shape(pod).is_some());
    // Somebody else's cordon must not become ours to lift.
    if !context.may_bind.load(Ordering::Relaxed) || !has_work || node.is_cordoned {
        return None;
    }
    // Only the write that adds the hold takes this taint off.
    let exposure = if node.has_taint(marks::UNREGISTERED) { Exposure::None } else { Exposure::Open };
    state.holds.insert(node.name.clone(), Term { exposure, ..Term::new(true) });
    state.inventory.daemons();
    Some(Hold::fitting(&mut state.inventory, &host))
}

/// Closes a running node. The caller must have asked for it to be kept so.
pub async fn hold_again(context: &Context, node: &NodeRecord, hold: Hold) -> Result<(), Error> {
    context
        .state
        .lock()
        .holds
        .entry(node.name.clone())
        .and_modify(|term| term.renewed = Instant::now())
        .or_insert(Term::new(false));
    let edit =
        |node: &NodeRecord| (!node.is_held()).then(|| with_hold(node, (json!({}), node.taints.clone()), Some(hold)));
    context.edit_node(node, edit).await
}

/// Extends a patch, and the taints that go with it, so that the node ends with just this hold.
pub fn with_hold(node: &NodeRecord, (mut patch, mut taints): (Value, Vec<Taint>), hold: Option<Hold>) -> Value {
    let hold = hold.filter(|hold| *hold == Hold::Taint || !node.is_cordoned || node.is_held_by_cordon);
    taints.retain(|taint| taint.key != marks::HOLD);
    if hold == Some(Hold::Taint) {
        taints.push(Taint::new(marks::HOLD, "NoSchedule"));
    }
    if hold == Some(Hold::Cordon) {
        patch["spec"]["unschedulable"] = true.into();
    } else if node.is_held_by_cordon {
        patch["spec"]["unschedulable"] = Value::Null;
        taints.retain(|taint| taint.key != tonnage_model::Taint::CORDON_KEY);
    }
    patch["spec"]["taints"] = json!(taints);
    patch["metadata"]["annotations"][marks::HOLD] =
        json!((hold == Some(Hold::Cordon)).then_some(marks::HELD_BY_CORDON));
    patch
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_are_bound_at_once_only_on_a_node_that_was_never_open() {
        let (idle, now) = (SchedulerActivity::default(), Instant::now());
        for (is_first, is_starting, at_once) in [(true, true, true), (true, false, false), (false, true, false)] {
            let mut term = Term::new(is_first);
            assert!(!term.may_bind(&idle, now + 100 * LAG));
            term.note_held(is_starting, now);
            term.note_held(false, now + LAG);
            assert_eq!([now, now + LAG].map(|then| term.may_bind(&idle, then)), [at_once, true]);
        }
    }

    #[test]
    fn a_hold_outlasts_its_last_binding() {
        let now = Instant::now();
        let term = Term { last_binding: Some(now), ..Term::new(true) };
        assert_eq!([now, now + LAG].map(|then| term.may_release(false, then)), [false, true]);
        assert!(!term.may_release(true, now + LAG) && Term::new(true).may_release(true, now));
    }

    #[test]
    fn a_hold_ends_without_progress_and_in_the_end_despite_it() {
        let (term, minute) = (Term::new(true), Duration::from_secs(60));
        let is_over = |renewed: u32, now: u32| {
            Term { renewed: term.began + minute * renewed, ..term }.is_over(minute * 2, term.began + minute * now)
        };
        assert_eq!([is_over(0, 1), is_over(0, 2), is_over(8, 9), is_over(10, 10)], [false, true, false, true]);
    }
}
