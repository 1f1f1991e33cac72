//! Cluster API's kinds on the real API server, and a stand-in for its controllers.

use std::collections::BTreeMap;

use kube::Client;
use serde_json::{Value, json};

use super::{Fleet, Group, Machine, Phase, nodes};
use crate::POLL;
use crate::api::send;
use crate::{ControlPlane, items, name};

const GROUP: &str = "cluster.x-k8s.io";
const VERSION: &str = "cluster.x-k8s.io/v1beta2";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";
const INFRASTRUCTURE_KINDS: [&str; 3] = ["FleetMachineTemplate", "AzureMachinePool", "AWSMachinePool"];

fn definition(group: &str, kind: &str, scales: bool) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let mut version = json!({"name": "v1beta2", "served": true, "storage": true,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}});
    if scales {
        version["subresources"] =
            json!({"scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}});
    }
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]}})
}

fn kind_of(group: &Group) -> &'static str {
    match infrastructure_of(group) {
        "FleetMachineTemplate" if group.is("MachineSet") => "MachineSet",
        "FleetMachineTemplate" => "MachineDeployment",
        _ => "MachinePool",
    }
}

fn infrastructure_of(group: &Group) -> &'static str {
    INFRASTRUCTURE_KINDS.into_iter().find(|kind| group.is(kind)).unwrap_or(INFRASTRUCTURE_KINDS[0])
}

fn path(kind: &str) -> String {
    format!("/apis/{VERSION}/namespaces/default/{}s", kind.to_lowercase())
}

fn owned_by(owner: &Value) -> Value {
    json!([{"apiVersion": VERSION, "kind": owner["kind"], "name": name(owner), "uid": owner["metadata"]["uid"]}])
}

/// Returns the object that owns the group's Machines.
fn declare(plane: &ControlPlane, group: &Group) -> Value {
    let [_, allocatable] = nodes::sizes(group);
    let labels: Vec<_> =
        group.node_labels(&group.zones[0]).iter().map(|(key, value)| format!("{key}={value}")).collect();
    let mut annotations = BTreeMap::from([
        (format!("{GROUP}/cluster-api-autoscaler-node-group-min-size"), group.min.to_string()),
        (format!("{GROUP}/cluster-api-autoscaler-node-group-max-size"), group.max.to_string()),
        ("capacity.cluster-autoscaler.kubernetes.io/labels".into(), labels.join(",")),
    ]);
    annotations.extend(
        group
            .price
            .map(|price| ("tonnage.dev/price-per-hour".into(), price.to_string()))
            .into_iter()
            .chain(group.notes.clone()),
    );
    let reference = json!({"apiGroup": INFRASTRUCTURE, "kind": infrastructure_of(group), "name": group.name});
    plane.apply(&[json!({"apiVersion": format!("{INFRASTRUCTURE}/v1beta2"), "kind": infrastructure_of(group),
        "metadata": {"name": group.name}, "status": {"capacity": allocatable}})]);
    let scalable = json!({"apiVersion": VERSION, "kind": kind_of(group), "metadata": {"name": group.name, "annotations": annotations},
        "spec": {"clusterName": "testbed", "replicas": group.target, "template": {"spec": {"infrastructureRef": reference}}}});
    let scalable = plane.create(&scalable).unwrap();
    if kind_of(group) != "MachineDeployment" {
        return scalable;
    }
    let set = json!({"apiVersion": VERSION, "kind": "MachineSet", "spec": {"replicas": 1},
        "metadata": {"name": format!("{}-set", group.name), "annotations": annotations, "ownerReferences": owned_by(&scalable)}});
    plane.create(&set).unwrap()
}

