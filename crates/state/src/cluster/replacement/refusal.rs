//! Why an evicted pod would not come back.

use jiff::Timestamp;
use tonnage_api::objects::PodSpec;
use tonnage_model::Name;

use super::template::ordinal;
use crate::cluster::{ClusterState, Key, PodRecord, Role};
use crate::resources::PodResources;
use crate::vertical::Link;

impl ClusterState {
    /// A sentence, if no pod would come in the place of this one. It holds however many pods are evicted with it.
    pub fn why_not_replaced(&self, pod: &PodRecord) -> Option<String> {
        let controller = pod.shared.controller().filter(|_| pod.deleted.is_none() && pod.role != Role::Static)?;
        let namespace = &pod.shape().namespace;
        // Its controller is about to delete it.
        if self.owner(namespace, &controller).is_some_and(|owner| owner.wanted == Some(0)) {
            return None;
        }
        if self.replacement.terminating_namespaces.contains(namespace) {
            return Some(format!("Its namespace {namespace} is being deleted, and takes no new pod."));
        }
        if let Some(why) = self.why_no_pods(pod, &controller, self.now) {
            return Some(why);
        }
        if let Some(node) = &self.next_pod(&pod.shared).pinned_to {
            return Some(format!("Its template sets nodeName, so it can come back only on {node}."));
        }
        let cause = self
            .missing_object(pod)
            .or_else(|| pod.shared.admitted.violations.refusal(self.namespaces.get(namespace)?));
        cause.or_else(|| self.next_refusal(pod)).map(|cause| format!("Its replacement would be refused: {cause}."))
    }

    fn why_no_pods(&self, pod: &PodRecord, controller: &Link, now: Timestamp) -> Option<String> {
        let namespace = &pod.shape().namespace;
        let owner = self.owner(namespace, controller);
        if owner.is_none() && controller.is_built_in() && self.replacement.listed_kinds.contains(&*controller.kind) {
            return Some(format!("Its {controller} does not exist."));
        }
        let parent = owner.map_or_else(|| pod.shared.likely_parent(), |owner| owner.parent.clone());
        let troubled = [Some(controller), parent.as_ref()]
            .into_iter()
            .flatten()
            .find_map(|link| Some(format!("Its {link} {}.", self.owner(namespace, link)?.why_no_pods(now)?)));
        troubled.or_else(|| self.why_awaits_sibling(pod))
    }

    pub(in crate::cluster) fn why_awaits_sibling(&self, pod: &PodRecord) -> Option<String> {
        let (awaited, controller) = (self.awaited_sibling(pod)?, pod.shared.controller()?);
        Some(format!("Its {controller} makes its pods in order, and waits until {} is ready.", awaited.name))
    }

    /// An earlier pod of its StatefulSet, which must be ready before this one would be made again.
    fn awaited_sibling(&self, pod: &PodRecord) -> Option<Key> {
        let controller = pod.shared.controller().filter(|_| pod.role == Role::Stateful)?;
        let namespace = &pod.shape().namespace;
        let earlier = i64::from(self.owner(namespace, &controller)?.waits_from?)..ordinal(&pod.shape().labels)?;
        let mut earlier = earlier
            .map(|ordinal| Key { namespace: namespace.clone(), name: format!("{}-{ordinal}", controller.name).into() });
        earlier.find(|key| self.pod(key).is_none_or(|sibling| !sibling.is_ready || sibling.deleted.is_some()))
    }

    /// A running pod outlives the classes and the account that it names, but no new one is admitted without them.
    fn missing_object(&self, pod: &PodRecord) -> Option<String> {
        let (namespace, next) = (&pod.shape().namespace, self.next_pod(&pod.shared));
        let PodResources { priority_class, runtime_class, service_account, .. } = &*next.written;
        let account = Key { namespace: namespace.clone(), name: service_account.clone() };
        let is_built_in = priority_class.starts_with("system-");
        let named = [
            (
                "PriorityClass",
                priority_class,
                is_built_in || self.defaults.priority_classes.contains_key(priority_class),
            ),
            ("RuntimeClass", runtime_class, self.defaults.runtime_classes.contains_key(runtime_class)),
            ("ServiceAccount", service_account, self.replacement.service_accounts.contains_key(&account)),
        ];
        let mut missing = named.into_iter().filter(|(_, name, exists)| !name.is_empty() && !exists);
        let (kind, name, _) = missing.find(|(kind, ..)| self.replacement.listed_kinds.contains(*kind))?;
        Some(format!("its {kind} {name} does not exist"))
    }

    /// An evicted pod's charge is given back once it has gone, and its controller tries until then.
    fn next_refusal(&self, pod: &PodRecord) -> Option<String> {
        let (namespace, running) = (&pod.shape().namespace, &pod.shared.admitted.resources);
        let usage = self.quota_usage(namespace);
        if usage.is_none() && self.defaults.ranges_in(namespace).next().is_none() {
            return None;
        }
        let next = self.least_next_pod(&pod.shared);
        self.limit_ranges(namespace).refusal(&next).or_else(|| {
            let (usage, workload) = (usage?, self.workload_of(&pod.shared));
            usage.limits.iter().enumerate().find_map(|(at, quota)| {
                let [returned, charge] = [running, &next].map(|pod| quota.limit.charge(pod));
                let growth = || self.growth(namespace, &usage, at, &workload) - (charge - returned);
                let beside = if charge > returned { growth() } else { 0 };
                quota.limit.refusal(&next, quota.claimed(&workload).saturating_add(beside - returned))
            })
        })
    }

    /// Whether its successor would be admitted while it still runs.
    pub(in crate::cluster) fn has_quota_for_another(&self, pod: &PodRecord) -> bool {
        let usage = self.quota_usage(&pod.shape().namespace);
        usage.is_none_or(|usage| usage.refusal(&self.least_next_pod(&pod.shared), None).is_none())
    }

    /// Why the API server would refuse such a pod however much room its quotas have, as the end of a sentence.
    pub fn why_out_of_range(&self, namespace: &Name, spec: &PodSpec) -> Option<String> {
        let ranges = self.limit_ranges(namespace);
        let pod = self.with_defaults(&ranges, &PodResources::of(spec));
        let over_limit = || {
            pod.containers.iter().find_map(|container| {
                let mut limits = container.stated.limits.iter();
                let (resource, _) = limits.find(|(name, limit)| container.stated.requests.get(name) > Some(*limit))?;
                Some(format!("container {} requests more {resource} than its limit", container.name))
            })
        };
        let unstated = || self.replacement.limits_in(namespace).find_map(|limit| limit.unstated(&pod));
        ranges.refusal(&pod).or_else(over_limit).or_else(unstated)
    }

    /// Why the LimitRanges or quotas would refuse a new pod now, as the end of a sentence. Webhooks play no part.
    pub fn why_refused(&self, namespace: &Name, spec: &PodSpec) -> Option<String> {
        let ranges = self.limit_ranges(namespace);
        let pod = self.with_defaults(&ranges, &PodResources::of(spec));
        ranges.refusal(&pod).or_else(|| self.quota_usage(namespace)?.refusal(&pod, None))
    }
}
