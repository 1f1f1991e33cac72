//! Replies as the controller wants them.

use std::collections::BTreeMap;
use std::time::Duration;

use tonnage_api::field::FieldError;
use tonnage_api::objects::{Amount, Amounts, Taint};
use tonnage_model::keys;
use tonnage_provider::groups::{Failure, Instance, Member, Overrides, State, template_labels};
use tonnage_state::Template;
use tonnage_state::convert::{resources, taints};

use crate::wire;

pub fn instance(given: wire::Instance) -> Option<Instance> {
    let status = given.status.filter(|status| status.state != 0).unwrap_or_default();
    let state = match (status.state, status.error.filter(|error| !error.code.is_empty())) {
        (wire::DELETING, _) => State::Deleting,
        (wire::CREATING, Some(wire::ErrorInfo { code, message, class })) => {
            State::Failed(Failure { code, message, is_shortage: class == wire::OUT_OF_RESOURCES })
        }
        (wire::CREATING, None) => State::Creating,
        _ => State::Running,
    };
    (!given.id.is_empty()).then(|| Instance::new(given.id.into(), state))
}

pub fn template(node: &wire::KubeNode) -> Result<Template, FieldError> {
    let sizes = |field, all: &BTreeMap<String, wire::Text>| {
        let amounts: Amounts =
            all.iter().map(|(name, amount)| (name.into(), Amount(amount.text.as_str().into()))).collect();
        resources(field, &amounts)
    };
    let status = node.status.clone().unwrap_or_default();
    let capacity = sizes("status.capacity", &status.capacity)?;
    let allocatable = Some(sizes("status.allocatable", &status.allocatable)?).filter(|all| !all.is_empty());
    let allocatable = allocatable.unwrap_or_else(|| capacity.clone());
    if allocatable.get(keys::CPU) == 0 {
        return Err(FieldError::new("status.allocatable.cpu", "it is missing"));
    }
    let written = node.spec.iter().flat_map(|spec| &spec.taints);
    let written: Vec<_> =
        written.map(|taint| Taint { value: taint.value.clone(), ..Taint::new(&taint.key, &taint.effect) }).collect();
    Ok(Template {
        labels: node.metadata.as_ref().map(|metadata| template_labels(&metadata.labels)).unwrap_or_default(),
        taints: taints("spec.taints", &written)?,
        capacity: if capacity.is_empty() { allocatable.clone() } else { capacity },
        allocatable,
        ..Template::default()
    })
}

pub fn node(member: &Member) -> wire::Node {
    let provider_id = if member.provider_id.is_empty() { &member.id } else { &member.provider_id };
    wire::Node {
        provider_id: provider_id.to_string(),
        name: if member.node.is_empty() { provider_id } else { &member.node }.to_string(),
        labels: member.labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
        annotations: member.annotations.clone(),
    }
}

pub fn defaults(flags: &Overrides) -> wire::Options {
    let times = [flags.unneeded_time, flags.unready_time, flags.provision_time];
    let [unneeded, unready, provision] = times.map(|time| {
        time.map(|time| wire::Seconds { seconds: time.as_secs() as i64, nanos: time.subsec_nanos() as i32 })
    });
    let [old_unneeded, old_unready, old_provision] =
        times.map(|time| time.map(|time| wire::Nanos { nanos: time.as_nanos() as i64 }));
    wire::Options {
        threshold: flags.threshold.unwrap_or_default(),
        gpu_threshold: flags.gpu_threshold.unwrap_or_default(),
        zero_or_max: false,
        ignores_daemons: flags.ignores_daemons == Some(true),
        unneeded,
        unready,
        provision,
        old_unneeded,
        old_unready,
        old_provision,
    }
}

/// What is left out is zero, except that no time to provision would remove every new machine.
pub fn overrides(given: wire::Options) -> Result<Overrides, FieldError> {
    let share = |field, share: f64| match (0.0..=1.0).contains(&share) {
        true => Ok(Some(share)),
        false => Err(FieldError::new(field, format!("{share} is not a number from 0 to 1"))),
    };
    let time = |new: Option<wire::Seconds>, old: Option<wire::Nanos>| {
        let new = new.map(|time| time.seconds.saturating_mul(1_000_000_000).saturating_add(time.nanos.into()));
        Some(Duration::from_nanos(new.or(old.map(|time| time.nanos)).unwrap_or(0).max(0) as u64))
    };
    Ok(Overrides {
        threshold: share("scaleDownUtilizationThreshold", given.threshold)?,
        gpu_threshold: share("scaleDownGpuUtilizationThreshold", given.gpu_threshold)?,
        unneeded_time: time(given.unneeded, given.old_unneeded),
        unready_time: time(given.unready, given.old_unready),
        provision_time: time(given.provision, given.old_provision).filter(|time| !time.is_zero()),
        startup_time: None,
        ignores_daemons: Some(given.ignores_daemons),
        is_all_or_nothing: given.zero_or_max,
    })
}
