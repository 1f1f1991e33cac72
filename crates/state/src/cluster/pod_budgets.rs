//! PodDisruptionBudgets, as the disruption controller computes them and the Eviction API applies them.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};
use tonnage_api::field::{FieldError, Under, ensure};
use tonnage_api::objects::{Amount, PodDisruptionBudget};
use tonnage_model::{Name, Selector, Shape};

use super::pods::Health;
use super::{ClusterState, Key, PodRecord};
use crate::convert::label_selector;
use crate::vertical::Link;

/// What the Eviction API would answer for a pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Eviction {
    /// It goes through, and uses up nothing.
    Free,
    /// It goes through, as would so many in all.
    Allowed(u32),
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Count {
    Pods(i64),
    Percent(i64),
}

impl Count {
    pub fn of(field: &str, Amount(text): &Amount) -> Result<Option<Self>, FieldError> {
        let (digits, is_percent) = text.strip_suffix('%').map_or((text.as_str(), false), |digits| (digits, true));
        match digits.parse::<i32>().map(i64::from) {
            _ if text.is_empty() => Ok(None),
            Ok(percent @ 0..=100) if is_percent => Ok(Some(Self::Percent(percent))),
            Ok(pods @ 0..) if !is_percent => Ok(Some(Self::Pods(pods))),
            _ => Err(FieldError::new(
                field,
                format!("{text:?} is not a number of pods from 0, or a percentage from 0% to 100%"),
            )),
        }
    }

