//! The faults for which a VerticalPodAutoscaler is denied.

use tonnage_api::crd::vertical::{ContainerPolicy, VerticalSpec};
use tonnage_api::field::{FieldError, Under, each, ensure};
use tonnage_model::Quantity;

use super::Gates;
use super::autoscaler::{Mode, Policy, boost};

/// For each gate, the first field that needs it.
fn gated_fields(spec: &VerticalSpec) -> [Option<String>; 3] {
    let update = spec.update_policy.clone().unwrap_or_default();
    let in_policy = |field: fn(&ContainerPolicy) -> Option<&'static str>| {
        let mut all = spec.policies().iter().enumerate();
        all.find_map(|(at, policy)| Some(format!("resourcePolicy.containerPolicies[{at}].{}", field(policy)?)))
    };
    let tuned = in_policy(|policy| {
        (policy.oom_bump_up_ratio.as_ref().map(|_| "oomBumpUpRatio"))
            .or(policy.oom_min_bump_up.as_ref().map(|_| "oomMinBumpUp"))
            .or(policy.memory_aggregation_interval_seconds.map(|_| "memoryAggregationIntervalSeconds"))
            .or(policy.memory_aggregation_interval_count.map(|_| "memoryAggregationIntervalCount"))
    });
    let boosted = in_policy(|policy| policy.startup_boost.as_ref().map(|_| "startupBoost"));
    [
        update.evict_after_oom_seconds.map(|_| "updatePolicy.evictAfterOOMSeconds".into()).or(tuned),
        spec.startup_boost.as_ref().map(|_| "startupBoost".into()).or(boosted),
        update.update_mode.filter(|mode| mode == "InPlace").map(|_| "updatePolicy.updateMode".into()),
    ]
}

fn check_policy(written: &ContainerPolicy) -> Result<(), FieldError> {
    ensure(written.container_name.as_ref().is_some_and(|name| !name.is_empty()), "containerName", "it is missing")?;
    let is_off = written.mode.as_deref() == Some("Off");
    ensure(
        !is_off || written.controlled_values.is_none(),
        "controlledValues",
        "it has no meaning while the mode is Off",
    )?;
    for (field, bounds) in [("minAllowed", &written.min_allowed), ("maxAllowed", &written.max_allowed)] {
        for (resource, step, unit) in [("cpu", 1_000_000, "millicores"), ("memory", 1_000_000_000, "bytes")] {
            let stated = bounds.as_ref().and_then(|bounds| bounds.get(resource)?.0.parse::<Quantity>().ok());
            let cause = format_args!("it is not a whole number of {unit}");
            ensure(stated.is_none_or(|stated| stated.nanos() % step == 0), resource, cause).under(field)?;
        }
    }
    Policy::new(written, Gates::ALL).map(drop)
}

/// `old` is what it replaces, which may keep what it has.
pub fn validate(spec: &VerticalSpec, old: Option<&VerticalSpec>, gates: Gates) -> Result<(), FieldError> {
    let check = || {
        ensure(spec.target_ref.is_some() || old.is_some(), "targetRef", "it is missing")?;
        ensure(spec.recommenders.as_ref().is_none_or(|all| all.len() <= 1), "recommenders", "there may be only one")?;
        if let Some(update) = &spec.update_policy {
            ensure(update.update_mode.is_some(), "updatePolicy.updateMode", "it is missing")?;
            Mode::new(update.update_mode.as_deref())?;
            ensure(update.min_replicas.is_none_or(|least| least > 0), "updatePolicy.minReplicas", "it is less than 1")?;
        }
        each("resourcePolicy.containerPolicies", spec.policies(), check_policy)?;
        boost(spec.startup_boost.as_ref())?;
        let gates = [
            ("PerVPAConfig", gates.per_vpa_config),
            ("CPUStartupBoost", gates.cpu_startup_boost),
            ("InPlace", gates.in_place),
        ];
        let before = old.map(gated_fields).unwrap_or_default();
        for (((gate, is_on), field), before) in gates.into_iter().zip(gated_fields(spec)).zip(before) {
            let cause = format_args!("it needs --feature-gates {gate}=true");
            if let Some(field) = field {
                ensure(is_on || before.is_some(), &field, cause)?;
            }
        }
        Ok(())
    };
    check().under("spec")
}
