//! Finds the nodes that Cluster Autoscaler's rules call unneeded: little used, with room elsewhere for every pod.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tonnage_model::{Name, PoolTerms, ReviewOutcome, Stay, keys};
use tonnage_state::{ClaimRecord, ClusterState, DisruptionPolicy, Host, NodeRecord, Role, Survey, Unremovable};

use super::controllers::ControllerReads;
use crate::context::{Context, PendingSolve};
use crate::disruption::candidates;
use crate::settings::groups::GroupRules;
use crate::state::State;
use crate::state::groups::accelerators;
use crate::state::groups::group::NodeGroupState;
use crate::state::groups::health::Readiness;

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    /// With the little-used claims.
    ReadingControllers(Vec<Name>),
    Solving(PendingSolve<(ReviewOutcome, Survey)>),
}

#[derive(Default)]
pub struct UnneededSearch {
    phase: Phase,
    controllers: ControllerReads,
    /// Of this search, as is the next: how many nodes stay, by the metric's label.
    unremovable: BTreeMap<&'static str, usize>,
    /// By claim, why its node stays.
    reasons: BTreeMap<Name, String>,
    logged: BTreeMap<Name, String>,
    /// Where the next search begins among the nodes that have pods, so that each gets its try.
    resume_at: usize,
}

/// The node's utilization, or the metric's label for why it is not even tried.
fn utilization(
    group: &NodeGroupState,
    cluster: &ClusterState,
    node: &NodeRecord,
    rules: &GroupRules,
) -> Result<f64, &'static str> {
    let overrides = &group.listed.overrides;
    let is_ignored = |role| match role {
        Role::Daemon => overrides.ignores_daemons.unwrap_or(rules.ignore_daemonsets_utilization),
        Role::Static => rules.ignore_mirror_pods_utilization,
        Role::Ordinary | Role::Stateful => false,
    };
    let share = |resource: &str| cluster.utilization(node, resource, is_ignored);
    let gpu = accelerators::gpu_of(&node.allocatable)
        .or_else(|| accelerators::gpu_of(&group.learned.template.as_ref()?.allocatable));
    let (used, threshold) = match gpu {
        Some(gpu) => (share(gpu), overrides.gpu_threshold.unwrap_or(rules.scale_down_gpu_utilization_threshold)),
        None => (
            share(keys::CPU).max(share(keys::MEMORY)),
            overrides.threshold.unwrap_or(rules.scale_down_utilization_threshold),
        ),
    };
    match group.readiness(node, rules, cluster.now()) {
        Readiness::BeingDeleted => Err("CurrentlyBeingDeleted"),
        Readiness::Unready | Readiness::ResourceUnready if !rules.scale_down_unready_enabled => {
            Err("ScaleDownUnreadyDisabled")
        }
        _ if used > threshold => Err("NotUnderutilized"),
        _ => Ok(used),
    }
}

/// The question of whether these claims' nodes could go, in this order, and those of them that something keeps.
pub fn survey(context: &Context, state: &mut State, claims: &[Name]) -> (Survey, Vec<(Name, Unremovable)>) {
    let view = state.cluster.view(context.settings.pending(), Vec::new(), context.settings.policy);
    let (cluster, policy) =
        (&state.cluster, DisruptionPolicy { steers: state.may_bind, ..DisruptionPolicy::default() });
    let mut survey = cluster.survey(view, &policy, |claim| claim.and_then(ClaimRecord::group).is_some(), |_| None);
    let blockers = context.settings.groups.blockers(&state.groups.controllers);
    let positions: FxHashMap<_, _> = survey.hosts.iter().cloned().zip(0..).collect();
    let mut kept = Vec::new();
    for name in claims {
        if let Some(&at) = positions.get(&Host::Claim(name.clone()))
            && let Err(cause) = cluster.put_up(&mut survey, at, &blockers)
        {
            kept.push((name.clone(), cause));
        }
    }
    let terms = |group: &NodeGroupState| PoolTerms {
        allowed: [group.room_to_shrink(cluster).max(0) as usize; 3],
        ..PoolTerms::default()
    };
    survey.review.pools = state.groups.by_id.iter().map(|(id, group)| (id.clone(), terms(group))).collect();
    (survey, kept)
}

pub fn solve(context: &Context, survey: Survey) -> PendingSolve<(ReviewOutcome, Survey)> {
    context.solve(candidates::size(&survey), move || (tonnage_solver::shed(&survey.review), survey))
}

fn claim_of(survey: &Survey, candidate: usize) -> &Name {
    let (Host::Claim(name) | Host::Node(name)) = &survey.hosts[survey.review.candidates[candidate].node];
    name
}

