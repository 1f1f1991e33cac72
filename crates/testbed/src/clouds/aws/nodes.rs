//! Boots instances into a control plane as their user data says, and takes their Nodes away again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use kube::Client;
use parking_lot::Mutex;
use regex::Regex;
use serde_json::{Value, json};
use tonnage_kwok::{Kubelet, is_fake};
use tonnage_model::keys;

use super::names::REGION;
use super::wire::number;
use crate::api::send;
use crate::clouds::nodes::ready;
use crate::{ControlPlane, POLL, items, name, text};

const TEMPLATE_TAG: &str = "k8s.io/cluster-autoscaler/node-template/";
static FLAG: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"--([a-z-]+)[= ]\\?"?([^"'\\\s]+)"#).unwrap());

/// Each pod that was still on an instance when it ended.
#[derive(Clone, Default)]
pub struct Harm(Arc<Mutex<Vec<String>>>);

impl Harm {
    pub fn all(&self) -> Vec<String> {
        self.0.lock().clone()
    }
}

pub struct Boot {
    pub instance: Value,
    pub kind: Value,
    pub user_data: String,
    pub hidden_memory: f64,
}

/// By ID, the instances that run. Those that have no Node yet come with what boots them.
pub type Running = BTreeMap<String, Option<Boot>>;

#[derive(Default)]
struct KubeletSettings {
    labels: BTreeMap<String, String>,
    /// Each as `key=value:Effect`.
    taints: Vec<String>,
    max_pods: Option<i64>,
}

/// From flags, a NodeConfig in JSON, or Bottlerocket's TOML. A group's instance is taken to be as its tags say.
fn settings(boot: &Boot) -> KubeletSettings {
    let mut found = KubeletSettings::default();
    for (_, [flag, value]) in FLAG.captures_iter(&boot.user_data).map(|found| found.extract()) {
        let pairs = value.split(',').filter_map(|pair| pair.split_once('='));
        match flag {
            "node-labels" => found.labels.extend(pairs.map(|(key, value)| (key.into(), value.into()))),
            "register-with-taints" => found.taints.extend(value.split(',').map(String::from)),
            "max-pods" => found.max_pods = value.parse().ok(),
            _ => {}
        }
    }
    for document in boot.user_data.lines().filter_map(|line| line.parse::<Value>().ok()) {
        let config = &document["spec"]["kubelet"]["config"];
        let written = |it: &Value| format!("{}={}:{}", text(&it["key"]), text(&it["value"]), text(&it["effect"]));
        found.taints.extend(items(&config["registerWithTaints"]).iter().map(written));
        found.max_pods = config["maxPods"].as_i64().or(found.max_pods);
    }
    let toml = json!(boot.user_data.parse::<toml::Table>().unwrap_or_default());
    let entries = |table: &str| toml["settings"]["kubernetes"][table].as_object().into_iter().flatten();
    found.labels.extend(entries("node-labels").map(|(key, value)| (key.clone(), text(value).into())));
    found.taints.extend(entries("node-taints").map(|(key, values)| format!("{key}={}", text(&values[0]))));
    found.max_pods = toml["settings"]["kubernetes"]["max-pods"].as_i64().or(found.max_pods);
    for tag in items(&boot.instance["tagSet"]) {
        match text(&tag["key"]).strip_prefix(TEMPLATE_TAG).and_then(|rest| rest.split_once('/')) {
            Some(("label", key)) => drop(found.labels.insert(key.into(), text(&tag["value"]).into())),
            Some(("taint", key)) => found.taints.push(format!("{key}={}", text(&tag["value"]))),
            _ => {}
        }
    }
    found
}

/// The capacity and the allocatable, with what Amazon Linux reserves by default.
fn sizes(Boot { kind, hidden_memory, .. }: &Boot, max_pods: Option<i64>, is_arm: bool) -> [Value; 2] {
    let (network, cpus) = (&kind["networkInfo"], number(&kind["vCpuInfo"]["defaultVCpus"]));
    let addresses =
        number(&network["maximumNetworkInterfaces"]) * (number(&network["ipv4AddressesPerInterface"]) - 1) + 2;
    let nominal = number(&kind["memoryInfo"]["sizeInMiB"]) - 64 * i64::from(is_arm);
    let memory = nominal - (nominal as f64 * hidden_memory).ceil() as i64;
    let reserved_cpu = if cpus < 4 { 50 + 10 * cpus.min(2) } else { 70 + cpus * 5 / 2 };
    [0, 1].map(|kept| {
        let mut size = json!({
            "cpu": format!("{}m", cpus * 1000 - kept * reserved_cpu), "pods": max_pods.unwrap_or(addresses).to_string(),
            "memory": format!("{}Mi", memory - kept * (355 + 11 * addresses)), "ephemeral-storage": format!("{}Gi", 20 - 3 * kept),
        });
        let (gpu, neuron) = (&kind["gpuInfo"]["gpus"][0], &kind["neuronInfo"]["neuronDevices"][0]);
        let devices = [(format!("{}.com/gpu", text(&gpu["manufacturer"]).to_lowercase()), gpu), ("aws.amazon.com/neuron".into(), neuron)];
        for (resource, device) in devices.into_iter().filter(|(_, device)| device.is_object()) {
            size[resource] = number(&device["count"]).to_string().into();
        }
        size
    })
}

/// A Node has the name of its instance.
fn node(id: &str, boot: &Boot) -> Value {
    let KubeletSettings { mut labels, taints, max_pods } = settings(boot);
    let zone = text(&boot.instance["placement"]["availabilityZone"]);
    let is_arm = boot.kind["processorInfo"]["supportedArchitectures"][0] == "arm64";
    let known = [
        (keys::HOSTNAME, id),
        (keys::INSTANCE_TYPE, text(&boot.instance["instanceType"])),
        (keys::ZONE, zone),
        (keys::REGION, REGION),
        (keys::ARCH, if is_arm { "arm64" } else { "amd64" }),
        (keys::OS, if boot.user_data.starts_with("<powershell>") { "windows" } else { "linux" }),
    ];
    labels.extend(known.map(|(key, value)| (key.into(), value.into())));
    let taints = taints.iter().unique().filter_map(|taint| {
        let (pair, effect) = taint.rsplit_once(':')?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        Some(json!({"key": key, "value": value, "effect": effect}))
    });
    let [capacity, allocatable] = sizes(boot, max_pods, is_arm);
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": id, "labels": labels, "annotations": {"kwok.x-k8s.io/node": "fake"}},
        "spec": {"providerID": format!("aws:///{zone}/{id}"), "taints": taints.collect_vec()},
        "status": {"capacity": capacity, "allocatable": allocatable, "conditions": ready(true)},
    })
}

