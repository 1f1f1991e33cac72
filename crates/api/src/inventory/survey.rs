//! Which nodes may be removed by choice, and for each other one why not.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};
use tonnage_model::{Candidate, Cohort, Name, Node, PoolTerms, Price, Reason, Review, Standing, Tenant, Thrift, keys};

use super::guards::{Guards, protection};
use super::{Allowance, ClaimRecord, Host, Inventory, Key, NodeRecord, PodRecord, Role, View};
use crate::convert::{Consolidation, Disruption, disruption, resources};
use crate::marks;

/// How careful a survey is.
#[derive(Clone, Debug, Default)]
pub struct Caution {
    pub thrift: Thrift,
    /// A node's pods must have stayed as they are for this long, whatever its pool says.
    pub settle: Duration,
    /// Pods that were moved are not moved again for this long, unless their node loses a pod.
    pub cooldown: Duration,
    pub keeps_bare_pods: bool,
    pub steers: bool,
    /// The pool that nodes of no pool are taken to be in.
    pub assumed_pool: Option<Name>,
}

/// What forbids removing a node.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    /// Somebody has asked for it to stay.
    Protected(String),
    /// A disruption budget of its pods is spent, which may soon change.
    PodBudget(String),
}

/// What kind of thing keeps a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stance {
    /// A user's annotation, budget or mistake.
    Blocked,
    Lasting,
    /// Pods that come and go.
    Passing,
}

#[derive(Clone, Debug)]
pub struct Kept {
    pub node: usize,
    pub kind: Stance,
    pub why: String,
}

#[derive(Default)]
pub struct Survey {
    pub review: Review,
    /// For each node, as is the next.
    pub hosts: Arc<[Host]>,
    pub prices: Vec<Option<Price>>,
    /// For each candidate's tenants. A buffer's pod has none.
    pub pods: Vec<Vec<Option<Key>>>,
    /// The nodes that are no candidates.
    pub kept: Vec<Kept>,
}

impl Survey {
    /// Takes out the candidates for which there is a reason to stay.
    pub fn retain(&mut self, stays: impl Fn(&Candidate, &Host) -> Option<&'static str>) {
        let all = std::mem::take(&mut self.review.candidates).into_iter().zip(std::mem::take(&mut self.pods));
        for (candidate, pods) in all {
            match stays(&candidate, &self.hosts[candidate.node]) {
                Some(why) => self.kept.push(Kept { node: candidate.node, kind: Stance::Lasting, why: why.into() }),
                None => {
                    self.review.candidates.push(candidate);
                    self.pods.push(pods);
                }
            }
        }
    }
}

struct Surveyor<'s> {
    inventory: &'s Inventory,
    caution: &'s Caution,
    now: Timestamp,
    /// For the pools that may launch: their rules, or what is wrong with those.
    rules: BTreeMap<&'s Name, Result<Disruption, String>>,
    allowances: BTreeMap<Name, Allowance>,
    rollouts: FxHashSet<&'s Name>,
    guards: Guards<'s>,
}

fn stays<T>(why: impl Into<String>) -> Result<T, (Stance, String)> {
    Err((Stance::Lasting, why.into()))
}

fn waits<T>(why: &str) -> Result<T, (Stance, String)> {
    Err((Stance::Passing, why.into()))
}

/// Whether the machine is the planned one, and still has all the pods that it was planned for.
fn is_as_planned(claim: &ClaimRecord, node: &Node) -> bool {
    let planned = claim.annotation(marks::PLANNED).and_then(|planned| planned.split_once(' '));
    let asked = claim.object.spec.resources.as_ref().and_then(|asked| resources("", &asked.requests).ok());
    planned.is_some_and(|(kind, _)| kind == node.labels.text(keys::INSTANCE_TYPE))
        && asked.is_some_and(|asked| asked.iter().all(|(name, amount)| node.residents.requested().get(name) >= amount))
}

