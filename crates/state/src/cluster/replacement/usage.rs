//! Who uses a namespace's quotas, and what that leaves for one workload.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use rustc_hash::{FxHashMap, FxHashSet};
use tonnage_model::Name;

use super::Replacement;
use super::quota::QuotaLimit;
use crate::cluster::pods::SharedPodSpec;
use crate::cluster::{ClusterState, Key};
use crate::resources::PodResources;
use crate::vertical::Link;

/// An admitted pod that the watch has not brought by then was refused after all.
const ARRIVES_WITHIN: SignedDuration = SignedDuration::from_secs(5);

/// A pod that our webhook has answered for, and that is not in the cluster state yet.
pub(super) struct InFlight {
    since: Timestamp,
    controller: Option<Link>,
    workload: Link,
    resources: PodResources,
}

/// Pods that a controller is yet to make, at the size of its template.
struct Missing {
    workload: Link,
    each: i128,
    count: i64,
}

pub(super) struct LimitUsage {
    pub limit: QuotaLimit,
    /// What admission counts now.
    pub used: i128,
    /// What will still count once the quota's status has caught up.
    settled: i128,
    by_workload: FxHashMap<Link, i128>,
    missing: Vec<Missing>,
}

/// A workload is a topmost controller. Pods that have none count as the default link's.
pub(super) struct QuotaUsage {
    pub limits: Vec<LimitUsage>,
    pods: FxHashMap<Link, i64>,
    /// For each limit and workload: by how much its pods would come back larger, with those of the workloads before it.
    growth: OnceLock<Vec<BTreeMap<Link, i128>>>,
}

impl LimitUsage {
    fn of_workload(&self, workload: &Link) -> i128 {
        self.by_workload.get(workload).copied().unwrap_or(0)
    }

    /// What the missing pods of these workloads would take, if one of them fits into the room.
    fn awaited(&self, room: i128, counts: impl Fn(&Link) -> bool) -> i128 {
        let able = self.missing.iter().filter(|missing| missing.each <= room && counts(&missing.workload));
        able.fold(0, |sum, missing| missing.each.saturating_mul(missing.count.into()).saturating_add(sum))
    }

    /// What is used or awaited. A controller that waits for room takes what an eviction gives back.
    pub fn claimed(&self, workload: &Link) -> i128 {
        self.used.saturating_add(self.awaited(self.limit.hard - self.used + self.of_workload(workload), |_| true))
    }

    /// What a pod may have, so that all `wanted` pods of its workload could have as much, and so that it fits now
    /// beside the pods that are missing. `returned` is the charge of a pod that goes first.
    pub fn room(&self, workload: &Link, wanted: i64, lacking: i64, returned: Option<i128>) -> i128 {
        let (hard, of_workload) = (self.limit.hard, self.of_workload(workload));
        let of_others = self.awaited(hard - self.settled + of_workload, |other| other != workload);
        let share = (hard - self.settled + of_workload).saturating_sub(of_others) / i128::from(wanted.max(1));
        let free = (hard - self.used).saturating_sub(of_others);
        share.min(match returned {
            Some(returned) => free.saturating_add(returned).saturating_sub(self.awaited(hard, |link| link == workload)),
            None => free / i128::from(lacking.max(1)),
        })
    }
}

impl QuotaUsage {
    pub fn pods_of(&self, workload: &Link) -> i64 {
        self.pods.get(workload).copied().unwrap_or(0)
    }

    /// Why a new pod would be refused now, or once `gone` has gone.
    pub fn refusal(&self, pod: &PodResources, gone: Option<&PodResources>) -> Option<String> {
        let returned = |limit: &QuotaLimit| gone.map_or(0, |gone| limit.charge(gone));
        self.limits.iter().find_map(|quota| quota.limit.refusal(pod, quota.used - returned(&quota.limit)))
    }
}

impl Replacement {
    pub(super) fn limits_in(&self, namespace: &Name) -> impl Iterator<Item = &QuotaLimit> {
        let from = self.quotas.range(Key { namespace: namespace.clone(), name: Name::default() }..);
        from.take_while(move |(key, _)| key.namespace == *namespace).flat_map(|(_, limits)| limits)
    }

    /// For a pod that the watch brings for the first time.
    pub(super) fn note_created(&mut self, shared: &SharedPodSpec) {
        let Some(all) = self.in_flight.get_mut().get_mut(&shared.shape.namespace) else { return };
        let controller = shared.controller();
        if let Some(at) = all.iter().position(|entry| entry.controller == controller) {
            all.remove(at);
        }
    }
}

impl ClusterState {
    pub(in crate::cluster) fn workload_of(&self, shared: &SharedPodSpec) -> Link {
        let top = |controller| self.top(&shared.shape.namespace, &controller, shared.likely_parent().as_ref());
        shared.controller().map(top).unwrap_or_default()
    }

    /// Counts a pod against the quotas from now on, so that a burst of admissions cannot outrun their status.
    pub(super) fn note_in_flight(
        &self,
        namespace: &Name,
        controller: Option<Link>,
        workload: Link,
        resources: PodResources,
    ) {
        let admitted = InFlight { since: self.now, controller, workload, resources };
        self.replacement.in_flight.borrow_mut().entry(namespace.clone()).or_default().push(admitted);
        self.replacement.usage.borrow_mut().remove(namespace);
    }

