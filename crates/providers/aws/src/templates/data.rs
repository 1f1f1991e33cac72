//! What a launch template holds.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::api::wire::tag_specifications;
use crate::class::checks::disk_gib;
use crate::resolution::Resolution;
use crate::selectors::reservations::{BLOCK, Reservation};
use crate::user_data::{self, NodeSettings, UserDataError};

pub const INTERRUPTIBLE: &str = "interruptible-capacity-reservation";

/// All that differs among a class's templates.
#[derive(Clone, Default)]
pub struct Variant<'a> {
    pub image: &'a str,
    pub node: NodeSettings,
    pub tags: BTreeMap<String, String>,
    /// How many `efa` interfaces to attach.
    pub efa: i64,
    pub has_enclave: bool,
    pub is_spot: bool,
    pub is_dedicated: bool,
    pub partition: Option<&'a str>,
    pub reservation: Option<&'a Reservation>,
    /// Otherwise EC2 may count the instance against any open reservation.
    pub avoids_reservations: bool,
}

fn disks(resolution: &Resolution) -> Value {
    let each = resolution.class.disks().into_iter().map(|device| {
        let ebs = &device.ebs;
        json!({"DeviceName": device.device_name, "Ebs": {
            "VolumeSize": disk_gib(&device),
            "VolumeType": ebs.volume_type,
            "Iops": ebs.iops,
            "Throughput": ebs.throughput,
            "Encrypted": ebs.encrypted,
            "KmsKeyId": ebs.kms_key_id,
            "SnapshotId": ebs.snapshot_id,
            "VolumeInitializationRate": ebs.volume_initialization_rate,
            "DeleteOnTermination": ebs.delete_on_termination,
        }})
    });
    each.collect()
}

fn interfaces(resolution: &Resolution, efa: i64) -> Value {
    let (spec, is_ipv6) = (&resolution.class.spec, resolution.cluster.is_ipv6());
    let slots = match &spec.network_interfaces[..] {
        [] if efa > 0 => (0..efa).map(|card| (Some(card), Some(card.min(1)), Some("efa"))).collect_vec(),
        [] => vec![(None, Some(0), None)],
        listed => {
            listed.iter().map(|it| (it.network_card_index, it.device_index, Some(it.interface_type.as_str()))).collect()
        }
    };
    let (groups, tracking) =
        (resolution.security_groups.iter().map(|group| &group.id).collect_vec(), &spec.connection_tracking);
    let each = slots.into_iter().map(|(card, device, kind)| {
        let mut interface =
            json!({"NetworkCardIndex": card, "DeviceIndex": device, "InterfaceType": kind, "SecurityGroupId": groups});
        if kind != Some("efa-only") {
            interface[if is_ipv6 { "Ipv6PrefixCount" } else { "Ipv4PrefixCount" }] = json!(spec.ip_prefix_count);
            interface["Ipv6AddressCount"] = json!(is_ipv6.then_some(1));
            interface["ConnectionTrackingSpecification"] = json!({
                "TcpEstablishedTimeout": tracking.tcp_established_timeout,
                "UdpStreamTimeout": tracking.udp_stream_timeout,
                "UdpTimeout": tracking.udp_timeout,
            });
        }
        if card.unwrap_or(0) == 0 && device == Some(0) {
            interface["AssociatePublicIpAddress"] = json!(spec.associate_public_ip_address);
            interface["PrimaryIpv6"] = json!(is_ipv6.then_some(true));
        }
        interface
    });
    each.collect()
}

/// The `LaunchTemplateData` of a request.
pub fn data(resolution: &Resolution, variant: &Variant) -> Result<Value, UserDataError> {
    let (class, metadata) = (&resolution.class, resolution.class.metadata_options());
    let user_data = user_data::write(class, &resolution.cluster, &variant.node)?;
    let market = variant
        .reservation
        .and_then(|it| if it.kind == BLOCK { Some(BLOCK) } else { it.is_interruptible.then_some(INTERRUPTIBLE) });
    let tagged =
        if variant.is_spot { &["network-interface", "spot-instances-request"][..] } else { &["network-interface"] };
    Ok(json!({
        "ImageId": variant.image,
        "IamInstanceProfile": {"Name": resolution.profile},
        "UserData": (!user_data.is_empty()).then(|| BASE64_STANDARD.encode(user_data)),
        "BlockDeviceMapping": disks(resolution),
        "NetworkInterface": interfaces(resolution, variant.efa),
        "Monitoring": {"Enabled": class.spec.detailed_monitoring.unwrap_or(false)},
        "MetadataOptions": {
            "HttpEndpoint": metadata.http_endpoint,
            "HttpProtocolIpv6": metadata.http_protocol_ipv6,
            "HttpPutResponseHopLimit": metadata.http_put_response_hop_limit,
            "HttpTokens": metadata.http_tokens,
            // EC2 refuses to show tags whose keys have a slash, and an account's default may ask it to.
            "InstanceMetadataTags": "disabled",
        },
        "CpuOptions": {"NestedVirtualization": class.spec.cpu_options.nested_virtualization},
        "EnclaveOptions": {"Enabled": variant.has_enclave.then_some(true)},
        "Placement": {
            "GroupId": Option::as_ref(&resolution.market.placement_group).map(|group| &group.id),
            "PartitionNumber": variant.partition,
            "Tenancy": variant.is_dedicated.then_some("dedicated"),
        },
        "InstanceMarketOptions": {"MarketType": market},
        "CapacityReservationSpecification": match variant.reservation {
            Some(it) => json!({"CapacityReservationPreference": "capacity-reservations-only", "CapacityReservationTarget": {"CapacityReservationId": it.id}}),
            None => json!({"CapacityReservationPreference": variant.avoids_reservations.then_some("none")}),
        },
        "TagSpecification": tag_specifications(tagged, &variant.tags),
    }))
}
