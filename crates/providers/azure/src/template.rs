//! What a set's new nodes look like, from its size, its profile and its tags.

use tonnage_model::{Labels, Name, Quantity, Resources, keys};
use tonnage_provider::groups::{Group, PRICE_TAG, stated_price};
use tonnage_provider::tags::{TagError, add_tagged_taint};
use tonnage_state::Template;

use crate::max_pods::max_pods;
use crate::sizes::{DISK_DRIVER, NVIDIA_GPU, Size, allocatable, gpu_resource};
use crate::wire::Set;

const PREFIX: &str = "k8s.io_cluster-autoscaler_node-template_";
const AKS: &str = "kubernetes.azure.com/";
const DISK_ZONE: &str = "topology.disk.csi.azure.com/zone";
const SPOT: &str = "kubernetes.azure.com/scalesetpriority";

pub fn zones(set: &Set) -> Vec<Name> {
    set.zones.iter().map(|zone| format!("{}-{zone}", set.region()).into()).collect()
}

/// The labels that AKS and the cloud controller will give.
fn predicted(set: &Set, size: &Size, predicts_aks: bool) -> Labels {
    let os = if set.is_windows() { "windows" } else { "linux" };
    let known = [
        (keys::OS, os),
        (keys::ARCH, size.arch()),
        (keys::INSTANCE_TYPE, &set.sku.name),
        (keys::REGION, &set.region()),
    ];
    let mut labels: Labels = known.into_iter().collect();
    match &zones(set)[..] {
        [] => labels.extend([(keys::ZONE, "0"), (DISK_ZONE, "")]),
        [only] => labels.extend([(keys::ZONE, only), (DISK_ZONE, only)]),
        _ => {}
    }
    let disk = &set.properties.virtual_machine_profile.storage_profile.os_disk;
    let is_ephemeral = disk["diffDiskSettings"]["option"].is_string();
    let of_aks = [
        ("agentpool", pool_name(set)),
        ("storageprofile", Some(if is_ephemeral { "ephemeral" } else { "managed" })),
        ("storagetier", disk["managedDisk"]["storageAccountType"].as_str()),
        ("accelerator", (size.gpus > 0 && gpu_resource(&size.name) == Some(NVIDIA_GPU)).then_some("nvidia")),
    ];
    for (key, value) in of_aks.into_iter().filter(|_| predicts_aks).filter_map(|(key, value)| Some((key, value?))) {
        labels.extend([(key, value), (&format!("{AKS}{key}"), value)]);
    }
    labels
}

fn pool_name(set: &Set) -> Option<&str> {
    set.tag("aks-managed-poolName").or(set.tag("poolName"))
}

/// Reads one tag, less its prefix.
fn apply(key: &str, value: &str, template: &mut Template, group: &mut Group) -> Result<(), TagError> {
    let (kind, name) = key.split_once('_').filter(|(_, name)| !name.is_empty()).ok_or(TagError::NoName)?;
    let unescaped = |tilde: &str| name.replace('_', "/").replace("~2", tilde);
    match kind {
        "label" => template.labels.insert(keys::stable(&unescaped("_")), value),
        "taint" => add_tagged_taint(template, &unescaped("_"), value)?,
        "resources" => {
            let name = unescaped("/");
            let amount = Resources::amount_of(&name, value.parse::<Quantity>()?);
            template.capacity.add(&name, amount - template.capacity.get(&name));
        }
        "autoscaling-options" => group.overrides.set(name, value)?,
        _ => return Err(TagError::UnknownKind),
    }
    Ok(())
}

/// Gives the group its template and options. Returns what is wrong with each tag that is left out.
pub fn describe(set: &Set, size: Option<&Size>, predicts_aks: bool, group: &mut Group) -> Vec<String> {
    let unknown = Size::default();
    let (size, profile) = (size.unwrap_or(&unknown), &set.properties.virtual_machine_profile);
    let (disk_gib, pods) = (profile.storage_profile.os_disk["diskSizeGB"].as_i64().unwrap_or(0), max_pods(set));
    let mut template = Template {
        labels: predicted(set, size, predicts_aks),
        capacity: size.capacity(disk_gib, *pods.start(), set.is_windows()),
        ..Template::default()
    };
    if let Some(disks) = size.disks {
        template.attach_limits.add(DISK_DRIVER, disks);
    }
    let mut faults = Vec::new();
    for (key, value) in set.tags() {
        let outcome = match key.strip_prefix(PREFIX) {
            Some(rest) => apply(rest, value, &mut template, group),
            None if key == PRICE_TAG.replace('/', "_") => {
                stated_price(value).map(|price| group.price = Some(price)).map_err(TagError::Value)
            }
            None => Ok(()),
        };
        if let Err(cause) = outcome {
            faults.push(format!("the tag {key} is ignored: {cause}"));
        }
    }
    if set.is_spot() && predicts_aks && set.tag("aks-managed-poolName").is_some() {
        template.labels.insert(SPOT, "spot");
        if template.taints.iter().all(|taint| taint.key != SPOT) {
            template
                .taints
                .push(tonnage_model::Taint { value: "spot".into(), ..tonnage_model::Taint::no_schedule(SPOT) });
        }
    }
    let is_stated = set.tag(&format!("{PREFIX}resources_{}", keys::PODS)).is_some();
    let reserved_for = if is_stated { template.capacity.get(keys::PODS) } else { *pods.end() };
    template.allocatable = allocatable(&template.capacity, reserved_for, set.is_windows());
    group.template = Some(template)
        .filter(|template| template.capacity.get(keys::CPU) > 0 && template.capacity.get(keys::MEMORY) > 0);
    faults
}