fn object(machine: &Machine, owner: &Value, has_node: bool) -> Value {
    let status = match &machine.phase {
        Phase::Failed(code) => {
            let condition = json!({"type": "InfrastructureReady", "status": "False", "reason": "InstanceProvisionFailed",
                "message": code, "lastTransitionTime": "2020-01-01T00:00:00Z"});
            json!({"phase": "Provisioning", "conditions": [condition]})
        }
        _ if has_node => json!({"phase": "Running", "nodeRef": {"name": machine.node}}),
        _ => json!({"phase": "Provisioning"}),
    };
    let spec = if machine.phase == Phase::Running { json!({"providerID": machine.provider_id}) } else { json!({}) };
    json!({"apiVersion": VERSION, "kind": "Machine", "metadata": {"name": machine.node, "ownerReferences": owned_by(owner)}, "spec": spec, "status": status})
}

async fn reconcile(client: &Client, fleet: &Fleet, group: &str, owner: &Value) -> anyhow::Result<()> {
    let scalable = format!("{}/{group}", path(kind_of(&fleet.group(group))));
    let replicas = send(client, "GET", &scalable, None).await?["spec"]["replicas"].as_u64().unwrap_or(0) as u32;
    let (listed, nodes) =
        (send(client, "GET", &path("Machine"), None).await?, send(client, "GET", "/api/v1/nodes", None).await?);
    let listed: Vec<_> = items(&listed["items"])
        .iter()
        .filter(|listed_machine| listed_machine["metadata"]["ownerReferences"] == owned_by(owner))
        .collect();
    let before = fleet.group(group).clone();
    let surplus = before.living().count().saturating_sub(replicas as usize);
    // An Auto Scaling group chooses for itself which instances go.
    if surplus > 0 && !before.is("AWSMachinePool") {
        let marked = listed
            .iter()
            .filter(|machine| machine["metadata"]["annotations"][format!("{GROUP}/delete-machine")].is_string());
        let marked: Vec<_> = marked.map(|machine| name(machine)).take(surplus).collect();
        let count = fleet.books().delete(group, |machine| marked.contains(&machine.node.as_str()));
        fleet.group(group).target -= count;
    }
    if fleet.group(group).target != replicas {
        fleet.books().resize(group, replicas);
    }
    let after = fleet.group(group).clone();
    for machine in after.living() {
        let wanted = object(machine, owner, items(&nodes["items"]).iter().any(|node| name(node) == machine.node));
        match listed.iter().find(|found| name(found) == machine.node) {
            None => {
                send(client, "POST", &path("Machine"), Some(&wanted)).await?;
            }
            Some(found)
                if ["/spec", "/status/phase", "/status/conditions"]
                    .iter()
                    .any(|at| found.pointer(at) != wanted.pointer(at)) =>
            {
                send(client, "PATCH", &format!("{}/{}", path("Machine"), machine.node), Some(&wanted)).await?;
            }
            Some(_) => {}
        }
    }
    for gone in listed.iter().filter(|found| after.living().all(|machine| machine.node != name(found))) {
        send(client, "DELETE", &format!("{}/{}", path("Machine"), name(gone)), None).await?;
    }
    Ok(())
}

/// Each group becomes a MachineDeployment in the default namespace, unless a trait says `MachineSet` or names
/// the infrastructure of a MachinePool.
pub fn cluster_api(plane: &ControlPlane, fleet: &Fleet) {
    let kinds = ["MachineDeployment", "MachineSet", "MachinePool", "Machine"]
        .map(|kind| definition(GROUP, kind, kind != "Machine"));
    plane.install_definitions(
        [&kinds[..], &INFRASTRUCTURE_KINDS.map(|kind| definition(INFRASTRUCTURE, kind, false))].concat(),
    );
    fleet.open(|_| None);
    let (fleet, groups) = (fleet.clone(), fleet.books().groups.clone());
    let owners: Vec<_> = groups.iter().map(|group| (group.name.clone(), declare(plane, group))).collect();
    plane.in_background(|client| async move {
        loop {
            for (group, owner) in &owners {
                if let Err(error) = reconcile(&client, &fleet, group, owner).await {
                    eprintln!("the stand-in for Cluster API has a fault: {error}");
                }
            }
            tokio::time::sleep(POLL * 2).await;
        }
    });
    let count = groups.iter().map(|group| group.machines.len()).sum::<usize>();
    plane.wait_until("the fleet's Machines", || plane.list("Machine").len() == count);
}
