//! The rules for a class's fields. A cluster's CRD may enforce all of them or none.

use itertools::Itertools;
use serde_json::Value;
use tonnage_api::crd::ec2_node_class::{BlockDevice, Ec2NodeClassSpec, Kubelet, Tags};
use tonnage_api::field::{FieldError, Under, ensure};
use tonnage_model::{Quantity, keys::NODE_POOL};
use tonnage_state::convert::go_duration;

use crate::keys;

const MOST_TERMS: usize = 30;
/// EC2 allows 50, and Tonnage adds six.
const MOST_TAGS: usize = 44;
const SIGNALS: [&str; 6] = [
    "memory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "pid.available",
];
const RESERVABLE: [&str; 4] = ["cpu", "memory", "ephemeral-storage", "pid"];
/// A class as it was read lacks one of these if nothing in it is known.
const SECTIONS: [&str; 5] = ["kubelet", "metadataOptions", "connectionTracking", "cpuOptions", "ebs"];
const GIB: i64 = 1 << 30;

/// Fails on a field with a value that `read`, the same spec as Tonnage has understood it, lacks.
pub fn all_known(written: &Value, read: &Value) -> Result<(), FieldError> {
    let is_empty = |value: &Value| {
        value.is_null()
            || value == false
            || value == ""
            || value.as_array().is_some_and(Vec::is_empty)
            || value.as_object().is_some_and(|it| it.is_empty())
    };
    for (field, value) in written.as_object().into_iter().flatten().filter(|(_, value)| !is_empty(value)) {
        ensure(
            read.get(field).is_some()
                || SECTIONS.contains(&field.as_str())
                || value.as_object().is_some_and(|inner| inner.values().all(is_empty)),
            "",
            "Tonnage does not know this field",
        )
        .map_err(|error| error.under_key(field))?;
        all_known(value, &read[field]).map_err(|error| error.under_key(field))?;
    }
    for (at, item) in written.as_array().into_iter().flatten().enumerate() {
        all_known(item, &read[at]).under(&format!("[{at}]"))?;
    }
    Ok(())
}

fn one_of(field: &str, value: Option<&str>, allowed: &[&str]) -> Result<(), FieldError> {
    ensure(value.is_none_or(|value| allowed.contains(&value)), field, format!("write one of {}", allowed.join(", ")))
}

fn within(field: &str, value: Option<i64>, least: i64, most: i64) -> Result<(), FieldError> {
    ensure(
        value.is_none_or(|value| (least..=most).contains(&value)),
        field,
        format!("write a number from {least} to {most}"),
    )
}

/// A term that says nothing would select everything in the account. `parts` gives its ID, its tags, whether it has
/// another way to select, and whether it has any field that an ID rules out.
fn terms<T>(field: &str, terms: &[T], parts: impl Fn(&T) -> (&str, &Tags, bool, bool)) -> Result<(), FieldError> {
    ensure(terms.len() <= MOST_TERMS, field, format!("it has more than {MOST_TERMS} terms"))?;
    for (at, term) in terms.iter().enumerate() {
        let (field, (id, tags, selects, narrows)) = (format!("{field}[{at}]"), parts(term));
        ensure(!id.is_empty() || !tags.is_empty() || selects, &field, "it selects by nothing; give it an id or tags")?;
        ensure(id.is_empty() || (tags.is_empty() && !narrows), &field, "an id must stand alone")?;
        ensure(
            tags.iter().all(|(key, value)| !key.is_empty() && !value.is_empty()),
            &format!("{field}.tags"),
            "a key or value is empty; write * for any value",
        )?;
    }
    Ok(())
}

