use std::sync::Arc;

use fastrand::Rng;
use serde_json::json;
use tonnage_model::{Launch, NewNode, Placement, Plan, Snapshot, Target, Volume, keys};
use tonnage_solver::{check, solve};
use tonnage_testbed::random;

use crate::*;

/// Gives half of the anti-affinity terms a `NotIn`, as tenants that keep apart have.
fn add_exclusions(value: &mut Value, is_anti: bool, dice: &mut Rng) {
    if is_anti && value["labelSelector"].is_object() && dice.bool() {
        let (key, values) =
            [("app", json!(["w0"])), ("app", json!(["w1", "w2"])), ("team", json!(["red"]))][dice.usize(..3)].clone();
        let exclusion = json!({"key": key, "operator": "NotIn", "values": values});
        let wider = dice.bool().then(|| json!({"key": "team", "operator": "Exists"}));
        value["labelSelector"] = json!({"matchExpressions": wider.into_iter().chain([exclusion]).collect::<Value>()});
    }
    match value {
        Value::Array(all) => {
            for item in all.iter_mut() {
                add_exclusions(item, is_anti, dice);
            }
        }
        Value::Object(fields) => {
            for (key, item) in fields.iter_mut() {
                add_exclusions(item, is_anti || key == "podAntiAffinity", dice);
            }
        }
        _ => {}
    }
}

fn cluster(seed: u64, has_limits: bool) -> Snapshot {
    let (mut objects, mut dice) = (random::cluster(seed, "", has_limits), Rng::with_seed(!seed));
    if dice.u8(..3) == 0 {
        for object in &mut objects {
            add_exclusions(object, false, &mut dice);
        }
    }
    if dice.u8(..4) == 0 {
        let label = keys::SET_AT_STARTUP[dice.usize(..2)];
        objects.push(daemon_set("late", "cpu: 400m").with(&format!("nodeSelector: {{{label}: 'true'}}")));
    }
    let mut snapshot = snapshot(random::CATALOG, &[random::fixtures(), objects].concat());
    for daemon in snapshot.daemons.iter_mut().filter(|_| dice.u8(..3) == 0) {
        Arc::make_mut(&mut daemon.shape).volumes.push(Volume { driver: "disks".into(), shared_as: None });
    }
    if dice.u8(..4) == 0 {
        let pages = "hugepages-2Mi";
        let types = snapshot.pools.iter_mut().flat_map(|pool| &mut Arc::make_mut(&mut pool.catalog).types);
        for kind in types {
            kind.add_capacity(pages, 2 << 30);
        }
        for demand in snapshot.demands.iter_mut().take(1) {
            Arc::make_mut(&mut demand.shape).requests.add(pages, 1 << 30);
        }
    }
    snapshot
}

#[test]
fn every_plan_passes_the_checker_and_comes_out_the_same_again() {
    let (mut placed, mut left) = (0, 0);
    for seed in seeds(1000) {
        let snapshot = cluster(seed, seed % 2 == 0);
        let plan = solve(&snapshot);
        assert_eq!(check(&snapshot, &plan), Ok(()), "seed {seed}");
        assert_eq!(solve(&snapshot), plan, "seed {seed}");
        for index in 0..plan.new_nodes.len() {
            assert!(
                plan.placements.iter().any(|placement| placement.target == Target::New(index)),
                "seed {seed}: an empty node"
            );
        }
        for reason in plan.unplaced.iter().map(|unplaced| &unplaced.reason) {
            assert!(reason.ends_with('.') && reason.contains("; ") && !reason.contains("()"), "seed {seed}: {reason}");
        }
        (placed, left) = (placed + plan.placements.len(), left + plan.unplaced.len());
    }
    assert!(placed > left && left > placed / 20, "the inputs must try both outcomes: {placed} and {left}");
}

#[test]
fn more_effort_never_gives_a_worse_plan() {
    let mut improved = 0;
    for seed in seeds(200) {
        let mut snapshot = cluster(seed, false);
        let ranks = [0, 1, 2, 5].map(|effort| {
            snapshot.policy.effort = effort;
            let plan = solve(&snapshot);
            assert_eq!(check(&snapshot, &plan), Ok(()), "seed {seed}");
            (plan.unplaced.iter().map(|left| left.count).sum::<u32>(), plan.price())
        });
        assert!(ranks[1..].is_sorted_by(|less, more| more <= less), "seed {seed}: {ranks:?}");
        improved += u32::from(ranks[3] < ranks[0]);
    }
    assert!(improved > 0);
}

/// Every node that some pool could add.
fn possible_nodes(snapshot: &Snapshot) -> Vec<NewNode> {
    let mut nodes = Vec::new();
    for (index, pool) in snapshot.pools.iter().enumerate() {
        let has_racks = pool.requirements.0.iter().any(|requirement| requirement.key == "rack");
        for (position, kind) in pool.catalog.types.iter().enumerate() {
            for (offer, rack) in kind.offers.iter().flat_map(|offer| [(offer, "r1"), (offer, "r2")]) {
                nodes.push(NewNode {
                    pool: index,
                    launch: Launch::of(kind, offer),
                    custom_labels: [("rack", rack)].into_iter().filter(|_| has_racks).collect(),
                    instance_types: [position as u32].into(),
                    zones: Vec::new(),
                    min_values: Vec::new(),
                    requests: Default::default(),
                });
            }
        }
    }
    nodes
}

#[test]
fn no_pod_is_left_out_that_one_more_step_could_place() {
    for seed in seeds(1000) {
        let snapshot = cluster(seed, seed % 2 == 0);
        let plan = solve(&snapshot);
        // Spread also counts domains with no node yet, which the checker cannot see.
        let unspread =
            plan.unplaced.iter().enumerate().filter(|(_, left)| snapshot.demands[left.demand].shape.spreads.is_empty());
        for (at, left) in unspread {
            let with = |node: Option<NewNode>, target| {
                let mut longer: Plan = plan.clone();
                longer.new_nodes.extend(node);
                longer.placements.push(Placement { demand: left.demand, target, count: 1 });
                longer.unplaced[at].count -= 1;
                check(&snapshot, &longer).is_ok()
            };
            let mut known =
                (0..snapshot.nodes.len()).map(Target::Existing).chain((0..plan.new_nodes.len()).map(Target::New));
            let has_variety =
                |target: &Target| matches!(target, Target::New(n) if !plan.new_nodes[*n].min_values.is_empty());
            assert_eq!(
                known.find(|target| !has_variety(target) && with(None, *target)),
                None,
                "seed {seed}: {}",
                left.reason
            );
            let fresh = possible_nodes(&snapshot)
                .into_iter()
                .find(|node| with(Some(node.clone()), Target::New(plan.new_nodes.len())));
            assert_eq!(fresh, None, "seed {seed}: {}", left.reason);
        }
    }
}
