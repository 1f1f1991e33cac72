//! Keeps a pod's total within the largest node that it could get.

use std::sync::Arc;

use itertools::Itertools;
use tonnage_model::{Name, Resources, Shape};
use tonnage_state::AutoscaledPods;
use tonnage_state::vertical::{CPU, MEMORY, Pair, RESOURCES, Sizing};

use crate::floor;
use crate::recommendation::Recommendation;

/// Of the recommended containers, and of the rest of the pod.
fn totals(sizing: &Sizing, recommendation: &Recommendation, resource: usize) -> [i64; 2] {
    sizing.containers.iter().fold([0, sizing.overhead[resource]], |[advised, rest], container| {
        match recommendation.get(&container.name).and_then(|advice| advice[resource]) {
            Some(advice) => [advised.saturating_add(advice.target), rest],
            None => [advised, rest.saturating_add(container.ask.request(resource))],
        }
    })
}

fn wanted(autoscaled: &AutoscaledPods, recommendation: &Recommendation) -> Option<Pair> {
    let sizing = &autoscaled.members.first().filter(|_| !recommendation.is_empty())?.sizing;
    Some([0, 1].map(|resource| totals(sizing, recommendation, resource).into_iter().fold(0, i64::saturating_add)))
}

/// Shrinks the targets alike, none below its `minAllowed` or its floor. Returns whether any has shrunk.
fn shrink(
    autoscaled: &AutoscaledPods,
    recommendation: &mut Recommendation,
    short: &[Name],
    resource: usize,
    room: i64,
) -> bool {
    let sizing = &autoscaled.members[0].sizing;
    let [advised, rest] = totals(sizing, recommendation, resource);
    let least = |name: &Name, target: i64| {
        let floor = if resource == MEMORY { floor::memory(autoscaled, name, short.contains(name)) } else { 0 };
        autoscaled.autoscaler.policy(name).min[resource].unwrap_or(1).max(floor.min(target))
    };
    let of_pod = recommendation
        .iter_mut()
        .filter(|(name, _)| sizing.containers.iter().any(|container| container.name == **name));
    let with_floors = of_pod
        .filter_map(|(name, advice)| advice[resource].as_mut().map(|stated| (least(name, stated.target), stated)))
        .collect_vec();
    let (floor, budget) =
        (with_floors.iter().fold(0, |sum, (least, _)| least.saturating_add(sum)), room.saturating_sub(rest));
    if advised <= budget.max(floor) || budget <= 0 {
        return false;
    }
    for (least, advice) in with_floors {
        let kept =
            i128::from(advice.target - least) * i128::from((budget - floor).max(0)) / i128::from(advised - floor);
        advice.target = least + kept as i64;
        advice.lower = advice.lower.min(advice.target);
    }
    true
}

#[derive(Clone, Default)]
pub struct Cap {
    /// Words, if its targets have shrunk.
    pub words: Option<String>,
    /// The most CPU that its pod may have with a start-up boost.
    pub boost_room: Option<i64>,
}

/// Returns one for each autoscaler.
pub fn to_nodes(
    autoscaled_pods: &[AutoscaledPods],
    all: &mut [Recommendation],
    short_histories: &[Vec<Name>],
    rooms: impl FnOnce(Vec<Arc<Shape>>) -> Option<Vec<Vec<Pair>>>,
) -> Vec<Cap> {
    let holds = |room: Pair, wanted: Pair| room.into_iter().zip(wanted).all(|(room, wanted)| wanted <= room);
    let large = autoscaled_pods.iter().zip(&*all).enumerate().filter_map(|(at, (autoscaled, recommendation))| {
        let boosts = autoscaled.autoscaler.boosts() && !autoscaled.members.is_empty();
        let is_large = |wanted: &Pair| boosts || !autoscaled.home.is_some_and(|home| holds(home, *wanted));
        let wanted = wanted(autoscaled, recommendation).or(boosts.then_some([0, 0])).filter(is_large)?;
        Some((at, wanted))
    });
    let (large, mut caps) = (large.collect_vec(), vec![Cap::default(); autoscaled_pods.len()]);
    let Some(found) = rooms(large.iter().filter_map(|(at, _)| autoscaled_pods[*at].shape.clone()).collect()) else {
        return caps;
    };
    let mut found = found.into_iter();
    for (at, wanted) in large {
        let (autoscaled, elsewhere) =
            (&autoscaled_pods[at], autoscaled_pods[at].shape.as_ref().and_then(|_| found.next()));
        let shares = |room: &Pair| {
            let [cpu, memory] =
                [0, 1].map(|resource| (room[resource] as f64 / wanted[resource].max(1) as f64).min(1.0));
            // Too little memory kills a container, and too little CPU only slows it.
            (memory, cpu)
        };
        let all_rooms = elsewhere.into_iter().flatten().chain(autoscaled.home).collect_vec();
        let with_memory = all_rooms.iter().filter(|room| room[MEMORY] >= wanted[MEMORY]).map(|room| room[CPU]).max();
        let best =
            all_rooms.into_iter().max_by(|a, b| shares(a).partial_cmp(&shares(b)).unwrap_or(std::cmp::Ordering::Equal));
        let Some(room) = best else { continue };
        caps[at].boost_room = autoscaled.autoscaler.boosts().then(|| with_memory.unwrap_or(room[CPU]));
        let short = (0..2)
            .filter(|&resource| shrink(autoscaled, &mut all[at], &short_histories[at], resource, room[resource]))
            .collect_vec();
        let words =
            |amounts: Pair| short.iter().map(|&at| Resources::describe(RESOURCES[at], amounts[at])).join(" and ");
        let node =
            if autoscaled.shape.is_some() { "largest node that it could get" } else { "smallest node that it runs on" };
        caps[at].words = (!short.is_empty()).then(|| {
            format!("Its pod would ask for {}, but the {node} leaves {} beside DaemonSets", words(wanted), words(room))
        });
    }
    caps
}
