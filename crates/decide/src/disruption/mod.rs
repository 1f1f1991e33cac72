//! Finds the nodes of pools that should go, for being empty, drifted or dear, and begins a command for each set.

pub mod begin;
pub mod candidates;
mod destinations;
pub mod execution;
mod report;
mod resume;
mod roll_back;
mod validate;

use std::hash::{Hash, Hasher};
use std::time::Duration;

use jiff::Timestamp;
use strum::{IntoStaticStr, VariantNames};
use tonnage_api::crd::NodePool;
use tonnage_model::{Review, ReviewOutcome};
use tonnage_solver::ReviewMemory;
use tonnage_state::{Host, Survey};

use self::report::NodeReporter;
use crate::context::schedule::{Next, Task};
use crate::context::{Context, PendingSolve};
use crate::state::State;

/// In a large cluster, reviews take no more than this share of the time.
const IDLE_FOR_EACH_BUSY: u32 = 4;
/// A cluster that looks the same is reviewed again this often, since its nodes have aged.
const RESYNC: Duration = Duration::from_mins(5);

#[derive(Default, IntoStaticStr, VariantNames)]
pub enum Phase {
    #[default]
    Idle,
    Reviewing(Box<Reviewing>),
}

pub struct Reviewing {
    solve: PendingSolve<(ReviewOutcome, Survey, ReviewMemory)>,
    objects: Vec<NodePool>,
    started: Timestamp,
    fingerprint: u64,
    promises: u64,
}

/// The last review, if it found nothing to do.
struct EmptyReview {
    fingerprint: u64,
    /// In seconds: when it is repeated though the cluster looks the same.
    lasts_until: i64,
    resume_at: usize,
}

#[derive(Default)]
pub struct DisruptionLoop {
    phase: Phase,
    empty_review: Option<EmptyReview>,
    /// It is with the solver during a review.
    memory: ReviewMemory,
    reporter: NodeReporter,
}

fn fingerprint(review: &Review, market: &str) -> u64 {
    let (mut hasher, snapshot) = (rustc_hash::FxHasher::default(), &review.snapshot);
    (market, &snapshot.closed, &review.standings, review.steers).hash(&mut hasher);
    for quota in &snapshot.quotas {
        quota.left.hash(&mut hasher);
    }
    for daemon in &snapshot.daemons {
        daemon.shape.hash(&mut hasher);
    }
    for node in &snapshot.nodes {
        (&node.labels, &node.taints, &node.allocatable, node.residents.requested(), node.departing).hash(&mut hasher);
    }
    for candidate in &review.candidates {
        (candidate.node, candidate.reason, candidate.is_ready).hash(&mut hasher);
    }
    for terms in review.pools.values() {
        (terms.allowed, terms.balance.is_some()).hash(&mut hasher);
    }
    hasher.finish()
}

impl DisruptionLoop {
    pub fn phase(&self) -> &'static str {
        (&self.phase).into()
    }

    pub fn run(&mut self, context: &Context, state: &mut State) -> Next {
        let Phase::Reviewing(reviewing) = &self.phase else { return self.begin_review(context, state) };
        let Some(result) = context.solution(&reviewing.solve) else { return Next::Reply };
        let (took, fingerprint) = (context.since(reviewing.started), reviewing.fingerprint);
        let resync = context.after(RESYNC).as_second();
        let empty_review = |resume_at, retry_at: Option<i64>| {
            Some(EmptyReview { fingerprint, lasts_until: retry_at.map_or(resync, |at| at.min(resync)), resume_at })
        };
        match result {
            Ok((outcome, survey, memory)) => {
                self.memory = memory;
                let claim =
                    |node: &usize| if let Host::Claim(name) = &survey.hosts[*node] { Some(name.clone()) } else { None };
                let to_remove = outcome.to_remove.iter().filter_map(claim).collect();
                if std::mem::replace(&mut state.commands.to_remove, to_remove) != state.commands.to_remove {
                    context.wake(Task::DeletionOrder);
                }
                self.reporter.reviewed(context, state, &survey, &outcome, took);
                if outcome.moves.is_empty() {
                    self.empty_review = empty_review(outcome.resume_at, outcome.retry_at);
                }
                // Each was planned on what the ones before it leave.
                for planned in &outcome.moves {
                    if state.promises != reviewing.promises
                        || !begin::planned(context, state, &survey, &reviewing.objects, planned)
                    {
                        break;
                    }
                }
            }
            Err(error) => {
                tracing::error!(%error, "the solver failed, so nothing is removed");
                self.empty_review = empty_review(0, None);
            }
        }
        self.phase = Phase::Idle;
        let has_more = self.empty_review.as_ref().is_none_or(|last| last.resume_at > 0);
        let least = if has_more { Duration::from_secs(1) } else { Context::pause_for_pods(&state.cluster) };
        Next::Pause((took * IDLE_FOR_EACH_BUSY).max(least))
    }

    fn begin_review(&mut self, context: &Context, state: &mut State) -> Next {
        let has_pools = context.suppliers.has_pools() || state.groups.by_id.values().any(|group| group.pool.is_some());
        if !has_pools || !state.knows_all_demand() {
            return context.poll(Duration::ZERO);
        }
        let (mut survey, objects) = candidates::survey(context, state);
        self.reporter.surveyed(context, state, &survey);
        if survey.review.candidates.is_empty() {
            state.commands.to_remove.clear();
            return context.poll_pods(&state.cluster);
        }
        let fingerprint = fingerprint(&survey.review, &state.cluster.market_of(&survey.review.snapshot));
        let is_same = |last: &EmptyReview| {
            last.fingerprint == fingerprint && context.now.as_second() < last.lasts_until && last.resume_at == 0
        };
        if self.empty_review.as_ref().is_some_and(is_same) {
            return context.poll_pods(&state.cluster);
        }
        survey.review.resume_at = self.empty_review.take().map_or(0, |last| last.resume_at);
        let mut memory = std::mem::take(&mut self.memory);
        let solve = context.solve(candidates::size(&survey), move || {
            (tonnage_solver::review_again(&survey.review, &mut memory), survey, memory)
        });
        let promises = state.promises;
        self.phase =
            Phase::Reviewing(Box::new(Reviewing { solve, objects, started: context.now, fingerprint, promises }));
        Next::Reply
    }
}
