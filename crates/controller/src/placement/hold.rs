//! Keeps the scheduler off a new node until its planned pods are on it.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tonnage_api::objects::Taint;
use tonnage_api::{ClaimRecord, Host, Inventory, NodeRecord, marks};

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
    /// Whether the node has never been open, as opposed to being closed again for a move.
    pub is_first: bool,
}

impl Term {
    pub fn new(is_first: bool) -> Self {
        Self { began: Instant::now(), renewed: Instant::now(), is_first }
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
    pub fn fitting(inventory: &mut Inventory, host: &Host) -> Self {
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
    state.holds.insert(node.name.clone(), Term::new(true));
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
    fn a_hold_ends_without_progress_and_in_the_end_despite_it() {
        let (term, minute) = (Term::new(true), Duration::from_secs(60));
        let is_over = |renewed: u32, now: u32| {
            Term { renewed: term.began + minute * renewed, ..term }.is_over(minute * 2, term.began + minute * now)
        };
        assert_eq!([is_over(0, 1), is_over(0, 2), is_over(8, 9), is_over(10, 10)], [false, true, false, true]);
    }
}