fn selectors(spec: &Ec2NodeClassSpec) -> Result<(), FieldError> {
    for (field, count) in [
        ("subnetSelectorTerms", spec.subnet_selector_terms.len()),
        ("securityGroupSelectorTerms", spec.security_group_selector_terms.len()),
        ("amiSelectorTerms", spec.ami_selector_terms.len()),
    ] {
        ensure(count > 0, field, "it is missing")?;
    }
    terms("subnetSelectorTerms", &spec.subnet_selector_terms, |term| (&term.id, &term.tags, false, false))?;
    terms("securityGroupSelectorTerms", &spec.security_group_selector_terms, |term| {
        (&term.id, &term.tags, !term.name.is_empty(), !term.name.is_empty())
    })?;
    terms("amiSelectorTerms", &spec.ami_selector_terms, |term| {
        let any = |fields: [&String; 3]| fields.iter().any(|field| !field.is_empty());
        (
            &term.id,
            &term.tags,
            any([&term.alias, &term.name, &term.ssm_parameter]),
            any([&term.alias, &term.name, &term.owner]),
        )
    })?;
    terms("capacityReservationSelectorTerms", &spec.capacity_reservation_selector_terms, |term| {
        let by_criteria = !term.instance_match_criteria.is_empty();
        (&term.id, &term.tags, by_criteria, by_criteria || !term.owner_id.is_empty())
    })?;
    let has_alias = spec.ami_selector_terms.iter().any(|term| !term.alias.is_empty());
    let is_alone = matches!(&spec.ami_selector_terms[..], [only] if only.tags.is_empty() && only.name.is_empty() && only.owner.is_empty());
    ensure(!has_alias || is_alone, "amiSelectorTerms", "an alias must stand alone")?;
    let group = spec.placement_group_selector.as_ref();
    ensure(
        group.is_none_or(|group| group.id.is_empty() != group.name.is_empty()),
        "placementGroupSelector",
        "set name or id, not both",
    )
}

/// Rounded up, as EC2 counts.
pub fn disk_gib(device: &BlockDevice) -> Option<i64> {
    let bytes = device.ebs.volume_size.as_ref()?.parse::<Quantity>().ok()?.units();
    Some(bytes.checked_add(GIB - 1)? / GIB).filter(|gib| (1..=65536).contains(gib) && bytes >= 1_000_000_000)
}

fn disks(devices: &[BlockDevice]) -> Result<(), FieldError> {
    ensure(devices.iter().filter(|device| device.root_volume).count() <= 1, "", "only one may be the rootVolume")?;
    for (at, device) in devices.iter().enumerate() {
        let (ebs, field) = (&device.ebs, |name: &str| format!("[{at}].{name}"));
        ensure(!device.device_name.is_empty(), &field("deviceName"), "it is missing")?;
        let is_sized = disk_gib(device).is_some() || (ebs.volume_size.is_none() && ebs.snapshot_id.is_some());
        ensure(
            is_sized,
            &field("ebs.volumeSize"),
            "write a size from 1Gi to 64Ti, such as 100Gi, or set snapshotID alone",
        )?;
        one_of(
            &field("ebs.volumeType"),
            ebs.volume_type.as_deref(),
            &["standard", "io1", "io2", "gp2", "sc1", "st1", "gp3"],
        )?;
        ensure(
            ebs.volume_initialization_rate.is_none() || ebs.snapshot_id.is_some(),
            &field("ebs.volumeInitializationRate"),
            "it needs a snapshotID",
        )?;
    }
    Ok(())
}

pub fn percent(text: &str) -> Option<f64> {
    text.strip_suffix('%')?.parse().ok().filter(|share| (0.0..=100.0).contains(share))
}

fn is_amount(text: &str) -> bool {
    text.parse::<Quantity>().is_ok_and(|amount| amount >= Quantity::ZERO)
}

