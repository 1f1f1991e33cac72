//! Drift, takeover, tags and notices.

use crate::*;

const HASH: &str = "karpenter.k8s.aws/ec2nodeclass-hash";
const VERSION: &str = "karpenter.k8s.aws/ec2nodeclass-hash-version";
const RESERVED: &str = "capacityReservationSelectorTerms: [{tags: {team: a}}]";

fn drift(finding: &Finding) -> &str {
    finding.drift.as_ref().map_or(if finding.is_judged { "none" } else { "unknown" }, |drift| drift.reason)
}

#[test]
fn each_change_has_its_reason_and_an_empty_selection_has_none() {
    for (change, expected) in [
        ("subnetSelectorTerms: [{id: subnet-1}]", "none"),
        ("userData: '#!/bin/sh'", "NodeClassDrift"),
        ("amiFamily: AL2023, amiSelectorTerms: [{id: ami-3}]", "AMIDrift"),
        ("securityGroupSelectorTerms: [{id: sg-1}, {id: sg-2}]", "SecurityGroupDrift"),
        ("subnetSelectorTerms: [{id: subnet-2}]", "SubnetDrift"),
        ("capacityReservationSelectorTerms: []", "CapacityReservationDrift"),
        ("subnetSelectorTerms: [{id: subnet-9}]", "unknown"),
        ("securityGroupSelectorTerms: [{id: sg-9}]", "unknown"),
        ("amiSelectorTerms: [{alias: al2023@v1}]", "unknown"),
    ] {
        let bed = Bed::new();
        bed.reserve("cr-1", "");
        bed.account().security_groups.push(json!({"groupId": "sg-2"}));
        let client = bed.start(RESERVED);
        let claim = client.launch("a", "m5.large/a/reserved");
        assert_eq!(drift(&client.inspect(&claim)), "none");
        client.edit(change);
        assert_eq!(drift(&client.inspect(&claim)), expected, "{change}");
    }
}

#[test]
fn a_reservation_that_ends_relabels_its_node_and_a_block_drains_it() {
    let bed = Bed::new();
    bed.reserve("cr-1", "");
    let client = bed.start(RESERVED);
    let claim = LaunchedClaim { age: Duration::from_hours(1), ..client.launch("a", "m5.large/a/reserved") };
    let end = jiff::Timestamp::now() + Duration::from_mins(39);
    bed.account().reservations.clear();
    bed.reserve("cr-1", &format!("reservationType: capacity-block, endDate: '{end}'"));
    assert_eq!(client.inspect(&claim).notice.unwrap().response, Response::Drain(Some(end - Duration::from_mins(30))));

    // The next listing of instances is from before the reservation's end.
    bed.pass(50);
    bed.run(client.ec2.machines()).unwrap();
    bed.account().reservations.clear();
    bed.account().instances[0].listed["capacityReservationId"] = Value::Null;
    bed.pass(10);
    client.resolve();
    let inspection =
        Inspection { classes: [("default".into(), typed(&client.class.borrow()))].into(), claims: vec![claim] };
    let finding = bed.run(client.ec2.inspect(&inspection)).unwrap().remove(0);
    assert_eq!((drift(&finding), finding.labels[keys::CAPACITY_TYPE].as_deref()), ("none", Some("on-demand")));
}

/// The class and one claim, as Karpenter leaves them.
fn left_by_karpenter(bed: &Bed, claims_hash: &str) -> (Value, LaunchedClaim) {
    let client = bed.start("");
    let mut claim = client.launch("a", "m5.large");
    claim.annotations.extend([(HASH.into(), claims_hash.into()), (VERSION.into(), "v5".into())]);
    (client.class.take().set("metadata.annotations", &format!("{HASH}: '1', {VERSION}: v5")), claim)
}

#[test]
fn a_takeover_restamps_claims_and_carries_over_only_the_drift_that_was_due() {
    for (hash, expected) in [("1", "none"), ("0", "NodeClassDrift")] {
        let bed = Bed::new();
        let (class, mut claim) = left_by_karpenter(&bed, hash);
        let ec2 = Ec2::new(bed.region(), Settings::new(CLUSTER), Box::new(ApiServer));
        let client = Client { bed: &bed, ec2, class: class.into(), catalog: RefCell::default() };
        let finding = client.inspect(&claim);
        assert_eq!(
            (drift(&finding), &client.class.borrow()["metadata"]["annotations"][VERSION]),
            (expected, &json!("v5"))
        );
        claim.annotations.extend(finding.annotations.into_iter().map(|(key, value)| (key.into(), value)));
        assert_eq!(drift(&client.inspect(&claim)), expected);
        // Karpenter restamps the claims of a class whose version is not its own.
        assert_eq!(
            [text(&client.class.borrow()["metadata"]["annotations"][VERSION]), &claim.annotations[VERSION]],
            ["tonnage-v1"; 2]
        );
        assert_eq!(bed.account().profiles.len(), 1);
    }
}

