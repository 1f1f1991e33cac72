//! What stands between a pod and its eviction: its annotation, its disruption budgets, and a rollout.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use rustc_hash::{FxHashMap, FxHashSet};
use tonnage_model::{Name, Selector, Shape};

use super::{Caution, ClaimRecord, Host, Inventory, Key, PodRecord, Role};
use crate::convert::label_selector;
use crate::field::{FieldError, Under};
use crate::marks;
use crate::objects::PodDisruptionBudget;

/// A Deployment's default deadline for progress. Revisions that have stood side by side for longer are meant to.
const ROLLOUT_STALLS_AFTER: SignedDuration = SignedDuration::from_mins(10);

/// What forbids removing a node.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    /// Somebody has asked for it to stay.
    Protected(String),
    /// A disruption budget of its pods is spent, which may soon change.
    PodBudget(String),
}

pub(super) struct PodBudget {
    selector: Selector,
    /// It never allows an eviction.
    is_closed: bool,
    /// `None` in a hand-written manifest.
    allowed: Option<i32>,
    min_available: usize,
    spares_unready: bool,
}

impl PodBudget {
    pub(super) fn of(PodDisruptionBudget { spec, status, .. }: &PodDisruptionBudget) -> Result<Self, FieldError> {
        let selector = spec.selector.as_ref().map(label_selector).transpose().under("spec.selector")?;
        Ok(Self {
            selector: selector.unwrap_or_else(Selector::nothing),
            is_closed: matches!(spec.max_unavailable.0.as_str(), "0" | "0%") || spec.min_available.0 == "100%",
            allowed: status.disruptions_allowed,
            min_available: spec.min_available.0.parse().unwrap_or(0),
            spares_unready: spec.unhealthy_pod_eviction_policy != "AlwaysAllow",
        })
    }
}

/// Answers for many pods, looking at each shape's budgets once.
pub(super) struct Guards<'i> {
    inventory: &'i Inventory,
    /// What keeps such a pod, and whether it does so only while the pod is ready.
    by_shape: FxHashMap<*const Shape, Option<(String, bool)>>,
}

impl<'i> Guards<'i> {
    pub fn new(inventory: &'i Inventory) -> Self {
        Self { inventory, by_shape: FxHashMap::default() }
    }

    fn of_shape(inventory: &Inventory, shape: &Shape) -> Option<(String, bool)> {
        let mut budgets = inventory.budgets_of(shape);
        let (key, budget) = budgets.next()?;
        if let Some((other, _)) = budgets.next() {
            return Some((format!("is under two PodDisruptionBudgets, {} and {}", key.name, other.name), false));
        }
        let covered = || {
            let shapes = inventory.pods.all.values().filter(|pod| pod.node.is_some()).map(PodRecord::shape);
            shapes.filter(|pod| pod.namespace == key.namespace && budget.selector.matches(&pod.labels)).count()
        };
        let is_spent = budget.allowed.map_or_else(|| budget.min_available >= covered(), |allowed| allowed <= 0);
        (budget.is_closed || is_spent).then(|| {
            (format!("is under PodDisruptionBudget {}, which allows no eviction", key.name), !budget.spares_unready)
        })
    }

    /// The end of a sentence about the pod, if a budget keeps it for now.
    fn budget(&mut self, pod: &PodRecord) -> Option<&str> {
        let inventory = self.inventory;
        let found =
            self.by_shape.entry(Arc::as_ptr(pod.shape())).or_insert_with(|| Self::of_shape(inventory, pod.shape()));
        let applies =
            |only_if_ready: bool| pod.deleted.is_none() && pod.is_evicted() && (pod.is_ready || !only_if_ready);
        found.as_ref().filter(|(_, only_if_ready)| applies(*only_if_ready)).map(|(cause, _)| cause.as_str())
    }
}

fn protection(pod: &PodRecord) -> Option<String> {
    let until = pod.protected_until.filter(|_| pod.is_protected())?;
    let end = if until == Timestamp::MAX { String::new() } else { format!(" until {}", until.strftime("%FT%TZ")) };
    Some(format!("has {}{end}", marks::DO_NOT_DISRUPT))
}

impl Inventory {
    /// What forbids removing the machine, as far as its annotation and its pods say.
    pub fn obstacle(&self, host: &Host, is_drifted: bool, caution: &Caution) -> Option<Obstacle> {
        self.obstacle_among(&mut Guards::new(self), host, is_drifted, caution)
    }

