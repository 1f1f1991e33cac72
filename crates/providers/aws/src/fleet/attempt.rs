//! One request for one instance. It is stored on the claim before it is sent, so that it can be repeated exactly.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::wire::tag_specifications;
use crate::templates::data::INTERRUPTIBLE;

/// The type, the subnet and the zone, and the rank among the attempt's overrides.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Override(pub String, pub String, pub String, pub usize);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Config {
    pub template: String,
    pub image: String,
    pub overrides: Vec<Override>,
}

/// Claims store it, so a field may be added only with a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    pub number: u32,
    /// A `DefaultTargetCapacityType`.
    pub market: String,
    pub strategy: String,
    pub configs: Vec<Config>,
    pub tags: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    /// What the machine gets besides those of its type and zone.
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

impl Attempt {
    /// Best first.
    pub fn overrides(&self) -> impl Iterator<Item = (&Config, &Override)> {
        let all = self.configs.iter().flat_map(|config| config.overrides.iter().map(move |it| (config, it)));
        all.sorted_by_key(|(_, Override(.., rank))| *rank)
    }

    pub fn token(&self, claim_uid: &str) -> String {
        format!("{claim_uid}-{}", self.number)
    }

    /// For CreateFleet. EC2 answers a repeated token with what it did the first time.
    pub fn request(&self, claim_uid: &str) -> Value {
        let configs = self.configs.iter().map(|Config { template, image, overrides }| {
            let overrides = overrides.iter().map(|Override(kind, subnet, zone, rank)| {
                json!({"InstanceType": kind, "SubnetId": subnet, "AvailabilityZone": zone, "ImageId": image, "Priority": rank})
            });
            json!({"LaunchTemplateSpecification": {"LaunchTemplateName": template, "Version": "$Latest"}, "Overrides": overrides.collect_vec()})
        });
        let mut request = json!({
            "Type": "instant",
            "ClientToken": self.token(claim_uid),
            "Context": self.context,
            "LaunchTemplateConfigs": configs.collect_vec(),
            "TargetCapacitySpecification": {"TotalTargetCapacity": 1, "DefaultTargetCapacityType": self.market},
            "TagSpecification": tag_specifications(&["instance", "volume", "fleet"], &self.tags),
        });
        match self.market.as_str() {
            "spot" => request["SpotOptions"] = json!({"AllocationStrategy": self.strategy}),
            "on-demand" => request["OnDemandOptions"] = json!({"AllocationStrategy": self.strategy}),
            "reserved-capacity" => request["ReservedCapacityOptions"] = json!({"ReservationType": [INTERRUPTIBLE]}),
            _ => {}
        }
        request
    }
}
