//! With many teams, tenants, pools or priorities the solver splits its work. The answer must not suffer.

use fastrand::Rng;
use itertools::Itertools;
use tonnage_model::keys::HOSTNAME;
use tonnage_model::{Plan, Price};
use tonnage_solver::{check, solve};
use tonnage_testbed::random::CATALOG;

use crate::*;

const MANY: usize = 40;

#[track_caller]
fn checked(objects: &[Value]) -> Plan {
    let mut snapshot = snapshot(CATALOG, objects);
    // A team that is alone gets no second node to spread over, so the prices would differ by design.
    snapshot.policy.spreads_replicas = false;
    let plan = solve(&snapshot);
    assert_eq!(check(&snapshot, &plan), Ok(()));
    plan
}

fn workload_of(random: &mut Rng, name: &str) -> Value {
    let requests = format!("cpu: {}m, memory: {}Gi", 250 * random.u32(1..=6), random.u32(1..=3));
    deployment(name, random.u32(1..=6), &requests)
}

#[test]
fn teams_that_share_no_node_cost_together_about_what_each_costs_alone() {
    let pool = pool("p").with("requirements: [{key: team, operator: Exists}]");
    let others = "{matchExpressions: [{key: app, operator: Exists}]}, mismatchLabelKeys: [app]";
    let term = format!("{{topologyKey: {HOSTNAME}, labelSelector: {others}}}");
    for seed in seeds(6) {
        let mut random = Rng::with_seed(seed);
        let teams = (0..MANY).map(|team| {
            workload_of(&mut random, &format!("t{team}")).with(&match seed % 2 {
                0 => format!("nodeSelector: {{team: t{team}}}"),
                _ => format!(
                    "affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}"
                ),
            })
        });
        let teams = teams.collect_vec();
        let alone: Price = teams.iter().map(|team| checked(&[pool.clone(), team.clone()]).price()).sum();
        let plan = checked(&[&teams[..], std::slice::from_ref(&pool)].concat());
        assert!(plan.unplaced.is_empty() && plan.price().dollars() < 1.03 * alone.dollars(), "seed {seed}");
        assert!(plan.lower_bound <= alone && plan.lower_bound.0 > alone.0 / 2, "seed {seed}");

        let rider = deployment("rider", 10, "cpu: 10m").set("spec.template.metadata", "labels: null");
        let rider = rider.set("spec.template.metadata", "labels: {role: rider}").set("spec", "selector: null");
        let rider = rider.set("spec", "selector: {matchLabels: {role: rider}}");
        let with_rider = checked(&[&teams[..], &[pool.clone(), rider]].concat());
        assert!(with_rider.unplaced.is_empty() && with_rider.price().dollars() < 1.03 * alone.dollars(), "seed {seed}");
    }
}

#[test]
fn many_like_pools_are_each_filled_to_their_limit_and_no_further() {
    let pools = (0..5 * MANY).map(|at| pool(&format!("p{at}")).set("spec.limits", "cpu: 8")).collect_vec();
    let plan = checked(&[pools, vec![deployment("web", 8 * 5 * MANY as u32 + 3, "cpu: 1")]].concat());
    assert_eq!(plan.unplaced.iter().map(|left| left.count).collect_vec(), [3]);
}

#[test]
fn among_many_priorities_a_limit_leaves_out_the_lowest() {
    for seed in seeds(10) {
        let mut priorities = (0..MANY).collect_vec();
        let mut random = Rng::with_seed(seed);
        random.shuffle(&mut priorities);
        let pods = priorities
            .iter()
            .map(|priority| pod(&format!("p{priority}"), "cpu: 1").with(&format!("priority: {priority}")));
        let limit = 2 * random.usize(1..MANY / 2);
        let objects = pods.chain([pool("p").set("spec.limits", &format!("cpu: {limit}"))]).collect_vec();
        let demands = snapshot(CATALOG, &objects).demands;
        let left = checked(&objects).unplaced.into_iter().map(|left| demands[left.demand].shape.priority as usize);
        assert_eq!(left.sorted().collect_vec(), (0..MANY - limit).collect_vec(), "seed {seed}");
    }
}
