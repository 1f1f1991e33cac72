//! Boots a fleet's machines into a control plane, and takes their Nodes away again.

use std::collections::BTreeMap;
use std::time::Instant;

use kube::Client;
use serde_json::{Value, json};
use tonnage_kwok::{Kubelet, is_fake};
use tonnage_model::keys;

use super::{Fleet, Group, Machine, Phase};
use crate::POLL;
use crate::api::send;
use crate::{ControlPlane, items, name};

pub(super) fn ready(is_ready: bool) -> Value {
    let now = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
    let (status, reason) = if is_ready { ("True", "KubeletReady") } else { ("False", "KubeletNotReady") };
    json!([{"type": "Ready", "status": status, "reason": reason, "lastHeartbeatTime": now, "lastTransitionTime": now}])
}

/// Its kubelet keeps a little of each machine, though less than AKS does.
pub fn sizes(group: &Group) -> [Value; 2] {
    let mut sizes = [0, 1].map(|kept| json!({"cpu": format!("{}m", group.cpu * 1000 - 50 * kept), "memory": format!("{}Mi", group.memory_gib * 1024 - 200 * kept), "pods": group.pod_addresses.unwrap_or(110).to_string()}));
    for size in sizes.iter_mut().filter(|_| group.gpus > 0) {
        size["nvidia.com/gpu"] = group.gpus.to_string().into();
    }
    sizes
}

fn node(group: &Group, machine: &Machine) -> Value {
    let mut labels = group.node_labels(&machine.zone);
    labels.extend(group.untold_labels.clone().into_iter().chain([(keys::HOSTNAME.into(), machine.node.clone())]));
    let [capacity, allocatable] = sizes(group).map(|mut size| {
        if let Some((resource, fields)) = group.gpu_resource.zip(size.as_object_mut()) {
            let count = fields.remove("nvidia.com/gpu").filter(|_| !resource.is_empty());
            fields.extend(count.map(|count| (resource.into(), count)));
        }
        size
    });
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": machine.node, "labels": labels, "annotations": {"kwok.x-k8s.io/node": "fake"}},
        "spec": if group.is("LateId") { json!({}) } else { json!({"providerID": machine.provider_id}) },
        "status": {"capacity": capacity, "allocatable": allocatable, "conditions": ready(group.is("ReadyAtOnce"))},
    })
}

/// By name: when each Node was made, and whether it has been made Ready.
type Booted = BTreeMap<String, (Instant, bool)>;

async fn tick(client: &Client, fleet: &Fleet, booted: &mut Booted) -> anyhow::Result<()> {
    let (groups, boot_time) = {
        let books = fleet.books();
        (books.groups.clone(), books.boot_time)
    };
    fleet.advance();
    let report = async |node: &str, is_ready| {
        send(
            client,
            "PATCH",
            &format!("/api/v1/nodes/{node}/status"),
            Some(&json!({"status": {"conditions": ready(is_ready)}})),
        )
        .await
    };
    let machines: Vec<_> =
        groups.iter().flat_map(|group| group.machines.iter().map(move |machine| (group, machine))).collect();
    for &(group, machine) in &machines {
        match (&machine.phase, booted.get_mut(&machine.node)) {
            (Phase::Running, None) if !group.never_joins => {
                booted.insert(machine.node.clone(), (Instant::now(), false));
                send(client, "POST", "/api/v1/nodes", Some(&node(group, machine))).await?;
            }
            (Phase::Running, Some((since, is_ready @ false))) if since.elapsed() >= boot_time => {
                *is_ready = report(&machine.node, true).await.is_ok()
            }
            (Phase::Deallocated, Some((_, is_ready @ true))) => *is_ready = report(&machine.node, false).await.is_err(),
            _ => {}
        }
    }
    let is_gone =
        |node: &String| machines.iter().all(|(_, machine)| machine.node != *node || machine.phase == Phase::Deleting);
    for (node, (_, was_ready)) in booted.extract_if(.., |node, _| is_gone(node)).collect::<Vec<_>>() {
        let pods = send(client, "GET", &format!("/api/v1/pods?fieldSelector=spec.nodeName={node}"), None).await?;
        let cut_off = items(&pods["items"])
            .iter()
            .filter(|pod| was_ready && pod["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet");
        fleet.books().harm.extend(cut_off.map(|pod| format!("{node} was removed under the pod {}", name(pod))));
        if let Err(error) = send(client, "DELETE", &format!("/api/v1/nodes/{node}"), None).await {
            eprintln!("a stand-in cannot delete the Node {node}: {error}");
        }
    }
    Ok(())
}

impl Fleet {
    /// Plays kubelet and cloud controller for its machines, and waits until those that it has are Ready.
    pub fn join(&self, plane: &ControlPlane) {
        let (fleet, count) =
            (self.clone(), self.books().groups.iter().map(|group| group.machines.len()).sum::<usize>());
        plane.in_background(|client| async { Kubelet { client, serves: is_fake, device_plugin: None }.run().await });
        plane.in_background(|client| async move {
            let mut booted = Booted::new();
            loop {
                if let Err(error) = tick(&client, &fleet, &mut booted).await {
                    eprintln!("a stand-in's machine has a fault: {error}");
                }
                tokio::time::sleep(POLL).await;
            }
        });
        let is_open = |node: &&Value| {
            node["status"]["conditions"][0]["status"] == "True" && items(&node["spec"]["taints"]).is_empty()
        };
        plane.wait_until("the fleet's nodes", || plane.list("Node").iter().filter(is_open).count() >= count);
    }
}
