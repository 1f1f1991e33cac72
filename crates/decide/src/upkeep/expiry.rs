//! Expiry and repair, which no budget or annotation holds back.

use std::time::Duration;

use jiff::Timestamp;
use tonnage_api::marks;
use tonnage_model::{Name, keys};
use tonnage_state::{ClaimRecord, NodeRecord};

use crate::context::Context;
use crate::context::schedule::Next;
use crate::events::Subject;
use crate::state::State;
use crate::writes::claim;
use crate::writes::write::Writes;
use crate::{metric, ownership};

/// With more than this share of a pool unhealthy, the fault is unlikely to be in its machines.
const MOST_UNHEALTHY_PERCENT: usize = 20;
const TICK: Duration = Duration::from_secs(1);
/// Also the longest that a new claim's lifetime goes unnoticed.
const RESYNC: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Expiry {
    /// By claim.
    writes: Writes<Name>,
}

impl Expiry {
    pub fn run(&mut self, context: &Context, state: &mut State) -> Next {
        let mut next = TICK;
        if self.writes.is_idle() {
            next = self.expire(context, state);
            if context.settings.gates.node_repair
                && state.cluster.nodes().values().any(|node| failures(node).next().is_some())
            {
                self.repair(context, state);
                next = TICK;
            }
        }
        let Some(errors) = self.writes.take_errors(context, state) else { return Next::Reply };
        for (claim, error) in errors.into_iter().filter(|(_, error)| !error.is_outdated()) {
            tracing::warn!(nodeclaim = %claim, %error, "cannot expire or repair a nodeclaim");
        }
        Next::Pause(next)
    }

    /// Returns the time until the next claim expires.
    fn expire(&mut self, context: &Context, state: &mut State) -> Duration {
        let (mut expired, mut next) = (Vec::new(), RESYNC);
        for claim in ownership::live_claims(context, state) {
            match claim.lifetime().map(|lifetime| lifetime.saturating_sub(claim.age(context.now))) {
                Some(Duration::ZERO) => expired.push(claim.clone()),
                left => next = next.min(left.unwrap_or(RESYNC)),
            }
        }
        for claim in expired {
            let (name, write) = (claim.name.clone(), claim::disrupt(context, &mut state.cluster, &claim, "expired"));
            let write =
                write.map(|write| write.on_success(move |_, _| tracing::info!(nodeclaim = %name, "expired nodeclaim")));
            self.writes.add(context, claim.name, write);
        }
        next
    }

    fn repair(&mut self, context: &Context, state: &mut State) {
        for (claim, condition) in beyond_repair(context, state) {
            // The deadline comes second, so that a node which recovers after a failed deletion does not keep it.
            if claim.is_deleting() {
                self.writes.add(context, claim.name.clone(), claim::set_drain_deadline(&claim, context.now));
                continue;
            }
            let image = claim.object.status.as_ref().and_then(|status| status.image_id.as_deref()).unwrap_or_default();
            let labels = [
                &snake_case(condition),
                claim.labels.text(keys::NODE_POOL),
                claim.labels.text(keys::CAPACITY_TYPE),
                image,
            ];
            let (name, sample) = (claim.name.clone(), metric::REPAIRS.sample(&labels, 1.0));
            let write = claim::disrupt(context, &mut state.cluster, &claim, "unhealthy").map(|write| {
                let log = move |_: &Context, _: &mut State| tracing::warn!(nodeclaim = %name, "deleted a nodeclaim whose node stayed unhealthy");
                write.with_samples(vec![sample]).on_success(log)
            });
            self.writes.add(context, claim.name, write);
        }
    }
}

fn snake_case(condition: &str) -> String {
    let words = condition.chars().flat_map(|letter| letter.is_uppercase().then_some('_').into_iter().chain([letter]));
    words.skip(1).collect::<String>().to_lowercase()
}

/// Each condition that does not hold, with since when.
fn failures(node: &NodeRecord) -> impl Iterator<Item = (&str, Timestamp)> {
    let others = node.failed_conditions.iter().map(|(condition, since)| (condition.as_str(), *since));
    node.unready_since.map(|since| ("Ready", since)).into_iter().chain(others)
}

/// With the condition that has failed. That includes claims which are already draining, since a dead node may never
/// finish.
fn beyond_repair(context: &Context, state: &State) -> Vec<(ClaimRecord, &'static str)> {
    let cluster = &state.cluster;
    let found = cluster.nodes().values().filter(|node| failures(node).next().is_some()).filter_map(|node| {
        let claim = cluster.claim_of(node).filter(|claim| ownership::is_ours(context, state, claim))?;
        let (_, supplier) = context.suppliers.of_class(&claim.object.spec.node_class_ref)?;
        let deadline = claim.annotation(marks::DRAIN_DEADLINE).and_then(|text| text.parse::<Timestamp>().ok());
        let has_failed = |node: &NodeRecord, condition: &str, least: Duration| {
            failures(node).any(|(failed, since)| failed == condition && context.since(since) >= least)
        };
        let (condition, _) =
            supplier.repair_after.iter().find(|(condition, after)| has_failed(node, condition, *after))?;
        let is_unhealthy = |peer: &&NodeRecord| {
            peer.is_ready == Some(false)
                || supplier.repair_after.iter().any(|(condition, _)| has_failed(peer, condition, Duration::ZERO))
        };
        if claim.is_deleting() && deadline.is_some_and(|deadline| deadline <= context.now) {
            return None;
        }
        // A claim of no pool is judged against the whole cluster.
        let peers = || cluster.nodes().values().filter(|peer| node.pool().is_none() || peer.pool() == node.pool());
        if peers().filter(is_unhealthy).count() > (peers().count() * MOST_UNHEALTHY_PERCENT).div_ceil(100) {
            let message = format!("More than {MOST_UNHEALTHY_PERCENT}% of its pool's nodes are unhealthy");
            context.warning(Subject::node(node), "NodeRepairBlocked", message);
            return None;
        }
        Some((claim.clone(), *condition))
    });
    found.collect()
}