    /// A percentage rounds up, for either field.
    pub fn among(self, pods: i64) -> i64 {
        match self {
            Self::Pods(count) => count,
            Self::Percent(percent) => percent.saturating_mul(pods).saturating_add(99) / 100,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Status {
    allowed: i64,
    healthy: i64,
    desired: i64,
}

/// The pods that a budget selects.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    pods: i64,
    healthy: i64,
    /// The replicas of their controllers. `None` if one of those has no scale.
    scale: Option<i64>,
}

pub(super) struct PodBudget {
    pub version: Name,
    selector: Selector,
    min_available: Option<Count>,
    max_unavailable: Option<Count>,
    evicts_unready: bool,
    /// As the disruption controller has written it. A hand-written manifest has none, or only `allowed`.
    allowed: Option<i64>,
    healthy_and_desired: Option<(i64, i64)>,
}

impl PodBudget {
    pub fn of(PodDisruptionBudget { metadata, spec, status }: &PodDisruptionBudget) -> Result<Self, FieldError> {
        let selector = spec.selector.as_ref().map(label_selector).transpose().under("spec.selector")?;
        let min_available = Count::of("spec.minAvailable", &spec.min_available)?;
        let max_unavailable = Count::of("spec.maxUnavailable", &spec.max_unavailable)?;
        ensure(
            min_available.and(max_unavailable).is_none(),
            "spec.maxUnavailable",
            "minAvailable is set too; keep one",
        )?;
        let policy = spec.unhealthy_pod_eviction_policy.as_str();
        ensure(
            ["", "IfHealthyBudget", "AlwaysAllow"].contains(&policy),
            "spec.unhealthyPodEvictionPolicy",
            format_args!("{policy:?} is not IfHealthyBudget or AlwaysAllow"),
        )?;
        // `kubectl create --dry-run` writes a status of zeros.
        let is_blank =
            metadata.uid.is_none() && status.expected_pods == Some(0) && status.observed_generation.is_none();
        let stated = |count: Option<i32>| count.filter(|_| !is_blank).map(i64::from);
        Ok(Self {
            version: metadata.resource_version.as_deref().unwrap_or_default().into(),
            selector: selector.unwrap_or_else(Selector::nothing),
            min_available,
            max_unavailable,
            evicts_unready: policy == "AlwaysAllow",
            allowed: stated(status.disruptions_allowed),
            healthy_and_desired: stated(status.current_healthy).zip(stated(status.desired_healthy)),
        })
    }

    /// Whether it never lets a ready pod go.
    pub fn is_closed(&self) -> bool {
        matches!(self.max_unavailable, Some(Count::Pods(0) | Count::Percent(0)))
            || self.min_available == Some(Count::Percent(100))
    }

    fn computed(&self, Tally { pods, healthy, scale }: Tally) -> Status {
        let (expected, desired) = match (self.max_unavailable, self.min_available, scale) {
            (None, Some(Count::Pods(least)), _) => (pods, least),
            (Some(most), _, Some(scale)) => (scale, (scale - most.among(scale)).max(0)),
            (None, Some(least), Some(scale)) => (scale, least.among(scale)),
            _ => (0, 0),
        };
        Status { allowed: if expected > 0 { (healthy - desired).max(0) } else { 0 }, healthy, desired }
    }

    /// `tally` is asked only for what the status does not say.
    fn status(&self, tally: impl FnOnce() -> Tally) -> Status {
        match (self.allowed, self.healthy_and_desired) {
            (Some(allowed), Some((healthy, desired))) => Status { allowed, healthy, desired },
            (stated, _) => {
                let computed = self.computed(tally());
                Status { allowed: stated.unwrap_or(computed.allowed), ..computed }
            }
        }
    }

    pub fn eviction(&self, health: Health, Status { allowed, healthy, desired }: Status) -> Eviction {
        match health {
            Health::Pending => Eviction::Free,
            Health::Unready | Health::Unstated if self.evicts_unready => Eviction::Free,
            Health::Unready if desired > 0 && healthy >= desired => Eviction::Free,
            _ if allowed > 0 => Eviction::Allowed(allowed.min(u32::MAX.into()) as u32),
            _ => Eviction::Refused,
        }
    }
}

/// A namespace, and a label that every pod of the budget has if there is one.
type Anchor = (Name, Option<(Name, Name)>);

#[derive(Default)]
pub(super) struct PodBudgets {
    all: BTreeMap<Key, PodBudget>,
    by_anchor: FxHashMap<Anchor, BTreeSet<Key>>,
}

fn anchors(key: &Key, selector: &Selector) -> Vec<Anchor> {
    // The last is most often the most telling: `app.kubernetes.io/name` sorts after `component` and `instance`.
    match selector.anchors().last() {
        Some((label, values)) => {
            values.iter().map(|value| (key.namespace.clone(), Some((label.clone(), value.clone())))).collect()
        }
        None => vec![(key.namespace.clone(), None)],
    }
}

impl PodBudgets {
    pub fn insert(&mut self, key: Key, budget: PodBudget) {
        self.remove(&key);
        for anchor in anchors(&key, &budget.selector) {
            self.by_anchor.entry(anchor).or_default().insert(key.clone());
        }
        self.all.insert(key, budget);
    }

    pub fn remove(&mut self, key: &Key) {
        for anchor in self.all.remove(key).into_iter().flat_map(|old| anchors(key, &old.selector)) {
            if self.by_anchor.get_mut(&anchor).is_some_and(|listed| listed.remove(key) && listed.is_empty()) {
                self.by_anchor.remove(&anchor);
            }
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.all.keys()
    }

    pub fn of<'s>(&'s self, shape: &'s Shape) -> impl Iterator<Item = (&'s Key, &'s PodBudget)> {
        let labels = shape.labels.iter().map(|(key, value)| Some((key.clone(), value.clone()))).chain([None]);
        let labels = labels.take_while(|_| !self.all.is_empty());
        let listed = labels.filter_map(|label| self.by_anchor.get(&(shape.namespace.clone(), label))).flatten();
        listed
            .filter_map(|key| self.all.get_key_value(key))
            .filter(|(_, budget)| budget.selector.matches(&shape.labels))
    }
}

/// Answers for many pods. Where budgets have no status, it counts the pods of them all at once.
pub(super) struct Statuses<'i> {
    cluster: &'i ClusterState,
    tallies: Option<FxHashMap<&'i Key, Tally>>,
    /// The addresses of the specs whose pods were found to be movable, as far as the spec decides that.
    pub movable: FxHashSet<usize>,
}

impl<'i> Statuses<'i> {
    pub fn new(cluster: &'i ClusterState) -> Self {
        Self { cluster, tallies: None, movable: FxHashSet::default() }
    }

    /// The controller whose replicas the budget expects, and their number if the input has it.
    fn scale_of(cluster: &ClusterState, pod: &PodRecord) -> Option<(Link, Option<i64>)> {
        let (namespace, (kind, name)) =
            (&pod.shape().namespace, pod.shared.owner.as_ref().filter(|_| pod.has_controller())?);
        let controller = Link::new("", kind, name);
        let named = pod.workload().strip_prefix("Deployment/").and_then(|rest| rest.split_once('/'));
        let parent = cluster.owner(namespace, &controller).and_then(|owner| owner.parent.clone());
        let parent = parent.or(named.map(|(_, name)| Link::new("", "Deployment", name)));
        let top = parent.filter(|parent| parent.kind == "Deployment").unwrap_or(controller);
        let replicas = cluster.owner(namespace, &top).and_then(|owner| owner.replicas);
        Some((top, replicas))
    }

