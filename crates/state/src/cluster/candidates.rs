//! Whether a node is a candidate for disruption, and for which reason.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashSet;
use tonnage_api::field::FieldError;
use tonnage_api::marks;
use tonnage_model::{
    Candidate, Charges, Interruption, Name, Node, Pool, PoolTerms, Price, Reason, SavingsPolicy, Tenant, keys,
};

use super::pod_budgets::Statuses;
use super::storage::Users;
use super::{Allowance, ClaimRecord, ClusterState, Host, Key, NodeRecord, Obstacle, PodRecord, View};
use crate::convert::{Consolidation, Disruption, Level, disruption, resources};

/// What an eviction must save in a pool whose pods keep coming and going, as a share of its average pod's price.
const IN_A_BUSY_POOL: f64 = 1.5;

/// How careful a survey is.
#[derive(Clone, Debug, Default)]
pub struct DisruptionPolicy {
    pub savings: SavingsPolicy,
    /// For the pools that state none.
    pub level: Level,
    /// A node's pods must have stayed as they are for this long, whatever its pool says.
    pub settle: Duration,
    /// Pods that were moved are not moved again for this long, unless their pool loses a pod.
    pub cooldown: Duration,
    pub steers: bool,
    /// Nodes that are leaving use up no budget, since they will be gone.
    pub looks_past_drains: bool,
    /// The pool that nodes of no pool are taken to be in.
    pub assumed_pool: Option<Name>,
}

/// What kind of thing keeps a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeepCause {
    /// A user's annotation, budget or mistake.
    Blocked,
    Lasting,
    /// Pods that come and go.
    Passing,
}

pub(super) struct CandidateFilter<'s> {
    cluster: &'s ClusterState,
    policy: &'s DisruptionPolicy,
    now: Timestamp,
    /// For the pools that may launch: their rules, or what is wrong with those.
    rules: BTreeMap<&'s Name, Result<Disruption, FieldError>>,
    allowances: BTreeMap<Name, Allowance>,
    rollouts: FxHashSet<&'s Name>,
    budgets: Statuses<'s>,
    wrong_commitment: Option<String>,
}

/// The error is why the node stays.
type Eligibility<T> = Result<T, (KeepCause, String)>;

fn stays<T>(why: impl Into<String>) -> Eligibility<T> {
    Err((KeepCause::Lasting, why.into()))
}

fn waits<T>(why: &str) -> Eligibility<T> {
    Err((KeepCause::Passing, why.into()))
}

/// Whether the machine is the planned one, and still has all the pods that it was planned for.
pub(super) fn is_as_planned(claim: &ClaimRecord, node: &Node) -> bool {
    let planned = claim.annotation(marks::PLANNED).and_then(|planned| planned.split_once(' '));
    let asked = claim.object.spec.resources.as_ref().and_then(|asked| resources("", &asked.requests).ok());
    planned.is_some_and(|(kind, _)| kind == claim.group().map_or(node.labels.text(keys::INSTANCE_TYPE), Name::as_str))
        && asked.is_some_and(|asked| asked.iter().all(|(name, amount)| node.residents.requested().get(name) >= amount))
}

impl<'s> CandidateFilter<'s> {
    pub fn new(cluster: &'s ClusterState, policy: &'s DisruptionPolicy, pools: &'s [Pool]) -> Self {
        let rules = pools.iter().map(|pool| {
            // A group goes by the NodePool that selects it.
            let name = pool.labels.get(keys::NODE_POOL).unwrap_or(&pool.name);
            let rules = disruption(cluster.pools.get(name).unwrap_or(&Default::default()));
            (name, rules)
        });
        let (now, budgets) = (cluster.now, Statuses::new(cluster));
        let (allowances, rollouts) = (cluster.allowances(now), cluster.rollouts(now));
        Self {
            cluster,
            policy,
            now,
            rules: rules.collect(),
            allowances,
            rollouts,
            budgets,
            wrong_commitment: cluster.wrong_commitment(),
        }
    }

    /// For each pool whose rules are valid.
    pub fn all_terms(&self, view: &View, prices: &[Option<Price>]) -> BTreeMap<Name, PoolTerms> {
        let valid = self.rules.iter().filter_map(|(pool, rules)| Some((*pool, rules.as_ref().ok()?)));
        valid.map(|(pool, rules)| (pool.clone(), self.terms(pool, rules, view, prices))).collect()
    }