impl UnneededSearch {
    /// Begins a search or goes on with it. Returns true once its findings are in the state.
    pub fn run(&mut self, context: &Context, state: &mut State) -> bool {
        if let Phase::Idle = self.phase {
            let claims = self.little_used(context, state);
            let nodes = claims.iter().filter_map(|name| state.cluster.parts_of(&Host::Claim(name.clone())).1);
            let nodes = nodes.filter(|_| context.settings.groups.skip_nodes_with_custom_controller_pods);
            let pods = nodes.flat_map(|node| state.cluster.pods_on(&node.name));
            let wanted = pods.filter_map(|(_, pod)| pod.built_in_controller()).unique().collect();
            self.controllers.start(context, state, wanted);
            self.phase = Phase::ReadingControllers(claims);
        }
        let mut unneeded = Vec::new();
        match &self.phase {
            Phase::ReadingControllers(_) if !self.controllers.finish(context, state) => return false,
            Phase::ReadingControllers(claims) if !claims.is_empty() => {
                let (mut survey, kept) = survey(context, state, claims);
                for (claim, cause) in kept {
                    self.note(claim, cause.reason, cause.why);
                }
                self.limit_tries(context, state, &mut survey);
                self.phase = Phase::Solving(solve(context, survey));
                return false;
            }
            Phase::Solving(solve) => match context.solution(solve) {
                None => return false,
                Some(Ok((outcome, survey))) => {
                    let removed = outcome.moves.iter().flat_map(|planned| &planned.removed);
                    unneeded.extend(removed.map(|at| claim_of(&survey, *at).clone()));
                    for (at, stay) in &outcome.stays {
                        let (reason, why) = match stay {
                            Stay::Budget => {
                                ("NodeGroupMinSizeReached", "Its group is at its minimum, or cannot shrink now.".into())
                            }
                            Stay::Unplaceable { workload, .. } => {
                                ("NoPlaceToMovePods", format!("No other node can take {workload}."))
                            }
                            other => ("NoPlaceToMovePods", other.to_string()),
                        };
                        self.note(claim_of(&survey, *at).clone(), reason, why);
                    }
                }
                Some(Err(error)) => tracing::error!(%error, "the solver failed, so nothing is removed"),
            },
            _ => {}
        }
        for (claim, why) in self.reasons.iter().filter(|(claim, why)| self.logged.get(*claim) != Some(why)) {
            let node = state.cluster.parts_of(&Host::Claim(claim.clone())).1.map(|node| node.name.as_str());
            tracing::info!(node, reason = why, "a little-used node stays");
        }
        let since = |claim: &Name| state.groups.unneeded.get(claim).copied().unwrap_or(context.now);
        state.groups.unneeded = unneeded.iter().map(|claim| (claim.clone(), since(claim))).collect();
        state.groups.unremovable = std::mem::take(&mut self.unremovable);
        (self.logged, self.phase) = (std::mem::take(&mut self.reasons), Phase::Idle);
        true
    }

    fn note(&mut self, claim: Name, reason: &'static str, why: String) {
        *self.unremovable.entry(reason).or_default() += 1;
        self.reasons.insert(claim, why);
    }

    /// The claims of little-used nodes that no NodePool selects: those already unneeded first, then the least used.
    fn little_used(&mut self, context: &Context, state: &State) -> Vec<Name> {
        let (cluster, mut found) = (&state.cluster, Vec::new());
        for group in state.groups.by_id.values().filter(|group| group.pool.is_none()) {
            for (claim, node) in group.nodes(cluster) {
                let host = Host::Claim(claim.name.clone());
                match utilization(group, cluster, node, &context.settings.groups) {
                    _ if !cluster.is_initialized(&host) => {}
                    Ok(_)
                        if cluster.is_departing(&host)
                            || state.commands.has_failed_recently(&claim.name, context.now) =>
                    {
                        *self.unremovable.entry("RecentlyUnremovable").or_default() += 1;
                    }
                    Ok(used) => found.push((
                        state.groups.unneeded.get(&claim.name).copied().unwrap_or(Timestamp::MAX),
                        used,
                        &claim.name,
                    )),
                    Err(reason) => *self.unremovable.entry(reason).or_default() += 1,
                }
            }
        }
        found.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        found.into_iter().map(|(.., name)| name.clone()).collect()
    }

    /// Leaves only so many candidates with pods, beside those already unneeded.
    fn limit_tries(&mut self, context: &Context, state: &State, survey: &mut Survey) {
        let is_new =
            |at: &usize| !survey.pods[*at].is_empty() && !state.groups.unneeded.contains_key(claim_of(survey, *at));
        let new = (0..survey.pods.len()).filter(is_new).map(|at| survey.review.candidates[at].node).collect_vec();
        let most = match context.settings.groups.scale_down_non_empty_candidates_count {
            count @ 1.. => count as usize,
            _ => usize::MAX,
        };
        let start = if self.resume_at < new.len() && new.len() > most { self.resume_at } else { 0 };
        self.resume_at = start.saturating_add(most);
        let tried = &new[start..new.len().min(self.resume_at)];
        survey.retain(|candidate, _| {
            (new.contains(&candidate.node) && !tried.contains(&candidate.node)).then_some("It waits for its try.")
        });
    }
}
