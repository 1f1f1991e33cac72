//! PodDisruptionBudgets: their status, and the Eviction API's answer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};
use tonnage_api::field::{FieldError, Under};
use tonnage_api::objects::PodDisruptionBudget;
use tonnage_model::Selector;
use tonnage_state::{Key, convert};

use crate::store::{Change, Count, OwnerId, Part, Pod, PodId, Refusal, Store};
use crate::time::Time;

pub const KIND: &str = "PodDisruptionBudget";
/// How long after a change the status shows it.
const SYNC_TIME: Duration = Duration::from_millis(30);

struct Budget {
    selector: Selector,
    min_available: Option<Count>,
    max_unavailable: Option<Count>,
    always_allows_unhealthy: bool,
    pods: BTreeSet<PodId>,
}

#[derive(Clone, Copy)]
pub struct BudgetStatus {
    pub expected: u32,
    pub healthy: u32,
    pub desired: u32,
}

impl BudgetStatus {
    pub fn allowed(&self) -> u32 {
        if self.expected == 0 { 0 } else { self.healthy.saturating_sub(self.desired) }
    }
}

impl Budget {
    fn parse(json: &Value) -> Result<Self, FieldError> {
        let object: PodDisruptionBudget = serde_path_to_error::deserialize(json).map_err(FieldError::from)?;
        let selector = object.spec.selector.as_ref().map(convert::label_selector).transpose().under("spec.selector")?;
        Ok(Self {
            selector: selector.unwrap_or_else(Selector::nothing),
            min_available: Count::parse(&object.spec.min_available.0),
            max_unavailable: Count::parse(&object.spec.max_unavailable.0),
            always_allows_unhealthy: object.spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
            pods: BTreeSet::new(),
        })
    }

    fn status(&self, store: &Store) -> BudgetStatus {
        let pods = || self.pods.iter().filter_map(|id| store.pods.get(*id));
        let scale = || {
            // A Deployment counts once, however many ReplicaSets it has.
            let scaled = |pod: &Pod| {
                let owner = store.owners.get(pod.owner)?;
                if owner.deployment.is_some() { store.owners.get(pod.workload) } else { Some(owner) }
            };
            let replicas: BTreeMap<OwnerId, u32> =
                pods().filter_map(|pod| scaled(pod)).map(|owner| (owner.id, owner.replicas)).collect();
            replicas.values().sum::<u32>()
        };
        let (expected, desired) = match (self.max_unavailable, self.min_available) {
            (Some(most), _) => (scale(), scale().saturating_sub(most.rounded_up(scale()))),
            (None, Some(Count::Pods(least))) => (self.pods.len() as u32, least),
            (None, Some(share)) => (scale(), share.rounded_up(scale())),
            (None, None) => (0, 0),
        };
        BudgetStatus { expected, desired, healthy: pods().filter(|pod| pod.is_serving()).count() as u32 }
    }
}

#[derive(Default)]
pub struct PodBudgets {
    budgets: BTreeMap<Key, Budget>,
    outdated: BTreeSet<Key>,
    due: Option<Time>,
}

fn selects(key: &Key, budget: &Budget, pod: &Pod) -> bool {
    key.namespace == pod.key.namespace && budget.selector.matches(&pod.template.shape.labels)
}

impl PodBudgets {
    pub fn note(&mut self, store: &Store, change: &Change) -> Result<(), FieldError> {
        match change {
            Change::Object { kind, key, before, after } if kind == KIND => match after {
                Some(after) if before.as_ref().is_some_and(|before| before["spec"] == after["spec"]) => {}
                Some(after) => {
                    let mut budget = Budget::parse(after)?;
                    budget.pods = store.pods.all().filter(|pod| selects(key, &budget, pod)).map(|pod| pod.id).collect();
                    self.budgets.insert(key.clone(), budget);
                    self.outdated.insert(key.clone());
                }
                None => {
                    self.budgets.remove(key);
                }
            },
            Change::Pod { before, after } => {
                let Some(pod) = after.as_ref().or(before.as_ref()) else { return Ok(()) };
                for (key, budget) in self.budgets.iter_mut().filter(|(key, budget)| selects(key, budget, pod)) {
                    match after {
                        Some(_) => budget.pods.insert(pod.id),
                        None => budget.pods.remove(&pod.id),
                    };
                    self.outdated.insert(key.clone());
                }
            }
            _ => {}
        }
        if !self.outdated.is_empty() {
            self.due.get_or_insert(store.log.now + SYNC_TIME);
        }
        Ok(())
    }

    pub fn next_due(&self) -> Option<Time> {
        self.due
    }

    pub fn run(&mut self, store: &mut Store) -> Result<(), Refusal> {
        let now = store.log.now;
        if self.due.take_if(|due| *due <= now).is_none() {
            return Ok(());
        }
        for key in std::mem::take(&mut self.outdated) {
            let (Some(budget), Some(object)) = (self.budgets.get(&key), store.objects.get(KIND, &key)) else {
                continue;
            };
            let status = budget.status(store);
            let patch = json!({"status": {
                "observedGeneration": object["metadata"]["generation"],
                "expectedPods": status.expected,
                "currentHealthy": status.healthy,
                "desiredHealthy": status.desired,
                "disruptionsAllowed": status.allowed(),
            }});
            store.objects.patch(&mut store.log, KIND, &key, &patch, Part::Status)?;
        }
        Ok(())
    }

    /// The budgets that select the pod, as they stand now.
    pub fn of(&self, store: &Store, pod: &Pod) -> Vec<(&Key, BudgetStatus)> {
        let selecting = self.budgets.iter().filter(|(key, budget)| selects(key, budget, pod));
        selecting.map(|(key, budget)| (key, budget.status(store))).collect()
    }

    /// Whether the Eviction API lets the pod go.
    pub fn allow_eviction(&self, store: &Store, pod: &Pod) -> Result<(), Refusal> {
        if pod.started.is_none() || pod.is_terminating() {
            return Ok(());
        }
        let (key, status) = match &self.of(store, pod)[..] {
            [] => return Ok(()),
            [(key, status)] => (*key, *status),
            _ => return Err(Refusal::SeveralBudgets),
        };
        let is_met = status.healthy >= status.desired && status.desired > 0;
        let is_free = pod.ready.is_none() && (self.budgets[key].always_allows_unhealthy || is_met);
        if is_free || status.allowed() > 0 { Ok(()) } else { Err(Refusal::DisruptionBudget) }
    }
}
