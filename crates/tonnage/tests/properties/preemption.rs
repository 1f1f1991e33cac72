//! Daemons give way only to pods that could preempt them, and only where they must or are expendable.

use std::sync::Arc;

use fastrand::Rng;
use tonnage_model::{Plan, Preemption, Snapshot, Target};
use tonnage_solver::{check, solve};
use tonnage_testbed::random;

use crate::*;

fn cluster(seed: u64) -> Snapshot {
    let mut dice = Rng::with_seed(seed);
    let filler = daemon_set("filler", &format!("cpu: {}", [1, 3, 7][dice.usize(..3)]));
    let objects = [random::fixtures(), random::cluster(seed, "", seed.is_multiple_of(3)), vec![filler]];
    let mut snapshot = snapshot(random::CATALOG, &objects.concat());
    for daemon in &mut snapshot.daemons {
        let before = daemon.shape.clone();
        let shape = Arc::make_mut(&mut daemon.shape);
        (shape.is_daemon, shape.priority) = (true, [-100, -1, 0, 50][dice.usize(..4)]);
        for at in 0..snapshot.nodes.len() {
            let node = &snapshot.nodes[at];
            let mut without = node.keeping(|resident| node.residents[resident].shape != before);
            if without.residents.len() < node.residents.len() {
                without.residents.push(tonnage_model::Resident { shape: daemon.shape.clone(), terminating: false });
            }
            snapshot.nodes[at] = Arc::new(without);
        }
    }
    for demand in &mut snapshot.demands {
        let shape = Arc::make_mut(&mut demand.shape);
        (shape.priority, shape.never_preempts) = ([-50, 0, 0, 100][dice.usize(..4)], dice.u8(..5) == 0);
    }
    snapshot
}

fn left_out(plan: &Plan) -> u32 {
    plan.unplaced.iter().map(|left| left.count).sum()
}

#[test]
fn preemption_passes_the_checker_and_spares_every_daemon_that_it_can() {
    let (mut rescued, mut cheaper) = (0, 0);
    for seed in seeds(400) {
        let snapshot = cluster(seed);
        let mut polite = snapshot.clone();
        for demand in &mut polite.demands {
            Arc::make_mut(&mut demand.shape).never_preempts = true;
        }
        let (plan, plain) = (solve(&snapshot), solve(&polite));
        assert_eq!((check(&snapshot, &plan), &plain.preemptions[..]), (Ok(()), &[][..]), "seed {seed}");
        if snapshot.daemons.iter().all(|daemon| daemon.shape.priority >= -10) {
            assert!(left_out(&plan) <= left_out(&plain), "seed {seed}");
            assert!(left_out(&plain) > 0 || plan == plain, "seed {seed}");
            rescued += u32::from(left_out(&plan) < left_out(&plain));
        } else if left_out(&plan) == 0 && left_out(&plain) == 0 {
            assert!(plan.lower_bound <= plain.price(), "seed {seed}");
            cheaper += u32::from(plan.price() < plain.price());
        }
        assert!(plan.preemptions.is_empty() || check(&polite, &plan).is_err(), "seed {seed}");
    }
    assert!(rescued > 10 && cheaper > 5, "the inputs must try both kinds of daemon: {rescued} and {cheaper}");
}

#[test]
fn the_checker_refuses_a_preemption_that_is_not_stated_or_not_possible() {
    let objects = [pool("p"), daemon_set("filler", "cpu: 7"), pod("high", "cpu: 6"), pod("low", "cpu: 2")];
    let mut snapshot = snapshot(random::CATALOG, &objects);
    Arc::make_mut(&mut snapshot.daemons[0].shape).is_daemon = true;
    for demand in &mut snapshot.demands {
        Arc::make_mut(&mut demand.shape).priority = 1;
    }
    let plan = solve(&snapshot);
    assert_eq!(plan.preemptions, [Preemption { target: Target::New(0), priority: 0 }]);
    assert_eq!(check(&snapshot, &plan), Ok(()));
    assert!(check(&snapshot, &Plan { preemptions: Vec::new(), ..plan.clone() }).is_err());
    Arc::make_mut(&mut snapshot.demands[1].shape).priority = 0;
    assert!(check(&snapshot, &plan).is_err_and(|fault| fault.message.contains("cannot preempt")));
}