impl Surveyor<'_> {
    fn is_within(&self, since: Timestamp, span: Duration) -> bool {
        !span.is_zero() && since.checked_add(span).map_or(true, |end| self.now < end)
    }

    fn pool_of<'n>(&'n self, node: &'n NodeRecord) -> Option<&'n Name> {
        let is_worker = node.labels.get("node-role.kubernetes.io/control-plane").is_none();
        node.pool().or(self.caution.assumed_pool.as_ref().filter(|_| is_worker))
    }

    /// Whether the pool's `consolidateAfter` has yet to pass.
    fn is_in_window(&self, claim: Option<&ClaimRecord>, node: &NodeRecord) -> bool {
        let after = self.pool_of(node).and_then(|pool| self.rules.get(pool)?.as_ref().ok()?.consolidate_after);
        after.is_some_and(|after| !after.is_zero() && self.is_within(self.inventory.quiet_since(claim, node), after))
    }

    fn tenants(&self, host: &Host, record: &NodeRecord, node: &Node) -> (Vec<Tenant>, Vec<Option<Key>>) {
        let own = self.inventory.pods_on(&record.name).enumerate().filter(|(_, (_, pod))| pod.comes_back());
        let real = own.map(|(resident, (key, pod))| {
            let is_steered = self.inventory.can_steer(pod);
            (Tenant { resident, workload: pod.workload().clone(), cost: pod.cost(), is_steered }, Some(key.clone()))
        });
        let buffers = self.inventory.buffers.iter().filter(|(_, buffer)| buffer.seats.contains_key(host));
        let kept = buffers.flat_map(|(workload, buffer)| {
            let own = node.residents.iter().enumerate().filter(|(_, other)| Arc::ptr_eq(&other.shape, &buffer.shape));
            own.map(|(resident, _)| {
                (Tenant { resident, workload: workload.clone(), cost: 0.0, is_steered: true }, None)
            })
        });
        real.chain(kept).unzip()
    }

    /// Why its pods are not to be moved for the sake of price.
    fn restlessness(&self, claim: Option<&ClaimRecord>, record: &NodeRecord, node: &Node) -> Option<String> {
        let pods = || self.inventory.pods_on(&record.name).map(|(_, pod)| pod);
        if let Some(pod) = pods().find(|pod| !self.rollouts.is_empty() && self.rollouts.contains(pod.workload())) {
            return Some(format!("{} is being rolled out.", pod.workload()));
        }
        let loss = self.inventory.last_loss(record);
        let was_moved =
            |pod: &PodRecord| pod.is_successor && loss.is_none_or(|loss| loss.as_second() <= pod.created.as_second());
        let replaces = |claim: &&ClaimRecord| claim.annotation(marks::REPLACES).is_some();
        let launched = claim.filter(replaces).filter(|claim| is_as_planned(claim, node)).and(record.created);
        let arrived = pods().filter(|pod| was_moved(pod)).map(|pod| pod.created).max().max(launched);
        if arrived.is_some_and(|arrived| self.is_within(arrived, self.caution.cooldown)) {
            return Some("Some of its pods have just been moved there.".into());
        }
        let overlays = claim?.annotation(marks::OVERLAYS)?;
        let broken = self.inventory.broken_overlay(overlays)?;
        Some(format!("It was bought under NodeOverlay {broken}, which is now rejected."))
    }

    /// What the node is up for, given whether any of its pods weighs anything.
    fn reason(
        &self,
        host: &Host,
        pool: &Name,
        rules: &Disruption,
        is_empty: bool,
        is_drifted: bool,
    ) -> Result<Reason, (Stance, String)> {
        let (claim, Some(record)) = self.inventory.parts_of(host) else { return stays("It has no node.") };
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

    fn candidate(
        &mut self,
        at: usize,
        host: &Host,
        node: &Node,
        price: Option<Price>,
        is_drifted: bool,
    ) -> Result<(Candidate, Vec<Option<Key>>), (Stance, String)> {
        let inventory = self.inventory;
        let (claim, Some(record)) = inventory.parts_of(host) else { return stays("It is still starting.") };
        let Some(pool) = self.pool_of(record).cloned() else { return stays("It belongs to no NodePool.") };
        let rules = match (self.rules.get(&pool), inventory.pools.get(&pool)) {
            _ if node.departing => return stays("It is already leaving."),
            _ if !inventory.is_initialized(host) => return stays("It is still starting."),
            (Some(Ok(rules)), _) => rules,
            (Some(Err(cause)), _) => return Err((Stance::Blocked, format!("NodePool {pool} is invalid: {cause}."))),
            (None, Some(object)) if object.spec.replicas.is_some() => {
                return stays(format!("NodePool {pool} is static."));
            }
            (None, Some(_)) => return stays(format!("NodePool {pool} is not ready.")),
            (None, None) => return stays(format!("NodePool {pool} does not exist.")),
        };
        if inventory.nominees(host).next().is_some() || inventory.vacancies_on(host) > 0 {
            return waits("It keeps room for pods that are on their way.");
        }
        let (tenants, pods) = self.tenants(host, record, node);
        // Weightless pods may need a new node, which only drift would launch for them.
        let is_empty =
            tenants.iter().zip(&pods).all(|(tenant, pod)| tenant.cost <= 0.0 && pod.is_some() && !is_drifted);
        let reason = self.reason(host, &pool, rules, is_empty, is_drifted);
        let obstacle = inventory.obstacle_among(&mut self.guards, host, reason == Ok(Reason::Drifted), self.caution);
        if let Some(Obstacle::Protected(why) | Obstacle::PodBudget(why)) = obstacle {
            return Err((Stance::Blocked, why));
        }
        let reason = reason?;
        if reason == Reason::Underutilized {
            if price.is_none() {
                return stays(format!(
                    "The catalog has no price for its type, {:?}.",
                    node.labels.text(keys::INSTANCE_TYPE)
                ));
            }
            self.restlessness(claim, record, node).map_or(Ok(()), stays)?;
        }
        let life_left =
            claim.and_then(|claim| Some(1.0 - claim.age().as_secs_f64() / claim.lifetime()?.as_secs_f64().max(1.0)));
        let (price, life_left) = (price.unwrap_or_default(), life_left.unwrap_or(1.0).max(0.0));
        let is_settled = || !self.is_within(inventory.quiet_since(claim, record), self.caution.settle);
        let is_ready = !record.is_held() && (reason == Reason::Drifted || is_settled());
        Ok((Candidate { node: at, pool, reason, price, tenants, life_left, is_ready }, pods))
    }

    fn terms(&self, pool: &Name, rules: &Disruption, view: &View, prices: &[Option<Price>]) -> PoolTerms {
        let records =
            view.hosts.iter().zip(prices).filter_map(|(host, price)| Some((self.inventory.parts_of(host).1?, price)));
        let own: Vec<_> = records.filter(|(record, _)| self.pool_of(record) == Some(pool)).collect();
        let mut allowance = self.allowances.get(pool).copied().unwrap_or_default();
        allowance.nodes += own.iter().filter(|(record, _)| record.pool().is_none()).count();
        let balance = (rules.policy == Consolidation::Balanced).then(|| {
            let pods = own.iter().flat_map(|(record, _)| self.inventory.pods_on(&record.name));
            let cost: f64 = pods.filter(|(_, pod)| pod.comes_back()).map(|(_, pod)| pod.cost()).sum();
            (own.iter().filter_map(|(_, price)| **price).sum(), own.len() as f64 + cost)
        });
        PoolTerms { allowed: Reason::ALL.map(|reason| allowance.left(rules, reason, self.now)), balance }
    }
}