    /// `None` if no quota there is about pods.
    pub(super) fn quota_usage(&self, namespace: &Name) -> Option<Arc<QuotaUsage>> {
        self.replacement.limits_in(namespace).next()?;
        let mut known = self.replacement.usage.borrow_mut();
        if let Some(all) = self.replacement.in_flight.borrow_mut().get_mut(namespace) {
            let expired = all.partition_point(|entry| self.now.duration_since(entry.since) >= ARRIVES_WITHIN);
            if all.drain(..expired).count() > 0 {
                known.remove(namespace);
            }
        }
        Some(known.entry(namespace.clone()).or_insert_with(|| Arc::new(self.count_usage(namespace))).clone())
    }

    /// A sentence for each quota that has no room for the pods that controllers are yet to make.
    pub fn exceeded_quotas(&self) -> Vec<String> {
        let namespaces = self.replacement.quotas.keys().map(|key| &key.namespace).dedup();
        let mut found = Vec::new();
        for (namespace, usage) in namespaces.filter_map(|namespace| Some((namespace, self.quota_usage(namespace)?))) {
            for limit_usage @ LimitUsage { limit, used, .. } in &usage.limits {
                let awaited = limit_usage.awaited(i128::MAX, |_| true);
                if awaited > 0 && used.saturating_add(awaited) > limit.hard {
                    let [hard, needed] =
                        [limit.hard, used.saturating_add(awaited)].map(|amount| limit.describe(amount));
                    let QuotaLimit { quota, name, .. } = limit;
                    found.push(format!("ResourceQuota {namespace}/{quota} allows {hard} of {name}, and the pods of this plan need {needed}, so some would be refused."));
                }
            }
        }
        found
    }

    /// Each with its workload and how many it lacks. `made` has the pods of each controller.
    fn missing_pods(&self, namespace: &Name, made: &FxHashMap<Link, i64>) -> Vec<(Link, PodResources, i64)> {
        let parents: FxHashSet<_> = self.owners_in(namespace).filter_map(|(_, owner)| owner.parent.as_ref()).collect();
        let ranges = self.limit_ranges(namespace);
        let each = self.owners_in(namespace).filter(|(link, _)| !parents.contains(link)).filter_map(|(link, owner)| {
            let count = Some(owner.wanted? - made.get(link).unwrap_or(&0)).filter(|count| *count > 0)?;
            let resources = self.with_defaults(&ranges, &self.template_of(namespace, link)?.resources);
            Some((self.top(namespace, link, None), resources, count))
        });
        each.collect()
    }

    fn count_usage(&self, namespace: &Name) -> QuotaUsage {
        let in_flight = self.replacement.in_flight.borrow();
        let stored = self.replacement.specs_in(namespace).map(|(shared, count)| {
            (self.maker(shared), self.workload_of(shared), &*shared.admitted.resources, i64::from(*count))
        });
        let coming = in_flight.get(namespace).into_iter().flatten();
        let all: Vec<_> = stored
            .chain(coming.map(|entry| (entry.controller.clone(), entry.workload.clone(), &entry.resources, 1)))
            .collect();
        let (mut made, mut pods) = (FxHashMap::default(), FxHashMap::default());
        for (maker, workload, _, count) in &all {
            if let Some(maker) = maker {
                *made.entry(maker.clone()).or_default() += count;
            }
            *pods.entry(workload.clone()).or_default() += count;
        }
        let missing = self.missing_pods(namespace, &made);
        let limits = self.replacement.limits_in(namespace).map(|limit| {
            let mut by_workload = FxHashMap::<Link, i128>::default();
            for (_, workload, resources, count) in &all {
                *by_workload.entry(workload.clone()).or_default() += limit.charge(resources) * i128::from(*count);
            }
            let counted: i128 = by_workload.values().sum();
            let used = counted.max(limit.reported);
            let missing = missing.iter().map(|(workload, resources, count)| Missing {
                workload: workload.clone(),
                each: limit.charge(resources),
                count: *count,
            });
            // Files may lack some of the pods that the status counts.
            let settled = if self.storage.is_partial { used } else { counted };
            LimitUsage { limit: limit.clone(), used, settled, by_workload, missing: missing.collect() }
        });
        QuotaUsage { limits: limits.collect(), pods, growth: OnceLock::new() }
    }

    /// Of the limit at that index: what would be used in addition if every pod of the workload were replaced, along
    /// with those of each earlier workload that has room for it. So any of them may be evicted at the same time.
    pub(super) fn growth(&self, namespace: &Name, usage: &QuotaUsage, at: usize, workload: &Link) -> i128 {
        let all = usage.growth.get_or_init(|| {
            let mut all = vec![BTreeMap::<Link, i128>::new(); usage.limits.len()];
            for (shared, count) in self.replacement.specs_in(namespace).filter(|(shared, _)| shared.is_controlled) {
                let least = self.least_next_pod(shared);
                for (limit_usage, LimitUsage { limit, .. }) in all.iter_mut().zip(&usage.limits) {
                    let more = (limit.charge(&least) - limit.charge(&shared.admitted.resources)) * i128::from(*count);
                    if more > 0 {
                        *limit_usage.entry(self.workload_of(shared)).or_default() += more;
                    }
                }
            }
            for (limit_usage, usage) in all.iter_mut().zip(&usage.limits) {
                let mut granted = 0;
                for more in limit_usage.values_mut() {
                    *more += granted;
                    granted = if usage.used + *more <= usage.limit.hard { *more } else { granted };
                }
            }
            all
        });
        all[at].get(workload).copied().unwrap_or(0)
    }
}
