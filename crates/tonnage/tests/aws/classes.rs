//! Selectors, conditions and validation.

use crate::*;

const READY: &str = "True Ready";

#[test]
fn a_class_gets_its_status_and_one_profile() {
    let bed = Bed::new();
    bed.account().subnets[1]["availableIpAddressCount"] = 20000.into();
    let client = bed.start("");
    assert_has(client.condition("Ready"), READY);
    assert_eq!(client.status("subnets")[0], json!({"id": "subnet-2", "zone": "us-east-1b", "zoneID": "use1-az2"}));
    assert_eq!(
        ["subnets", "securityGroups", "amis"].map(|field| client.ids(field)),
        ["subnet-2 subnet-1 subnet-3", "sg-1", "ami-1 ami-2"]
    );
    let (profile, _) = bed.account().profiles[text(&client.status("instanceProfile"))].clone();
    assert_eq!(
        [text(&profile["Path"]), text(&profile["Roles"][0]["RoleName"])],
        ["/karpenter/us-east-1/demo/class-uid/", aws::ROLE]
    );
    let before = client.class.borrow().clone();
    client.refresh();
    assert_eq!((client.class.take(), bed.running()), (before, String::new()));
}

#[test]
fn terms_are_alternatives_and_the_newest_image_wins() {
    let bed = Bed::new();
    bed.account().parameters.insert("/own".into(), "ami-2".into());
    let client = bed.start(
        "amiFamily: AL2023, amiSelectorTerms: [{name: 'node-x86*'}, {ssmParameter: /own}], \
         subnetSelectorTerms: [{id: subnet-3}, {id: subnet-1}, {tags: {none: '*'}}], securityGroupSelectorTerms: [{name: nodes}]",
    );
    assert_eq!(
        ["subnets", "securityGroups", "amis"].map(|field| client.ids(field)),
        ["subnet-1 subnet-3", "sg-1", "ami-3 ami-2"]
    );
}

#[test]
fn what_is_wrong_is_named_in_ready() {
    let (bed, large) = (Bed::new(), format!("userData: '#!/bin/sh {}'", "x".repeat(16000)));
    for (fields, condition, expected) in [
        ("subnetSelectorTerms: [{id: subnet-9}]", "SubnetsReady", "SubnetsNotFound: spec.subnetSelectorTerms"),
        (
            "securityGroupSelectorTerms: [{name: x}]",
            "SecurityGroupsReady",
            "SecurityGroupsNotFound: spec.securityGroupSelectorTerms",
        ),
        ("amiSelectorTerms: [{alias: al2023@v1}]", "AMIsReady", "AMINotFound: spec.amiSelectorTerms[0].alias"),
        ("amiSelectorTerms: [{alias: al2@latest}]", "AMIsReady", "UnsupportedAlias: spec.amiSelectorTerms[0].alias"),
        (
            "placementGroupSelector: {name: x}",
            "PlacementGroupReady",
            "PlacementGroupNotFound: spec.placementGroupSelector",
        ),
        ("role: missing", "InstanceProfileReady", "InstanceProfileCreationFailed: spec.role"),
        ("tags: {karpenter.sh/nodepool: x}", "ValidationSucceeded", "TagValidationFailed: spec.tags"),
        ("kubelet: {maxPods: -1}", "ValidationSucceeded", "SpecValidationFailed: spec.kubelet.maxPods"),
        (&large, "ValidationSucceeded", "UserDataSizeLimitExceeded: spec.userData"),
    ] {
        let client = bed.start(fields);
        assert_has(client.condition(condition), &format!("False {expected}"));
        assert_has(client.condition("Ready"), expected.split(' ').nth(1).unwrap());
        assert!(!client.condition("Ready").starts_with("True"));
    }
}

#[test]
fn a_failed_call_leaves_the_old_lists() {
    let bed = Bed::new();
    let client = bed.start("");
    let (before, catalog) = (client.class.borrow().clone(), client.catalog.borrow().clone());
    for action in [
        "DescribeSubnets",
        "DescribeSecurityGroups",
        "DescribeImages",
        "DescribeCluster",
        "GetProducts",
        "GetInstanceProfile",
    ] {
        bed.inject(action, Effect::Refuse(503, "Unavailable"), u32::MAX);
    }
    bed.inject("DescribeInstanceTypes", Effect::Answer(json!({})), u32::MAX);
    bed.pass(13 * 60 * MINUTE);
    assert_eq!(client.resolve().catalog, catalog);
    assert_eq!(client.class.take(), before);
}