fn kubelet(kubelet: &Kubelet) -> Result<(), FieldError> {
    let map = |field: &str, map: &Tags, known: &[&str], is_valid: &dyn Fn(&str) -> bool, example: &str| {
        map.iter().try_for_each(|(key, value)| {
            let checked = one_of("", Some(key), known).and(ensure(
                is_valid(value),
                "",
                format!("{value:?} is not like {example}"),
            ));
            checked.map_err(|error| error.under_key(key).under(field))
        })
    };
    let is_threshold = |text: &str| percent(text).is_some() || is_amount(text);
    map("kubeReserved", &kubelet.kube_reserved, &RESERVABLE, &is_amount, "100m or 1Gi")?;
    map("systemReserved", &kubelet.system_reserved, &RESERVABLE, &is_amount, "100m or 1Gi")?;
    map("evictionHard", &kubelet.eviction_hard, &SIGNALS, &is_threshold, "5% or 500Mi")?;
    map("evictionSoft", &kubelet.eviction_soft, &SIGNALS, &is_threshold, "5% or 500Mi")?;
    map(
        "evictionSoftGracePeriod",
        &kubelet.eviction_soft_grace_period,
        &SIGNALS,
        &|text| go_duration(text).is_ok(),
        "1m30s",
    )?;
    ensure(
        kubelet.eviction_soft.keys().eq(kubelet.eviction_soft_grace_period.keys()),
        "evictionSoft",
        "it must have the same keys as evictionSoftGracePeriod",
    )?;
    ensure(
        kubelet.cluster_dns.iter().all(|address| address.parse::<std::net::IpAddr>().is_ok()),
        "clusterDNS",
        "write IP addresses",
    )?;
    within("maxPods", kubelet.max_pods, 0, i32::MAX.into())?;
    within("podsPerCore", kubelet.pods_per_core, 0, i32::MAX.into())?;
    let (high, low) = (kubelet.image_gc_high_threshold_percent, kubelet.image_gc_low_threshold_percent);
    within("imageGCHighThresholdPercent", high, 0, 100)?;
    within("imageGCLowThresholdPercent", low, 0, high.map_or(100, |high| high - 1))
}

pub fn tags(tags: &Tags) -> Result<(), FieldError> {
    ensure(tags.len() <= MOST_TAGS, "spec.tags", format!("it has more than {MOST_TAGS}"))?;
    let is_ours = |key: &str| {
        key.starts_with("kubernetes.io/cluster")
            || [keys::CLUSTER_TAG, keys::CLAIM_TAG, keys::CLASS, NODE_POOL].contains(&key)
    };
    match tags.keys().find(|key| key.is_empty() || is_ours(key)) {
        Some(key) => Err(FieldError::new("", "this key is empty, or one that Tonnage sets itself")
            .under_key(key)
            .under("spec.tags")),
        None => Ok(()),
    }
}

/// All but the family, the tags and the user data.
pub fn fields(spec: &Ec2NodeClassSpec) -> Result<(), FieldError> {
    selectors(spec)?;
    let given = [&spec.role, &spec.instance_profile].into_iter().flatten().collect_vec();
    ensure(matches!(given[..], [name] if !name.is_empty()), "role", "set it or instanceProfile, not both")?;
    kubelet(&spec.kubelet).under("kubelet")?;
    disks(&spec.block_device_mappings).under("blockDeviceMappings")?;
    one_of("instanceStorePolicy", spec.instance_store_policy.as_deref(), &["RAID0"])?;
    let (metadata, switch) = (&spec.metadata_options, ["enabled", "disabled"]);
    one_of("metadataOptions.httpEndpoint", metadata.http_endpoint.as_deref(), &switch)?;
    one_of("metadataOptions.httpProtocolIPv6", metadata.http_protocol_ipv6.as_deref(), &switch)?;
    one_of("metadataOptions.httpTokens", metadata.http_tokens.as_deref(), &["required", "optional"])?;
    within("metadataOptions.httpPutResponseHopLimit", metadata.http_put_response_hop_limit, 1, 64)?;
    one_of("cpuOptions.nestedVirtualization", spec.cpu_options.nested_virtualization.as_deref(), &switch)?;
    within("ipPrefixCount", spec.ip_prefix_count, 0, 1000)?;
    let interfaces = &spec.network_interfaces;
    for (at, interface) in interfaces.iter().enumerate() {
        let field = |name: &str| format!("networkInterfaces[{at}].{name}");
        one_of(&field("interfaceType"), Some(&interface.interface_type), &["interface", "efa-only"])?;
        within(&field("networkCardIndex"), interface.network_card_index.or(Some(-1)), 0, 1000)?;
        within(&field("deviceIndex"), interface.device_index.or(Some(-1)), 0, 1000)?;
    }
    let mut slots = interfaces.iter().map(|it| (it.network_card_index, it.device_index));
    ensure(slots.all_unique(), "networkInterfaces", "two have the same card and device")?;
    let has_primary = interfaces
        .iter()
        .any(|it| (it.network_card_index, it.device_index) == (Some(0), Some(0)) && it.interface_type == "interface");
    ensure(interfaces.is_empty() || has_primary, "networkInterfaces", "device 0 of card 0 must be of type interface")
}
