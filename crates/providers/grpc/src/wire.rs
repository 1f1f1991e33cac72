//! The messages of the external gRPC provider.
//!
//! Servers built for Cluster Autoscaler 1.34 and earlier number some fields otherwise. No number has two meanings,
//! so a request carries both forms and a reply may have either.

use std::collections::BTreeMap;

use prost::Message;

pub const SERVICE: &str = "clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider";

macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $(#[$($wire:tt)*] $field:ident: $kind:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, Message)]
        pub struct $name { $(#[prost($($wire)*)] pub $field: $kind),* }
    )*};
}

messages! {
    /// Any message whose one field is a string.
    Text { #[string, tag = "1"] text: String }
    Group { #[string, tag = "1"] id: String, #[int32, tag = "2"] min_size: i32, #[int32, tag = "3"] max_size: i32 }
    Groups { #[message, repeated, tag = "1"] groups: Vec<Group> }
    OneGroup { #[message, optional, tag = "1"] group: Option<Group> }
    Node {
        #[string, tag = "1"] provider_id: String,
        #[string, tag = "2"] name: String,
        #[btree_map = "string, string", tag = "3"] labels: BTreeMap<String, String>,
        #[btree_map = "string, string", tag = "4"] annotations: BTreeMap<String, String>,
    }
    OneNode { #[message, optional, tag = "1"] node: Option<Node> }
    /// Also a Timestamp, a Duration and a meta/v1 Time.
    Seconds { #[int64, tag = "1"] seconds: i64, #[int32, tag = "2"] nanos: i32 }
    /// A meta/v1 Duration.
    Nanos { #[int64, tag = "1"] nanos: i64 }
    PriceRequest {
        #[message, optional, tag = "1"] node: Option<Node>,
        #[message, optional, tag = "2"] old_start: Option<Seconds>,
        #[message, optional, tag = "3"] old_end: Option<Seconds>,
        #[message, optional, tag = "4"] start: Option<Seconds>,
        #[message, optional, tag = "5"] end: Option<Seconds>,
    }
    Price { #[double, tag = "1"] price: f64 }
    TargetSize { #[int32, tag = "1"] size: i32 }
    Resize { #[int32, tag = "1"] delta: i32, #[string, tag = "2"] id: String }
    DeleteNodes { #[message, repeated, tag = "1"] nodes: Vec<Node>, #[string, tag = "2"] id: String }
    Instances { #[message, repeated, tag = "1"] instances: Vec<Instance> }
    Instance { #[string, tag = "1"] id: String, #[message, optional, tag = "2"] status: Option<Status> }
    Status { #[int32, tag = "1"] state: i32, #[message, optional, tag = "2"] error: Option<ErrorInfo> }
    ErrorInfo { #[string, tag = "1"] code: String, #[string, tag = "2"] message: String, #[int32, tag = "3"] class: i32 }
    /// A message and its bytes are the same on the wire.
    TemplateReply {
        #[message, optional, tag = "1"] old_node: Option<KubeNode>,
        #[message, optional, tag = "2"] node: Option<KubeNode>,
    }
    Options {
        #[double, tag = "1"] threshold: f64,
        #[double, tag = "2"] gpu_threshold: f64,
        #[message, optional, tag = "3"] old_unneeded: Option<Nanos>,
        #[message, optional, tag = "4"] old_unready: Option<Nanos>,
        #[message, optional, tag = "5"] old_provision: Option<Nanos>,
        #[bool, tag = "6"] zero_or_max: bool,
        #[bool, tag = "7"] ignores_daemons: bool,
        #[message, optional, tag = "8"] unneeded: Option<Seconds>,
        #[message, optional, tag = "9"] unready: Option<Seconds>,
        #[message, optional, tag = "10"] provision: Option<Seconds>,
    }
    OptionsRequest { #[string, tag = "1"] id: String, #[message, optional, tag = "2"] defaults: Option<Options> }
    OptionsReply { #[message, optional, tag = "1"] options: Option<Options> }

    /// A core/v1 Node.
    KubeNode {
        #[message, optional, tag = "1"] metadata: Option<Metadata>,
        #[message, optional, tag = "2"] spec: Option<NodeSpec>,
        #[message, optional, tag = "3"] status: Option<NodeStatus>,
    }
    Metadata {
        #[string, tag = "1"] name: String,
        #[btree_map = "string, string", tag = "11"] labels: BTreeMap<String, String>,
        #[btree_map = "string, string", tag = "12"] annotations: BTreeMap<String, String>,
    }
    NodeSpec { #[string, tag = "3"] provider_id: String, #[message, repeated, tag = "5"] taints: Vec<Taint> }
    Taint { #[string, tag = "1"] key: String, #[string, tag = "2"] value: String, #[string, tag = "3"] effect: String }
    NodeStatus {
        #[btree_map = "string, message", tag = "1"] capacity: BTreeMap<String, Text>,
        #[btree_map = "string, message", tag = "2"] allocatable: BTreeMap<String, Text>,
    }
}

/// The values of [`Status::state`]. Zero says nothing.
pub const RUNNING: i32 = 1;
pub const CREATING: i32 = 2;
pub const DELETING: i32 = 3;
/// A value of [`ErrorInfo::class`].
pub const OUT_OF_RESOURCES: i32 = 1;