#[test]
fn a_throttled_alias_is_never_resolved_in_part_and_is_then_kept_for_a_day() {
    let bed = Bed::new();
    bed.inject("GetParameter", Effect::Refuse(400, "ThrottlingException"), 4);
    let client = bed.start("");
    assert_has(
        client.condition("AMIsReady"),
        "Unknown AMIResolutionFailed: spec.amiSelectorTerms[0].alias: ssm:GetParameter",
    );
    assert_eq!(client.ids("amis"), "");
    client.refresh();
    let (asked, _) = (bed.count("GetParameter"), bed.account().alias_images[0] = "ami-3".into());
    bed.pass(23 * 60 * MINUTE);
    client.resolve();
    assert_eq!((client.ids("amis").as_str(), bed.count("GetParameter")), ("ami-1 ami-2", asked));
    bed.pass(60 * MINUTE);
    client.resolve();
    assert_eq!(client.ids("amis"), "ami-3 ami-2");
}

#[test]
fn a_missing_permission_shows_before_any_launch() {
    for action in ["CreateLaunchTemplate", "CreateFleet", "RunInstances"] {
        let bed = Bed::new();
        bed.inject(action, Effect::Refuse(403, "UnauthorizedOperation"), u32::MAX);
        let client = bed.start("");
        assert_has(client.condition("ValidationSucceeded"), &format!("False {action}AuthCheckFailed: ec2:{action}"));
        bed.account().faults.clear();
        client.refresh();
        assert_has(client.condition("Ready"), READY);
    }
}

#[test]
fn a_new_profile_is_awaited_and_a_mistyped_one_is_reported() {
    let bed = Bed::new();
    bed.account().lag = Duration::from_secs(30);
    let client = bed.start("");
    assert!(client.condition("Ready").starts_with("Unknown"));
    client.refresh();
    assert_has(client.condition("Ready"), READY);
    client.edit("role: null, instanceProfile: mistyped");
    bed.pass(MINUTE);
    assert_eq!(client.refresh().refresh_after, Some(Duration::from_secs(MINUTE)));
    assert_has(client.condition("ValidationSucceeded"), "False RunInstancesAuthCheckFailed");
}

#[test]
fn a_wrong_key_is_refused_and_not_quoted() {
    let bed = Bed::new();
    let region = bed.region_with(aws::REGION, "wrong", false, &Catalog::default());
    let client = bed.start_in(region, Settings::new(CLUSTER), class(""));
    assert_has(client.condition("Ready"), "SignatureDoesNotMatch: the request's signature was refused");
}

#[test]
fn flags_make_eks_needless_for_all_but_al2023() {
    let (bed, told) = (Bed::new(), Some("x".to_string()));
    let settings = Settings { cluster_endpoint: told.clone(), certificate_authority: told, ..Settings::new(CLUSTER) };
    bed.inject("DescribeCluster", Effect::Refuse(403, "AccessDeniedException"), u32::MAX);
    let client = bed.start_in(bed.region(), settings, class("amiSelectorTerms: [{alias: bottlerocket@latest}]"));
    assert_eq!((client.condition("Ready").starts_with(READY), bed.count("DescribeCluster")), (true, 0));
    client.edit("amiSelectorTerms: [{alias: al2023@latest}]");
    assert_has(client.condition("ValidationSucceeded"), "False ClusterCIDRResolutionFailed");
}

#[test]
fn a_dry_run_resolves_a_class_and_creates_nothing() {
    let bed = Bed::new();
    let ec2 = Ec2::new(bed.region(), Settings::new(CLUSTER), Box::new(ApiServer));
    let query = ClassQuery { class: typed(&class("")), claims: Vec::new(), is_read_only: true };
    assert_eq!(bed.run(ec2.resolve(&query)).unwrap().catalog.types.len(), 6);
    assert_eq!((bed.count("CreateInstanceProfile"), bed.count("CreateLaunchTemplate")), (0, 0));
}
