//! What stands between a pod and its eviction: its annotations, its kind, its disruption budgets, and a rollout.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use rustc_hash::{FxHashMap, FxHashSet};
use tonnage_api::marks;
use tonnage_model::Name;

use super::pod_budgets::{Eviction, Statuses};
use super::pods::Health;
use super::{ClusterState, Host, Key, NodeRecord, PodRecord, Role};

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

impl<'i> Statuses<'i> {
    /// The end of a sentence about the pod, if the Eviction API would refuse to evict so many like it at once.
    fn refusal(&mut self, cluster: &'i ClusterState, pod: &'i PodRecord, together: usize) -> Option<String> {
        let mut budgets = cluster.pod_budgets.of(pod.shape());
        let (key, budget) = budgets.next().filter(|_| pod.deleted.is_none() && pod.health != Health::Pending)?;
        if let Some((other, _)) = budgets.next() {
            let [first, second] = if key < other { [key, other] } else { [other, key] };
            return Some(format!("is under two PodDisruptionBudgets, {} and {}", first.name, second.name));
        }
        let cause = match budget.eviction(pod.health, self.of(key, budget)) {
            Eviction::Free => return None,
            Eviction::Allowed(_) if budget.is_closed() => "allows no eviction".into(),
            Eviction::Allowed(allowed) if together <= allowed as usize => return None,
            Eviction::Allowed(allowed) => {
                format!("allows {allowed} of the {together} pods that would end with the node")
            }
            Eviction::Refused => "allows no eviction".into(),
        };
        Some(format!("is under PodDisruptionBudget {}, which {cause}", key.name))
    }
}

/// Whether it tolerates a drain's taint, so that it is not evicted but ends when the machine does.
fn ends_with_node(pod: &PodRecord) -> bool {
    !pod.is_fixture() && !pod.is_evicted() && pod.deleted.is_none()
}

fn protection(pod: &PodRecord, now: Timestamp) -> Option<String> {
    let until = pod.protected_until.filter(|_| pod.is_protected(now))?;
    let end = if until == Timestamp::MAX { String::new() } else { format!(" until {}", until.strftime("%FT%TZ")) };
    Some(format!("has {}{end}", marks::DO_NOT_DISRUPT))
}

impl ClusterState {
    /// What forbids removing the machine, as far as its annotation and its pods say.
    pub fn obstacle(&self, host: &Host, is_drifted: bool) -> Option<Obstacle> {
        self.obstacle_among(&mut Statuses::new(self), host, is_drifted)
    }

