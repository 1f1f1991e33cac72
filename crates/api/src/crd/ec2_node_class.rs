//! Karpenter's NodeClass for AWS. The provider checks its values, and reports a bad one in a condition.

use std::collections::BTreeMap;

use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::node_class::NodeClassStatus;

pub type Tags = BTreeMap<String, String>;

/// Structs whose fields may all be left out.
macro_rules! optional {
    ($($(#[$meta:meta])* $name:ident { $($(#[$field_meta:meta])* $field:ident: $kind:ty,)* })*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        $(#[$meta])*
        #[serde(rename_all = "camelCase")]
        pub struct $name {
            $($(#[$field_meta])* #[serde(default, skip_serializing_if = "is_default")] pub $field: $kind,)*
        }
    )*};
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

optional! {
    /// Settings for EC2 instances.
    #[derive(CustomResource)]
    #[kube(group = "karpenter.k8s.aws", version = "v1", kind = "EC2NodeClass", status = "NodeClassStatus")]
    #[kube(crates(kube_core = "::kube_core"), category = "karpenter", shortname = "ec2nc", shortname = "ec2ncs")]
    #[kube(doc = "The NodeClass of the AWS provider.")]
    #[kube(printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#)]
    #[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
    Ec2NodeClassSpec {
        /// The subnets, which also decide the zones.
        subnet_selector_terms: Vec<SubnetTerm>,
        /// Every match is attached.
        security_group_selector_terms: Vec<SecurityGroupTerm>,
        ami_selector_terms: Vec<ImageTerm>,
        /// AL2, AL2023, Bottlerocket, Custom, Windows2019, Windows2022 or Windows2025. An alias implies it.
        ami_family: Option<String>,
        /// The nodes' IAM role, for which an instance profile is made. Set it or instanceProfile.
        role: Option<String>,
        instance_profile: Option<String>,
        /// It is merged with what joins the node to the cluster, unless the family is Custom.
        user_data: Option<String>,
        tags: Tags,
        kubelet: Kubelet,
        /// They replace the family's disks.
        block_device_mappings: Vec<BlockDevice>,
        /// RAID0 makes the local disks the node's ephemeral storage.
        instance_store_policy: Option<String>,
        metadata_options: MetadataOptions,
        detailed_monitoring: Option<bool>,
        #[serde(rename = "associatePublicIPAddress")]
        associate_public_ip_address: Option<bool>,
        ip_prefix_count: Option<i64>,
        network_interfaces: Vec<NetworkInterface>,
        connection_tracking: ConnectionTracking,
        cpu_options: CpuOptions,
        /// Passed to CreateFleet.
        context: Option<String>,
        capacity_reservation_selector_terms: Vec<ReservationTerm>,
        placement_group_selector: Option<PlacementGroupSelector>,
    }
    SubnetTerm {
        id: String,
        tags: Tags,
    }
    SecurityGroupTerm {
        id: String,
        name: String,
        tags: Tags,
    }
    ImageTerm {
        /// family@version, such as al2023@latest.
        alias: String,
        id: String,
        name: String,
        owner: String,
        ssm_parameter: String,
        tags: Tags,
    }
    ReservationTerm {
        id: String,
        #[serde(rename = "ownerID")]
        owner_id: String,
        instance_match_criteria: String,
        tags: Tags,
    }
    PlacementGroupSelector {
        id: String,
        name: String,
    }
    Kubelet {
        #[serde(rename = "clusterDNS")]
        cluster_dns: Vec<String>,
        max_pods: Option<i64>,
        pods_per_core: Option<i64>,
        kube_reserved: Tags,
        system_reserved: Tags,
        eviction_hard: Tags,
        eviction_soft: Tags,
        eviction_soft_grace_period: Tags,
        eviction_max_pod_grace_period: Option<i64>,
        #[serde(rename = "imageGCHighThresholdPercent")]
        image_gc_high_threshold_percent: Option<i64>,
        #[serde(rename = "imageGCLowThresholdPercent")]
        image_gc_low_threshold_percent: Option<i64>,
        #[serde(rename = "cpuCFSQuota")]
        cpu_cfs_quota: Option<bool>,
    }
    BlockDevice {
        device_name: String,
        /// Whether the kubelet keeps its data on this one.
        root_volume: bool,
        ebs: Ebs,
    }
    Ebs {
        volume_size: Option<String>,
        volume_type: Option<String>,
        iops: Option<i64>,
        throughput: Option<i64>,
        encrypted: Option<bool>,
        #[serde(rename = "kmsKeyID")]
        kms_key_id: Option<String>,
        #[serde(rename = "snapshotID")]
        snapshot_id: Option<String>,
        volume_initialization_rate: Option<i64>,
        delete_on_termination: Option<bool>,
    }
    MetadataOptions {
        http_endpoint: Option<String>,
        #[serde(rename = "httpProtocolIPv6")]
        http_protocol_ipv6: Option<String>,
        http_put_response_hop_limit: Option<i64>,
        http_tokens: Option<String>,
    }
    NetworkInterface {
        network_card_index: Option<i64>,
        device_index: Option<i64>,
        /// interface or efa-only.
        interface_type: String,
    }
    ConnectionTracking {
        tcp_established_timeout: Option<i64>,
        udp_stream_timeout: Option<i64>,
        udp_timeout: Option<i64>,
    }
    CpuOptions {
        /// enabled or disabled.
        nested_virtualization: Option<String>,
    }
}

/// The API server must not drop what a newer Karpenter has stored.
pub(super) fn keep_unknown_fields(root: &mut Value) {
    for path in ["/properties/spec", "/properties/spec/properties/kubelet", "/properties/status"] {
        if let Some(schema) = root.pointer_mut(path) {
            schema["x-kubernetes-preserve-unknown-fields"] = json!(true);
        }
    }
}
