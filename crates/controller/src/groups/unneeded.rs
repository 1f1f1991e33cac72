//! Finds the nodes that Cluster Autoscaler's rules call unneeded: little used, with room elsewhere for every pod.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Instant;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tonnage_model::{Name, PoolTerms, Stay, Verdict, keys};
use tonnage_state::{ClaimRecord, ClusterState, DisruptionPolicy, Host, NodeRecord, Role, Survey, Unremovable};

use super::accelerators::gpu_of;
use super::account::Account;
use super::health::Readiness;
use super::{GroupRules, controllers};
use crate::state::State;
use crate::{Context, provision};

#[derive(Default)]
pub struct Findings {
    /// By claim: since when.
    pub unneeded: BTreeMap<Name, Instant>,
    /// How many nodes stay, by the metric's label.
    pub unremovable: BTreeMap<&'static str, usize>,
    /// Where the next scan begins among the nodes that have pods, so that each gets its try.
    resume_at: usize,
}

/// Why the node is not even tried, or else its utilization.
fn utilization(
    account: &Account,
    inventory: &ClusterState,
    node: &NodeRecord,
    rules: &GroupRules,
) -> Result<f64, &'static str> {
    let own = &account.group.overrides;
    let is_ignored = |role| match role {
        Role::Daemon => own.ignores_daemons.unwrap_or(rules.ignore_daemonsets_utilization),
        Role::Static => rules.ignore_mirror_pods_utilization,
        Role::Ordinary | Role::Stateful => false,
    };
    let share = |resource: &str| inventory.utilization(node, resource, is_ignored);
    let gpu = gpu_of(&node.allocatable).or_else(|| gpu_of(&account.learned.template.as_ref()?.allocatable));
    let (used, threshold) = match gpu {
        Some(gpu) => (share(gpu), own.gpu_threshold.unwrap_or(rules.scale_down_gpu_utilization_threshold)),
        None => {
            (share(keys::CPU).max(share(keys::MEMORY)), own.threshold.unwrap_or(rules.scale_down_utilization_threshold))
        }
    };
    match account.readiness(node, rules) {
        Readiness::BeingDeleted => Err("CurrentlyBeingDeleted"),
        Readiness::Unready | Readiness::ResourceUnready if !rules.scale_down_unready_enabled => {
            Err("ScaleDownUnreadyDisabled")
        }
        _ if used > threshold => Err("NotUnderutilized"),
        _ => Ok(used),
    }
}

/// The claims of little-used nodes that no NodePool selects: those already unneeded first, then the least used.
fn little_used(context: &Context, state: &State, tally: &mut BTreeMap<&'static str, usize>) -> Vec<Name> {
    let (inventory, mut found) = (&state.inventory, Vec::new());
    for account in state.groups.accounts.values().filter(|account| account.pool.is_none()) {
        for (claim, node) in account.nodes(inventory) {
            let host = Host::Claim(claim.name.clone());
            match utilization(account, inventory, node, &context.settings.groups) {
                _ if !inventory.is_initialized(&host) => {}
                Ok(_) if inventory.is_departing(&host) || state.moves.has_failed_lately(&claim.name) => {
                    *tally.entry("RecentlyUnremovable").or_default() += 1
                }
                Ok(used) => found.push((state.groups.findings.unneeded.get(&claim.name).copied(), used, &claim.name)),
                Err(reason) => *tally.entry(reason).or_default() += 1,
            }
        }
    }
    found.sort_by(|a, b| (a.0.is_none(), a.0).cmp(&(b.0.is_none(), b.0)).then(a.1.total_cmp(&b.1)));
    found.into_iter().map(|(.., name)| name.clone()).collect()
}

/// The question of whether these claims' nodes could go, in this order.
pub fn survey(
    context: &Context,
    state: &mut State,
    claims: &[Name],
    mut keeps: impl FnMut(&Name, Unremovable),
) -> Survey {
    let view = state.inventory.view(provision::pending(context), Vec::new(), context.settings.policy);
    let caution = DisruptionPolicy { steers: context.may_bind.load(Ordering::Relaxed), ..DisruptionPolicy::default() };
    let inventory = &state.inventory;
    let mut survey = inventory.survey(view, &caution, |claim| claim.and_then(ClaimRecord::group).is_some(), |_| None);
    let blockers = context.settings.groups.blockers(&state.groups.controllers.known);
    let positions: FxHashMap<_, _> = survey.hosts.iter().cloned().zip(0..).collect();
    for (name, at) in claims.iter().filter_map(|name| Some((name, *positions.get(&Host::Claim(name.clone()))?))) {
        inventory.put_up(&mut survey, at, &blockers).unwrap_or_else(|cause| keeps(name, cause));
    }
    let terms = |account: &Account| PoolTerms {
        allowed: [account.room_to_shrink(inventory).max(0) as usize; 3],
        balance: None,
    };
    survey.review.pools = state.groups.accounts.iter().map(|(id, account)| (id.clone(), terms(account))).collect();
    survey
}

