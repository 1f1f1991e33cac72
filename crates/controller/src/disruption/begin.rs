//! Books a move in the state, in one step, so that every other loop sees all of it or none.

use std::sync::Arc;
use std::time::Instant;

use itertools::Itertools;
use jiff::Timestamp;
use kube::ResourceExt;
use rustc_hash::FxHashMap;
use tonnage_api::crd::{NodeClaim, NodePool};
use tonnage_api::marks;
use tonnage_model::{Move, Name, Price, Reason, Target, keys};
use tonnage_state::{Host, Key, Obstacle, Stored, Survey};

use super::moves::Undertaking;
use super::{carry_out, drifted_since};
use crate::events::Subject;
use crate::provision::{self, Purchase};
use crate::state::State;
use crate::upkeep::{self, Standards};
use crate::{Context, pools};

/// Marks the nodes as departing and reserves their replacements. If any of those is refused, nothing is changed.
fn exchange(context: &Context, state: &mut State, removed: &[Name], purchase: Purchase) -> Option<Vec<NodeClaim>> {
    removed.iter().for_each(|claim| state.inventory.choose(claim, true));
    let claims = provision::reserve(context, state, purchase);
    if claims.iter().all(Option::is_some) {
        return Some(claims.into_iter().flatten().collect());
    }
    claims.iter().flatten().for_each(|claim| NodeClaim::forget(&mut state.inventory, &Key::of(&claim.metadata)));
    removed.iter().for_each(|claim| state.inventory.choose(claim, false));
    None
}

fn names(claims: &[NodeClaim]) -> Vec<Name> {
    claims.iter().map(|claim| claim.name_any().into()).collect()
}

fn start(
    context: &Arc<Context>,
    state: &mut State,
    undertaking: Undertaking,
    claims: Vec<NodeClaim>,
    prices: [Price; 2],
) {
    let (labels, metrics) = (undertaking.labels(), &context.metrics.disruption);
    metrics.decisions.with_label_values(&labels).inc();
    for pool in &undertaking.pools {
        metrics.decisions_by_pool.with_label_values(&[&labels[..], &[pool.to_string()]].concat()).inc();
        state.moves.last_begun.extend((undertaking.reason != Reason::Empty).then(|| (pool.clone(), Instant::now())));
    }
    tracing::info!(
        reason = %undertaking.reason,
        nodeclaims = undertaking.removed.join(", "),
        nodes = undertaking.removed.iter().filter_map(|claim| Some(&state.inventory.parts_of(&Host::Claim(claim.clone())).1?.name)).join(", "),
        replacements = undertaking.replacements.join(", "),
        pods = undertaking.pods.len(),
        price_per_hour = prices[0].dollars(),
        new_price_per_hour = prices[1].dollars(),
        held = undertaking.fence.len(),
        "disrupting nodes"
    );
    if undertaking.reason != Reason::Drifted {
        let pods: Arc<[Name]> = undertaking.pods.keys().cloned().collect();
        undertaking.removed.iter().for_each(|claim| state.inventory.limit_move(claim, pods.clone()));
    }
    // Before any replacement can register.
    state.moves.keep(&undertaking.held_from_the_start());
    context.tasks.spawn(carry_out::run(context.clone(), undertaking, claims));
}

/// Each pod with its place. It gets one in its own zone where it can, so that a spread holds after every eviction.
fn seats<'s>(survey: &'s Survey, planned: &Move, demand: usize) -> Vec<(Option<&'s Key>, Target)> {
    let nodes = &survey.review.snapshot.nodes;
    let zone_of = |target: Target| match target {
        Target::Existing(node) => nodes[node].labels.text(keys::ZONE),
        Target::New(node) => planned.plan.new_nodes[node].launch.zone.as_str(),
    };
    let own = planned.plan.placements.iter().filter(|placement| placement.demand == demand);
    let targets = own.flat_map(|placement| std::iter::repeat_n(placement.target, placement.count as usize));
    let mut by_zone = targets.into_group_map_by(|target| zone_of(*target));
    let (mut seats, mut crossing) = (Vec::new(), Vec::new());
    for &(candidate, tenant) in &planned.tenants[demand] {
        let home = zone_of(Target::Existing(survey.review.candidates[candidate].node));
        let pod = survey.pods[candidate][tenant].as_ref();
        match by_zone.get_mut(home).and_then(Vec::pop) {
            Some(target) => seats.push((pod, target)),
            None => crossing.push(pod),
        }
    }
    seats.extend(crossing.into_iter().zip(by_zone.into_values().flatten()));
    seats
}