    pub(super) fn obstacle_among(
        &self,
        guards: &mut Guards,
        host: &Host,
        is_drifted: bool,
        caution: &Caution,
    ) -> Option<Obstacle> {
        let (claim, node) = self.parts_of(host);
        let node = node?;
        if node.is_protected {
            return Some(Obstacle::Protected(format!("It has {}.", marks::DO_NOT_DISRUPT)));
        }
        if let Some(why) = claim.and_then(ClaimRecord::group).and_then(|_| self.group_protection(node)) {
            return Some(Obstacle::Protected(why));
        }
        if let Some((request, _)) = self.bookings_on(host).next() {
            return Some(Obstacle::Protected(format!("It keeps room for ProvisioningRequest {request}.")));
        }
        if let Some((key, _)) = self.pods_on(&node.name).find(|(_, pod)| pod.is_outgrowing) {
            return Some(Obstacle::Protected(format!("Pod {key} is about to be resized.")));
        }
        let mut moving = self.pods_on(&node.name).filter(|(_, pod)| pod.comes_back());
        if let Some((key, cause)) = moving.find_map(|(key, pod)| Some((key, self.why_unplannable(pod)?))) {
            return Some(Obstacle::Protected(format!("Pod {key} might not start elsewhere. {cause}")));
        }
        // Its drain ends at a deadline, whatever its pods say.
        if is_drifted && claim.is_some_and(|claim| claim.grace_period().is_some()) {
            return None;
        }
        let is_bare = |pod: &PodRecord| caution.keeps_bare_pods && pod.comes_back() && !pod.has_controller();
        let protected = self.pods_on(&node.name).find_map(|(key, pod)| {
            let cause =
                protection(pod).or_else(|| is_bare(pod).then(|| "has no controller to bring it back".into()))?;
            Some(Obstacle::Protected(format!("Pod {key} {cause}.")))
        });
        let budgeted = |(key, pod): (&Key, &PodRecord)| {
            let resizing =
                (pod.comes_back() && self.is_resizing(pod)).then_some("is of a workload that is being resized");
            Some(Obstacle::PodBudget(format!("Pod {key} {}.", guards.budget(pod).or(resizing)?)))
        };
        protected.or_else(|| self.pods_on(&node.name).find_map(budgeted))
    }

    /// The end of a sentence about the pod, if it must not be evicted of our own accord.
    pub fn why_kept(&self, pod: &PodRecord) -> Option<String> {
        let unplannable =
            || self.why_unplannable(pod).map(|cause| format!("might not start again. {}", cause.trim_end_matches('.')));
        protection(pod).or_else(|| Guards::new(self).budget(pod).map(String::from)).or_else(unplannable)
    }

    /// The pod's disruption budget, and how many more of its pods that lets go.
    pub fn allowance<'s>(&'s self, pod: &'s PodRecord) -> Option<(&'s Key, i32)> {
        self.budgets_of(pod.shape()).find_map(|(key, budget)| Some((key, budget.allowed.filter(|_| pod.is_ready)?)))
    }

    fn why_unplannable(&self, pod: &PodRecord) -> Option<String> {
        match pod {
            _ if pod.breed.is_opaque => Some("It has scheduling rules that Tonnage cannot read.".into()),
            _ if self.is_consumer(pod) => {
                Some("It consumes a ProvisioningRequest, and so gets no node of its own.".into())
            }
            _ if pod.has_resource_claims => Some("It has resourceClaims, which Tonnage does not plan for.".into()),
            _ => self.storage.attach(pod.shape(), &pod.mounts).1,
        }
    }

    pub(super) fn budgets_of<'s>(&'s self, shape: &'s Shape) -> impl Iterator<Item = (&'s Key, &'s PodBudget)> {
        let from = self.pod_budgets.range(Key { namespace: shape.namespace.clone(), name: Name::default() }..);
        from.take_while(|(key, _)| key.namespace == shape.namespace).filter(|(_, b)| b.selector.matches(&shape.labels))
    }

    pub(super) fn is_under_closed_budget(&self, shape: &Shape) -> bool {
        self.budgets_of(shape).any(|(_, budget)| budget.is_closed)
    }

    /// The workloads that have pods of two revisions, and have made one lately.
    pub(super) fn rollouts(&self, now: Timestamp) -> FxHashSet<&Name> {
        let mut revisions = FxHashMap::default();
        let mixed = self.pods.live_breeds().filter(|breed| {
            let labels = &breed.shape.labels;
            let own = labels.get("pod-template-hash").or(labels.get("controller-revision-hash"));
            own.is_some_and(|own| *revisions.entry(&breed.workload).or_insert(own) != own)
        });
        let mixed: FxHashSet<&Name> = mixed.map(|breed| &breed.workload).collect();
        let pods = self.pods.all.values().take_while(|_| !mixed.is_empty());
        let recent =
            pods.filter(|pod| pod.role != Role::Daemon && now.duration_since(pod.created) < ROLLOUT_STALLS_AFTER);
        recent.map(PodRecord::workload).filter(|workload| mixed.contains(workload)).collect()
    }
}