impl Inventory {
    /// What forbids removing the machine, as far as its annotation and its pods say.
    pub fn obstacle(&self, host: &Host, is_drifted: bool, caution: &Caution) -> Option<Obstacle> {
        self.obstacle_among(&mut Guards::new(self), host, is_drifted, caution)
    }

    fn obstacle_among(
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
        let budgeted = |(key, pod)| Some(Obstacle::PodBudget(format!("Pod {key} {}.", guards.budget(pod)?)));
        protected.or_else(|| self.pods_on(&node.name).find_map(budgeted))
    }

    fn why_unplannable(&self, pod: &PodRecord) -> Option<String> {
        match pod {
            _ if pod.breed.is_opaque => Some("It has scheduling rules that Tonnage cannot read.".into()),
            _ if pod.has_resource_claims => Some("It has resourceClaims, which Tonnage does not plan for.".into()),
            _ => self.storage.attach(pod.shape(), &pod.mounts).1,
        }
    }

    /// Whether the pod's successor would wait for a held node, and could be bound there.
    pub fn can_steer(&self, pod: &PodRecord) -> bool {
        let has_own_claim = pod.mounts.iter().any(|mount| matches!(mount, super::Mount::Template { .. }));
        pod.is_modelled
            && pod.has_controller()
            && !pod.is_critical()
            && !has_own_claim
            && self.storage.are_settled(&pod.shape().namespace, &pod.mounts)
    }

