//! Tries a class's launch without launching, so that a missing permission shows before a pod waits.

use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};
use tonnage_api::objects::Taint;
use tonnage_model::keys::{CAPACITY_TYPE, NODE_POOL};
use tonnage_model::{CapacityType, InstanceType, Offer};

use crate::api::Api;
use crate::api::action::Action;
use crate::api::error::{ApiError, ErrorKind};
use crate::api::wire::tag_specifications;
use crate::class::family::Family;
use crate::fleet::attempt::{Attempt, Config, Override};
use crate::keys;
use crate::resolution::Resolution;
use crate::selectors::Unmet;
use crate::selectors::network::Subnet;
use crate::settings::Settings;
use crate::templates::Templates;
use crate::templates::data::{Variant, data};
use crate::user_data::{NodeSettings, UserDataError};

/// For a success, and for a failure.
pub const KEPT: [Duration; 2] = [Duration::from_mins(30), Duration::from_secs(55)];
/// Stands for the claim and the pool in tags.
const NAME: &str = "validation";

/// The launch that is tried.
pub struct Trial<'r> {
    resolution: &'r Resolution,
    kind: &'r InstanceType,
    subnets: Vec<&'r Subnet>,
    variant: Variant<'r>,
    data: Value,
}

fn unmet(reason: &'static str, error: &ApiError, is_new: bool) -> Unmet {
    // A profile or template that was just made is unknown to EC2 for some seconds.
    let names_profile = error.message.to_lowercase().replace(' ', "").contains("instanceprofile");
    let is_early = (is_new && names_profile) || error.code.starts_with("InvalidLaunchTemplate");
    let is_definite = error.kind == ErrorKind::Denied || (error.kind == ErrorKind::Invalid && !is_early);
    Unmet { is_definite, reason, message: error.to_string() }
}

impl<'r> Trial<'r> {
    /// Makes the checks that need no call.
    pub fn new(resolution: &'r Resolution, settings: &Settings) -> Result<Self, Unmet> {
        if resolution.class.family == Family::Al2023 && resolution.cluster.cidr.is_none() {
            let message = format!(
                "AL2023 needs the range of Service addresses, and eks:DescribeCluster gives none for {}",
                settings.cluster_name
            );
            return Err(Unmet::new("ClusterCIDRResolutionFailed", message));
        }
        let is_plain = |offer: &&Offer| offer.capacity_type == CapacityType::OnDemand && offer.available;
        // Policies that allow only some types nearly always allow this one.
        let rank = |kind: &&InstanceType| {
            (
                !["m5.large", "m6g.large"].contains(&kind.name.as_str()),
                !kind.offers.iter().any(|it| is_plain(&it)),
                kind.capacity.get("cpu") < 2000,
                kind.capacity.get("memory"),
            )
        };
        let chosen = resolution.catalog.types.iter().min_by_key(rank).and_then(|kind| {
            let hardware = resolution.market.types.get(&kind.name)?;
            Some((kind, hardware, resolution.image_for(hardware)?))
        });
        let (kind, hardware, image) = chosen.ok_or_else(|| {
            Unmet::new("NoInstanceTypes", "no instance type in its subnets' zones suits its images, networkInterfaces, cpuOptions and placement group")
        })?;
        let mut tags = settings.tags(&resolution.class);
        tags.insert(NODE_POOL.into(), NAME.into());
        let labels = [(NODE_POOL, NAME), (CAPACITY_TYPE, "on-demand"), (keys::CLASS, &resolution.class.name)];
        let labels = labels.map(|(key, value)| (key.into(), value.into())).into();
        let node = NodeSettings { labels, taints: Vec::<Taint>::new(), max_pods: resolution.sizing.pods(hardware) };
        let variant = Variant { image: &image.id, node, tags, ..Variant::default() };
        let data = data(resolution, &variant).map_err(|error| {
            let reason = if matches!(error, UserDataError::TooLarge(_)) {
                "UserDataSizeLimitExceeded"
            } else {
                "UserDataInvalid"
            };
            Unmet::new(reason, format!("spec.userData: {error}"))
        })?;
        let subnets = resolution
            .subnets
            .iter()
            .filter(|subnet| kind.offers.iter().any(|offer| offer.zone == subnet.zone))
            .collect_vec();
        Ok(Self { resolution, kind, subnets, variant, data })
    }

    pub async fn create_template_dry(&self, api: &Api) -> Result<(), ApiError> {
        api.dry_run(Action::CreateLaunchTemplate, Templates::request(self.data.clone(), &self.variant.tags)).await
    }

    pub async fn create_fleet_dry(&self, api: &Api, template: String) -> Result<(), ApiError> {
        let overrides = self.subnets.iter().unique_by(|subnet| &subnet.zone);
        let overrides =
            overrides.map(|subnet| Override(self.kind.name.to_string(), subnet.id.clone(), subnet.zone.to_string(), 0));
        let attempt = Attempt {
            market: "on-demand".into(),
            strategy: "prioritized".into(),
            configs: vec![Config { template, image: self.variant.image.into(), overrides: overrides.collect() }],
            tags: self.variant.tags.clone(),
            context: self.resolution.class.spec.context.clone(),
            ..Attempt::default()
        };
        let mut request = attempt.request("");
        request["ClientToken"] = Value::Null;
        api.dry_run(Action::CreateFleet, request).await
    }

    /// A fleet launches with its caller's permissions, which its own dry run does not check. One subnet must pass.
    pub async fn run_instances_dry(&self, api: &Api, template: &str) -> Result<(), ApiError> {
        let mut result = Ok(());
        for subnet in &self.subnets {
            let mut interfaces = self.data["NetworkInterface"].clone();
            for interface in interfaces.as_array_mut().into_iter().flatten() {
                interface["SubnetId"] = subnet.id.as_str().into();
            }
            let request = json!({
                "LaunchTemplate": {"LaunchTemplateName": template, "Version": "$Latest"},
                "InstanceType": self.kind.name,
                "MinCount": 1,
                "MaxCount": 1,
                "NetworkInterface": interfaces,
                "TagSpecification": tag_specifications(&["instance", "volume", "network-interface"], &self.variant.tags),
            });
            result = api.dry_run(Action::RunInstances, request).await;
            if !result.as_ref().is_err_and(ApiError::is_refusal) {
                break;
            }
        }
        result
    }

    /// `is_new` while the class's profile may have just been made.
    pub async fn run(&self, api: &Api, templates: &Templates, is_new: bool) -> Result<(), Unmet> {
        let template = templates.ensure(self.data.clone(), &self.variant.tags).await;
        let template = template.map_err(|error| unmet("CreateLaunchTemplateAuthCheckFailed", &error, is_new))?;
        let result = async {
            self.create_fleet_dry(api, template.clone())
                .await
                .map_err(|error| unmet("CreateFleetAuthCheckFailed", &error, is_new))?;
            self.run_instances_dry(api, &template)
                .await
                .map_err(|error| unmet("RunInstancesAuthCheckFailed", &error, is_new))
        };
        let result = result.await;
        if result.is_err() {
            templates.forget(&template).await;
        }
        result
    }
}
