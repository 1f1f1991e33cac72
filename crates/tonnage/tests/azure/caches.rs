//! When sets and machines are read again, and what is served meanwhile.

use crate::*;

#[test]
fn sets_and_machines_are_listed_once_for_each_ttl() {
    let bed = Bed::new([set("a", 2)]);
    let client = bed.start();
    for _ in 0..60 {
        bed.pass(10);
        client.list();
    }
    assert_eq!(
        [Call::ListSets, Call::ListUniform, Call::GetSet, Call::Sizes, Call::Prices].map(|call| bed.count(call)),
        [11, 3, 0, 1, 1]
    );
}

#[test]
fn jitter_spreads_the_listings_within_the_ttl() {
    let bed = Bed::new((0..20).map(|at| set(&format!("s{at}"), 1)));
    let client = bed.start_with("vmssVmsCacheTTL: 300, vmssVmsCacheJitter: 100");
    let relisted = [199, 51, 50].map(|seconds| {
        bed.pass(seconds);
        client.list();
        bed.count(Call::ListUniform) - 20
    });
    assert!(matches!(relisted, [0, 1..20, 20]), "{relisted:?}");
}

#[test]
fn a_change_of_capacity_relists_and_a_lasting_mismatch_is_paced() {
    let bed = Bed::new([set("a", 2)]);
    let client = bed.start();
    bed.fleet.group("a").resize(3);
    bed.pass(60);
    assert_eq!(client.states("a"), [State::Running, State::Running, State::Creating]);
    bed.fleet.advance();
    bed.fleet.group("a").target = 4;
    let before = bed.count(Call::ListUniform);
    for _ in 0..600 {
        bed.pass(1);
        client.list();
    }
    assert!((15..35).contains(&(bed.count(Call::ListUniform) - before)), "{}", bed.count(Call::ListUniform));
}

#[test]
fn a_failed_or_partial_listing_leaves_the_cache_and_an_empty_cache_is_unknown() {
    let bed = Bed::new([Group { max: 50, ..set("a", 45) }]);
    bed.inject(Call::ListSets, Effect::Throttle(30), 1);
    let client = bed.try_start(bed.config("", &[]).unwrap(), tagged()).unwrap();
    assert_eq!(code(client.try_list()), "later");
    bed.pass(30);
    bed.inject(Call::ListUniform, Effect::Throttle(30), 1);
    assert!(client.group("a").size.unwrap_err().to_string().contains("have not been listed"));
    bed.pass(30);
    assert_eq!(client.states("a").len(), 45);

    let elsewhere = json!({"value": [], "nextLink": "http://127.0.0.1:1/more"});
    for effect in [Effect::Throttle(10), Effect::Answer(json!({})), Effect::Answer(elsewhere), Effect::LoseReply] {
        bed.pass(400);
        for call in [Call::ListSets, Call::ListUniform] {
            bed.inject(call, effect.clone(), 1);
        }
        let Listing { groups, warnings, .. } = client.list();
        assert_eq!(groups[0].size.as_ref().unwrap().instances.len(), 45);
        assert!(warnings[0].contains("as they were last listed"), "{warnings:?}");
    }
}

#[test]
fn an_eviction_shows_in_a_spot_sets_size_or_in_its_machines_state() {
    let bed = Bed::new([Group { traits: vec!["Spot"], ..set("spot", 3) }, set("regular", 1)]);
    let client = bed.start_with("getVmssSizeRefreshPeriod: 5");
    bed.fleet.group("spot").machines[0].phase = Phase::Deallocated;
    bed.fleet.group("regular").machines[0].phase = Phase::Deallocated;
    bed.fleet.group("spot").resize(2);
    bed.fleet.advance();
    bed.pass(5);
    assert_eq!((client.target("spot"), client.states("spot")), (2, vec![State::Evicted, State::Running]));
    bed.pass(300);
    assert_eq!(client.states("regular"), [State::Stopped]);
}

#[test]
fn each_machine_has_the_state_that_its_two_statuses_give() {
    let bed = Bed::new([set("a", 6)]);
    let client = bed.start();
    let ids = bed.fleet.group("a").machines.iter().map(|machine| machine.provider_id.clone()).collect_vec();
    let machine = |id: &str, state: Value, codes: &[&str]| {
        let statuses = codes.iter().map(|code| json!({"code": code})).collect_vec();
        json!({"id": id.trim_start_matches("azure://"), "properties": {"provisioningState": state, "instanceView": {"statuses": statuses}}})
    };
    let states = |machines: Value| {
        bed.inject(Call::ListUniform, Effect::Answer(json!({"value": machines})), 1);
        bed.pass(300);
        client
            .states("a")
            .iter()
            .map(|state| if let State::Failed(failure) = state { failure.code.clone() } else { format!("{state:?}") })
            .join(" ")
    };
    let first = json!([
        machine(&ids[0], "Failed".into(), &["PowerState/running"]),
        machine(&ids[1], "Failed".into(), &["ProvisioningState/failed/AllocationFailed"]),
        machine(&ids[2], "Creating".into(), &[]),
        machine(&ids[3].to_uppercase().replace("AZURE://", ""), "Migrating".into(), &[]),
        machine(&ids[4], Value::Null, &[]),
        machine("", "Succeeded".into(), &[]),
        machine("/not/an/id", "Succeeded".into(), &[]),
    ]);
    assert_eq!(states(first), "Running AllocationFailed Creating Running Running");
    assert_eq!(client.group("a").size.unwrap().instances[3].key, Some(client.azure.machine_key(&ids[3])));
    assert_eq!(states(json!([machine(&ids[2], "Updating".into(), &[])])), "Creating");
}

#[test]
fn old_prices_outlast_a_failed_refresh() {
    let bed = Bed::new([set("a", 0)]);
    let client = bed.start();
    bed.fleet.group("a").price = Some(0.5);
    bed.inject(Call::Prices, Effect::Refuse(500, "", ""), 1);
    let prices = [3600, 11 * 3600, 300].map(|seconds| {
        bed.pass(seconds);
        client.group("a").price.unwrap().dollars()
    });
    assert_eq!(prices, [0.4, 0.4, 0.5]);
}