    fn is_within(&self, since: Timestamp, span: Duration) -> bool {
        !span.is_zero() && since.checked_add(span).map_or(true, |end| self.now < end)
    }

    pub fn pool_of<'n>(&'n self, node: &'n NodeRecord) -> Option<&'n Name> {
        node.pool().or(self.policy.assumed_pool.as_ref().filter(|_| !node.is_control_plane()))
    }

    /// Whether the pool's `consolidateAfter` has yet to pass.
    fn is_in_window(&self, claim: Option<&ClaimRecord>, node: &NodeRecord) -> bool {
        let after = self.pool_of(node).and_then(|pool| self.rules.get(pool)?.as_ref().ok()?.consolidate_after);
        after.is_some_and(|after| !after.is_zero() && self.is_within(self.cluster.quiet_since(claim, node), after))
    }

    /// Whether pods may be moved to the node. In a busy pool nearly every node is in its window at any time.
    pub fn takes_pods(&self, claim: Option<&ClaimRecord>, node: &NodeRecord) -> bool {
        let is_busy = || node.pool().is_some_and(|pool| self.cluster.has_trend(pool));
        !self.is_in_window(claim, node) || is_busy()
    }

    /// Why its pods are not to be moved for the sake of price.
    fn why_too_soon(&self, claim: Option<&ClaimRecord>, record: &NodeRecord, node: &Node) -> Option<String> {
        let pods = || self.cluster.pods_on(&record.name).map(|(_, pod)| pod);
        if let Some(pod) = pods().find(|pod| !self.rollouts.is_empty() && self.rollouts.contains(pod.workload())) {
            return Some(format!("{} is being rolled out.", pod.workload()));
        }
        if let Some(pod) = pods().find(|pod| self.cluster.has_taken_a_buffers_room(pod.workload())) {
            return Some(format!("The last pod of {} to be moved took a CapacityBuffer's room.", pod.workload()));
        }
        let in_pool = record.pool().and_then(|pool| self.cluster.trends.last_loss(pool));
        let loss = self.cluster.activity.last_loss(record).max(in_pool);
        let was_moved =
            |pod: &PodRecord| pod.is_successor && loss.is_none_or(|loss| loss.as_second() <= pod.created.as_second());
        let replaces = |claim: &&ClaimRecord| claim.annotation(marks::REPLACES).is_some();
        let is_recent = |time: Timestamp| self.is_within(time, self.policy.cooldown);
        let was_launched_for_them = || {
            record.created.is_some_and(|created| is_recent(created) && loss.is_none_or(|loss| loss <= created))
                && claim.filter(replaces).is_some_and(|claim| is_as_planned(claim, node))
        };
        if pods().any(|pod| was_moved(pod) && is_recent(pod.created)) || was_launched_for_them() {
            return Some("Some of its pods have just been moved there.".into());
        }
        let overlays = claim?.annotation(marks::OVERLAYS)?;
        let broken = self.cluster.broken_overlay(overlays)?;
        Some(format!("It was bought under NodeOverlay {broken}, which is now rejected."))
    }

    /// The reason to disrupt the node, given whether any of its pods weighs anything.
    fn reason(
        &self,
        host: &Host,
        pool: &Name,
        rules: &Disruption,
        is_empty: bool,
        is_drifted: bool,
    ) -> Eligibility<Reason> {
        let (claim, Some(record)) = self.cluster.parts_of(host) else { return stays("It has no node.") };
        let is_quiet = rules.consolidate_after.is_some() && !self.is_in_window(claim, record);
        let may_go_empty = self.allowances.get(pool).is_none_or(|left| left.left(rules, Reason::Empty, self.now) > 0);
        match rules.policy {
            _ if is_empty && is_quiet && (may_go_empty || !is_drifted) => Ok(Reason::Empty),
            _ if is_drifted => Ok(Reason::Drifted),
            _ if rules.consolidate_after.is_none() => stays("Its NodePool has consolidateAfter: Never."),
            Consolidation::WhenEmpty if !is_empty => stays("It is not empty, and its NodePool consolidates WhenEmpty."),
            _ if !is_quiet => waits("Its pods have changed within its NodePool's consolidateAfter."),
            _ => Ok(Reason::Underutilized),
        }
    }

