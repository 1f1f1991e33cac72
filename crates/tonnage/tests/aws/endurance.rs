//! A long run under faults and restarts.

use fastrand::Rng;

use crate::*;

const WANTED: &str = "m5.large/a/spot m5.large/b/spot m5.large/a/on c5.xlarge/b/on";
const AT_ONCE: usize = 20;

fn random_fault(random: &mut Rng) -> (&'static str, Effect, u32) {
    let actions = ["CreateFleet", "CreateFleet", "CreateLaunchTemplate", "DescribeInstances", "TerminateInstances"];
    let effects = [
        Effect::LoseReply,
        Effect::LoseReply,
        Effect::Refuse(503, "RequestLimitExceeded"),
        Effect::Refuse(500, "InternalError"),
        Effect::Refuse(400, "RequestExpired"),
    ];
    (random.choice(actions).unwrap(), random.choice(effects).unwrap(), random.u32(1..5))
}

#[test]
fn a_thousand_launches_and_terminations_leak_nothing_and_launch_nothing_twice() {
    let (bed, mut random) = (Bed::new(), Rng::with_seed(17));
    bed.account().page_size = 1000;
    let (mut client, mut restarts) = (bed.start(""), 0);
    bed.account().lag = Duration::from_secs(20);
    for round in 0..1000 / AT_ONCE {
        let mut machines = Vec::new();
        for at in 0..AT_ONCE {
            let (name, mut tries) = (format!("c{round}-{at}"), 0..100);
            let mut claim = Claim::new(&name);
            machines.push(loop {
                assert!(tries.next().is_some(), "{name} makes no progress");
                let short =
                    aws::Shortage { code: "InsufficientInstanceCapacity", market: "spot", ..Default::default() };
                bed.account().shortages = Vec::from_iter((random.u8(..5) == 0).then_some(short));
                bed.account().faults.extend((random.u8(..8) == 0).then(|| random_fault(&mut random)));
                let outcome = client.order(&mut claim, WANTED);
                // A crash loses the answer, and all that was known of the attempt.
                if random.u8(..40) == 0 {
                    (client, claim.is_refused, restarts) = (bed.start_with(client.class.take()), false, restarts + 1);
                } else if let Ok(Outcome::Launched(machine)) = outcome {
                    break machine_of(&launched(&name, machine));
                } else if outcome.is_err() && random.u8(..20) == 0 {
                    break MachineRef {
                        claim: name.into(),
                        abandoned_for: Some(Duration::ZERO),
                        ..MachineRef::default()
                    };
                }
                bed.pass(2);
            });
        }
        for waited in (0..).step_by(15).map(Duration::from_secs) {
            assert!(waited < Duration::from_hours(1), "the terminations make no progress");
            for machine in &mut machines {
                machine.abandoned_for = machine.abandoned_for.map(|_| waited);
                machine.age = Duration::from_mins(1) + waited / 10;
            }
            let ended =
                bed.run(futures::future::join_all(machines.iter().map(|machine| client.ec2.terminate(machine))));
            machines = machines
                .into_iter()
                .zip(ended)
                .filter(|(_, it)| *it != Ok(Termination::Gone))
                .map(|(it, _)| it)
                .collect();
            if machines.is_empty() {
                break;
            }
            bed.pass(15);
        }
        assert_eq!(bed.running(), "");
        let instances = std::mem::take(&mut bed.account().instances);
        assert!(instances.iter().map(aws::Instance::claim).all_unique() && instances.len() > AT_ONCE / 2);
    }
    let account = bed.account();
    assert_eq!((account.throttled, account.profiles.len()), (0, 1));
    assert!(restarts > 30 && account.templates.len() <= 5, "{restarts} {}", account.templates.len());
}
