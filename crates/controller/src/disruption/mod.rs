//! The disruption loop: survey, review, and begin each move.

mod begin;
mod carry_out;
mod look;
mod moves;
mod report;
mod roll_back;
mod steering;

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

pub use begin::planned as begin;
pub use carry_out::{BINDINGS_LAND, close};
use jiff::Timestamp;
pub use moves::Moves;
use report::Reporter;
pub use roll_back::{spare, spare_all};
use tonnage_api::crd::NodePool;
use tonnage_model::{Pool, Reason, Review, keys};
use tonnage_state::{ClaimRecord, DisruptionPolicy, Host, Survey, market_of};

use crate::buffers::Progress;
use crate::state::State;
use crate::upkeep::Standards;
use crate::{Context, groups, lifecycle, pools, provision};

const TICK: Duration = Duration::from_secs(1);
/// In a large cluster, it takes no more than this share of the time.
const IDLE_FOR_EACH_BUSY: u32 = 4;
/// A cluster that looks the same is reviewed again this often, since its nodes have aged.
const RESYNC: Duration = Duration::from_secs(300);
/// With this much budget free, a move packs as well as it ever will.
const ENOUGH_FOR_A_MOVE: usize = 32;

/// The last review that found no move.
struct Idle {
    fingerprint: u64,
    since: Instant,
    resume_at: usize,
}

pub async fn run(context: Arc<Context>) -> String {
    let (mut reporter, mut idle) = (Reporter::default(), None);
    loop {
        let started = Instant::now();
        let is_due = {
            let state = context.state.lock();
            state.buffers == Progress::Seated
                && state.are_bookings_seated
                && (!context.has_groups() || state.groups.accounts.values().any(|own| own.pool.is_some()))
        };
        if is_due {
            begin::static_drift(&context);
            pass(&context, &mut reporter, &mut idle).await;
        }
        tokio::time::sleep(TICK.max(started.elapsed() * IDLE_FOR_EACH_BUSY)).await;
    }
}

/// The condition is written a moment after the cause, and may outlast it by a moment.
fn drifted_since(state: &State, standards: &Standards, claim: &ClaimRecord) -> Option<Timestamp> {
    claim.conditions()?.true_since("Drifted").filter(|_| standards.drift(state, claim).is_some())
}

pub fn survey(context: &Context, state: &mut State) -> (Survey, Vec<NodePool>) {
    let usable = pools::usable(context, state, false);
    let (mut offered, mut quotas) = (usable.pools, Vec::new());
    if context.has_groups() {
        let is_ready = |pool: &Pool| offered.iter().any(|ready| pool.labels.get(keys::NODE_POOL) == Some(&ready.name));
        let supply = groups::supply(context, state);
        (offered, quotas) = (supply.pools.into_iter().filter(is_ready).collect(), supply.quotas);
    }
    let mut view = state.inventory.view(provision::pending(context), offered, context.settings.policy);
    view.snapshot.quotas = quotas;
    let caution =
        DisruptionPolicy { steers: context.may_bind.load(Ordering::Relaxed), ..context.settings.caution.clone() };
    let standards = Standards::new(context, state);
    let is_ours = |claim: Option<&ClaimRecord>| {
        claim.is_some_and(|claim| {
            lifecycle::is_ours(context, state, claim) && (claim.group().is_none() || claim.pool().is_some())
        })
    };
    let mut survey = state.inventory.survey(view, &caution, is_ours, |claim| drifted_since(state, &standards, claim));

    survey.retain(|candidate, host| {
        let is_resting =
            matches!(host, Host::Claim(claim) if state.moves.is_resting(claim, &candidate.pool, candidate.reason));
        is_resting.then_some("A move has failed a short while ago.")
    });
    if context.has_groups() {
        groups::keep_minimums(context, state, &mut survey);
    }
    // A move of the few nodes that a half-spent budget allows would pack badly, and its nodes would stay.
    let allowances = state.inventory.allowances(Timestamp::now());
    for (pool, terms) in &mut survey.review.pools {
        let is_busy =
            state.moves.has_begun_lately(pool) && allowances.get(pool).is_some_and(|now| now.out_of_service > 0);
        for reason in [Reason::Drifted, Reason::Underutilized].into_iter().filter(|_| is_busy) {
            let waiting = survey.review.candidates.iter().filter(|c| c.pool == *pool && c.reason == reason).count();
            let allowed = &mut terms.allowed[reason as usize];
            *allowed = if *allowed < waiting.min(ENOUGH_FOR_A_MOVE) { 0 } else { *allowed };
        }
    }
    survey.review.snapshot.pools.iter_mut().for_each(|pool| state.stock.avoid_doubtful(&mut pool.catalog));
    (survey, usable.objects)
}

fn fingerprint(review: &Review) -> u64 {
    let (mut hasher, snapshot) = (rustc_hash::FxHasher::default(), &review.snapshot);
    (market_of(snapshot), &snapshot.closed, &review.standings, review.steers).hash(&mut hasher);
    snapshot.quotas.iter().for_each(|quota| quota.left.hash(&mut hasher));
    snapshot.daemons.iter().for_each(|daemon| daemon.shape.hash(&mut hasher));
    for node in &snapshot.nodes {
        (&node.labels, &node.taints, &node.allocatable, node.residents.requested(), node.departing).hash(&mut hasher);
    }
    review
        .candidates
        .iter()
        .for_each(|candidate| (candidate.node, candidate.reason, candidate.is_ready).hash(&mut hasher));
    review.pools.values().for_each(|terms| (terms.allowed, terms.balance.is_some()).hash(&mut hasher));
    hasher.finish()
}

async fn pass(context: &Arc<Context>, reporter: &mut Reporter, idle: &mut Option<Idle>) {
    let started = Instant::now();
    let ((mut survey, objects), promises) = {
        let state = &mut *context.state.lock();
        (survey(context, state), state.promises)
    };
    reporter.surveyed(context, &survey);
    let fingerprint = fingerprint(&survey.review);
    let is_same = |idle: &Idle| idle.fingerprint == fingerprint && idle.since.elapsed() < RESYNC && idle.resume_at == 0;
    if survey.review.candidates.is_empty() || idle.as_ref().is_some_and(is_same) {
        return;
    }
    survey.review.resume_at = idle.take().map_or(0, |idle| idle.resume_at);
    let reviewed = tokio::task::spawn_blocking(move || (tonnage_solver::review(&survey.review), survey)).await;
    let (verdict, survey) = match reviewed {
        Ok(reviewed) => reviewed,
        Err(error) => {
            *idle = Some(Idle { fingerprint, since: Instant::now(), resume_at: 0 });
            return tracing::error!(%error, "the solver failed, so nothing is removed");
        }
    };
    reporter.reviewed(context, &survey, &verdict, started.elapsed());
    if verdict.moves.is_empty() {
        *idle = Some(Idle { fingerprint, since: Instant::now(), resume_at: verdict.resume_at });
    }
    let state = &mut *context.state.lock();
    // Each was planned on what the ones before it leave.
    for planned in &verdict.moves {
        if state.promises != promises || !begin::planned(context, state, &survey, &objects, planned) {
            break;
        }
    }
}