    /// The question of which of the view's nodes should go.
    ///
    /// `is_ours` says whether a machine may be touched at all, and `drifted_since` whether it has drifted.
    pub fn survey(
        &self,
        view: View,
        caution: &Caution,
        is_ours: impl Fn(Option<&ClaimRecord>) -> bool,
        drifted_since: impl Fn(&ClaimRecord) -> Option<Timestamp>,
    ) -> Survey {
        let (now, market) = (Timestamp::now(), super::market_of(&view.snapshot));
        let rules = view.snapshot.pools.iter().map(|pool| {
            let rules = disruption(self.pools.get(&pool.name).unwrap_or(&Default::default()));
            (&pool.name, rules.map_err(|error| error.to_string()))
        });
        let (allowances, rollouts, guards) = (self.allowances(now), self.rollouts(now), Guards::new(self));
        let mut surveyor =
            Surveyor { inventory: self, caution, now, rules: rules.collect(), allowances, rollouts, guards };
        let ordinary = self.pods.all.values().filter(|pod| pod.role != Role::Daemon && !pod.is_critical());
        let highest = ordinary.map(|pod| pod.shape().priority).max().unwrap_or(0);

        let mut known = FxHashMap::default();
        let prices = view.snapshot.nodes.iter().map(|node| {
            let machine =
                [keys::NODE_POOL, keys::INSTANCE_TYPE, keys::CAPACITY_TYPE, keys::ZONE].map(|key| node.labels.get(key));
            *known.entry(machine).or_insert_with(|| self.price_of(&node.labels))
        });
        let mut survey = Survey { hosts: view.hosts.clone(), prices: prices.collect(), ..Survey::default() };
        let (mut closed, mut found) = (BTreeSet::new(), Vec::new());
        for (at, (host, node)) in view.hosts.iter().zip(&view.snapshot.nodes).enumerate() {
            let (claim, record) = self.parts_of(host);
            let drifted = claim.and_then(&drifted_since);
            let is_open =
                self.is_initialized(host) && record.is_some_and(|record| !surveyor.is_in_window(claim, record));
            closed.extend((!is_open || drifted.is_some()).then_some(at));
            let cohort = claim.filter(|claim| is_as_planned(claim, node)).and_then(|claim| {
                let id = claim.annotation(marks::COHORT).filter(|id| id.starts_with(&market))?;
                Some(Cohort {
                    id: id.into(),
                    planned: claim.object.metadata.creation_timestamp.as_ref()?.0.as_second(),
                })
            });
            let mut pods = record.into_iter().flat_map(|record| self.pods_on(&record.name));
            survey.review.standings.push(Standing {
                cohort,
                room_since: record.map_or(i64::MAX, |record| self.room_since(record)),
                can_be_held: is_ours(claim) && record.is_some_and(|record| surveyor.pool_of(record).is_some()),
                is_exposed: pods.any(|(_, pod)| pod.shape().priority < highest && pod.role != Role::Static),
            });
            let judged = match is_ours(claim) {
                true => surveyor.candidate(at, host, node, survey.prices[at], drifted.is_some()),
                false => stays("Tonnage does not manage it."),
            };
            match judged {
                Ok((candidate, pods)) => found.push(((!pods.is_empty(), drifted), candidate, pods)),
                Err((kind, why)) => survey.kept.push(Kept { node: at, kind, why }),
            }
        }
        found.sort_by_key(|(urgency, ..)| *urgency);
        (survey.review.candidates, survey.pods) =
            found.into_iter().map(|(_, candidate, pods)| (candidate, pods)).unzip();
        let valid = surveyor.rules.iter().filter_map(|(pool, rules)| Some((*pool, rules.as_ref().ok()?)));
        let terms = valid.map(|(pool, rules)| (pool.clone(), surveyor.terms(pool, rules, &view, &survey.prices)));
        survey.review.pools = terms.collect();
        (survey.review.thrift, survey.review.steers) = (caution.thrift, caution.steers);
        survey.review.snapshot = tonnage_model::Snapshot { demands: Vec::new(), closed, ..view.snapshot };
        survey
    }
}
