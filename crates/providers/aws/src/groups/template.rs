//! What a group's next node will be like.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::Value;
use tonnage_api::field::FieldError;

use tonnage_model::keys::{self as model_keys, ARCH, INSTANCE_TYPE, OS, REGION, ZONE};
use tonnage_model::{Labels, Quantity, Resources};
use tonnage_provider::groups::{Group, PRICE_TAG, stated_price};
use tonnage_provider::tags::{TagError, add_tagged_taint, add_taint};
use tonnage_state::Template;

use crate::api::wire::Fields;
use crate::class::family::Family;
use crate::keys;
use crate::types::hardware::Hardware;
use crate::types::sizing::{Overhead, Sizing};

const PREFIX: &str = "k8s.io/cluster-autoscaler/node-template/";

pub struct Sources<'a> {
    pub region: &'a str,
    pub types: &'a [&'a Hardware],
    pub disk_gib: Option<i64>,
    pub tags: &'a BTreeMap<String, String>,
    /// As EKS describes it. It is null for a group that EKS does not manage.
    pub managed: &'a Value,
    pub overhead: Overhead,
}

/// Of each resource, what every one of them has.
fn least(all: impl Iterator<Item = Resources>) -> Resources {
    let smaller = |left: Resources, right: Resources| {
        let mut both = Resources::default();
        for (name, amount) in left.iter().filter(|(name, _)| right.get(name) > 0) {
            both.add(name, amount.min(right.get(name)));
        }
        both
    };
    all.reduce(smaller).unwrap_or_default()
}

fn predicted(sources: &Sources, group: &Group) -> Template {
    let Sources { types, managed, .. } = sources;
    let image = managed.text("amiType");
    let is_windows = image.starts_with("WINDOWS")
        || sources.tags.get(&format!("{PREFIX}label/{OS}")).is_some_and(|os| os == "windows");
    let family = match is_windows {
        true => Family::Windows2022,
        false if image.starts_with("BOTTLEROCKET") => Family::Bottlerocket,
        false => Family::Al2023,
    };
    let mut sizing = Sizing::plain(family, sources.overhead);
    sizing.disk_gib = sources
        .disk_gib
        .into_iter()
        .chain([managed.number("diskSize")])
        .find(|gib| (1..=65536).contains(gib))
        .unwrap_or(sizing.disk_gib);
    // These come with settings that a group's template does not show.
    let is_certain = |name: &str| ![keys::EFA, keys::POD_ENI].contains(&name);
    let certain = |all: Resources| {
        all.iter()
            .filter(|(name, _)| is_certain(name))
            .map(|(name, amount)| (name, Resources::quantity_of(name, amount)))
            .collect()
    };
    let mut labels: Labels =
        [(OS, if is_windows { "windows" } else { "linux" }), (REGION, sources.region)].into_iter().collect();
    labels.extend(types.iter().map(|it| it.labels.text(ARCH)).all_equal_value().map(|arch| (ARCH, arch)));
    labels.extend(types.iter().map(|it| &it.name).all_equal_value().map(|name| (INSTANCE_TYPE, name)));
    if let [zone] = &group.zones[..] {
        labels.extend([(ZONE, zone), (keys::EBS_ZONE, zone)]);
    }
    Template {
        labels,
        capacity: certain(least(types.iter().map(|it| sizing.capacity(it)))),
        allocatable: certain(least(types.iter().map(|it| sizing.allocatable(it, &sizing.capacity(it))))),
        ..Template::default()
    }
}

/// Reads one tag, less its prefix.
fn apply(key: &str, value: &str, template: &mut Template, group: &mut Group) -> Result<(), TagError> {
    match key.split_once('/').filter(|(_, name)| !name.is_empty()).ok_or(TagError::NoName)? {
        ("label", name) => template.labels.insert(model_keys::stable(name), value),
        ("taint", name) => add_tagged_taint(template, name, value)?,
        ("resources", name) => {
            // What is reserved stays as it is.
            let change = Resources::amount_of(name, value.trim().parse::<Quantity>()?)
                .saturating_sub(template.capacity.get(name));
            template.capacity.add(name, change);
            template.allocatable.add(name, change.max(-template.allocatable.get(name)));
        }
        ("autoscaling-options", "ignoredaemonsetsutilization") => {
            group.overrides.ignores_daemons =
                Some(value.trim().to_lowercase().parse().map_err(|_| TagError::NotSwitch(value.into()))?);
        }
        ("autoscaling-options", name) => group.overrides.set(name, value)?,
        _ => return Err(TagError::UnknownKind),
    }
    Ok(())
}

fn apply_managed(managed: &Value, template: &mut Template) -> Result<(), FieldError> {
    let labels = managed["labels"].as_object().into_iter().flatten();
    template.labels.extend(labels.filter_map(|(key, value)| Some((model_keys::stable(key), value.as_str()?))));
    let own = [("eks.amazonaws.com/nodegroup", "nodegroupName"), ("eks.amazonaws.com/capacityType", "capacityType")];
    template.labels.extend(own.into_iter().filter_map(|(key, field)| Some((key, managed.given(field)?))));
    managed.list("taints").iter().try_for_each(|taint| {
        let effect = match taint.text("effect") {
            "NO_SCHEDULE" => "NoSchedule",
            "NO_EXECUTE" => "NoExecute",
            "PREFER_NO_SCHEDULE" => "PreferNoSchedule",
            other => other,
        };
        add_taint(template, taint.text("key"), taint.text("value"), effect)
    })
}

/// Gives the group its template and options. Returns what is wrong with each tag that is left out.
pub fn describe(sources: &Sources, group: &mut Group) -> Vec<String> {
    let (mut template, mut faults) = (predicted(sources, group), Vec::new());
    let of_managed = sources.managed["tags"]
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(key, value)| Some((key, value.as_str()?)));
    for (key, value) in sources.tags.iter().map(|(key, value)| (key, value.as_str())).chain(of_managed) {
        let outcome = match key.strip_prefix(PREFIX) {
            Some(rest) => apply(rest, value, &mut template, group),
            None if key == PRICE_TAG => stated_price(value).map(|price| group.price = Some(price)).map_err(Into::into),
            None => Ok(()),
        };
        faults.extend(outcome.err().map(|cause| format!("the tag {key} is ignored: {cause}")));
    }
    faults.extend(
        apply_managed(sources.managed, &mut template)
            .err()
            .map(|error| format!("a taint of its node group is ignored: {}", error.cause)),
    );
    let is_sized = [model_keys::CPU, model_keys::MEMORY].iter().all(|resource| template.capacity.get(resource) > 0);
    group.template = is_sized.then_some(template);
    faults
}