/// Returns false if the cluster has changed too much since the survey.
pub fn planned(
    context: &Arc<Context>,
    state: &mut State,
    survey: &Survey,
    objects: &[NodePool],
    planned: &Move,
) -> bool {
    let candidates = planned.removed.iter().map(|&at| &survey.review.candidates[at]).collect_vec();
    let removed = candidates.iter().map(|candidate| match &survey.hosts[candidate.node] {
        host @ Host::Claim(name) => {
            let is_idle = state.inventory.is_initialized(host) && !state.inventory.is_awaited(host);
            (is_idle && !state.inventory.is_departing(host)).then(|| name.clone())
        }
        Host::Node(_) => None,
    });
    let Some(removed) = removed.collect::<Option<Vec<_>>>() else { return false };
    let (pools, annotations) = (&survey.review.snapshot.pools, vec![(marks::REPLACES, planned.reason.to_string())]);
    let purchase = Purchase { plan: &planned.plan, demands: &planned.demands, pools, objects, annotations };
    let Some(claims) = exchange(context, state, &removed, purchase) else { return false };

    let replacements = names(&claims);
    let host_of = |target| match target {
        Target::Existing(node) => survey.hosts[node].clone(),
        Target::New(node) => Host::Claim(Name::clone(&replacements[node])),
    };
    // This frees the buffers' room on the nodes that go.
    state.inventory.buffer_demands();
    let mut pods = FxHashMap::default();
    for (at, demand) in planned.demands.iter().enumerate() {
        for (pod, target) in seats(survey, planned, at) {
            match pod {
                Some(key) => {
                    state.inventory.nominate(key, &host_of(target));
                    pods.extend(state.inventory.pod(key).map(|pod| (pod.uid.clone(), key.clone())));
                }
                None => state.inventory.keep_room(&demand.workload, &host_of(target), 1),
            }
        }
    }
    // A node that an earlier move of this review launches is held by that move.
    let running = planned.fence.iter().flatten().filter_map(|&node| survey.hosts.get(node).cloned());
    let new = planned.fence.iter().flat_map(|_| replacements.iter().cloned().map(Host::Claim));
    let fence = running.chain(new).collect();

    let (metrics, message) =
        (&context.metrics.disruption, format!("Chosen, as one of {}, for removal: {}", removed.len(), planned.reason));
    for claim in removed.iter().filter(|_| planned.reason != Reason::Drifted) {
        context.events.on_machine(&state.inventory, &Host::Claim(claim.clone()), "ConsolidationCandidate", &message);
    }
    for (pool, score) in &planned.scores {
        metrics.scores.with_label_values(&["approved", pool, "Balanced"]).observe(*score);
        metrics.scored_moves.with_label_values(&["approved", pool, "Balanced"]).inc();
        let message = format!("A move scores {score:.2} under the Balanced policy");
        for own in candidates.iter().filter(|candidate| candidate.pool == *pool) {
            context.events.on_machine(&state.inventory, &survey.hosts[own.node], "ConsolidationApproved", &message);
        }
        if let Some(object) = state.inventory.pools().get(pool) {
            context.events.normal(Subject::pool(&object.metadata), "ConsolidationApproved", message);
        }
    }
    let prices = [candidates.iter().map(|candidate| candidate.price).sum(), planned.plan.price()];
    let pools = candidates.iter().map(|candidate| candidate.pool.clone()).unique().collect();
    start(
        context,
        state,
        Undertaking { reason: planned.reason, removed, pools, replacements, pods, fence },
        claims,
        prices,
    );
    true
}

/// A static pool's drifted node gets one new node. Its pods get their places as those of any departing node do.
pub fn static_drift(context: &Arc<Context>) {
    if !context.settings.gates.static_capacity || context.has_groups() {
        return;
    }
    let (state, now) = (&mut *context.state.lock(), Timestamp::now());
    let usable = pools::usable(context, state, true);
    let (standards, allowances) = (Standards::new(context, state), state.inventory.allowances(now));
    for (object, pool) in usable.objects.iter().zip(&usable.pools) {
        let Some((standard, allowance)) = standards.0.get(&pool.name).zip(allowances.get(&pool.name)) else { continue };
        let own = upkeep::living(context, state)
            .filter(|claim| claim.pool() == Some(&pool.name) && !claim.is_chosen)
            .collect_vec();
        // A surplus node is simply removed, and a missing one has the first claim on a spare place.
        if Some(own.len() as i64) != object.spec.replicas {
            continue;
        }
        let drifted = own.into_iter().filter_map(|claim| Some((drifted_since(state, &standards, claim)?, claim)));
        let free = drifted.sorted_by_key(|(since, _)| *since).map(|(_, claim)| claim).filter(|claim| {
            let host = Host::Claim(claim.name.clone());
            let obstacle = state.inventory.obstacle(&host, true);
            if let Some(Obstacle::Protected(why) | Obstacle::PodBudget(why)) = &obstacle {
                context.events.on_machine(&state.inventory, &host, "DisruptionBlocked", why);
            }
            let is_idle = state.inventory.is_initialized(&host) && !state.inventory.is_awaited(&host);
            obstacle.is_none()
                && is_idle
                && !state.inventory.is_departing(&host)
                && !state.moves.is_resting(&claim.name, &pool.name, Reason::Drifted)
        });
        let most = allowance.left(&standard.rules, Reason::Drifted, now).min(upkeep::spare_places(state, pool));
        if pool.limits.stated(keys::NODES).is_some_and(|limit| Some(limit) <= object.spec.replicas)
            && free.clone().next().is_some()
        {
            let message = "spec.limits.nodes leaves no place for the replacement of a drifted node".into();
            context.events.warning(Subject::pool(&object.metadata), "NodeLimitReached", message);
        }
        for claim in free.take(most).cloned().collect_vec() {
            let plan = match upkeep::replacement(context, state, pool, &claim) {
                Ok(plan) => plan,
                Err(why) => {
                    context.events.on_machine(&state.inventory, &Host::Claim(claim.name), "DisruptionBlocked", &why);
                    break;
                }
            };
            let (pools, objects) = (std::slice::from_ref(pool), std::slice::from_ref(object));
            let removed = vec![claim.name.clone()];
            let purchase = Purchase { plan: &plan, demands: &[], pools, objects, annotations: Vec::new() };
            let Some(claims) = exchange(context, state, &removed, purchase) else { break };
            let prices = [state.inventory.price_of(&claim.labels).unwrap_or_default(), plan.price()];
            let (reason, pools, (pods, fence)) = (Reason::Drifted, vec![pool.name.clone()], Default::default());
            start(
                context,
                state,
                Undertaking { reason, removed, pools, replacements: names(&claims), pods, fence },
                claims,
                prices,
            );
            context.batch.trigger();
        }
    }
}
