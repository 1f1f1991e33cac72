//! What a group launches: its instance types and its disk.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::api::Api;
use crate::api::action::Action;
use crate::api::cache::Cache;
use crate::api::error::{ApiError, ErrorKind};
use crate::api::wire::{Fields, filter};
use crate::types::Types;
use crate::types::hardware::{Hardware, architecture};

const KEPT: Duration = Duration::from_mins(5);

#[derive(Clone, Default)]
pub struct LaunchSpec {
    pub instance_type: String,
    pub requirements: Value,
    pub architecture: Option<&'static str>,
    pub disk_gib: Option<i64>,
    pub is_spot: bool,
    /// The number that the group's version stands for.
    pub version: i64,
}

/// The group's launch template, if it has one.
pub fn template_of(group: &Value) -> Option<&Value> {
    let of_policy = &group["MixedInstancesPolicy"]["LaunchTemplate"]["LaunchTemplateSpecification"];
    [&group["LaunchTemplate"], of_policy].into_iter().find(|it| it.is_object())
}

pub fn overrides_of(group: &Value) -> &[Value] {
    group["MixedInstancesPolicy"]["LaunchTemplate"].list("Overrides")
}

/// Under the first letter in either case, since EC2 and Auto Scaling spell the same fields differently.
fn field<'v>(value: &'v Value, name: &str) -> &'v Value {
    let names = [name.to_string(), format!("{name}s"), format!("{name}Set")];
    let mut fields = value.as_object().into_iter().flatten();
    fields
        .find(|(key, _)| names.iter().any(|name| key.eq_ignore_ascii_case(name)))
        .map_or(&Value::Null, |(_, value)| value)
}

fn is_like(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == name,
        Some((start, rest)) => name.strip_prefix(start).is_some_and(|left| {
            left.char_indices().map(|(at, _)| at).chain([left.len()]).any(|at| is_like(rest, &left[at..]))
        }),
    }
}

/// It may let more types through than AWS does, which makes a template smaller and never too large.
fn meets(requirements: &Value, hardware: &Hardware) -> bool {
    let within = |name: &str, amount: f64| {
        let bound =
            |end: &str| field(field(requirements, name), end).as_str().and_then(|text| text.parse::<f64>().ok());
        bound("min").is_none_or(|min| min <= amount) && bound("max").is_none_or(|max| amount <= max)
    };
    let listed =
        |name| field(requirements, name).as_array().into_iter().flatten().filter_map(Value::as_str).collect_vec();
    let accelerators = ["gpu-count", "accelerator-count"].map(|name| hardware.label(name).parse().unwrap_or(0.0));
    let (allowed, makers, maker) =
        (listed("AllowedInstanceType"), listed("CpuManufacturer"), hardware.label("cpu-manufacturer"));
    within("VCpuCount", hardware.cpus as f64)
        && within("MemoryMiB", hardware.memory_mib as f64)
        && within("MemoryGiBPerVCpu", hardware.memory_mib as f64 / 1024.0 / hardware.cpus.max(1) as f64)
        && within("AcceleratorCount", accelerators.iter().sum())
        && (allowed.is_empty() || allowed.iter().any(|pattern| is_like(pattern, &hardware.name)))
        && !listed("ExcludedInstanceType").iter().any(|pattern| is_like(pattern, &hardware.name))
        && (makers.is_empty() || makers.contains(&if maker == "aws" { "amazon-web-services" } else { maker }))
        && (field(requirements, "BurstablePerformance").as_str().is_some_and(|it| it != "excluded")
            || hardware.label("category") != "t")
}

#[derive(Debug, thiserror::Error)]
#[error("EC2 lists no instance type {0:?}")]
pub struct UnknownType(String);

