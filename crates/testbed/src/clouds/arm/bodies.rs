//! The bodies of Azure's replies.
//!
//! Sets, Uniform machines, operations, sizes, price rows and the 412 and 429 errors follow Microsoft's recordings.
//! None was found of the rest, which is made up from the documentation and from users' logs.

use serde_json::{Map, Value, json};

use super::{COMPUTE, RESOURCE_GROUP, SUBSCRIPTION};
use crate::clouds::{Group, Machine, Phase};

const TEMPLATE: &str = "k8s.io_cluster-autoscaler_node-template_";

pub fn parent(resource_group: &str) -> String {
    format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/{resource_group}/providers/{COMPUTE}")
}

pub fn id_prefix(group: &Group) -> String {
    let (parent, name) = (parent(&RESOURCE_GROUP.to_lowercase()), &group.name);
    match group.is("Flexible") {
        true => format!("azure://{parent}/virtualMachines/{name}_A0"),
        false => format!("azure://{parent}/virtualMachineScaleSets/{name}/virtualMachines/"),
    }
}

pub fn short_id(machine: &Machine) -> &str {
    machine.provider_id.rsplit('/').next().unwrap_or_default()
}

pub fn family(group: &Group) -> String {
    group.notes.get("family").cloned().unwrap_or_else(|| format!("standard{}Family", group.name))
}

pub fn set(group: &Group, is_updating: bool) -> Value {
    let base_tags =
        [("cluster-autoscaler-enabled", "true".into()), ("min", group.min.to_string()), ("max", group.max.to_string())];
    let labels = group
        .labels
        .iter()
        .map(|(key, value)| (format!("{TEMPLATE}label_{}", key.replace('_', "~2").replace('/', "_")), value.clone()));
    let tags = base_tags.into_iter().map(|(key, value)| (key.into(), value)).chain(labels).chain(group.notes.clone());
    let address = |at| json!({"name": format!("ipconfig{at}"), "properties": {"privateIPAddressVersion": "IPv4"}});
    let addresses: Value = (1..=group.pod_addresses.unwrap_or(0) + 1).map(address).collect();
    let mut set = json!({
        "name": group.name,
        "id": format!("{}/virtualMachineScaleSets/{}", parent(RESOURCE_GROUP), group.name),
        "type": "Microsoft.Compute/virtualMachineScaleSets",
        "location": "eastus",
        "tags": tags.map(|(key, value)| (key, value.into())).collect::<Map<_, _>>(),
        "sku": {"name": group.instance_type, "tier": "Standard", "capacity": group.target},
        "etag": format!("\"{}\"", group.revision),
        "zones": group.zones.iter().map(|zone| zone.trim_start_matches("eastus-")).collect::<Vec<_>>(),
        "properties": {
            "singlePlacementGroup": false,
            "orchestrationMode": if group.is("Flexible") { "Flexible" } else { "Uniform" },
            "provisioningState": if is_updating { "Updating" } else { "Succeeded" },
            "overprovision": false,
            "virtualMachineProfile": {
                "osProfile": {"computerNamePrefix": group.name},
                "networkProfile": {"networkInterfaceConfigurations": [{"properties": {"primary": true, "ipConfigurations": addresses}}]},
                "storageProfile": {"osDisk": {"osType": if group.is("Windows") { "Windows" } else { "Linux" }, "diskSizeGB": 128, "managedDisk": {"storageAccountType": "Premium_LRS"}}},
            },
        },
    });
    let profile = &mut set["properties"]["virtualMachineProfile"];
    if group.is("Spot") {
        profile["priority"] = "Spot".into();
    }
    if group.is("HybridBenefit") {
        profile["licenseType"] = "Windows_Server".into();
    }
    if group.reserved > 0 {
        let id = format!("{}/capacityReservationGroups/{}", parent(RESOURCE_GROUP), group.name);
        profile["capacityReservation"] = json!({"capacityReservationGroup": {"id": id}});
    }
    set
}