#[test]
fn karpenters_images_are_kept_for_a_day_across_restarts() {
    let bed = Bed::new();
    let (class, claim) = left_by_karpenter(&bed, "1");
    bed.account().alias_images[0] = "ami-3".into();
    let restamped = bed.start_with(class).class.take();
    assert_eq!(drift(&bed.start_with(restamped.clone()).inspect(&claim)), "none");
    let later =
        restamped.set("metadata.annotations", "tonnage.dev/images-kept: '2020-01-01T00:00:00Z AL2023@latest 1.34'");
    assert_eq!(drift(&bed.start_with(later).inspect(&claim)), "AMIDrift");
}

#[test]
fn a_registered_instance_gets_its_nodes_name_unless_the_class_gives_one() {
    for (fields, expected) in [("", "node"), ("tags: {Name: own}", "own")] {
        let bed = Bed::new();
        let client = bed.start(fields);
        let finding = client.inspect(&LaunchedClaim { node: Some("node".into()), ..client.launch("a", "m5.large") });
        assert_eq!(
            [tag(&bed.account().instances[0].listed, "Name"), &finding.annotations["karpenter.k8s.aws/tagged"]],
            [expected, "true"]
        );
    }
}

#[test]
fn a_failed_status_check_forces_the_drain_and_a_denied_one_is_not_asked_again() {
    let bed = Bed::new();
    let client = bed.start("");
    let (claim, failed) =
        (client.launch("a", "m5.large"), json!({"status": "failed", "impairedSince": "2020-01-01T00:00:00Z"}));
    let id = bed.account().instances[0].id().to_owned();
    bed.account().statuses.push(json!({"instanceId": id, "systemStatus": {"status": "impaired", "details": [failed]}}));
    assert_eq!(client.inspect(&claim).notice.unwrap().response, Response::Force);
    bed.inject("DescribeInstanceStatus", Effect::Refuse(403, "UnauthorizedOperation"), 1);
    assert_eq!([client.inspect(&claim).notice, client.inspect(&claim).notice], [None, None]);
}

#[test]
fn each_event_gives_its_notice_and_every_message_can_be_deleted() {
    let bed = Bed::new();
    let (client, state) =
        (bed.start(""), |state| aws::event("Instance State-change Notification", "i-1").set("detail", state));
    let health = "source: aws.health, detail-type: AWS Health Event, detail: {service: EC2, \
        eventTypeCategory: scheduledChange, affectedEntities: [{entityValue: i-1}, {entityValue: i-2}]}";
    let cases = [
        (aws::event("Spot Instance Interruption Warning", "i-1"), "i-1 SpotInterrupted drain hold"),
        (aws::event("Instance Rebalance Recommendation", "i-1"), "i-1 SpotRebalanceRecommendation"),
        (
            aws::event("Capacity Reservation Instance Interruption Warning", "i-1"),
            "i-1 CapacityReservationInstanceInterrupted drain hold",
        ),
        (state("state: stopping"), "i-1 InstanceStopping drain"),
        (state("state: terminated"), "i-1 InstanceTerminating drain"),
        (state("state: pending"), ""),
        (json!({}).set("", health), "i-1 InstanceUnhealthy drain, i-2 InstanceUnhealthy drain"),
        (json!("no event"), ""),
    ];
    for (event, _) in &cases {
        bed.account().send(event);
    }
    bed.account().send("{");
    let messages = bed.run(client.ec2.receive()).unwrap();
    for (message, (_, expected)) in messages.iter().zip(cases) {
        let mut notices = message.notices.iter().map(|(id, notice)| {
            let (drains, holds) = (notice.response != Response::Report, notice.is_offering_at_risk);
            format!("{id} {}{}{}", notice.reason, if drains { " drain" } else { "" }, if holds { " hold" } else { "" })
        });
        assert_eq!(notices.join(", "), expected);
    }
    bed.run(client.ec2.acknowledge(&messages.into_iter().map(|message| message.receipt).collect_vec())).unwrap();
    assert_eq!(bed.account().queued(), 0);
}
