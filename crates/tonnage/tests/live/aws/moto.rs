//! Against moto, which reads and writes AWS's wire formats in its own way.

use aws::Moto;

use super::*;
use crate::groups::BRISK;

const GROUP_TAG: &str = "k8s.io/cluster-autoscaler/enabled";

fn start_moto(plane: &ControlPlane, flags: &[&str]) -> (Moto, Harm, Autoscaler) {
    let moto = Moto::start(plane);
    let harm = moto.join(plane);
    // moto has no price list.
    let tonnage = start_on(plane, &moto.variables(), &[&["--isolated-vpc"], flags].concat());
    (moto, harm, tonnage)
}

fn scale(plane: &ControlPlane, app: &str, replicas: usize) {
    plane.patch(&format!("Deployment/{app}"), &format!("spec: {{replicas: {replicas}}}"));
    plane.running(&format!("app={app}"), replicas);
}

/// With a Deployment of this name whose pods each ask for one core.
fn grow_shrink_and_interrupt(plane: &ControlPlane, moto: &Moto, app: &str) {
    scale(plane, app, 12);
    let first = names(&plane.list("Node"));
    scale(plane, app, 1);
    plane.wait_until("one small node", || {
        plane.list("NodeClaim").iter().map(|claim| label(claim, "karpenter.k8s.aws/instance-cpu")).eq(["2"])
    });
    let small = node_of(plane, app);
    assert!(!first.contains(&small));
    moto.sqs("SendMessage", json!({"MessageBody": aws::event(SPOT_WARNING, &small).to_string()}));
    await_gone(plane, &format!("Node/{small}"));
    plane.event("SpotInterrupted", &small);
    assert_ne!(node_of(plane, app), small);
}

fn remove_all(plane: &ControlPlane, moto: &Moto, harm: &Harm) {
    for kind in ["Deployment", "NodePool", "EC2NodeClass"] {
        for object in plane.list(kind) {
            plane.delete(&format!("{kind}/{}", name(&object)));
        }
    }
    plane.wait_until("every class and instance to go", || {
        plane.list("EC2NodeClass").is_empty() && moto.running().is_empty()
    });
    let templates = moto.query("ec2", "DescribeLaunchTemplates", "").to_string();
    let profiles = moto.query("iam", "ListInstanceProfiles", "").to_string();
    assert!(!templates.contains("karpenter") && !profiles.contains("karpenter"), "{templates} {profiles}");
    assert_eq!(harm.all(), [""; 0]);
}

#[test]
fn a_pool_and_a_group_in_one_process_grow_from_zero_and_leave_no_instance() {
    let plane = ControlPlane::start();
    let on_demand = format!("nodeSelector: {{{CAPACITY_TYPE}: on-demand}}");
    let in_group = "nodeSelector: {team: batch}, tolerations: [{key: batch, operator: Exists}]";
    plane
        .apply(&[deployment("web", 0, "cpu: 1").with(&on_demand), deployment("batch", 0, "cpu: 1500m").with(in_group)]);
    let (mut objects, moto) = (read(&example("aws.yaml")), Moto::start(&plane));
    objects[1] = objects[1].take().set("spec.disruption", "consolidateAfter: 0s");
    plane.apply(&objects);
    let data = format!("LaunchTemplateData.InstanceType=m5.large&LaunchTemplateData.ImageId={}", moto.images[0]);
    moto.query("ec2", "CreateLaunchTemplate", &format!("LaunchTemplateName=batch&{data}"));
    let prefix = "k8s.io/cluster-autoscaler/node-template";
    let tags = [
        (GROUP_TAG.into(), "true"),
        (format!("{prefix}/label/team"), "batch"),
        (format!("{prefix}/taint/batch"), "x:NoSchedule"),
    ];
    let tags = tags.iter().zip(1..).map(|((key, value), at)| {
        format!("Tags.member.{at}.Key={key}&Tags.member.{at}.Value={value}&Tags.member.{at}.PropagateAtLaunch=true")
    });
    let group = format!(
        "AutoScalingGroupName=batch&LaunchTemplate.LaunchTemplateName=batch&MinSize=0&MaxSize=5&VPCZoneIdentifier={}",
        moto.subnets[0]
    );
    moto.query("autoscaling", "CreateAutoScalingGroup", &std::iter::once(group).chain(tags).join("&"));

    let (harm, discovery) = (moto.join(&plane), format!("--node-group-auto-discovery=asg:tag={GROUP_TAG}"));
    // moto has no price list.
    let flags = ["--isolated-vpc", "--enable-node-pools", "--consolidation-cooldown=0s", &discovery];
    let _tonnage = start_on(&plane, &moto.variables(), &[&flags[..], &BRISK].concat());
    for replicas in [2, 0] {
        scale(&plane, "batch", replicas);
        plane.wait_until("the group to follow", || {
            moto.running().len() == replicas && plane.list("Node").len() == replicas
        });
    }
    grow_shrink_and_interrupt(&plane, &moto, "web");
    remove_all(&plane, &moto, &harm);
}