    /// With the pod behind each tenant.
    pub fn candidate(
        &mut self,
        at: usize,
        host: &Host,
        node: &Node,
        (price, charges): (Option<Price>, &Charges),
        is_drifted: bool,
    ) -> Eligibility<(Candidate, Vec<Option<Key>>)> {
        let cluster = self.cluster;
        let (claim, Some(record)) = cluster.parts_of(host) else { return stays("It is still starting.") };
        let Some(pool) = self.pool_of(record).cloned() else { return stays("It belongs to no NodePool.") };
        let rules = match (self.rules.get(&pool), cluster.pools.get(&pool)) {
            _ if node.departing => return stays("It is already leaving."),
            _ if !cluster.is_initialized(host) => return stays("It is still starting."),
            (Some(Ok(rules)), _) => rules,
            (Some(Err(cause)), _) => return Err((KeepCause::Blocked, format!("NodePool {pool} is invalid: {cause}."))),
            (None, Some(object)) if object.spec.replicas.is_some() => {
                return stays(format!("NodePool {pool} is static."));
            }
            (None, Some(_)) => return stays(format!("NodePool {pool} is not ready.")),
            (None, None) => return stays(format!("NodePool {pool} does not exist.")),
        };
        if cluster.nominees(host).next().is_some() || cluster.successors_awaited_on(host) > 0 {
            return waits("It keeps room for pods that are on their way.");
        }
        if cluster.pods_on(&record.name).any(|(_, pod)| pod.is_outgrowing) {
            return waits("One of its pods is about to be resized.");
        }
        let (tenants, pods) = cluster.tenants(host, record, node);
        // Weightless pods may need a new node, which only drift would launch for them.
        let is_empty =
            tenants.iter().zip(&pods).all(|(tenant, pod)| tenant.cost <= 0.0 && pod.is_some() && !is_drifted);
        let reason = self.reason(host, &pool, rules, is_empty, is_drifted);
        let obstacle = cluster.obstacle_among(&mut self.budgets, host, reason == Ok(Reason::Drifted));
        if let Some(Obstacle::Protected(why) | Obstacle::PodBudget(why)) = obstacle {
            return Err((KeepCause::Blocked, why));
        }
        let reason = reason?;
        if reason == Reason::Underutilized {
            if price.is_none() {
                return stays(format!(
                    "The catalog has no price for its type, {:?}, as {} in its zone.",
                    node.labels.text(keys::INSTANCE_TYPE),
                    node.labels.get(keys::CAPACITY_TYPE).map_or("on-demand", |kind| kind.as_str())
                ));
            }
            if let Some(why) = &self.wrong_commitment {
                return Err((KeepCause::Blocked, why.clone()));
            }
            if let Some(why) = self.why_too_soon(claim, record, node) {
                return stays(why);
            }
        }

        let life_left = claim
            .and_then(|claim| Some(1.0 - claim.age(self.now).as_secs_f64() / claim.lifetime()?.as_secs_f64().max(1.0)));
        let (price, life_left) = (price.unwrap_or_default(), life_left.unwrap_or(1.0).max(0.0));
        let is_settled = || !self.is_within(cluster.quiet_since(claim, record), self.policy.settle);
        let is_ready = !record.is_held() && (reason == Reason::Drifted || is_settled());
        let ending_groups = cluster.ending_groups(&record.name);
        let charges = charges.clone();
        Ok((Candidate { node: at, pool, reason, price, charges, tenants, ending_groups, life_left, is_ready }, pods))
    }