pub async fn judge(survey: Survey) -> Option<(Verdict, Survey)> {
    let judged = tokio::task::spawn_blocking(move || (tonnage_solver::shed(&survey.review), survey)).await;
    judged.inspect_err(|error| tracing::error!(%error, "the solver failed, so nothing is removed")).ok()
}

pub fn claim_of(survey: &Survey, candidate: usize) -> &Name {
    let (Host::Claim(name) | Host::Node(name)) = &survey.hosts[survey.review.candidates[candidate].node];
    name
}

/// Leaves only so many candidates with pods, beside those already unneeded.
fn ration(survey: &mut Survey, findings: &mut Findings, rules: &GroupRules) {
    let is_new = |at: &usize| !survey.pods[*at].is_empty() && !findings.unneeded.contains_key(claim_of(survey, *at));
    let new = (0..survey.pods.len()).filter(is_new).map(|at| survey.review.candidates[at].node).collect_vec();
    let most = usize::try_from(rules.scale_down_non_empty_candidates_count)
        .ok()
        .filter(|most| *most > 0)
        .unwrap_or(usize::MAX);
    let start = if findings.resume_at < new.len() && new.len() > most { findings.resume_at } else { 0 };
    findings.resume_at = start.saturating_add(most);
    let tried = &new[start..new.len().min(findings.resume_at)];
    survey.retain(|own, _| (new.contains(&own.node) && !tried.contains(&own.node)).then_some("It waits for its try."));
}

pub async fn find(context: &Context) {
    let (rules, mut tally) = (&context.settings.groups, BTreeMap::new());
    let (claims, owners) = {
        let state = context.state.lock();
        let claims = little_used(context, &state, &mut tally);
        let nodes = claims.iter().filter_map(|name| state.inventory.parts_of(&Host::Claim(name.clone())).1);
        let pods = nodes
            .flat_map(|node| state.inventory.pods_on(&node.name))
            .filter(|_| rules.skip_nodes_with_custom_controller_pods);
        let owners = pods.filter_map(|(_, pod)| pod.built_in_controller()).unique().collect();
        (claims, owners)
    };
    controllers::refresh(context, owners).await;
    let mut note = |claim: &Name, reason, why: String| {
        *tally.entry(reason).or_default() += 1;
        (claim.clone(), why)
    };
    let (mut reasons, mut unneeded) = (Vec::new(), Vec::new());
    if !claims.is_empty() {
        let question = {
            let state = &mut *context.state.lock();
            let mut question =
                survey(context, state, &claims, |claim, cause| reasons.push(note(claim, cause.reason, cause.why)));
            ration(&mut question, &mut state.groups.findings, rules);
            question
        };
        let Some((verdict, survey)) = judge(question).await else { return };
        unneeded
            .extend(verdict.moves.iter().flat_map(|planned| &planned.removed).map(|at| claim_of(&survey, *at).clone()));
        reasons.extend(verdict.stays.iter().map(|(at, stay)| match stay {
            Stay::Budget => note(
                claim_of(&survey, *at),
                "NodeGroupMinSizeReached",
                "Its group is at its minimum, or cannot shrink now.".into(),
            ),
            Stay::Unplaceable { workload, .. } => {
                note(claim_of(&survey, *at), "NoPlaceToMovePods", format!("No other node can take {workload}."))
            }
            other => note(claim_of(&survey, *at), "NoPlaceToMovePods", other.to_string()),
        }));
    }
    let State { groups, inventory, .. } = &mut *context.state.lock();
    for (claim, why) in reasons.iter().filter(|(claim, why)| groups.said.get(claim) != Some(why)) {
        let node = inventory.parts_of(&Host::Claim(claim.clone())).1.map(|node| node.name.as_str());
        tracing::info!(node, reason = why, "a little-used node stays");
    }
    groups.said = reasons.into_iter().collect();
    let since = |claim: &Name| groups.findings.unneeded.get(claim).copied().unwrap_or_else(Instant::now);
    (groups.findings.unneeded, groups.findings.unremovable) =
        (unneeded.iter().map(|claim| (claim.clone(), since(claim))).collect(), tally);
}
