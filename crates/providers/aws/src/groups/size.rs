//! A group's target and instances, with what this process has just changed counted in.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::Value;
use tonnage_provider::groups::{Instance, Size, State, UnknownSize};
use tonnage_transport::Moment;

use super::launch_spec::{overrides_of, template_of};
use crate::api::wire::Fields;

/// For this long after a write, a listing may still show the group as it was.
const STALE_FOR: Duration = Duration::from_secs(15);
const TERMINATING_FOR: Duration = Duration::from_mins(5);

#[derive(Debug, thiserror::Error)]
#[error("its capacity is counted in {0}, and Tonnage scales only groups that count instances")]
struct NotInstances(String);

/// What this process has done to one group.
#[derive(Clone, Default)]
pub struct Changes {
    /// The target that it has set, and when.
    written: Option<(u32, Moment)>,
    terminated: HashMap<String, Moment>,
    /// Machines that never came and stay in the real target, since lowering that could cost a running node.
    pub abandoned: u32,
    /// A write's answer was lost.
    pub is_doubtful: bool,
}

pub fn desired(group: &Value) -> u32 {
    group.number("DesiredCapacity").try_into().unwrap_or(0)
}

/// `None` for an instance that is outside the target.
fn state(instance: &Value) -> Option<State> {
    match instance.text("LifecycleState") {
        state
            if state.starts_with("Warmed")
                || ["Standby", "EnteringStandby", "Detached", "Terminated"].contains(&state) =>
        {
            None
        }
        state if state.starts_with("Terminating") || state == "Detaching" => Some(State::Deleting),
        state if state.starts_with("Pending") => Some(State::Creating),
        _ => Some(State::Running),
    }
}

/// `version` is the number that the group's own version stands for, which may be some minutes old.
fn is_outdated(group: &Value, instance: &Value, version: Option<i64>) -> bool {
    let Some(template) = template_of(group) else {
        return instance.text("LaunchConfigurationName") != group.text("LaunchConfigurationName");
    };
    let (own, has_others) = (
        &instance["LaunchTemplate"],
        overrides_of(group).iter().any(|it| it["LaunchTemplateSpecification"].is_object()),
    );
    match (own.given("LaunchTemplateId").zip(template.given("LaunchTemplateId")), own.text("Version").parse::<i64>()) {
        (Some((own, of_group)), _) if own != of_group => !has_others,
        (_, Ok(own)) => template
            .text("Version")
            .parse::<i64>()
            .map_or(version.is_some_and(|newest| own < newest), |pinned| own != pinned),
        _ => instance.given("LaunchConfigurationName").is_some(),
    }
}

impl Changes {
    pub fn note_target(&mut self, target: u32, now: Moment) {
        self.written = Some((target, now));
    }

    pub fn since_write(&self, now: Moment) -> Option<Duration> {
        self.written.map(|(_, at)| now.saturating_sub(at))
    }

    pub fn note_termination(&mut self, id: &str, now: Moment) {
        self.terminated.insert(id.into(), now);
    }

    /// The target of a write that the group as listed does not show yet.
    pub fn unseen_target(&self, group: &Value, now: Moment) -> Option<u32> {
        let (target, at) = self.written?;
        (now.saturating_sub(at) < STALE_FOR && target != desired(group)).then_some(target)
    }

    /// Whether the group must be read again, since a write may have changed it.
    pub fn is_unconfirmed(&mut self, group: &Value, now: Moment) -> bool {
        std::mem::take(&mut self.is_doubtful) || self.unseen_target(group, now).is_some()
    }

    pub fn size(&mut self, group: &Value, version: Option<i64>, now: Moment) -> Result<Size, UnknownSize> {
        let is_weighted =
            overrides_of(group).iter().any(|it| it.given("WeightedCapacity").is_some_and(|weight| weight != "1"));
        if let Some(unit) =
            group.given("DesiredCapacityType").filter(|unit| *unit != "units").or(is_weighted.then_some("weights"))
        {
            return Err(UnknownSize::unreadable(NotInstances(unit.into())));
        }
        self.terminated.retain(|_, at| now.saturating_sub(*at) < TERMINATING_FOR);
        let instances = group.list("Instances").iter().filter_map(|instance| {
            let (id, listed) = (instance.given("InstanceId")?, state(instance)?);
            let state = if self.terminated.contains_key(id) { State::Deleting } else { listed };
            Some(Instance { is_outdated: is_outdated(group, instance, version), ..Instance::new(id.into(), state) })
        });
        let mut size =
            Size { target: self.unseen_target(group, now).unwrap_or(desired(group)), instances: instances.collect() };
        let missing = size
            .target
            .checked_sub(size.living())
            .ok_or(UnknownSize::BelowMachines { target: size.target, machines: size.living() })?;
        self.abandoned = self.abandoned.min(missing);
        size.target -= self.abandoned;
        Ok(size)
    }
}