    fn terms(&self, pool: &Name, rules: &Disruption, view: &View, prices: &[Option<Price>]) -> PoolTerms {
        let records =
            view.hosts.iter().zip(prices).filter_map(|(host, price)| Some((self.cluster.parts_of(host).1?, price)));
        let in_pool: Vec<_> = records.filter(|(record, _)| self.pool_of(record) == Some(pool)).collect();
        let mut allowance = self.allowances.get(pool).copied().unwrap_or_default();
        allowance.out_of_service -= if self.policy.looks_past_drains { allowance.departing } else { 0 };
        allowance.nodes += in_pool.iter().filter(|(record, _)| record.pool().is_none()).count();
        let balance = (rules.policy == Consolidation::Balanced).then(|| {
            let pods = in_pool.iter().flat_map(|(record, _)| self.cluster.pods_on(&record.name));
            let cost: f64 = pods.filter(|(_, pod)| pod.comes_back()).map(|(_, pod)| pod.cost()).sum();
            (in_pool.iter().filter_map(|(_, price)| **price).sum(), in_pool.len() as f64 + cost)
        });
        let mut allowed = Reason::ALL.map(|reason| allowance.left(rules, reason, self.now));
        if allowance.out_of_service == 0 {
            allowed[Reason::Underutilized as usize] = allowed[Reason::Underutilized as usize].max(rules.least_merged());
        }
        let weight = rules.level.unwrap_or(self.policy.level).weight();
        let outlook = self.cluster.outlook(pool, &view.snapshot.nodes, prices);
        PoolTerms {
            allowed,
            balance,
            least_saving: weight * self.policy.savings.least_saving,
            eviction_price: Price::from_dollars(weight * IN_A_BUSY_POOL * outlook.churn * outlook.pod_price.dollars()),
            takes_pods_at_once: rules.consolidate_after.is_some_and(|wait| wait.is_zero()),
            headroom: outlook.growth.into_iter().chain(outlook.rollout).collect(),
        }
    }
}

impl ClusterState {
    fn interruption(&self, pod: &PodRecord) -> Interruption {
        match self.restart_ratio(pod) {
            Some(ratio) => Interruption::Restart(ratio),
            None if !self.is_only_replica(pod) => Interruption::None,
            None if self.can_surge(pod) => Interruption::Surge,
            None => Interruption::Outage,
        }
    }
    /// With the pod behind each.
    pub(super) fn tenants(&self, host: &Host, record: &NodeRecord, node: &Node) -> (Vec<Tenant>, Vec<Option<Key>>) {
        let returning = self.pods_on(&record.name).enumerate().filter(|(_, (_, pod))| pod.comes_back());
        let users = Users::among(self, returning.clone().map(|(_, (_, pod))| (&**pod.shape(), &*pod.mounts, 1)));
        let mut last: Option<(&PodRecord, [bool; 2])> = None;
        let mut replicated = None;
        let real = returning.map(|(resident, (key, pod))| {
            // Replicas come in a row, since they are sorted by name.
            let twin = last.filter(|(other, _)| {
                Arc::ptr_eq(&other.shared, &pod.shared)
                    && other.is_modelled == pod.is_modelled
                    && !(other.has_resource_claims || pod.has_resource_claims)
                    && other.mounts.len() + pod.mounts.len() == 0
            });
            let find = || {
                let is_changed = !Arc::ptr_eq(&self.next_shape(pod), pod.shape())
                    || self.shared_disk(pod).is_some()
                    || pod.has_resource_claims;
                (pod, [self.can_steer(pod), is_changed])
            };
            let (_, [is_steered, is_changed]) = *last.insert(twin.unwrap_or_else(find));
            let interruption =
                if replicated == Some(Arc::as_ptr(&pod.shared)) { Interruption::None } else { self.interruption(pod) };
            if interruption == Interruption::None && pod.is_serving() && pod.shape().replica_of.is_some() {
                replicated = Some(Arc::as_ptr(&pod.shared));
            }
            let mut resized = is_changed.then(|| self.whole_next_shape(pod));
            if let Some(shape) = &mut resized {
                users.keep_together(pod.shape(), &pod.mounts, false, shape);
            }
            (
                Tenant {
                    resident,
                    resized,
                    workload: pod.workload().clone(),
                    cost: pod.cost(),
                    is_steered,
                    interruption,
                },
                Some(key.clone()),
            )
        });

        let kept = self.buffers_on(host).flat_map(|(workload, shape)| {
            let placeholders = node.residents.iter().enumerate().filter(|(_, other)| Arc::ptr_eq(&other.shape, shape));
            placeholders.map(|(resident, _)| {
                (Tenant { resident, workload: workload.clone(), is_steered: true, ..Tenant::default() }, None)
            })
        });
        real.chain(kept).unzip()
    }
}
