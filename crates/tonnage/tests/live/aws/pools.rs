//! A pool's life on the stand-in.

use super::*;

#[test]
fn a_wrong_estimate_costs_one_node_a_new_image_rolls_and_a_deleted_class_leaves_nothing() {
    let broken = [
        ec2_class("broken").with("subnetSelectorTerms: [{id: subnet-9}]"),
        on_ec2(pool("broken"), "broken").set("spec", "weight: 9"),
    ];
    let class = ec2_class("default").with("amiFamily: AL2023, amiSelectorTerms: [{id: ami-1}]");
    let bed = Bed::new(
        "m5.large m5.xlarge",
        &[&broken[..], &[class, ec2_pool("p", "on-demand"), deployment("web", 1, "memory: 6900Mi")]].concat(),
    );
    let plane = &bed.plane;
    bed.aws.account().hidden_memory = 0.1;
    bed.aws.account().credentials_last = std::time::Duration::from_secs(302);
    let variables = bed.keyless(|file| {
        [format!("AWS_WEB_IDENTITY_TOKEN_FILE={file}"), "AWS_ROLE_ARN=arn:aws:iam::111122223333:role/tonnage".into()]
    });
    let tonnage = start_on(plane, &variables, &["--log-level=debug"]);
    assert!(
        plane
            .condition("EC2NodeClass/broken", ["SubnetsReady", "False", "SubnetsNotFound"])
            .starts_with("spec.subnetSelectorTerms")
    );
    await_metric(plane, &tonnage, "operator_ec2nodeclass_status_condition_count", &["broken", "SubnetsNotFound"], 1.0);
    let first = node_of(plane, "web");
    await_types(plane, "m5.xlarge");
    assert_eq!(bed.aws.account().instances.iter().map(aws::Instance::kind).join(" "), "m5.large m5.xlarge");

    std::fs::write(plane.path("token"), "second-token").unwrap();
    plane.patch("EC2NodeClass/default", "spec: {amiSelectorTerms: [{id: ami-3}]}");
    await_gone(plane, &format!("Node/{first}"));
    let claim = the_only(plane, "NodeClaim");
    assert_eq!([text(&claim["status"]["imageID"]), label(&claim, INSTANCE_TYPE)], ["ami-3", "m5.xlarge"]);
    assert!(tonnage.metric("aws_sdk_go_request_total", &["CreateFleet", "200"]) >= Some(3.0));
    assert_eq!(bed.harm.all(), [""; 0]);

    plane.delete("EC2NodeClass/default");
    plane.event("WaitingOnNodeClaimTermination", "default");
    for object in ["Deployment/web", "NodePool/p", "EC2NodeClass/broken", &format!("NodeClaim/{}", name(&claim))] {
        plane.delete(object);
    }
    plane.wait_until("the classes to go", || plane.list("EC2NodeClass").is_empty());
    let account = bed.aws.account();
    assert_eq!(
        (account.running().len(), account.profiles.len(), account.templates.len(), account.throttled),
        (0, 0, 0, 0)
    );
    assert_eq!(account.proofs.iter().dedup().join(" "), "first-token second-token");
    let log = tonnage.process.log();
    assert!([aws::SECRET_KEY, "first-token", "second-token"].iter().all(|secret| !log.contains(secret)));
}

#[test]
fn at_a_spot_notice_even_a_protected_pods_next_node_is_launched_first_and_elsewhere() {
    let protected = deployment("protected", 1, "cpu: 1500m").set("spec.template.metadata", PROTECTED);
    let bed = Bed::new(
        "m5.xlarge",
        &[ec2_class("default"), ec2_pool("p", "spot"), protected, deployment("web", 1, "cpu: 1500m")],
    );
    let plane = &bed.plane;
    await_unschedulable(plane, 2);
    let tonnage = start_on(plane, &bed.aws.variables(), &[]);
    let (old, _) = (node_of(plane, "protected"), node_of(plane, "web"));
    plane.apply(&[pod("witness", "cpu: 1m").with(&format!("nodeName: {old}"))]);
    plane.running("app=witness", 1);
    for body in [
        aws::event(SPOT_WARNING, &old),
        aws::event(SPOT_WARNING, &old),
        aws::event(SPOT_WARNING, "i-stranger"),
        json!(1),
    ] {
        bed.aws.account().send(body);
    }
    await_gone(plane, "Pod/witness");
    assert_eq!(bed.aws.account().running().iter().map(|instance| instance.zone()).join(" "), "us-east-1a us-east-1b");
    let created = tonnage.logged("created nodeclaim");
    assert_eq!(created.iter().map(|claim| &claim["pods"]).collect_vec(), [2, 3]);
    plane.event("SpotInterrupted", &old);
    plane.wait_until("the queue to be empty", || bed.aws.account().queued() == 0);
    await_metric(plane, &tonnage, "karpenter_interruption_received_messages_total", &["spot_interrupted"], 3.0);
    assert_eq!(node_of(plane, "protected"), old);

    bed.aws.account().terminate(&old);
    bed.aws.account().send(aws::event("Instance State-change Notification", &old).set("detail", "state: terminated"));
    await_types(plane, "m5.xlarge");
    plane.wait_until("both pods to move", || ["protected", "web"].iter().all(|app| node_of(plane, app) != old));
    assert_eq!(bed.aws.account().instances.len(), 2);
}

#[test]
fn a_pool_over_a_group_replaces_the_instances_of_an_older_template() {
    let class = object("tonnage.dev/v1alpha1", "NodeGroupClass", "all", "spec: {names: [a], replaceOutdated: true}");
    let pool = pool("p").with("nodeClassRef: {group: tonnage.dev, kind: NodeGroupClass, name: all}");
    let bed = Bed::new("m5.large", &[class, pool, deployment("web", 1, "cpu: 1")]);
    bed.aws.account().groups.push(aws::ScalingGroup { desired: 1, ..aws::ScalingGroup::new("a", "m5.large") });
    let old = node_of(&bed.plane, "web");
    bed.aws.account().group("a").version = 2;
    // With groups, Cluster Autoscaler's --cluster-name asks for no EC2NodeClass.
    let _tonnage =
        start_on(&bed.plane, &bed.aws.variables(), &[&["--nodes=0:3:a"][..], &crate::groups::BRISK].concat());
    await_gone(&bed.plane, &format!("Node/{old}"));
    assert_eq!((vec![node_of(&bed.plane, "web")], bed.harm.all()), (bed.running(), Vec::new()));
    let leases = names(&bed.plane.list("Lease"));
    assert!(bed.aws.account().scaled_in.is_empty() && !leases.contains(&"karpenter-leader-election".into()));
}