async fn tick(client: &Client, running: Running, booted: &mut BTreeSet<String>, harm: &Harm) -> anyhow::Result<()> {
    for (id, boot) in running.iter().filter_map(|(id, boot)| Some((id, boot.as_ref()?))) {
        booted.insert(id.clone());
        send(client, "POST", "/api/v1/nodes", Some(&node(id, boot))).await?;
    }
    for id in booted.extract_if(.., |id| !running.contains_key(id)).collect_vec() {
        let pods =
            send(client, "GET", &format!("/api/v1/pods?resourceVersion=0&fieldSelector=spec.nodeName={id}"), None)
                .await?;
        let cut_off = items(&pods["items"]).iter().filter(|pod| {
            pod["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet"
                && pod["metadata"]["deletionTimestamp"].is_null()
        });
        harm.0.lock().extend(cut_off.map(|pod| format!("{id} ended under the pod {}", name(pod))));
        match send(client, "DELETE", &format!("/api/v1/nodes/{id}"), None).await {
            Err(error) if !error.to_string().starts_with("NotFound") => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// `list` is told which instances have a Node.
pub fn join(
    plane: &ControlPlane,
    list: impl Fn(&dyn Fn(&str) -> bool) -> anyhow::Result<Running> + Send + 'static,
) -> Harm {
    let (harm, mut booted) = (Harm::default(), BTreeSet::new());
    plane.in_background(|client| async { Kubelet { client, serves: is_fake, device_plugin: None }.run().await });
    let noted = harm.clone();
    plane.in_background(|client| async move {
        loop {
            let asked = std::time::Instant::now();
            let running = tokio::task::block_in_place(|| list(&|id| booted.contains(id)));
            let pause = POLL.max(asked.elapsed() * 4);
            if let Err(error) = async { tick(&client, running?, &mut booted, &noted).await }.await {
                eprintln!("a stand-in's instance has a fault: {error}");
            }
            tokio::time::sleep(pause).await;
        }
    });
    harm
}