fn examples(inner: &str) -> impl Iterator<Item = PathBuf> {
    let files = std::fs::read_dir(given("TONNAGE_TEST_AWS_MANIFESTS").join(inner)).unwrap();
    files.map(|file| file.unwrap().path()).sorted()
}

/// The path leads from the folder of examples.
fn load(moto: &Moto, file: impl AsRef<Path>) -> Vec<Value> {
    let written = std::fs::read_to_string(given("TONNAGE_TEST_AWS_MANIFESTS").join(file)).unwrap();
    // One example has a version in its class's group, which Karpenter's own schema refuses too.
    let filled = written
        .replace("group: karpenter.k8s.aws/v1", "group: karpenter.k8s.aws")
        .replace("${CLUSTER_NAME}", aws::CLUSTER);
    documents(&filled.replace("ami-123", &moto.images[0]).replace("ami-456", &moto.images[1]))
}

#[test]
#[ignore = "needs TONNAGE_TEST_AWS_MANIFESTS"]
fn karpenters_own_examples_of_pools_get_nodes() {
    let plane = ControlPlane::start();
    let (moto, harm, _tonnage) = start_moto(&plane, &["--consolidation-cooldown=0s"]);
    plane.apply(&[load(&moto, "v1/general-purpose.yaml"), load(&moto, "workloads/inflate.yaml")].concat());
    grow_shrink_and_interrupt(&plane, &moto, "inflate");
    remove_all(&plane, &moto, &harm);

    let mut refused = Vec::new();
    for file in examples("v1") {
        let (objects, stem) = (load(&moto, &file), file.file_stem().unwrap().to_string_lossy().into_owned());
        plane.apply(&objects);
        let ready = plane.wait_for("a verdict on the class", || {
            let class = plane.list("EC2NodeClass").pop()?;
            items(&class["status"]["conditions"])
                .iter()
                .find(|it| it["type"] == "Ready" && it["status"] != "Unknown")
                .cloned()
        });
        if ready["status"] == "True" {
            for pool in objects.iter().filter(|object| object["kind"] == "NodePool") {
                let fields = format!(
                    "nodeSelector: {{{NODE_POOL}: {}}}, tolerations: [{{operator: Exists, effect: NoSchedule}}]",
                    name(pool)
                );
                plane.apply(&[deployment(name(pool), 1, "cpu: 1").with(&fields)]);
                println!(
                    "{stem}: {}",
                    label(&plane.get(&format!("Node/{}", node_of(&plane, name(pool)))).unwrap(), INSTANCE_TYPE)
                );
            }
        } else {
            let causes = ["image for Kubernetes", "SSM names no available image"];
            assert!(causes.iter().any(|cause| text(&ready["message"]).contains(cause)), "{stem}: {ready}");
            refused.push(stem);
        }
        remove_all(&plane, &moto, &harm);
    }
    println!("AWS has no image for this Kubernetes version: {refused:?}");
}

#[test]
#[ignore = "needs TONNAGE_TEST_AWS_MANIFESTS"]
fn karpenters_own_examples_of_workloads_get_nodes() {
    let plane = ControlPlane::start();
    let (moto, harm, tonnage) = start_moto(&plane, &["--consolidation-cooldown=0s"]);
    plane.apply(&[ec2_class("default"), ec2_pool("any", "spot, on-demand")]);
    for file in examples("workloads") {
        for workload in load(&moto, &file).into_iter().filter(|object| object["kind"] == "Deployment") {
            let (app, object) =
                (text(&workload["spec"]["selector"]["matchLabels"]["app"]), format!("Deployment/{}", name(&workload)));
            plane.apply(&[workload.clone().set("spec", "replicas: 3")]);
            if app == "gpu-amd" {
                // moto knows no type that has one.
                await_log(&plane, &tonnage, "cannot place pods", "has any amd.com/gpu");
            } else {
                plane.running(&format!("app={app}"), 3);
            }
            println!("{}: {}", file.file_stem().unwrap().display(), labels(&plane, "Node", INSTANCE_TYPE));
            plane.delete(&object);
            plane.running("", 0);
        }
    }
    remove_all(&plane, &moto, &harm);
}
