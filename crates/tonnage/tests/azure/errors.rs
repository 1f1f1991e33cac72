//! What each of Azure's errors holds back, and for how long.

use crate::*;

/// `a` fails. `twin` is its size in another zone, `kin` is of its family, and `spot` is its size on spot.
fn sets(is_spot: bool) -> Bed {
    let like_a = |name| Group {
        instance_type: "Standard_D8_a".into(),
        notes: pairs(&[("family", "standardaFamily")]),
        ..set(name, 0)
    };
    Bed::new([
        Group { traits: if is_spot { vec!["Spot"] } else { Vec::new() }, ..like_a("a") },
        Group { notes: pairs(&[("family", "standardaFamily")]), ..set("kin", 0) },
        set("other", 0),
        Group { traits: vec!["Spot"], ..like_a("spot") },
        Group { zones: vec!["eastus-2".into()], ..like_a("twin") },
    ])
}

#[track_caller]
fn holds(is_spot: bool, effect: Effect, held: &str, minutes: u64) {
    let bed = sets(is_spot);
    let client = bed.start();
    bed.inject(Call::Resize, effect, 1);
    let is_reported = client.grow("a", 1).is_err() || matches!(client.list().setbacks[..], [(_, Setback::Growth(_))]);
    assert!(is_reported);
    bed.pass((minutes * 60).saturating_sub(5));
    assert_eq!(client.held(), held);
    bed.pass(10);
    assert_eq!(client.held(), "");
}

#[test]
fn a_quota_error_holds_all_that_share_the_quota() {
    let quota = |message| Effect::Refuse(409, "OperationNotAllowed", message);
    holds(
        false,
        quota("It exceeds the approved standardaFamily Cores quota. Current Limit: 10, Current Usage: 8"),
        "a kin twin",
        10,
    );
    holds(
        false,
        Effect::Refuse(409, "QuotaExceeded", "standardaFamily Cores quota. Current Limit: 0, Current Usage: 0"),
        "a kin twin",
        60,
    );
    holds(
        false,
        quota("It exceeds the approved Total Regional Cores quota. Current Limit: 10,"),
        "a kin other twin",
        10,
    );
    holds(true, quota("It exceeds the approved LowPriorityCores quota."), "a spot", 60);
}

#[test]
fn a_shortage_holds_the_size_or_its_zone() {
    for (is_spot, code, held, minutes) in [
        (false, "AllocationFailed", "a twin", 60),
        (false, "OverconstrainedAllocationRequest", "a twin", 60),
        (false, "ZonalAllocationFailed", "a", 60),
        (false, "OverconstrainedZonalAllocationRequest", "a", 60),
        (false, "SkuNotAvailable", "a twin", 23 * 60),
        (true, "SkuNotAvailable", "a spot", 60),
        (true, "SpotPriceGreaterThanProvidedMaxPrice", "a", 60),
        (false, "VMExtensionProvisioningError", "", 0),
        (false, "OSProvisioningTimedOut", "", 0),
    ] {
        holds(is_spot, Effect::FailOperation(code), held, minutes);
    }
}

#[test]
fn an_overtaken_resize_is_no_failure_and_a_missing_set_is_gone() {
    let bed = Bed::new([set("a", 1)]);
    let client = bed.start();
    bed.inject(Call::Resize, Effect::FailOperation("OperationPreempted"), 1);
    client.grow("a", 1).unwrap();
    assert!(client.list().setbacks.is_empty());
    bed.fleet.books().groups.clear();
    assert_eq!((code(client.grow("a", 1)).as_str(), client.list().groups.len()), ("ResourceNotFound", 0));
}

#[test]
fn retry_after_pauses_only_that_call() {
    let bed = Bed::new([set("a", 2)]);
    let client = bed.start();
    bed.inject(Call::Resize, Effect::Throttle(1200), 1);
    assert!(matches!(client.grow("a", 1), Err(Error::Later(wait, _)) if wait.as_secs() == 1200));
    bed.pass(1190);
    assert_eq!((code(client.grow("a", 1)).as_str(), bed.count(Call::Resize)), ("later", 1));
    assert_eq!(client.remove("a", &client.members("a", &[0])), Ok(()));
    bed.pass(10);
    assert_eq!(client.grow("a", 1), Ok(1));
}

#[test]
fn a_read_before_a_write_gets_three_more_tries_and_a_token_one() {
    let bed = Bed::new([set("a", 2)]);
    let client = bed.start();
    for status in [408, 503, 504] {
        bed.inject(Call::GetSet, Effect::Refuse(status, "", ""), 1);
    }
    bed.arm.service().tokens.clear();
    assert_eq!((client.grow("a", 1), bed.count(Call::Token)), (Ok(1), 2));
    bed.inject(Call::GetSet, Effect::Refuse(500, "", ""), 4);
    assert_eq!(code(client.grow("a", 1)), "later");
    bed.inject(Call::GetSet, Effect::Refuse(401, "ExpiredAuthenticationToken", ""), 2);
    assert_eq!((code(client.grow("a", 1)).as_str(), bed.count(Call::Token)), ("ExpiredAuthenticationToken", 3));
}
