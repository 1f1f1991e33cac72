//! The floor and the plan, against the true optimum of inputs small enough to search.

use fastrand::Rng;
use itertools::Itertools;
use tonnage_model::keys::HOSTNAME;
use tonnage_solver::solve;

use crate::*;

#[derive(Clone, Copy)]
struct Pod {
    workload: usize,
    size: [u32; 2],
    keeps_apart: bool,
    least_cpu: u32,
}

struct Machine {
    size: [u32; 2],
    cents: u32,
}

fn holds(size: [u32; 2], pods: &[Pod]) -> bool {
    (0..2).all(|at| pods.iter().map(|pod| pod.size[at]).sum::<u32>() <= size[at])
        && pods.iter().all(|pod| pod.least_cpu <= size[0])
        && pods.iter().filter(|pod| pod.keeps_apart).map(|pod| pod.workload).all_unique()
}

/// The cheapest way to split the pods over any machines and the one free node, by dynamic programming on subsets.
fn optimum(machines: &[Machine], free: [u32; 2], pods: &[Pod]) -> u32 {
    let members =
        |set: usize| pods.iter().enumerate().filter(|(at, _)| set >> at & 1 == 1).map(|(_, pod)| *pod).collect_vec();
    let sets = 0..1_usize << pods.len();
    let alone = sets
        .clone()
        .map(members)
        .map(|pods| machines.iter().filter(|m| holds(m.size, &pods)).map(|m| m.cents).min())
        .collect_vec();
    let mut best = vec![0];
    for set in sets.clone().skip(1) {
        let parts = std::iter::successors(Some(set), |part| Some((part - 1) & set).filter(|part| *part > 0));
        best.push(parts.filter_map(|part| Some(alone[part]? + best[set ^ part])).min().unwrap());
    }
    sets.filter(|&set| holds(free, &members(set))).map(|set| best[best.len() - 1 - set]).min().unwrap()
}

#[test]
fn the_floor_is_never_above_the_optimum_and_the_plan_reaches_it() {
    let (mut excess, mut shortfall, mut worst) = (0.0, 0.0, 1.0_f64);
    let count = seeds(400).end as f64;
    let mut quick_excess = 0.0;
    for seed in seeds(400) {
        let mut random = Rng::with_seed(seed);
        let sizes = (0..4).map(|_| [random.u32(2..=12), random.u32(2..=12)]).chain([[16, 16]]).collect_vec();
        let machines = sizes
            .into_iter()
            .map(|size| Machine { size, cents: 5 * size[0] + 2 * size[1] + random.u32(0..15) })
            .collect_vec();
        let rows = machines
            .iter()
            .enumerate()
            .map(|(n, m)| format!("m{n},{},{},{}Gi,{}", f64::from(m.cents) / 100.0, m.size[0], m.size[1], m.size[0]));
        let catalog =
            format!("name,price:on-demand,allocatable:cpu,allocatable:memory,label:cores\n{}", rows.format("\n"));

        let free = if random.u8(..4) == 0 { [random.u32(1..8), random.u32(1..8)] } else { [0, 0] };
        let old = node("old", 0, &format!("cores: '{}'", free[0]))
            .set("status.allocatable", &format!("cpu: {}, memory: {}Gi", free[0], free[1]));
        let (mut objects, mut pods) = (vec![pool("p"), old], Vec::new());
        for workload in 0..random.usize(1..=3) {
            let (size, name, replicas) =
                ([random.u32(1..=6), random.u32(1..=6)], format!("w{workload}"), random.usize(1..=3));
            let pod =
                Pod { workload, size, keeps_apart: random.u8(..4) == 0, least_cpu: [0, 0, 0, 8][random.usize(..4)] };
            let large_enough = node_affinity(&[&format!(
                "{{key: cores, operator: Gt, values: ['{}']}}",
                i64::from(pod.least_cpu) - 1
            )]);
            let apart = if pod.keeps_apart { affinity("podAntiAffinity", &name, HOSTNAME) } else { String::new() };
            objects.push(
                deployment(&name, replicas as u32, &format!("cpu: {}, memory: {}Gi", size[0], size[1]))
                    .with(&large_enough)
                    .with(&apart),
            );
            pods.extend(vec![pod; replicas]);
        }

        let (mut cluster, best) = (snapshot(&catalog, &objects), f64::from(optimum(&machines, free, &pods)) / 100.0);
        let spread = solve(&cluster);
        assert!(spread.unplaced.is_empty() && spread.lower_bound.dollars() <= best + 1e-9, "seed {seed}");
        cluster.policy.spreads_replicas = false;
        let plan = solve(&cluster);
        let (price, floor) = (plan.price().dollars(), plan.lower_bound.dollars());
        assert!(
            plan.unplaced.is_empty() && floor <= best + 1e-9 && best <= price + 1e-9,
            "seed {seed}: {floor} {best} {price}"
        );
        // At this effort nothing is packed exactly, so the LP and the greedy steps answer for themselves.
        cluster.policy.effort = 0;
        let quick = solve(&cluster);
        assert!(quick.unplaced.is_empty() && quick.lower_bound.dollars() <= best + 1e-9, "seed {seed}");
        if best > 0.0 {
            quick_excess += (quick.price().dollars() / best - 1.0) / count;
            (excess, shortfall) = (excess + (price / best - 1.0) / count, shortfall + (1.0 - floor / best) / count);
            worst = worst.max(price / best);
        }
    }
    println!(
        "on average the plan is {excess:.4} above the optimum and the floor {shortfall:.4} below; the worst plan is {worst:.3} times it"
    );
    assert!(worst < 1.001 && shortfall < 0.2 && quick_excess < 0.05, "{quick_excess}");
}
