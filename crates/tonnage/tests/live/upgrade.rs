//! The released binary, given by its path, is stopped in the middle of its work. This one takes over.

use crate::requests::{BOUGHT, ENABLED, WAITS, answer, consume_smallest_first, created, held, three_sizes};
use crate::*;

const DRAINED: &str = "karpenter_pods_drained_total";

#[derive(Clone, Copy)]
enum Ending {
    Stopped,
    Killed,
}

const ENDINGS: [Ending; 2] = [Ending::Stopped, Ending::Killed];

fn start_released(plane: &ControlPlane, flags: &[&str]) -> Autoscaler {
    Autoscaler::start(plane, &given("TONNAGE_TEST_RELEASED"), &[&["--catalog", CATALOG], flags].concat())
}

fn end(released: Autoscaler, plane: &ControlPlane, ending: Ending) {
    match ending {
        Ending::Stopped => released.stop(plane),
        Ending::Killed => drop(released),
    }
}

fn uids(objects: &[Value]) -> Vec<String> {
    objects.iter().map(|object| text(&object["metadata"]["uid"]).to_owned()).sorted().collect()
}

fn slow_to_boot(plane: &ControlPlane) {
    plane.patch("KWOKNodeClass/default", "spec: {nodeRegistrationDelay: 30s}");
}

#[test]
#[ignore = "needs TONNAGE_TEST_RELEASED"]
fn launches_are_finished_and_none_is_repeated() {
    for ending in ENDINGS {
        let pools = [own_pool("unrecorded"), fixed_pool("p", "medium")];
        let plane = cluster(&[&pools[..], &[in_pool("unrecorded"), deployment("d", 6, "cpu: 2")]].concat());
        slow_to_boot(&plane);
        // This pool's machine is launched, but its claim does not come to say so.
        let rule = "{apiGroups: [karpenter.sh], resources: [nodeclaims/status], operations: [UPDATE]}";
        veto(&plane, rule, "!object.metadata.name.startsWith('unrecorded')");
        await_unschedulable(&plane, 7);
        let released = start_released(&plane, &[]);
        let claims = plane.wait_for("three of four launches to be recorded", || {
            let claims = plane.list("NodeClaim");
            let recorded = claims.iter().filter(|claim| claim["status"]["providerID"].is_string()).count();
            ((claims.len(), recorded) == (4, 3)).then_some(claims)
        });
        end(released, &plane, ending);
        assert_eq!(plane.list("Node").len(), 0);
        let pods = uids(&plane.list("Pod"));
        lift_veto(&plane);

        let tonnage = start(&plane, &[]);
        assert_eq!(uids(&plane.running("", 7)), pods);
        assert_eq!(uids(&plane.list("NodeClaim")), uids(&claims));
        assert_eq!((names(&plane.list("Node")), created(&tonnage)), (names(&claims), 0.0));
    }
}

#[test]
#[ignore = "needs TONNAGE_TEST_RELEASED"]
fn a_consolidation_that_waits_for_its_replacement_is_rolled_back() {
    for ending in ENDINGS {
        let plane = cluster(&[fixed_pool("p", "large"), deployment("d", 2, "cpu: 500m")]);
        await_unschedulable(&plane, 2);
        let released = start_released(&plane, &[]);
        let (pods, old) = (uids(&plane.running("", 2)), name(&the_only(&plane, "Node")).to_owned());
        slow_to_boot(&plane);
        open_pool(&plane, "p", "1");
        plane.wait_until("a replacement", || plane.list("NodeClaim").len() == 2);
        end(released, &plane, ending);
        plane.patch("NodePool/p", "spec: {disruption: {consolidationPolicy: WhenEmpty}}");

        let tonnage = start(&plane, &[]);
        await_types(&plane, "large");
        assert_eq!((uids(&plane.running("", 2)), names(&plane.list("Node"))), (pods, vec![old]));
        assert_eq!((tonnage.metric(DRAINED, &[]), created(&tonnage)), (None, 0.0));
    }
}

#[test]
#[ignore = "needs TONNAGE_TEST_RELEASED"]
fn a_consolidation_that_drains_is_finished_on_its_replacement() {
    for ending in ENDINGS {
        let plane = cluster(&[fixed_pool("p", "large"), deployment("d", 2, "cpu: 500m")]);
        veto(&plane, "{apiGroups: [''], resources: [pods/eviction], operations: [CREATE]}", "false");
        await_unschedulable(&plane, 2);
        let mut released = start_released(&plane, &[]);
        released.may_be_refused = true;
        let (pods, old) = (uids(&plane.running("", 2)), name(&the_only(&plane, "Node")).to_owned());
        open_pool(&plane, "p", "1");
        plane.wait_until("the drain to begin", || {
            plane.get(&format!("NodeClaim/{old}")).unwrap()["metadata"]["deletionTimestamp"].is_string()
        });
        end(released, &plane, ending);
        assert_eq!(uids(&plane.running("", 2)), pods);
        let replacement = names(&plane.list("NodeClaim")).into_iter().filter(|claim| *claim != old).collect_vec();
        lift_veto(&plane);

        let tonnage = start(&plane, &[]);
        await_types(&plane, "small");
        plane.running("", 2);
        assert_eq!((names(&plane.list("Node")), created(&tonnage)), (replacement, 0.0));
        assert_eq!(tonnage.metric(DRAINED, &[]), Some(2.0));
    }
}

#[test]
#[ignore = "needs TONNAGE_TEST_RELEASED"]
fn a_booking_keeps_its_machines_whether_they_boot_or_run() {
    for (ending, is_booting) in ENDINGS.into_iter().cartesian_product([true, false]) {
        let eager = fixed_pool("p", "medium").set("spec.disruption", "budgets: [{nodes: 100%}]");
        let plane = cluster(&[vec![eager], three_sizes(atomic_request)].concat());
        if is_booting {
            slow_to_boot(&plane);
        }
        let released = start_released(&plane, &[ENABLED]);
        answer(&plane, "r", if is_booting { WAITS } else { BOUGHT });
        plane.wait_until("four claims", || plane.list("NodeClaim").len() == 4);
        end(released, &plane, ending);
        let claims = plane.list("NodeClaim");
        assert_eq!(plane.list("Node").len(), if is_booting { 0 } else { 4 });

        let tonnage = start(&plane, &[ENABLED]);
        answer(&plane, "r", BOUGHT);
        await_metric(&plane, &tonnage, "tonnage_booked_pods", &[], 12.0);
        plane.wait_until("the booked nodes to be held", || held(&plane) == 4);
        consume_smallest_first(&plane);
        await_types(&plane, "medium medium medium medium");
        assert_eq!((uids(&plane.list("NodeClaim")), created(&tonnage)), (uids(&claims), 0.0));
    }
}
