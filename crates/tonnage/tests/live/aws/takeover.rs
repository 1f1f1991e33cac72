//! Instances that Karpenter launched, and `doctor` beside them.

use super::*;

const VERSIONS: [&str; 2] = ["karpenter.sh/nodepool-hash-version", "karpenter.k8s.aws/ec2nodeclass-hash-version"];

fn stamped(object: Value) -> Value {
    let [pool, class] = VERSIONS;
    object.set(
        "metadata.annotations",
        &format!("{pool}: v3, karpenter.sh/nodepool-hash: '1', {class}: v5, karpenter.k8s.aws/ec2nodeclass-hash: '2'"),
    )
}

fn reached(kinds: &[&str]) -> String {
    let each = |kind| {
        format!(
            "{{type: {kind}, status: 'True', reason: {kind}, message: '', observedGeneration: 1, lastTransitionTime: '2020-01-01T00:00:00Z'}}"
        )
    };
    format!("conditions: [{}]", kinds.iter().map(each).join(", "))
}

/// A class, a pool, a claim and its instance, as Karpenter leaves them. Returns the instance.
fn leave_machine(Bed { plane, aws, .. }: &Bed) -> String {
    let tags = [
        ("kubernetes.io/cluster/demo", "owned"),
        ("eks:eks-cluster-name", "demo"),
        ("karpenter.k8s.aws/ec2nodeclass", "default"),
    ];
    let of_profile = tags.map(|(key, value)| json!({"Key": key, "Value": value}));
    aws.account().add_profile("demo_123", "/karpenter/us-east-1/demo/x/", &[aws::ROLE], of_profile.into());
    let id = aws
        .account()
        .add_instance("m5.large", aws::ZONES[0], aws::tag_set(&[&tags[..], &[(NODE_POOL, "p")]].concat()))
        .id()
        .to_owned();
    let labels = format!("{NODE_POOL}: p, {INSTANCE_TYPE}: m5.large, {CAPACITY_TYPE}: on-demand, {ZONE}: us-east-1a");
    let metadata = |more: &str| format!("finalizers: [karpenter.sh/termination], labels: {{{labels}, {more}}}");
    let (mut claim, pool) = (object("karpenter.sh/v1", "NodeClaim", "theirs", ""), ec2_pool("p", "on-demand"));
    claim["spec"] = pool["spec"]["template"]["spec"].clone();
    plane.apply(&[ec2_class("default"), pool, claim.set("metadata", &metadata(""))].map(stamped));
    let image = "{id: ami-1, requirements: [{key: kubernetes.io/arch, operator: In, values: [amd64]}]}";
    plane.patch(
        "EC2NodeClass/default/status",
        &format!("status: {{amis: [{image}], instanceProfile: demo_123, {}}}", reached(&["AMIsReady"])),
    );
    let conditions = reached(&["Launched", "Registered", "Initialized"]);
    plane.patch(
        "NodeClaim/theirs/status",
        &format!("status: {{providerID: 'aws:///us-east-1a/{id}', imageID: ami-1, nodeName: {id}, {conditions}}}"),
    );
    the_only(plane, "Node");
    let marks = metadata("karpenter.sh/registered: 'true', karpenter.sh/initialized: 'true'");
    plane.patch(&format!("Node/{id}"), &format!("metadata: {{{marks}}}"));
    id
}

#[test]
fn karpenters_node_is_adopted_without_drift_and_left_so_that_it_restamps() {
    let bed = Bed::new("m5.large", &[deployment("web", 1, "cpu: 1")]);
    let (plane, id) = (&bed.plane, leave_machine(&bed));
    // A newer image has come out, which Karpenter has not seen yet.
    bed.aws.account().alias_images[0] = "ami-3".into();
    let variables = bed.keyless(|file| {
        [
            format!("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE={file}"),
            format!("AWS_CONTAINER_CREDENTIALS_FULL_URI={}", bed.aws.pod_identity_url()),
        ]
    });
    assert_eq!(node_of(plane, "web"), id);
    let tonnage = start_on(plane, &variables, &[]);
    let version = |object: &str, key: &str| plane.get(object).unwrap()["metadata"]["annotations"][key].clone();
    for (owner, key) in ["NodePool/p", "EC2NodeClass/default"].into_iter().zip(VERSIONS) {
        plane.wait_until("the new stamps", || {
            [owner, "NodeClaim/theirs"].iter().all(|it| text(&version(it, key)).starts_with("tonnage"))
        });
    }
    plane.condition("EC2NodeClass/default", ["Ready", "True", "Ready"]);
    tonnage.stop(plane);
    assert!(!the_only(plane, "NodeClaim")["status"].to_string().contains("Drifted"));
    assert_eq!(
        (bed.running(), &the_only(plane, "EC2NodeClass")["status"]["instanceProfile"]),
        (vec![id.clone()], &json!("demo_123"))
    );
    assert_eq!(
        [tag(&bed.aws.account().instances[0].listed, "karpenter.sh/nodeclaim"), &node_of(plane, "web")],
        ["theirs", &id]
    );

    let doctor = || {
        let mut command = std::process::Command::new(BINARY);
        command
            .env_clear()
            .envs(variables.iter().filter_map(|it| it.split_once('=')))
            .env("KUBECONFIG", plane.kubeconfig());
        let output = command.arg("doctor").args(POOLS).output().unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    };
    let (code, report) = doctor();
    assert!(code == Some(0) && report.contains("EC2NodeClass default: subnets: 3, security groups: 1"), "{report}");
    bed.aws.account().inject("TerminateInstances", Effect::Refuse(403, "UnauthorizedOperation"), 1);
    let (code, report) = doctor();
    assert!(code == Some(1) && report.contains("ec2:TerminateInstances: UnauthorizedOperation"), "{report}");
    assert_eq!(bed.aws.account().proofs.iter().dedup().join(" "), "first-token");
}
