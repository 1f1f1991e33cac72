//! Templates, fleets and terminations.

use crate::*;

const ON_DEMAND: &str = "m5.large/a/on m5.large/b/on";

fn short_of(bed: &Bed, code: &'static str, kind: &'static str, zone: &'static str) {
    bed.account().shortages.push(aws::Shortage { code, kind, zone, market: "" });
}

#[test]
fn an_instance_has_its_claims_tags_and_its_classs_settings() {
    let bed = Bed::new();
    let disk = "blockDeviceMappings: [{deviceName: /dev/xvda, ebs: {volumeSize: 100G, volumeType: gp3}}]";
    let client =
        bed.start(&format!("tags: {{team: 'a&b=<c>'}}, metadataOptions: {{httpPutResponseHopLimit: 2}}, {disk}"));
    let mut claim = Claim::new("a").with("taints: [{key: gpu, effect: NoSchedule}]");
    let machine = client.attempt(&mut claim, "m6g.large/b/spot").unwrap().unwrap();
    let (data, instance) = (bed.template_for("m6g.large"), bed.account().instances[0].clone());
    assert_eq!(
        (machine.provider_id, machine.image_id.unwrap()),
        (format!("aws:///us-east-1b/{}", instance.id()), "ami-2".into())
    );
    assert_eq!(
        [keys::CAPACITY_TYPE, "topology.k8s.aws/zone-id", keys::ARCH].map(|key| machine.labels.text(key)),
        ["spot", "use1-az2", "arm64"]
    );
    let tags = [
        "team",
        "kubernetes.io/cluster/demo",
        "eks:eks-cluster-name",
        keys::NODE_POOL,
        "karpenter.sh/nodeclaim",
        "karpenter.k8s.aws/ec2nodeclass",
    ];
    assert_eq!(tags.map(|key| tag(&instance.listed, key)), ["a&b=<c>", "owned", CLUSTER, "p", "a", "default"]);
    let sent = [
        "/BlockDeviceMapping/0/Ebs/VolumeSize",
        "/MetadataOptions/HttpPutResponseHopLimit",
        "/MetadataOptions/HttpTokens",
    ];
    assert_eq!(sent.map(|field| text(data.pointer(field).unwrap())), ["94", "2", "required"]);
    assert_has(instance.user_data, r#""key":"gpu""#);
}

#[test]
fn each_type_gets_its_own_pod_limit_unless_the_class_sets_one() {
    for (fields, limits) in [("", [29, 58]), ("ipPrefixCount: 1, kubelet: {maxPods: 110}", [110, 110])] {
        let bed = Bed::new();
        let client = bed.start(fields);
        for ((claim, zone), limit) in [("a", "a"), ("b", "b")].into_iter().zip(limits) {
            short_of(&bed, "InsufficientInstanceCapacity", "m5.large", "us-east-1b");
            let wanted = format!("m5.large/{zone}/on m5.xlarge/{zone}/on");
            let machine = client.attempt(&mut Claim::new(claim), &wanted).unwrap().unwrap();
            assert_eq!(machine.allocatable.get(keys::PODS), limit);
            assert_has(&bed.account().instances.last().unwrap().user_data, &format!("\"maxPods\":{limit}"));
        }
    }
}

#[test]
fn a_fleet_offers_spot_pools_near_the_price_and_no_exotic_type() {
    let bed = Bed::new();
    bed.account().types[5].on_demand = 0.19;
    bed.start("").launch("a", "m5.xlarge/a/spot c5.xlarge/b/spot g5.xlarge/a/spot m5.2xlarge/a/spot m5.xlarge/a/on");
    let fleet = bed.account().calls_of("CreateFleet").remove(0);
    let overrides = items(&fleet["LaunchTemplateConfigs"]).iter().flat_map(|config| items(&config["Overrides"]));
    assert_eq!(overrides.map(|it| text(&it["InstanceType"])).join(" "), "m5.xlarge c5.xlarge");
    assert_eq!(fleet["SpotOptions"]["AllocationStrategy"], "price-capacity-optimized");
}

#[test]
fn each_shortage_holds_what_it_is_about() {
    let bed = Bed::new();
    let client = bed.start("");
    for (code, expected) in [
        ("InsufficientInstanceCapacity", "m5.xlarge us-east-1a spot"),
        ("UnfulfillableCapacity", "m5.xlarge us-east-1a spot"),
        ("MaxSpotInstanceCountExceeded", "c5.xlarge,m5.2xlarge,m5.xlarge  spot"),
        ("VcpuLimitExceeded", "c5.xlarge,m5.2xlarge,m5.xlarge  spot"),
        ("AuthFailure.ServiceLinkedRoleCreationNotPermitted", "  spot"),
        ("MaxFleetCountExceeded", "  "),
    ] {
        bed.account().shortages.clear();
        short_of(&bed, code, "", "");
        let mut claim = Claim::new(&code.to_lowercase());
        assert!(client.attempt(&mut claim, "m5.xlarge/a/spot").unwrap().is_none());
        let Shortage { instance_types, zone, capacity_type, .. } = claim.shortages.into_iter().exactly_one().unwrap();
        let market = capacity_type.map_or("", |it| it.as_str());
        assert_eq!(format!("{} {} {market}", instance_types.join(","), zone.unwrap_or_default()), expected);
    }
}

#[test]
fn after_a_shortage_the_next_attempt_has_a_new_token_and_needs_no_listing() {
    let (bed, mut claim) = (Bed::new(), Claim::new("a"));
    let client = bed.start("");
    bed.account().shortages.push(aws::Shortage {
        code: "InsufficientInstanceCapacity",
        market: "spot",
        ..Default::default()
    });
    bed.inject("DescribeInstances", Effect::Refuse(503, "Unavailable"), u32::MAX);
    assert!(client.attempt(&mut claim, "m5.large/a/spot m5.large/a/on").unwrap().is_none());
    let machine = client.attempt(&mut claim, "m5.large/a/spot m5.large/a/on").unwrap().unwrap();
    assert_eq!(machine.labels.text(keys::CAPACITY_TYPE), "on-demand");
    assert_eq!(
        bed.account().calls_of("CreateFleet").iter().map(|it| text(&it["ClientToken"])).join(" "),
        "uid-a-1 uid-a-2"
    );
}

#[test]
fn a_fault_is_not_taken_for_the_shortage_that_ec2_reports_beside_it() {
    let (bed, mut claim) = (Bed::new(), Claim::new("a"));
    let client = bed.start("");
    let errors = ["InvalidBlockDeviceMapping", "UnfulfillableCapacity"].map(|code| json!({"errorCode": code}));
    bed.inject("CreateFleet", Effect::Answer(json!({"errorSet": errors})), 1);
    assert_has(client.attempt(&mut claim, ON_DEMAND).unwrap_err(), "InvalidBlockDeviceMapping");
    assert_eq!(claim.shortages, []);
}

#[test]
fn a_lost_answer_launches_once_whatever_follows() {
    for (follows, restarts) in
        [None, Some((400, "RequestExpired")), Some((401, "AuthFailure"))].into_iter().cartesian_product([false, true])
    {
        let (bed, mut claim) = (Bed::new(), Claim::new("a"));
        let mut client = bed.start("");
        client.order(&mut claim, ON_DEMAND).unwrap();
        bed.account().lag = Duration::from_secs(30);
        bed.inject("CreateFleet", Effect::LoseReply, if restarts || follows.is_none() { 3 } else { 1 });
        bed.account().faults.extend(follows.map(|(status, code)| ("CreateFleet", Effect::Refuse(status, code), 2)));
        assert!(matches!(client.attempt(&mut claim, ON_DEMAND), Err(Error::Failed(_))));
        if restarts {
            client = bed.start_in(
                bed.region(),
                Settings { validates: false, ..Settings::new(CLUSTER) },
                client.class.take(),
            );
        }
        // The ranking has changed meanwhile.
        let machine = (0..4).find_map(|_| client.attempt(&mut claim, "c5.xlarge").ok().flatten()).unwrap();
        assert_eq!([machine.labels.text(keys::INSTANCE_TYPE), &bed.running()], ["m5.large"; 2]);
    }
}

#[test]
fn a_template_that_somebody_has_deleted_is_made_again() {
    let (bed, mut claim) = (Bed::new(), Claim::new("b"));
    let client = bed.start("");
    client.launch("a", ON_DEMAND);
    bed.account().templates.clear();
    assert!(client.attempt(&mut claim, ON_DEMAND).unwrap().is_none());
    assert!(client.attempt(&mut claim, ON_DEMAND).unwrap().is_some() && claim.shortages.is_empty());
}

#[test]
fn a_subnet_must_have_addresses_for_the_pods_and_for_those_of_earlier_launches() {
    let bed = Bed::new();
    let mut second = bed.account().subnets[0].clone();
    (second["subnetId"], second["availableIpAddressCount"]) = ("subnet-4".into(), 25.into());
    bed.account().subnets[0]["availableIpAddressCount"] = 30.into();
    bed.account().subnets.push(second);
    let client = bed.start("");
    for name in ["a", "b", "c"] {
        client.attempt(&mut Claim::new(name).with("resources: {requests: {pods: 20}}"), ON_DEMAND).unwrap().unwrap();
    }
    assert_eq!(
        bed.account().instances.iter().map(|it| text(&it.listed["subnetId"])).join(" "),
        "subnet-1 subnet-4 subnet-2"
    );

    // EC2 knows better than the last listing.
    let (mut claim, _) = (Claim::new("d"), bed.account().subnets[0]["availableIpAddressCount"] = 0.into());
    assert!(client.attempt(&mut claim, "m5.large/a/on").unwrap().is_none() && claim.shortages.is_empty());
    client.attempt(&mut claim, "m5.large/a/on").unwrap().unwrap();
    assert_eq!(bed.account().instances[3].listed["subnetId"], "subnet-4");
}

#[test]
fn an_instance_that_is_not_listed_yet_is_not_taken_for_gone() {
    let bed = Bed::new();
    let client = bed.start("");
    client.launch("first", ON_DEMAND);
    bed.account().lag = Duration::from_secs(30);
    let claim = client.launch("a", ON_DEMAND);
    let unanswered = MachineRef { provider_id: None, abandoned_for: Some(Duration::ZERO), ..machine_of(&claim) };
    assert_eq!(bed.run(client.ec2.exists(&machine_of(&claim))), Ok(true));
    assert_eq!(
        [client.terminate(&claim), bed.run(client.ec2.terminate(&unanswered))],
        [Ok(Termination::Started), Ok(Termination::Started)]
    );
    bed.pass(30);
    assert_eq!(
        (bed.run(client.ec2.terminate(&unanswered)), bed.running()),
        (Ok(Termination::Started), "m5.large".into())
    );
    bed.pass(1);
    assert_eq!(
        (client.terminate(&claim), bed.run(client.ec2.exists(&machine_of(&claim)))),
        (Ok(Termination::Gone), Ok(false))
    );
}

#[test]
fn terminations_share_calls_and_one_bad_instance_stops_no_other() {
    let bed = Bed::new();
    bed.account().page_size = 1000;
    let client = bed.start("");
    let machines = (0..20).map(|at| machine_of(&client.launch(&format!("c{at}"), ON_DEMAND))).collect_vec();
    let terminate =
        |some: &[MachineRef]| bed.run(futures::future::join_all(some.iter().map(|it| client.ec2.terminate(it))));
    assert!(terminate(&machines[..16]).iter().all(Result::is_ok));
    assert!(bed.count("DescribeInstances") <= 2 && bed.count("TerminateInstances") <= 2);
    bed.account().instances[17].listed["disableApiTermination"] = true.into();
    assert_eq!(terminate(&machines[16..]).iter().map(Result::is_ok).collect_vec(), [true, false, true, true]);
}

#[test]
fn an_instance_is_found_by_its_id_while_listings_fail() {
    let bed = Bed::new();
    let client = bed.start("");
    let claim = client.launch("a", ON_DEMAND);
    bed.inject("DescribeInstances", Effect::Refuse(500, "InternalError"), 3);
    assert_eq!((client.terminate(&claim), bed.running()), (Ok(Termination::Started), String::new()));
}