    pub(super) fn obstacle_among<'i>(
        &'i self,
        budgets: &mut Statuses<'i>,
        host: &Host,
        is_drifted: bool,
    ) -> Option<Obstacle> {
        let (claim, node) = self.parts_of(host);
        let node = node?;
        let pods = || self.pods_on(&node.name);
        // Its drain ends at a deadline, whatever `do-not-disrupt` and budgets say.
        let has_deadline = is_drifted && claim.is_some_and(|claim| claim.grace_period().is_some());
        let lasting =
            self.why_protected(host, node, has_deadline, |pod| self.why_unmovable_among(&mut budgets.movable, pod));
        let downtime = || {
            let (key, _) =
                pods().find(|(_, pod)| !is_drifted && self.must_stay_up(pod, node) && !self.can_surge(pod))?;
            Some(format!("Pod {key} is the only replica, cannot surge, and is under {}: false.", marks::ALLOW_DOWNTIME))
        };
        let lasting = lasting.or_else(downtime);
        if lasting.is_some() || has_deadline {
            return lasting.map(Obstacle::Protected);
        }
        let evicted = pods().filter(|(_, pod)| pod.is_evicted()).find_map(|(key, pod)| {
            let resizing =
                || (pod.comes_back() && self.is_resizing(pod)).then(|| "is of a workload that is being resized".into());
            Some(format!("Pod {key} {}.", budgets.refusal(self, pod, 1).or_else(resizing)?))
        });
        let ending = || self.budget_against_ending(budgets, pods()).or_else(|| self.why_not_its_turn(host, node));
        // A drain that has been chosen waits for a replica that is on its way.
        let last = || self.why_workload_would_stop(node, !self.is_departing(host));
        evicted.or_else(ending).or_else(last).map(Obstacle::PodBudget)
    }

    /// If a replicated workload would be down: at once, or since its replicas can leave only together.
    pub(super) fn why_workload_would_stop(&self, node: &NodeRecord, counts_last: bool) -> Option<String> {
        let replicas =
            || self.pods_on(&node.name).filter(|(_, pod)| pod.is_serving() && pod.shape().replica_of.is_some());
        let is_twin = |(_, a): &(_, &PodRecord), (_, b): &(_, &PodRecord)| {
            std::sync::Arc::ptr_eq(&a.shared, &b.shared) && b.mounts.is_empty()
        };
        replicas().dedup_by(is_twin).find_map(|(key, pod)| {
            if counts_last && self.is_last_serving(pod) {
                return Some(format!("Pod {key} is the last replica of {} that is Ready.", pod.workload()));
            }
            let is_tied = ends_with_node(pod) || pod.draws_siblings() || self.storage.has_exclusive_disk(pod);
            let here = is_tied.then(|| replicas().filter(|(_, other)| other.workload() == pod.workload()).count())?;
            let end_together = ends_with_node(pod) || pod.draws_siblings() || self.shared_disk(pod).is_some();
            if end_together && here > 1 && here == self.serving.serving_of(pod.workload()) as usize {
                return Some(format!(
                    "All replicas of {} that are Ready are on it, and would stop together.",
                    pod.workload()
                ));
            }
            let is_last = pod.draws_siblings() || !self.has_serving_sibling(pod);
            (is_last && self.is_one_of_several(pod) && self.must_leave_first(pod)).then(|| {
                format!("Pod {key} must leave before another replica of {} can start elsewhere.", pod.workload())
            })
        })
    }

    /// What forbids going on with a drain. A StatefulSet's pod that waits for an earlier one to be back does not.
    pub fn why_drain_must_end(&self, host: &Host) -> Option<String> {
        let only_waits = |pod: &PodRecord, why: &String| {
            self.why_awaits_sibling(pod).is_some_and(|cause| why.ends_with(cause.trim_end_matches('.')))
        };
        let why_unmovable = |pod: &PodRecord| self.why_unmovable(pod).filter(|why| !only_waits(pod, why));
        self.why_protected(host, self.parts_of(host).1?, false, why_unmovable)
    }

    fn why_protected(
        &self,
        host: &Host,
        node: &NodeRecord,
        has_deadline: bool,
        mut why_unmovable: impl FnMut(&PodRecord) -> Option<String>,
    ) -> Option<String> {
        let first = |why: &mut dyn FnMut(&PodRecord) -> Option<String>| {
            self.pods_on(&node.name).find_map(|(key, pod)| Some(format!("Pod {key} {}.", why(pod)?)))
        };
        self.why_node_is_kept(host, node)
            .or_else(|| first(&mut |pod| protection(pod, self.now).filter(|_| !has_deadline)))
            .or_else(|| first(&mut why_unmovable))
    }

    fn why_node_is_kept(&self, host: &Host, node: &NodeRecord) -> Option<String> {
        let annotations =
            [(node.is_protected, marks::DO_NOT_DISRUPT), (node.is_scale_down_disabled, marks::SCALE_DOWN_DISABLED)];
        let annotated = annotations.into_iter().find_map(|(is_set, key)| is_set.then(|| format!("It has {key}.")));
        annotated
            .or_else(|| self.why_devices_keep(node))
            .or_else(|| Some(format!("It keeps room for ProvisioningRequest {}.", self.bookings_on(host).next()?.0)))
            .or_else(|| {
                Some(format!("The scheduler is about to put pod {} there.", self.expected_on(&node.name).next()?.0))
            })
    }

    /// The same as the next, asked only once for replicas that differ in nothing that it reads.
    fn why_unmovable_among(&self, movable: &mut FxHashSet<usize>, pod: &PodRecord) -> Option<String> {
        let is_plain = pod.mounts.is_empty() && pod.deleted.is_none() && !pod.is_outgrowing && !pod.has_resource_claims;
        let spec = Some(std::sync::Arc::as_ptr(&pod.shared).addr()).filter(|_| is_plain && pod.role == Role::Ordinary);
        if spec.is_some_and(|spec| movable.contains(&spec)) {
            return None;
        }
        let why = self.why_unmovable(pod);
        movable.extend(spec.filter(|_| why.is_none()));
        why
    }

    /// The end of a sentence about the pod, if no move may take it, whatever its budgets say.
    fn why_unmovable(&self, pod: &PodRecord) -> Option<String> {
        if pod.is_outgrowing {
            return Some("is about to be resized".into());
        }
        let unplannable = || self.why_unplannable(pod).filter(|_| pod.comes_back());
        let unplannable = || Some(format!("might not start elsewhere. {}", unplannable()?.trim_end_matches('.')));
        unplannable().or_else(|| self.why_lost(pod)).or_else(|| {
            // Those that share a disk must leave at once, and be bound together.
            let claim = self.shared_disk(pod).filter(|_| pod.comes_back())?;
            let is_free = self.can_steer(pod)
                && pod.shape().affinity.is_empty()
                && self.pod_budgets.of(pod.shape()).next().is_none();
            (!is_free)
                .then(|| format!("shares the ReadWriteOnce claim {claim} with a pod that it might not land beside"))
        })
    }

    /// The end of a sentence about the pod, if its eviction would lose it or its data.
    pub fn why_lost(&self, pod: &PodRecord) -> Option<String> {
        (pod.comes_back() && pod.deleted.is_none()).then_some(())?;
        let cause = pod
            .shared
            .eviction_hints
            .keeps_node(pod.has_controller(), self.storage.host_folders(pod))
            .map(String::from);
        cause.or_else(|| self.why_not_recreated(pod))
    }

    fn why_not_recreated(&self, pod: &PodRecord) -> Option<String> {
        let refused = self.is_refused(pod).then(|| "is of a workload whose new pods the scheduler refuses".into());
        refused.or_else(|| Some(format!("might not come back. {}", self.why_not_replaced(pod)?.trim_end_matches('.'))))
    }

    fn budget_against_ending<'i>(
        &'i self,
        budgets: &mut Statuses<'i>,
        pods: impl Iterator<Item = (&'i Key, &'i PodRecord)>,
    ) -> Option<String> {
        let ending = pods.filter(|(_, pod)| ends_with_node(pod)).collect_vec();
        let budget_of = |pod: &'i PodRecord| self.pod_budgets.of(pod.shape()).next().map(|(key, _)| key);
        let is_healthy = |pod: &PodRecord| matches!(pod.health, Health::Ready | Health::Unstated);
        let together = ending.iter().filter(|(_, pod)| is_healthy(pod)).counts_by(|(_, pod)| budget_of(pod));
        ending.iter().find_map(|(key, pod)| {
            let together = together.get(&budget_of(pod)).copied().unwrap_or(1);
            Some(format!("Pod {key} {}.", budgets.refusal(self, pod, together)?))
        })
    }

    /// The budgets of the pods that would end with the node.
    fn ending_budgets<'s>(&'s self, node: &str) -> Vec<&'s Key> {
        let ending = self.pods_on(node).filter(|(_, pod)| ends_with_node(pod));
        ending.flat_map(|(_, pod)| self.pod_budgets.of(pod.shape())).map(|(key, _)| key).unique().collect()
    }

    /// Those budgets, and the replicated workloads of those pods, each as a message names it.
    pub(super) fn ending_groups(&self, node: &str) -> Vec<Name> {
        let budgets = self.ending_budgets(node).into_iter().map(|key| format!("PodDisruptionBudget {key}").into());
        let ending = self.pods_on(node).filter(|(_, pod)| ends_with_node(pod));
        let workloads = ending.filter_map(|(_, pod)| pod.shape().replica_of.as_ref());
        budgets.chain(workloads.filter(|workload| self.serving.pods_of(workload) > 1).unique().cloned()).collect()
    }

    /// The successor of such a pod may land on another node that is leaving, which could then never end safely. So
    /// those nodes leave one at a time, and of two that were chosen the first by name does.
    fn why_not_its_turn(&self, host: &Host, node: &NodeRecord) -> Option<String> {
        let groups = Some(self.ending_groups(&node.name)).filter(|groups| !groups.is_empty())?;
        let claims = self.claims.values().filter(|claim| claim.is_deleting() || claim.is_chosen);
        let others = claims.flat_map(|claim| {
            self.nodes_of(claim)
                .filter(|other| other.name < node.name || claim.is_deleting() || !self.is_departing(host))
        });
        others.filter(|other| other.name != node.name).find_map(|other| {
            let group = self.ending_groups(&other.name).into_iter().find(|group| groups.contains(group))?;
            Some(format!("Pods of {group} would end with it, and others are ending with {}.", other.name))
        })
    }

    /// Why the machine of a node that was chosen and drained must not end yet, for the pods that were not evicted.
    pub fn why_not_terminated(&self, node: &NodeRecord) -> Option<String> {
        let mut ending = self.pods_on(&node.name).filter(|(_, pod)| ends_with_node(pod));
        let lost = ending.find_map(|(key, pod)| Some(format!("Pod {key} {}.", self.why_lost(pod)?)));
        lost.or_else(|| self.budget_against_termination(node))
    }

    /// Why a drained node's machine must not end yet: a replica that was not evicted would leave none that serves.
    pub fn why_termination_stops_workload(&self, node: &NodeRecord) -> Option<String> {
        let mut ending = self.pods_on(&node.name).filter(|(_, pod)| ends_with_node(pod) && pod.is_serving());
        let (key, _) = ending.find(|(_, pod)| {
            let Some(workload) = &pod.shape().replica_of else { return false };
            let gone: FxHashSet<&Name> = self.ending_first(node).map(|node| &node.name).collect();
            let stays = |node: &Name| self.nodes.contains_key(node) && !gone.contains(node);
            let serves_on = |other: &PodRecord| {
                other.workload() == workload && other.is_serving() && other.node.as_ref().is_some_and(stays)
            };
            self.wanted_replicas(&pod.shared).map_or_else(|| self.is_one_of_several(pod), |wanted| wanted > 1)
                && !self.pods.all.values().any(serves_on)
        })?;
        Some(format!("Pod {key} would end with the node, and no other replica would be Ready."))
    }

    /// The node, those that are ending already, and those of the draining ones that come before it by name.
    fn ending_first<'s>(&'s self, node: &'s NodeRecord) -> impl Iterator<Item = &'s NodeRecord> {
        let claims = self.claims.values().filter(|claim| claim.is_deleting());
        let before = claims.flat_map(|claim| {
            self.nodes_of(claim).filter(|other| other.name < node.name || claim.has_reached("InstanceTerminating"))
        });
        before.chain([node]).unique_by(|node| &node.name)
    }

    fn budget_against_termination(&self, node: &NodeRecord) -> Option<String> {
        let budgets = Some(self.ending_budgets(&node.name)).filter(|budgets| !budgets.is_empty())?;
        let pods = self.ending_first(node).flat_map(|node| self.pods_on(&node.name));
        let pods = pods.filter(|(_, pod)| self.pod_budgets.of(pod.shape()).any(|(key, _)| budgets.contains(&key)));
        self.budget_against_ending(&mut Statuses::new(self), pods)
    }

    /// Whether the node or one of its pods has `do-not-disrupt`.
    pub fn has_do_not_disrupt(&self, node: &NodeRecord) -> bool {
        node.is_protected || self.pods_on(&node.name).any(|(_, pod)| pod.is_protected(self.now))
    }

    /// The end of a sentence about the pod, if it must not be evicted voluntarily.
    pub fn why_kept(&self, pod: &PodRecord) -> Option<String> {
        let unplannable =
            || Some(format!("might not start again. {}", self.why_unplannable(pod)?.trim_end_matches('.')));
        let shared = || Some(format!("shares the ReadWriteOnce claim {} with another pod", self.shared_disk(pod)?));
        let budget = || Statuses::new(self).refusal(self, pod, 1).filter(|_| pod.role != Role::Static);
        protection(pod, self.now)
            .or_else(budget)
            .or_else(|| self.why_not_recreated(pod))
            .or_else(unplannable)
            .or_else(shared)
            .or_else(|| self.is_last_serving(pod).then(|| "is the last replica that is Ready".into()))
    }

    fn why_unplannable(&self, pod: &PodRecord) -> Option<String> {
        match pod {
            _ if pod.shared.is_opaque => Some("It has scheduling rules that Tonnage cannot read.".into()),
            _ if self.is_consumer(pod) => {
                Some("It consumes a ProvisioningRequest, and so gets no node of its own.".into())
            }
            _ if pod.has_resource_claims
                && let Some(why) = self.why_claims_stay(pod) =>
            {
                Some(why)
            }
            _ if pod.mounts.is_empty() => None,
            _ => self.storage.attach(pod.shape(), &pod.mounts).1,
        }
    }

    /// The workloads that have pods of two revisions, and have made one lately.
    pub(super) fn rollouts(&self, now: Timestamp) -> FxHashSet<&Name> {
        let mut revisions = FxHashMap::default();
        let mixed = self.pods.live_specs().filter(|shared| {
            let labels = &shared.shape.labels;
            let revision = labels.get("pod-template-hash").or(labels.get("controller-revision-hash"));
            revision.is_some_and(|revision| *revisions.entry(&shared.workload).or_insert(revision) != revision)
        });
        let mixed: FxHashSet<&Name> = mixed.map(|shared| &shared.workload).collect();
        let pods = self.pods.all.values().take_while(|_| !mixed.is_empty());
        let recent =
            pods.filter(|pod| pod.role != Role::Daemon && now.duration_since(pod.created) < ROLLOUT_STALLS_AFTER);
        recent.map(PodRecord::workload).filter(|workload| mixed.contains(workload)).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tonnage_api::objects::{Node, Pod};

    use super::*;
    use crate::Stored;

    #[test]
    fn a_machine_does_not_end_under_a_pod_that_was_not_evicted_and_would_be_lost() {
        let why = |owners| {
            let mut cluster = ClusterState::default();
            let spec = json!({"nodeName": "n", "containers": [{}],  "tolerations": [{"operator": "Exists"}]});
            let pod = json!({"metadata": {"name": "p", "ownerReferences": owners}, "spec": spec});
            serde_json::from_value::<Node>(json!({"metadata": {"name": "n"}})).unwrap().store(&mut cluster).unwrap();
            serde_json::from_value::<Pod>(pod).unwrap().store(&mut cluster).unwrap();
            cluster.why_not_terminated(&cluster.nodes["n"])
        };
        assert_eq!(why(json!([])).as_deref(), Some("Pod default/p has no controller to bring it back."));
        assert_eq!(why(json!([{"kind": "ReplicaSet", "name": "r", "controller": true}])), None);
    }
}
