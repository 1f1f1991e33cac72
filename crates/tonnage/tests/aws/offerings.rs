//! What a class offers, and at which price.

use tonnage_model::CapacityType::{self, OnDemand, Reserved, Spot};

use crate::*;

fn prices(catalog: &Catalog, kind: &str, capacity_type: CapacityType) -> String {
    let offers = catalog.types.iter().filter(|it| it.name == kind).flat_map(|it| &it.offers);
    let open = offers.filter(|offer| offer.capacity_type == capacity_type && offer.available);
    open.map(|offer| format!("{}={:.4}", &offer.zone[9..], offer.price.dollars())).join(" ")
}

#[test]
fn offerings_need_a_subnet_and_follow_the_apis_prices() {
    let bed = Bed::new();
    bed.account().types[0].on_demand = 0.2;
    bed.account().types[1].zones.remove(0);
    let client = bed.start("subnetSelectorTerms: [{id: subnet-1}, {id: subnet-2}]");
    let catalog = client.resolve().catalog;
    assert_eq!([OnDemand, Spot].map(|it| prices(&catalog, "m5.large", it)), ["a=0.2000 b=0.2000", "a=0.0700 b=0.0720"]);
    assert_eq!(prices(&catalog, "m5.xlarge", OnDemand), "b=0.1920");
    bed.account().types[0].on_demand = 0.4;
    bed.pass(60 * MINUTE);
    let later = std::iter::repeat_with(|| client.resolve().catalog).take(100).find(|later| *later != catalog).unwrap();
    assert_eq!([OnDemand, Spot].map(|it| prices(&later, "m5.large", it)), ["a=0.2000 b=0.2000", "a=0.1400 b=0.1440"]);
}

#[test]
fn an_isolated_network_has_built_in_prices_and_a_file_beats_them() {
    let (bed, file) =
        (Bed::new(), "name,zones,price:on-demand,allocatable:cpu,allocatable:memory\nm5.large,x,0.5,2,8Gi");
    bed.account().types[0].on_demand = 9.0;
    let of = |stated: &Catalog| {
        let region = bed.region_with(aws::REGION, SECRET_KEY, true, stated);
        bed.start_in(region, Settings::new(CLUSTER), class("subnetSelectorTerms: [{id: subnet-1}]")).resolve().catalog
    };
    let built_in = of(&Catalog::default());
    assert_eq!([OnDemand, Spot].map(|it| prices(&built_in, "m5.large", it)), ["a=0.0960", "a=3.1500"]);
    assert_eq!(
        prices(&of(&tonnage_manifests::catalog::parse("file", file).unwrap()), "m5.large", OnDemand),
        "a=0.5000"
    );
    assert_eq!((built_in.placeholder_prices.len(), bed.count("GetProducts")), (0, 0));
}

#[test]
fn prices_that_are_not_the_regions_own_are_marked_as_placeholders() {
    let bed = Bed::new();
    // The stand-in has one region, and refuses what is signed for another.
    let elsewhere = bed.region_with("eu-west-1", SECRET_KEY, false, &Catalog::default());
    assert_eq!(bed.run(elsewhere.prices()).placeholders(), [OnDemand, Spot]);
}

#[test]
fn a_pricing_api_that_never_answers_holds_up_only_the_first_resolution() {
    let bed = Bed::new();
    bed.inject("GetProducts", Effect::Hang, u32::MAX);
    let client = bed.start("");
    assert_eq!(prices(&client.refresh().catalog, "m5.large", OnDemand), "a=0.0960 b=0.0960 c=0.0960");
    assert_eq!(bed.count("GetProducts"), 1);
}

#[test]
fn a_reservation_is_counted_nearly_free_and_targeted() {
    let bed = Bed::new();
    bed.reserve("cr-1", "totalInstanceCount: 2");
    bed.reserve("cr-2", "state: expired");
    let client = bed.start("capacityReservationSelectorTerms: [{tags: {team: a}}, {id: cr-gone}]");
    assert_eq!(
        (client.ids("capacityReservations"), prices(&client.resolve().catalog, "m5.large", Reserved)),
        ("cr-1".into(), "a=0.0000".into())
    );
    let claim = client.launch("a", "m5.large/a/reserved m5.large/a/on");
    assert_eq!(
        [keys::CAPACITY_TYPE, "karpenter.k8s.aws/capacity-reservation-id"].map(|key| claim.labels.text(key)),
        ["reserved", "cr-1"]
    );
    bed.pass(MINUTE);
    let catalog = client.resolve_with(vec![claim.clone()]).catalog;
    assert_eq!(catalog.offer_of(&claim.labels).unwrap().1.reservation.as_ref().unwrap().count, 2);
    client.launch("b", "m5.large/a/reserved");
    let mut third = Claim::new("c");
    assert!(client.attempt(&mut third, "m5.large/a/reserved").unwrap().is_none());
    assert_eq!(third.shortages[0].reservation.as_deref(), Some("cr-1"));
}

#[test]
fn open_reservations_are_avoided_only_while_tonnage_counts_them() {
    for (uses_reservations, expected) in [(true, "none"), (false, "")] {
        let bed = Bed::new();
        bed.start_in(bed.region(), Settings { uses_reservations, ..Settings::new(CLUSTER) }, class(""))
            .launch("a", "m5.large");
        assert_eq!(
            text(&bed.template_for("m5.large")["CapacityReservationSpecification"]["CapacityReservationPreference"]),
            expected
        );
    }
}

#[test]
fn nothing_launches_or_ends_in_a_shifted_zone() {
    let bed = Bed::new();
    let client =
        bed.start_in(bed.region(), Settings { follows_zonal_shift: true, ..Settings::new(CLUSTER) }, class(""));
    let claim = client.launch("a", "m5.large/a");
    bed.account().shifts.push("use1-az1");
    assert_eq!(prices(&client.refresh().catalog, "m5.large", OnDemand), "b=0.0960 c=0.0960");
    assert_has(client.terminate(&claim).unwrap_err(), "zone us-east-1a is shifted");
}

#[test]
fn a_partition_group_labels_its_nodes_with_the_partition_that_ec2_chose() {
    let bed = Bed::new();
    let group = "groupId: pg-1, groupName: racks, state: available, strategy: partition, partitionCount: 3";
    bed.account().placement_groups.push(json!({}).set("", group));
    let claim = bed.start("placementGroupSelector: {name: racks}").launch("a", "m5.large");
    assert_eq!(
        ["id", "partition"].map(|key| claim.labels.text(&format!("karpenter.k8s.aws/placement-group-{key}"))),
        ["pg-1", "1"]
    );
}
