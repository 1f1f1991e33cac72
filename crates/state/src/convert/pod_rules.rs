//! Rules between pods: affinity and topology spread.

use tonnage_api::field::{FieldError, Under, each, ensure};
use tonnage_api::objects::{AffinityTerm, LabelSelector, PodAffinity, SpreadConstraint};
use tonnage_model::{Name, Namespaces, Operator, PodTerm, Requirement, Selector, Shape, Spread, Weighted, keys};

use super::label_selector;

pub(super) const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub(super) const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub(super) fn weighted<T>(weight: i32, term: T) -> Result<Weighted<T>, FieldError> {
    ensure((1..=100).contains(&weight), "weight", format_args!("{weight} is not between 1 and 100"))?;
    Ok(Weighted { weight, term })
}

/// The selector, narrowed to pods that share the pod's value of each of `same` and differ in each of `other`.
fn selector(pod: &Shape, given: Option<&LabelSelector>, same: &[Name], other: &[Name]) -> Result<Selector, FieldError> {
    let Some(given) = given else { return Ok(Selector::nothing()) };
    let mut selector = label_selector(given).under("labelSelector")?;
    for (keys, operator) in [(same, Operator::In as fn(_) -> _), (other, Operator::NotIn)] {
        for (key, value) in keys.iter().filter_map(|key| Some((key, pod.labels.get(key)?))) {
            let requirement = Requirement { key: key.clone(), operator: operator(vec![value.clone()]) };
            // The API server merges these into a stored pod's selector itself.
            if !selector.0.contains(&requirement) {
                selector.0.push(requirement);
            }
        }
    }
    Ok(selector)
}

fn topology_key(key: &Name) -> Result<Name, FieldError> {
    ensure(!key.is_empty(), "topologyKey", "it is missing")?;
    Ok(keys::stable(key).into())
}

fn term(pod: &Shape, term: &AffinityTerm) -> Result<PodTerm, FieldError> {
    let namespaces = match &term.namespace_selector {
        None if term.namespaces.is_empty() => Namespaces::only(pod.namespace.clone()),
        selector => Namespaces {
            names: term.namespaces.clone(),
            selector: selector.as_ref().map(label_selector).transpose().under("namespaceSelector")?,
        },
    };
    Ok(PodTerm {
        topology_key: topology_key(&term.topology_key)?,
        selector: selector(pod, term.label_selector.as_ref(), &term.match_label_keys, &term.mismatch_label_keys)?,
        namespaces,
    })
}

/// The required terms, and the preferred.
pub(super) fn affinity(pod: &Shape, rules: &PodAffinity) -> Result<(Vec<PodTerm>, Vec<Weighted<PodTerm>>), FieldError> {
    let required = each(REQUIRED, &rules.required, |required| term(pod, required))?;
    let preferred = each(PREFERRED, &rules.preferred, |preferred| {
        weighted(preferred.weight, term(pod, &preferred.pod_affinity_term).under("podAffinityTerm")?)
    })?;
    Ok((required, preferred))
}

fn either(field: &str, value: &str, [yes, no]: [&str; 2], default: bool) -> Result<bool, FieldError> {
    ensure([yes, no, ""].contains(&value), field, format_args!("{value:?} is not {yes} or {no}"))?;
    Ok(if value.is_empty() { default } else { value == yes })
}

fn at_least_one(field: &str, value: i32) -> Result<u32, FieldError> {
    ensure(value > 0, field, format_args!("it must be 1 or more, not {value}"))?;
    Ok(value.unsigned_abs())
}

pub(crate) fn spread(pod: &Shape, rule: &SpreadConstraint) -> Result<Spread, FieldError> {
    let selector = selector(pod, rule.label_selector.as_ref(), &rule.match_label_keys, &[])?;
    Ok(Spread {
        term: PodTerm {
            topology_key: topology_key(&rule.topology_key)?,
            // The scheduler counts no pods for an empty selector, though elsewhere that selects all.
            selector: if selector.0.is_empty() { Selector::nothing() } else { selector },
            namespaces: Namespaces::only(pod.namespace.clone()),
        },
        max_skew: at_least_one("maxSkew", rule.max_skew)?,
        min_domains: at_least_one("minDomains", rule.min_domains.unwrap_or(1))?,
        required: either("whenUnsatisfiable", &rule.when_unsatisfiable, ["DoNotSchedule", "ScheduleAnyway"], true)?,
        honors_affinity: either("nodeAffinityPolicy", &rule.node_affinity_policy, ["Honor", "Ignore"], true)?,
        honors_taints: either("nodeTaintsPolicy", &rule.node_taints_policy, ["Honor", "Ignore"], false)?,
    })
}