impl LaunchSpec {
    /// Every type that the group may launch.
    pub fn types<'t>(&self, group: &Value, types: &'t Types) -> Result<Vec<&'t Hardware>, UnknownType> {
        let mut sources =
            overrides_of(group).iter().map(|it| (it.text("InstanceType"), &it["InstanceRequirements"])).collect_vec();
        if sources.is_empty() {
            sources.push((&self.instance_type, &self.requirements));
        }
        let mut all = Vec::new();
        for (name, requirements) in sources {
            if requirements.is_object() {
                let runs_image = |it: &&Hardware| it.is_arm() == (self.architecture == Some("arm64"));
                all.extend(types.values().filter(runs_image).filter(|hardware| meets(requirements, hardware)));
            } else {
                all.push(types.get(name).ok_or_else(|| UnknownType(name.into()))?);
            }
        }
        Ok(all)
    }
}

#[derive(Default)]
pub struct LaunchSpecs(Cache<String, LaunchSpec>);

impl LaunchSpecs {
    pub async fn of(&self, api: &Api, group: &Value) -> Result<Arc<LaunchSpec>, ApiError> {
        let (template, configuration) = (template_of(group), group.text("LaunchConfigurationName"));
        let by_attributes = overrides_of(group).iter().any(|it| it["InstanceRequirements"].is_object());
        let fetch = async {
            match template {
                Some(template) => of_template(api, template, by_attributes).await,
                None => of_configuration(api, configuration).await,
            }
        };
        self.0.get(&api.clock, json!([template, configuration, by_attributes]).to_string(), KEPT, fetch).await
    }
}

/// Bottlerocket keeps its data on its second disk.
fn data_disk<'d>(disks: &'d [Value], name: &str) -> Option<&'d Value> {
    disks.iter().find(|disk| disk.text(name) == "/dev/xvdb").or(disks.first())
}

async fn of_template(api: &Api, template: &Value, by_attributes: bool) -> Result<LaunchSpec, ApiError> {
    let (id, version) = (template.given("LaunchTemplateId"), template.given("Version").unwrap_or("$Default"));
    let name = template.given("LaunchTemplateName").filter(|_| id.is_none());
    let mut query = json!({"LaunchTemplateId": id, "LaunchTemplateName": name, "LaunchTemplateVersion": [version]});
    let reply = api.call(Action::DescribeLaunchTemplateVersions, query.clone()).await?;
    let found = &reply["launchTemplateVersionSet"][0];
    let data = &found["launchTemplateData"];
    let mut spec = LaunchSpec {
        instance_type: data.text("instanceType").into(),
        requirements: data["instanceRequirements"].clone(),
        architecture: None,
        disk_gib: data_disk(data.list("blockDeviceMappingSet"), "deviceName")
            .map(|disk| disk["ebs"].number("volumeSize")),
        is_spot: data["instanceMarketOptions"].text("marketType") == "spot",
        version: found.number("versionNumber"),
    };
    if by_attributes || spec.requirements.is_object() {
        let mut image = data["imageId"].clone();
        // This needs access to SSM, so it is asked only where it matters.
        if data.text("imageId").starts_with("resolve:ssm:") {
            query["ResolveAlias"] = true.into();
            let mut resolved = api.call(Action::DescribeLaunchTemplateVersions, query).await?;
            image =
                resolved.pointer_mut("/launchTemplateVersionSet/0/launchTemplateData/imageId").map(Value::take).into();
        }
        let filters = [filter("image-id", [image.as_str().unwrap_or("none")])];
        let reply = api.call(Action::DescribeImages, json!({"Filter": filters, "IncludeDeprecated": true})).await?;
        let unknown =
            || ApiError::new(Action::DescribeImages, ErrorKind::Invalid, format!("it lists no image {image}"));
        spec.architecture = Some(architecture(reply["imagesSet"][0].text("architecture")).ok_or_else(unknown)?);
    }
    Ok(spec)
}

async fn of_configuration(api: &Api, name: &str) -> Result<LaunchSpec, ApiError> {
    let reply = api.call(Action::DescribeLaunchConfigurations, json!({"LaunchConfigurationNames": [name]})).await?;
    let found = &reply["LaunchConfigurations"][0];
    Ok(LaunchSpec {
        instance_type: found.text("InstanceType").into(),
        disk_gib: data_disk(found.list("BlockDeviceMappings"), "DeviceName")
            .map(|disk| disk["Ebs"].number("VolumeSize")),
        is_spot: found.given("SpotPrice").is_some(),
        ..LaunchSpec::default()
    })
}