    fn tally(cluster: &'i ClusterState) -> FxHashMap<&'i Key, Tally> {
        let (mut tallies, mut counted) = (FxHashMap::default(), FxHashSet::default());
        for pod in cluster.pods.all.values() {
            for (key, _) in cluster.pod_budgets.of(pod.shape()) {
                let tally = tallies.entry(key).or_insert(Tally { scale: Some(0), ..Tally::default() });
                let is_healthy = pod.health == Health::Ready || (pod.health == Health::Unstated && pod.node.is_some());
                (tally.pods, tally.healthy) =
                    (tally.pods + 1, tally.healthy + i64::from(is_healthy && pod.deleted.is_none()));
                let more = match Self::scale_of(cluster, pod) {
                    Some((top, _)) if ["Job", "DaemonSet", "Node"].contains(&top.kind.as_str()) => None,
                    Some((top, Some(replicas))) => Some(if counted.insert((key, top)) { replicas } else { 0 }),
                    Some((_, None)) => Some(i64::from(pod.deleted.is_none())),
                    None => Some(0),
                };
                tally.scale = tally.scale.zip(more).map(|(scale, more)| scale.saturating_add(more));
            }
        }
        tallies
    }

    pub fn of(&mut self, key: &Key, budget: &PodBudget) -> Status {
        let Self { cluster, tallies, .. } = self;
        budget.status(|| tallies.get_or_insert_with(|| Self::tally(cluster)).get(key).copied().unwrap_or_default())
    }
}

/// A pod's one budget, as it stands.
#[derive(Clone, Debug, PartialEq)]
pub struct BudgetState {
    pub key: Key,
    pub version: Name,
    pub eviction: Eviction,
}

impl ClusterState {
    /// `None` if the pod has no budget, or several.
    pub fn budget_state(&self, pod: &PodRecord) -> Option<BudgetState> {
        let (key, budget) = itertools::Itertools::exactly_one(self.pod_budgets.of(pod.shape())).ok()?;
        let eviction = budget.eviction(pod.health, Statuses::new(self).of(key, budget));
        Some(BudgetState { key: key.clone(), version: budget.version.clone(), eviction })
    }

    /// The pod's disruption budget, and how many more of its pods that lets go.
    pub fn allowance<'s>(&'s self, pod: &'s PodRecord) -> Option<(&'s Key, i32)> {
        let allowed = |budget: &PodBudget| budget.allowed.filter(|_| pod.is_ready).map(|allowed| allowed as i32);
        self.pod_budgets.of(pod.shape()).find_map(|(key, budget)| Some((key, allowed(budget)?)))
    }

    pub(super) fn is_under_closed_budget(&self, pod: &PodRecord) -> bool {
        let refuses = |key, budget: &PodBudget| {
            budget.eviction(pod.health, Statuses::new(self).of(key, budget)) != Eviction::Free
        };
        self.pod_budgets
            .of(pod.shape())
            .any(|(key, budget)| budget.is_closed() && (pod.is_ready || refuses(key, budget)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn budget(spec: Value) -> Result<PodBudget, FieldError> {
        PodBudget::of(&serde_json::from_value(json!({"spec": spec})).unwrap())
    }

    #[test]
    fn a_status_is_computed_as_the_disruption_controller_does() {
        let three = Tally { pods: 3, healthy: 3, scale: Some(3) };
        for (spec, tally, allowed) in [
            (json!({"minAvailable": "50%"}), three, 1),
            (json!({"maxUnavailable": "50%"}), three, 2),
            (json!({"maxUnavailable": "1%"}), three, 1),
            (json!({"minAvailable": 2}), Tally { healthy: 2, ..three }, 0),
            (json!({"maxUnavailable": 1}), Tally { scale: Some(4), ..three }, 0),
            (json!({"maxUnavailable": 1}), Tally { scale: None, ..three }, 0),
            (json!({"minAvailable": 1}), Tally { scale: None, ..three }, 2),
            (json!({}), three, 0),
        ] {
            assert_eq!(budget(spec.clone()).unwrap().computed(tally).allowed, allowed, "{spec} {tally:?}");
        }
    }

    #[test]
    fn a_spent_budget_lets_only_pending_and_surplus_unready_pods_go() {
        let answers = |policy: &str, healthy, desired| {
            let budget = budget(json!({"unhealthyPodEvictionPolicy": policy})).unwrap();
            let status = Status { allowed: 0, healthy, desired };
            [Health::Pending, Health::Unready, Health::Ready]
                .map(|health| budget.eviction(health, status) == Eviction::Free)
        };
        assert_eq!(answers("", 2, 2), [true, true, false]);
        assert_eq!(answers("", 1, 2), [true, false, false]);
        assert_eq!(answers("", 0, 0), [true, false, false]);
        assert_eq!(answers("AlwaysAllow", 1, 2), [true, true, false]);
    }

    #[test]
    fn what_the_api_server_refuses_is_an_error() {
        for spec in [
            json!({"minAvailable": -1}),
            json!({"maxUnavailable": "120%"}),
            json!({"maxUnavailable": 0.5}),
            json!({"minAvailable": 1, "maxUnavailable": 1}),
            json!({"unhealthyPodEvictionPolicy": "Always"}),
        ] {
            assert!(budget(spec.clone()).is_err(), "{spec}");
        }
    }
}