/// Its resource group is in capitals, as in some of Azure's lists.
pub fn machine(group: &Group, machine: &Machine, has_view: bool) -> Value {
    let (state, codes) = match &machine.phase {
        Phase::Creating => ("Creating", vec!["ProvisioningState/creating".into()]),
        Phase::Running => ("Succeeded", vec!["ProvisioningState/succeeded".into(), "PowerState/running".into()]),
        Phase::Failed(code) => ("Failed", vec![format!("ProvisioningState/failed/{code}")]),
        Phase::Deallocated => {
            ("Succeeded", vec!["ProvisioningState/succeeded".into(), "PowerState/deallocated".into()])
        }
        Phase::Deleting => ("Deleting", vec!["ProvisioningState/deleting".into()]),
    };
    let mut body = json!({
        "name": if group.is("Flexible") { short_id(machine).into() } else { format!("{}_{}", group.name, machine.number) },
        "id": machine.provider_id.trim_start_matches("azure://").replace(&RESOURCE_GROUP.to_lowercase(), &RESOURCE_GROUP.to_uppercase()),
        "location": "eastus",
        "instanceId": short_id(machine),
        "properties": {"provisioningState": state, "osProfile": {"computerName": machine.node}},
    });
    if has_view {
        let statuses: Vec<Value> = codes.iter().map(|code: &String| json!({"code": code, "level": "Info"})).collect();
        body["properties"]["instanceView"] = json!({"statuses": statuses});
    }
    body
}

pub fn sku(group: &Group) -> Value {
    let capabilities = [
        ("vCPUs", group.cpu.to_string()),
        ("MemoryGB", group.memory_gib.to_string()),
        ("GPUs", group.gpus.to_string()),
        ("MaxDataDiskCount", "8".into()),
        ("LowPriorityCapable", "True".into()),
    ];
    json!({
        "resourceType": "virtualMachines", "name": group.instance_type, "tier": "Standard", "family": family(group),
        "locations": ["eastus"], "locationInfo": [{"location": "eastus", "zones": ["1", "2", "3"]}], "restrictions": [],
        "capabilities": capabilities.iter().filter(|(_, value)| value != "0").map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>(),
    })
}

/// Its own row, and around it the kinds that a lookup must pass over.
pub fn price_rows(group: &Group) -> Vec<Value> {
    let suffix = if group.is("Spot") { " Spot" } else { "" };
    let kinds = [
        ("", suffix, "Consumption", 1.0),
        (group.notes.get("windows-suffix").map_or(" Windows", String::as_str), suffix, "Consumption", 3.0),
        (" Windows", suffix, "DevTestConsumption", 0.9),
        ("", " Low Priority", "Consumption", 0.2),
        ("", suffix, "Reservation", 5000.0),
        (" Cloud Services", suffix, "Consumption", 0.5),
    ];
    let row = |(product, meter, kind, factor)| {
        Some(
            json!({"armSkuName": group.instance_type, "retailPrice": group.price? * factor, "type": kind, "armRegionName": "eastus",
            "productName": format!("Virtual Machines D Series{product}"), "meterName": format!("D{meter}"), "skuName": format!("D{meter}")}),
        )
    };
    kinds.into_iter().filter_map(row).collect()
}

pub fn error(code: &str, message: &str) -> Value {
    json!({"error": {"code": code, "message": message}})
}

pub fn throttled() -> Value {
    json!({"code": "OperationNotAllowed", "message": "Too many requests have been received for this subscription.",
        "details": [{"code": "TooManyRequests", "target": "HighCostGet", "message": "{}"}]})
}

/// `quota` is the name of a usage.
pub fn over_quota(quota: &str, limit: u32) -> Value {
    let name = match quota {
        "cores" => "Total Regional Cores".into(),
        "lowPriorityCores" => "LowPriorityCores".into(),
        family => format!("{family} Cores"),
    };
    error(
        "OperationNotAllowed",
        &format!(
            "The operation would exceed the approved {name} quota. Location: eastus, Current Limit: {limit}, Current Usage: 0"
        ),
    )
}

/// `outcome` is `None` while it runs, and then any error's code.
pub fn operation(name: &str, outcome: Option<Option<&str>>) -> Value {
    let mut body = json!({"startTime": "2024-08-26T08:34:08.012849+00:00", "status": "InProgress", "name": name});
    if let Some(fault) = outcome {
        (body["status"], body["endTime"]) =
            (fault.map_or("Succeeded", |_| "Failed").into(), "2024-08-26T08:34:31.1070099+00:00".into());
        if let Some(code) = &fault {
            body["error"] = json!({"code": "ResourceOperationFailure", "message": "The operation has failed.",
                "details": [{"code": code, "target": "0", "message": "The stand-in was told to fail it."}]});
        }
    }
    body
}
