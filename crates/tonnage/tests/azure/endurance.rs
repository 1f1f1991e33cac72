//! Long runs: one under faults, and one against Azure's limits.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::*;

fn random_fault(random: &mut Rng) -> (Call, Effect) {
    let write = random.choice([Call::Resize, Call::Delete]).unwrap();
    let any = random
        .choice([
            write,
            write,
            Call::GetSet,
            Call::ListSets,
            Call::ListUniform,
            Call::ListFlexible,
            Call::Poll,
            Call::Usages,
        ])
        .unwrap();
    match random.u8(..7) {
        0 => (any, Effect::Throttle(random.u64(1..40))),
        1 => (any, Effect::Refuse(random.choice([408, 500, 503, 504]).unwrap(), "Timeout", "")),
        2 | 3 => (any, Effect::LoseReply),
        4 => (write, Effect::FailOperation(random.choice(["InternalExecutionError", "OperationPreempted"]).unwrap())),
        5 => (any, Effect::CutIn(random.u32(1..4))),
        _ => (random.choice([Call::GetSet, Call::ListSets]).unwrap(), Effect::Misreport(random.u32(..2))),
    }
}

fn living(bed: &Bed) -> BTreeSet<String> {
    bed.fleet.books().groups.iter().flat_map(Group::living).map(|machine| machine.provider_id.to_lowercase()).collect()
}

#[test]
fn a_thousand_scalings_under_faults_remove_only_what_was_named_and_keep_every_bound() {
    let groups = [("a", "Uniform", 2), ("b", "Flexible", 0), ("c", "Spot", 1)];
    let bed = Bed::new(groups.map(|(name, kind, min)| Group { min, max: 12, traits: vec![kind], ..set(name, 4) }));
    let config = || Config { call_timeout: Duration::from_secs(1), ..bed.config("", &[]).unwrap() };
    let (mut random, mut client) = (Rng::with_seed(3240), bed.try_start(config(), tagged()).unwrap());
    while bed.fleet.writes().len() < 1000 {
        assert!(bed.clock.now() < Duration::from_secs(500_000), "it has stopped making progress");
        let name = random.choice(groups).unwrap().0;
        let (min, size) = {
            let group = bed.fleet.group(name);
            (group.min, group.target)
        };
        match random.u16(..400) {
            0 => bed.inject(random.choice([Call::Resize, Call::Delete]).unwrap(), Effect::Hang, 1),
            1..10 => client = bed.try_start(config(), tagged()).unwrap(),
            10..40 if bed.arm.service().is_idle() => bed.fleet.group(name).resize(random.u32(min..=12.min(size + 4))),
            40..60 => bed.arm.service().lowers_late = random.bool(),
            60..240 => {
                let (call, effect) = random_fault(&mut random);
                bed.inject(call, effect, random.u32(1..3));
            }
            _ => {}
        }
        let size = client
            .try_list()
            .ok()
            .and_then(|listing| listing.groups.into_iter().find(|group| group.id == name)?.size.ok());
        let (before, writes, mut named) = (living(&bed), bed.fleet.writes().len(), Vec::new());
        // The asks are as careless as a stale view could make them.
        if random.bool() {
            let count = random.u32(1..5);
            let outcome = client.grow(name, count);
            let added: u32 = bed.fleet.writes()[writes..].iter().map(|write| write[2..].parse::<u32>().unwrap()).sum();
            assert!(
                added <= count && (added == 0 || !matches!(outcome, Err(Error::Later(..) | Error::Refused(_)))),
                "{outcome:?} added {added}"
            );
        } else if let Some(size) = size {
            let drained = random.clone().choose_multiple(size.instances, random.usize(1..5));
            named = drained.into_iter().map(|instance| Member { id: instance.id, ..Member::default() }).collect();
            let outcome = client.remove(name, &named);
            assert!(
                before.is_subset(&living(&bed)) || !matches!(outcome, Err(Error::Later(..) | Error::Refused(_))),
                "{outcome:?}"
            );
        }
        let lost = before
            .difference(&living(&bed))
            .filter(|id| named.iter().all(|member| member.id.to_lowercase() != **id))
            .cloned()
            .collect_vec();
        assert_eq!(lost, [""; 0]);
        bed.fleet.assert_unharmed();
        if random.bool() {
            bed.fleet.advance();
        }
        bed.pass(random.u64(1..30));
    }
}

#[test]
fn fifty_busy_sets_stay_inside_azures_limits_for_an_hour() {
    let kinds = ["Uniform", "Uniform", "Flexible", "Spot"];
    let bed = Bed::new((0..50).map(|at| Group { max: 40, traits: vec![kinds[at % 4]], ..set(&format!("s{at}"), 5) }));
    let (mut random, client) = (Rng::with_seed(1), bed.start());
    // Every set expects news all the time, which is when it is read most.
    let watched = client.list().groups.into_iter().map(|group| group.id).collect_vec();
    for scan in 0..720 {
        bed.runtime.block_on(client.azure.list(&watched)).unwrap();
        let name = &watched[random.usize(..50)];
        let size = bed.fleet.group(name).living().count();
        let _ = if size > 3 && random.bool() {
            client.remove(name, &client.members(name, &[2]))
        } else {
            client.grow(name, 1).map(drop)
        };
        if scan % 18 == 0 {
            bed.fleet.advance();
        }
        bed.pass(5);
    }
    let service = bed.arm.service();
    let (writes, reads): (Vec<Call>, Vec<_>) = service.calls.iter().partition(|call| call.is_write());
    println!("{} reads and {} writes", reads.len(), writes.len());
    assert_eq!(service.throttled, 0);
    assert!(
        reads.len() <= 12_000 && (600..=1200).contains(&writes.len()),
        "{} reads and {} writes",
        reads.len(),
        writes.len()
    );
}
