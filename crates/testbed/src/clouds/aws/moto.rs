//! moto, somebody else's imitation of AWS, as a server on loopback.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tonnage_transport::Clock;

use super::names::{CLUSTER, QUEUE, REGION, ROLE, ZONES};
use super::nodes::{self, Boot, Harm};
use super::wire::from_xml;
use super::{AwsServer, variables};
use crate::install::cached;
use crate::ports::Port;
use crate::{ControlPlane, Process, items, text};

const VERSION: &str = "5.2.7";

#[derive(Clone)]
struct Client(String);

/// The account has a cluster with its subnets, security group, role and queue.
pub struct Moto {
    client: Client,
    /// For SSM alone, since moto has no image aliases and lets nobody add them.
    aliases: AwsServer,
    /// One for x86, and one for Arm.
    pub images: [String; 2],
    pub subnets: Vec<String>,
    _process: Process,
    _port: Port,
}

fn python() -> Result<Command> {
    let packages = cached(&format!("moto-{VERSION}"), |folder| {
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "install", "--quiet", "--no-compile", "--target"]).arg(folder);
        let output = pip.args([&format!("moto[ec2,eks,sqs]=={VERSION}"), "flask", "flask-cors"]).output();
        let output = output.context("moto needs python3 and pip")?;
        ensure!(output.status.success(), "cannot install moto: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    })?;
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", packages).env("AWS_EC2_METADATA_DISABLED", "true");
    Ok(python)
}

impl Client {
    /// moto finds the service in the signature, and checks nothing else of it.
    fn post(&self, service: &str, path: &str, headers: &[(&str, &str)], body: String) -> Result<String> {
        let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
        let scope = format!(
            "AWS4-HMAC-SHA256 Credential=key/20260101/{REGION}/{service}/aws4_request, SignedHeaders=host, Signature=0"
        );
        let request = agent.post(format!("{}{path}", self.0)).header("authorization", scope);
        let mut reply =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).send(body)?;
        let body = reply.body_mut().read_to_string()?;
        ensure!(reply.status().is_success(), "moto has answered {body}");
        Ok(body)
    }

    fn query(&self, service: &str, action: &str, fields: &str) -> Result<Value> {
        let versions = json!({"ec2": "2016-11-15", "autoscaling": "2011-01-01", "iam": "2010-05-08"});
        let body = format!("Action={action}&Version={}&{fields}", text(&versions[service]));
        from_xml(&self.post(service, "/", &[("content-type", "application/x-www-form-urlencoded")], body)?)
    }

    fn running(&self) -> Result<Vec<Value>> {
        let reply =
            self.query("ec2", "DescribeInstances", "Filter.1.Name=instance-state-name&Filter.1.Value.1=running")?;
        Ok(items(&reply["reservationSet"]).iter().flat_map(|it| items(&it["instancesSet"])).cloned().collect())
    }

    fn boot(&self, instance: Value) -> Result<Boot> {
        let [id, kind] = ["instanceId", "instanceType"].map(|field| text(&instance[field]));
        let kind =
            self.query("ec2", "DescribeInstanceTypes", &format!("InstanceType.1={kind}"))?["instanceTypeSet"][0].take();
        let attribute =
            self.query("ec2", "DescribeInstanceAttribute", &format!("InstanceId={id}&Attribute=userData"))?;
        let user_data = String::from_utf8(BASE64_STANDARD.decode(text(&attribute["userData"]["value"]))?)?;
        Ok(Boot { instance, kind, user_data, hidden_memory: 0.075 })
    }
}

impl Moto {
    pub fn start(plane: &ControlPlane) -> Self {
        let (port, mut python) = (Port::reserve().unwrap(), python().unwrap_or_else(|error| panic!("{error:#}")));
        let mut process =
            plane.spawn("moto", python.args(["-m", "moto.server", "-H", "127.0.0.1", "-p", &port.number.to_string()]));
        let client = Client(format!("http://127.0.0.1:{}", port.number));
        let subnets = plane.wait_for("moto to answer", || {
            assert_eq!(process.exit_status(), None, "moto has ended:\n{}", process.log_tail(20));
            client.query("ec2", "DescribeSubnets", "").ok()
        });
        let subnets =
            items(&subnets["subnetSet"]).iter().filter(|subnet| ZONES.contains(&text(&subnet["availabilityZone"])));
        let subnets = subnets.map(|subnet| text(&subnet["subnetId"]).into()).collect();
        let aliases = AwsServer::start(Vec::new(), Clock::Real(std::time::Instant::now()));
        let mut moto = Self { client, aliases, images: Default::default(), subnets, _process: process, _port: port };
        moto.create_cluster();
        moto
    }

    fn create_cluster(&mut self) {
        let group = self.query("ec2", "CreateSecurityGroup", "GroupName=nodes&GroupDescription=nodes");
        for resource in self.subnets.iter().map(String::as_str).chain([text(&group["groupId"])]) {
            self.query(
                "ec2",
                "CreateTags",
                &format!("ResourceId.1={resource}&Tag.1.Key=karpenter.sh/discovery&Tag.1.Value={CLUSTER}"),
            );
        }
        let images = self.query("ec2", "DescribeImages", "Owner.1=amazon");
        self.images = ["x86_64", "arm64"].map(|architecture| {
            let found = items(&images["imagesSet"])
                .iter()
                .find(|it| it["architecture"] == architecture && it["platform"] != "windows");
            text(&found.unwrap()["imageId"]).into()
        });
        self.aliases.account().alias_images = self.images.clone();
        self.query("iam", "CreateRole", &format!("RoleName={ROLE}&AssumeRolePolicyDocument=%7B%7D"));
        let cluster = json!({"name": CLUSTER, "roleArn": "arn:aws:iam::123456789012:role/eks",
            "resourcesVpcConfig": {"subnetIds": self.subnets}, "kubernetesNetworkConfig": {"serviceIpv4Cidr": "10.0.0.0/16"}});
        self.client.post("eks", "/clusters", &[("content-type", "application/json")], cluster.to_string()).unwrap();
        self.sqs("CreateQueue", json!({"QueueName": QUEUE}));
    }

    /// `fields` are a form.
    #[track_caller]
    pub fn query(&self, service: &str, action: &str, fields: &str) -> Value {
        self.client.query(service, action, fields).unwrap()
    }

    /// A call about the cluster's queue.
    pub fn sqs(&self, action: &str, mut fields: Value) -> Value {
        fields["QueueUrl"] = format!("{}/123456789012/{QUEUE}", self.client.0).into();
        let headers =
            [("content-type", "application/x-amz-json-1.0"), ("x-amz-target", &format!("AmazonSQS.{action}"))];
        self.client.post("sqs", "/", &headers, fields.to_string()).unwrap().parse().unwrap()
    }

    pub fn running(&self) -> Vec<Value> {
        self.client.running().unwrap()
    }

    pub fn variables(&self) -> Vec<String> {
        [variables(&self.client.0), vec![format!("AWS_ENDPOINT_URL_SSM={}", self.aliases.url)]].concat()
    }

    /// Plays kubelet and cloud controller for its instances.
    pub fn join(&self, plane: &ControlPlane) -> Harm {
        let client = self.client.clone();
        nodes::join(plane, move |is_known| {
            let each = client.running()?.into_iter().map(|instance| {
                let id = text(&instance["instanceId"]).to_owned();
                let boot = (!is_known(&id)).then(|| client.boot(instance)).transpose()?;
                Ok((id, boot))
            });
            each.collect()
        })
    }
}
