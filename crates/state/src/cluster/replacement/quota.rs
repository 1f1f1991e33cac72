//! A ResourceQuota, as the API server applies it to a new pod.

use std::sync::Arc;

use tonnage_api::field::FieldError;
use tonnage_api::objects::{ResourceQuota, ScopeRequirement, name_of};
use tonnage_model::{Name, Quantity, Resources, keys};

use crate::convert::resources;
use crate::resources::{PodResources, Quantities, Side};
use crate::vertical::RESOURCES;

const NANOS: i128 = 1_000_000_000;

/// One entry of a quota that pods count against. Amounts are in billionths.
#[derive(Clone, Debug)]
pub struct QuotaLimit {
    pub quota: Name,
    /// As in `spec.hard`.
    pub name: Name,
    /// `None` if it counts pods.
    pub measure: Option<(Side, Name)>,
    pub hard: i128,
    /// What its status says is used, or zero.
    pub reported: i128,
    scopes: Arc<[ScopeRequirement]>,
}

/// The outer `None` is for an entry that is about other objects.
fn measure(name: &str) -> Option<Option<(Side, Name)>> {
    let is_basic = |resource: &str| matches!(resource, keys::CPU | keys::MEMORY | keys::EPHEMERAL_STORAGE);
    let is_native = |resource: &str| is_basic(resource) || resource.starts_with("hugepages-");
    let (side, resource) = match name.split_once('.') {
        _ if name == keys::PODS || name == "count/pods" => return Some(None),
        _ if is_native(name) => (Side::Requests, name),
        Some(("requests", resource)) if is_native(resource) || resource.contains('/') => (Side::Requests, resource),
        Some(("limits", resource)) if is_basic(resource) => (Side::Limits, resource),
        _ => return None,
    };
    Some(Some((side, resource.into())))
}

fn is_in_scope(scope: &ScopeRequirement, pod: &PodResources, is_best_effort: bool) -> bool {
    match (scope.scope_name.as_str(), scope.operator.as_str()) {
        ("Terminating", _) => pod.has_deadline,
        ("NotTerminating", _) => !pod.has_deadline,
        ("BestEffort", _) => is_best_effort,
        ("NotBestEffort", _) => !is_best_effort,
        ("CrossNamespacePodAffinity", _) => pod.has_cross_namespace_affinity,
        ("PriorityClass", "In") => scope.values.contains(&pod.priority_class),
        ("PriorityClass", "NotIn") => !scope.values.contains(&pod.priority_class),
        ("PriorityClass", "DoesNotExist") => pod.priority_class.is_empty(),
        ("PriorityClass", _) => !pod.priority_class.is_empty(),
        _ => false,
    }
}

impl QuotaLimit {
    pub fn all_of(ResourceQuota { metadata, spec, status }: &ResourceQuota) -> Result<Vec<Self>, FieldError> {
        resources("spec.hard", &spec.hard)?;
        resources("status.hard", &status.hard)?;
        resources("status.used", &status.used)?;
        let plain = spec.scopes.iter().map(|name| ScopeRequirement { scope_name: name.clone(), ..Default::default() });
        let scopes: Arc<[_]> = plain.chain(spec.scope_selector.match_expressions.iter().cloned()).collect();
        let [mut hard, enforced, used] = [&spec.hard, &status.hard, &status.used].map(Quantities::of);
        hard.fill(&enforced);
        let each = hard.iter().filter_map(|(name, wanted)| {
            Some(Self {
                quota: name_of(metadata),
                name: name.clone(),
                measure: measure(name)?,
                // Admission goes by the status, which is about to follow the spec.
                hard: enforced.get(name).unwrap_or(wanted).min(wanted).nanos(),
                reported: used.get(name).unwrap_or_default().nanos(),
                scopes: scopes.clone(),
            })
        });
        Ok(each.collect())
    }

    pub fn covers(&self, pod: &PodResources) -> bool {
        self.scopes.iter().all(|scope| is_in_scope(scope, pod, pod.is_best_effort()))
    }

    /// Whether it would cover the pod once that has requests.
    pub fn covers_sized(&self, pod: &PodResources) -> bool {
        self.scopes.iter().all(|scope| is_in_scope(scope, pod, false))
    }

    pub fn charge(&self, pod: &PodResources) -> i128 {
        match &self.measure {
            _ if !self.covers(pod) => 0,
            Some((side, resource)) => pod.charged(*side, resource).nanos(),
            None => NANOS,
        }
    }

    /// An amount of it for people to read.
    pub fn describe(&self, amount: i128) -> String {
        let resource = self.measure.as_ref().map_or(keys::PODS, |(_, resource)| resource);
        let quantity = Quantity::from_millis((amount.max(0) / 1_000_000).try_into().unwrap_or(i64::MAX));
        Resources::describe_amount(resource, Resources::amount_of(resource, quantity))
    }

    /// A quota on CPU or memory refuses a pod with a container that does not state it.
    pub fn unstated(&self, pod: &PodResources) -> Option<String> {
        let (side, resource) = self.measure.as_ref().filter(|(_, name)| RESOURCES.contains(&name.as_str()))?;
        let silent = pod.containers.iter().find(|container| container.stated.get(*side, resource).is_none())?;
        (pod.pod_level.is_none() && self.covers(pod))
            .then(|| format!("under ResourceQuota {}, container {} must state {}", self.quota, silent.name, self.name))
    }

    /// Why the pod would be refused while others use this much, as the end of a sentence.
    pub fn refusal(&self, pod: &PodResources, used: i128) -> Option<String> {
        let charge = self.charge(pod);
        let exceeded = || {
            let [charge, left, hard] =
                [charge, self.hard.saturating_sub(used), self.hard].map(|amount| self.describe(amount));
            format!("it needs {charge} of {}, and ResourceQuota {} leaves it {left} of {hard}", self.name, self.quota)
        };
        self.unstated(pod).or_else(|| (charge > 0 && used.saturating_add(charge) > self.hard).then(exceeded))
    }
}
