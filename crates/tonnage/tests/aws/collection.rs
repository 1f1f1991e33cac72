//! Instances, templates and profiles that nothing needs, and those that are somebody else's.

use crate::*;

const LONG_AGO: &str = "2020-01-01T00:00:00.000Z";

fn owned_by(cluster: &str, more: &[(&str, &str)]) -> Value {
    tag_set(
        &[&[(format!("kubernetes.io/cluster/{cluster}").as_str(), "owned"), ("eks:eks-cluster-name", cluster)], more]
            .concat(),
    )
}

#[test]
fn only_this_clusters_pool_instances_are_listed_or_terminated() {
    let bed = Bed::new();
    let (client, of_pool) = (bed.start(""), [(keys::NODE_POOL, "p"), ("karpenter.k8s.aws/ec2nodeclass", "default")]);
    let ids =
        [owned_by(CLUSTER, &of_pool), owned_by("other", &of_pool), owned_by(CLUSTER, &[]), json!([])].map(|tags| {
            let mut account = bed.account();
            let instance = account.add_instance("m5.large", aws::ZONES[0], tags);
            instance.listed["launchTime"] = LONG_AGO.into();
            format!("aws:///us-east-1a/{}", instance.id())
        });
    client.launch("too-new", "c5.xlarge");
    assert_eq!(bed.run(client.ec2.machines()).unwrap().iter().map(|it| &it.provider_id).collect_vec(), [&ids[0]]);
    let ended =
        ids.map(|provider_id| client.terminate(&LaunchedClaim { provider_id, ..LaunchedClaim::default() }).is_ok());
    assert_eq!(ended, [true, false, false, false]);
}

#[test]
fn a_listing_that_fails_on_any_page_gives_nothing() {
    let bed = Bed::new();
    let client = bed.start("");
    let claim = LaunchedClaim { age: Duration::from_hours(1), ..client.launch("a", "m5.large") };
    bed.inject("DescribeInstances", Effect::Answer(json!({"reservationSet": [], "nextToken": "1"})), 1);
    bed.inject("DescribeInstances", Effect::Refuse(500, "InternalError"), u32::MAX);
    assert!(bed.run(client.ec2.machines()).is_err() && bed.run(client.ec2.exists(&machine_of(&claim))).is_err());
    bed.pass(120 * MINUTE);
    assert!(bed.run(client.ec2.collect_profiles()).is_err() && bed.count("DeleteInstanceProfile") == 0);
}

#[test]
fn retries_and_restarts_make_no_second_template_or_profile() {
    let bed = Bed::new();
    for action in ["CreateInstanceProfile", "CreateLaunchTemplate"] {
        bed.inject(action, Effect::LoseReply, 4);
    }
    bed.inject("AddRoleToInstanceProfile", Effect::Refuse(403, "AccessDenied"), 2);
    for round in 0..8 {
        let _ = bed.start("").attempt(&mut Claim::new(&format!("c{round}")), "m5.large/a/on");
    }
    // One template is the validation's.
    let account = bed.account();
    assert_eq!((account.profiles.len(), account.templates.len(), account.running().is_empty()), (1, 2, false));
}

#[test]
fn idle_templates_go_and_other_peoples_stay() {
    let bed = Bed::new();
    let (client, of_class) = (bed.start(""), [("karpenter.k8s.aws/ec2nodeclass", "default")]);
    for (name, cluster) in
        [("karpenter.k8s.aws/123", CLUSTER), ("karpenter.k8s.aws/456", "other"), ("eks-nodes", CLUSTER)]
    {
        let listed = json!({"launchTemplateName": name, "tagSet": owned_by(cluster, &of_class)});
        bed.account().templates.insert(name.into(), (listed, Value::Null, Duration::ZERO));
    }
    let collect_after = |minutes| {
        bed.pass(minutes * MINUTE);
        bed.run(client.ec2.collect_templates()).unwrap();
        bed.account().templates.len()
    };
    assert_eq!(collect_after(1), 4);
    bed.pass(4 * MINUTE);
    client.launch("a", "m5.large");
    assert_eq!([collect_after(3), collect_after(4)], [3, 2]);
    assert_eq!(bed.account().templates.keys().join(" "), "eks-nodes karpenter.k8s.aws/456");
}

#[test]
fn a_profile_goes_an_hour_after_its_last_instance() {
    let bed = Bed::new();
    bed.account().add_profile("theirs", "/karpenter/us-east-1/demo-2/x/", &[aws::ROLE], Value::Null);
    let client = bed.start("");
    let (claim, first) = (client.launch("a", "m5.large"), client.status("instanceProfile"));
    client.edit("role: KarpenterNodeRole-new");
    let collect_after = |minutes| {
        bed.pass(minutes * MINUTE);
        client.resolve();
        bed.run(client.ec2.collect_profiles()).unwrap();
        bed.account().profiles.len()
    };
    assert_eq!([collect_after(0), collect_after(90)], [3, 3]);
    client.terminate(&claim).unwrap();
    assert_eq!([collect_after(30), collect_after(31)], [3, 2]);
    assert!(!bed.account().profiles.contains_key(text(&first)));
}

#[test]
fn a_finalized_class_takes_only_what_was_made_for_it() {
    let bed = Bed::new();
    bed.account().add_profile("own", "/", &[aws::ROLE], Value::Null);
    for fields in ["", "role: null, instanceProfile: own"] {
        let client = bed.start(fields);
        client.launch(&format!("c{}", fields.len()), "m5.large");
        bed.run(client.ec2.finalize(&typed(&client.class.take()))).unwrap();
        let account = bed.account();
        assert_eq!((account.profiles.keys().join(" ").as_str(), account.templates.len()), ("own", 0));
    }
    assert_eq!(bed.count("DeleteInstanceProfile"), 1);
}
