//! What a test says of an Auto Scaling group.

use serde_json::{Value, json};

use super::names::{CLUSTER, ZONES};

#[derive(Clone, Default)]
pub struct ScalingGroup {
    pub name: String,
    /// With more than one, it has a mixed instances policy.
    pub types: Vec<&'static str>,
    pub zones: Vec<&'static str>,
    pub min: i64,
    pub max: i64,
    pub desired: i64,
    pub tags: Vec<(String, String)>,
    /// Of its launch template. Its instances keep the one that they were launched from.
    pub version: i64,
    pub protects_instances: bool,
    /// Merged into its listing.
    pub more: Value,
    /// As EKS describes it, if EKS manages it.
    pub managed: Value,
    pub activities: Vec<Value>,
}

impl ScalingGroup {
    /// From 0 to 10 instances in one zone, with Cluster Autoscaler's usual tags.
    pub fn new(name: &str, kind: &'static str) -> Self {
        let plain = Self {
            name: name.into(),
            types: vec![kind],
            zones: vec![ZONES[0]],
            max: 10,
            version: 1,
            more: json!({}),
            ..Self::default()
        };
        plain
            .tagged("k8s.io/cluster-autoscaler/enabled", "true")
            .tagged(&format!("k8s.io/cluster-autoscaler/{CLUSTER}"), "owned")
    }

    pub fn tagged(mut self, key: &str, value: &str) -> Self {
        self.tags.push((key.into(), value.into()));
        self
    }
}
