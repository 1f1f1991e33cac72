//! One question to the packer: where would the pods of these nodes go, and at what price?

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use tonnage_model::{Billing, Demand, Interruption, NewNode, Node, Plan, Price, Reason, Snapshot, Stay, Target, keys};

use super::Reviewer;
use super::fallbacks::types_up_to;
use super::memory::pod_kind;
use super::spot::without_spot_launches;
use super::trial::{Cost, Trial};
use crate::pack::{Spreading, Tuning, pack};
use crate::problem::Problem;
use crate::{devices, on_demand, preemption, report, spot_pools};

/// From this many pods on, a quick plan is as good as a careful one to within a fraction of a percent.
const MANY_PODS: usize = 10_000;

/// Up to this many pods pack so unevenly that their values hold only for the very same pods.
const FEW_PODS: usize = 16;

fn tuning(tenants: &[Vec<(usize, usize)>], is_estimate: bool) -> Tuning {
    let is_few = tenants.iter().map(Vec::len).sum::<usize>() < MANY_PODS;
    let tuning = Tuning { repacks: true, ..Tuning::for_effort(is_few.into())[0] };
    // Polishing would take most of an estimate's time, and is left to the move's own plan.
    if is_estimate { Tuning { keeps_fallbacks: false, polish_passes: 0, ..tuning } } else { tuning }
}

fn place(snapshot: &Snapshot, tuning: Tuning, reason: Reason) -> Result<Plan, Stay> {
    let spreading = if reason == Reason::Drifted { Spreading::Preferred } else { Spreading::Required };
    let outcome = place_with(snapshot, Tuning { spreading, ..tuning }, reason);
    let has_replicas = || snapshot.demands.iter().any(|demand| demand.shape.replica_of.is_some());
    if outcome.is_err() && spreading == Spreading::Required && snapshot.policy.spreads_replicas && has_replicas() {
        return place_with(snapshot, Tuning { spreading: Spreading::Off, ..tuning }, reason).and(Err(Stay::Spread));
    }
    outcome
}

fn place_with(snapshot: &Snapshot, tuning: Tuning, reason: Reason) -> Result<Plan, Stay> {
    let beside_daemons = |snapshot: &Snapshot| {
        let problem = Problem::compile(snapshot);
        let (packing, steps) = pack(&problem, tuning);
        report::plan(&packing, &steps)
    };
    // Only the pods of a drifted node may preempt daemons. Consolidation never does.
    let mut plan = devices::plan(snapshot, devices::AnyOrder::Everywhere, |snapshot| match reason {
        _ if snapshot.demands.is_empty() => Plan::default(),
        Reason::Drifted => on_demand::plan(snapshot, |snapshot| preemption::plan(snapshot, beside_daemons)),
        Reason::Empty | Reason::Underutilized => on_demand::plan(snapshot, beside_daemons),
    });
    if tuning.keeps_fallbacks {
        spot_pools::spread(snapshot, &mut plan);
    }
    match plan.unplaced.pop() {
        Some(left) => {
            Err(Stay::Unplaceable { workload: snapshot.demands[left.demand].workload.clone(), reason: left.reason })
        }
        None => Ok(plan),
    }
}

impl Reviewer<'_> {
    /// Most trials of a consolidation come to nothing, so they are made on the shortlist.
    pub fn shorten_pools(&mut self) {
        let Snapshot { nodes, pools, daemons, billing, .. } = &self.review.snapshot;
        let moving = self
            .review
            .candidates
            .iter()
            .flat_map(|candidate| candidate.tenants.iter().map(|tenant| &**tenant.shape(&nodes[candidate.node])));
        let residents = nodes.iter().flat_map(|node| node.residents.iter()).map(|resident| &*resident.shape);
        let repelling = residents.filter(|shape| !shape.anti_affinity.is_empty());
        let shapes = moving.chain(repelling).chain(daemons.iter().map(|daemon| &*daemon.shape));
        let short = self.memory.shortlist.pools(pools, billing, shapes);
        let is_shorter =
            short.iter().zip(pools).any(|(short, whole)| short.catalog.types.len() < whole.catalog.types.len());
        self.short_pools = is_shorter.then_some(short);
    }

    /// The same move, planned on the whole catalogs.
    pub fn with_fallbacks(&self, mut trial: Trial) -> Result<Trial, Stay> {
        (trial.is_estimate, trial.snapshot.pools) = (false, self.snapshot.pools.clone());
        if !trial.plan.new_nodes.is_empty() {
            trial.plan = self.place_tenants(&trial.snapshot, &trial.tenants, false, trial.reason)?;
            trial.added = self.added_by(&trial.snapshot, &trial.plan, trial.reason);
        }
        Ok(trial)
    }

    pub fn place_tenants(
        &self,
        snapshot: &Snapshot,
        tenants: &[Vec<(usize, usize)>],
        is_estimate: bool,
        reason: Reason,
    ) -> Result<Plan, Stay> {
        let (guarded, tuning) = (self.off_riskier_types(snapshot, tenants), tuning(tenants, is_estimate));
        match (place(&guarded, tuning, reason), guarded) {
            // Only a final cause is shown, and it must not name the rule that was added.
            (Err(_), Cow::Owned(_)) if !is_estimate => place(snapshot, tuning, reason).and(Err(Stay::RiskierSpot)),
            (outcome, _) => outcome,
        }
    }

    /// The types for a move's one new node that are cheaper than what it removes, safer or not.
    pub fn cheaper_types(&self, trial: &Trial, new: &NewNode, enough: usize) -> usize {
        let count = |new: &NewNode| types_up_to(&self.snapshot, new, trial.freed.total() - Price(1)).len();
        let found = count(new);
        if found >= enough || !trial.snapshot.policy.prices_spot_risk {
            return found;
        }
        let mut plain = trial.snapshot.clone();
        for demand in plain.demands.iter_mut().filter(|demand| demand.count == 1) {
            Arc::make_mut(&mut demand.shape).replica_of = None;
        }
        let plan = place(&plain, tuning(&trial.tenants, false), trial.reason).unwrap_or_default();
        plan.new_nodes.iter().exactly_one().map_or(0, count).max(found)
    }

    /// An empty node would go by itself, so a move that fills it pays for it.
    pub fn added_by(&self, snapshot: &Snapshot, plan: &Plan, reason: Reason) -> Cost {
        let mut cost = Cost::of_plan(snapshot, plan, &self.standings);
        let filled = plan.placements.iter().filter_map(|placement| match placement.target {
            Target::Existing(node) if reason == Reason::Underutilized => self.candidate_on.get(&node).copied(),
            _ => None,
        });
        let would_go = |&at: &usize| self.review.candidates[at].reason == Reason::Empty && !self.has_received[at];
        let kept = filled.filter(would_go).unique().collect_vec();
        if !kept.is_empty() {
            let more = self.release(&kept, &mut snapshot.billing.clone());
            (cost.billed, cost.premium) = (cost.billed + more.billed, cost.premium + more.premium);
            cost.covered = cost.covered + more.covered;
        }
        cost
    }

    /// The pods of these candidates as demands, and for each demand who they are.
    pub fn evictees(&self, candidates: &[usize]) -> (Vec<Demand>, Vec<Vec<(usize, usize)>>) {
        let (mut demands, mut tenants, mut positions) = (Vec::new(), Vec::new(), FxHashMap::default());
        for &at in candidates {
            for (position, tenant) in self.review.candidates[at].tenants.iter().enumerate() {
                let shape = tenant.shape(self.node_of(at));
                let demand = *positions.entry(Arc::as_ptr(shape)).or_insert(demands.len());
                if demand == demands.len() {
                    demands.push(Demand { workload: tenant.workload.clone(), shape: shape.clone(), count: 0 });
                    tenants.push(Vec::new());
                }
                demands[demand].count += 1;
                tenants[demand].push((at, position));
            }
        }
        (demands, tenants)
    }

    /// Fails unless every pod finds a place. `to_remove` candidates stay for now, but get none.
    pub fn attempt(&self, removed: &[usize], to_remove: &[usize]) -> Result<Trial, Stay> {
        let is_for_price = self.review.candidates[removed[0]].reason == Reason::Underutilized;
        let key = self.trial_key(removed, to_remove);
        if let Some(stay) = self.memory.failure(key).filter(|_| is_for_price) {
            return Err(stay);
        }
        let is_estimate = is_for_price && (self.short_pools.is_some() || self.must_not_launch_spot(removed));
        let trial = match self.plan_trial(key, removed, to_remove, is_estimate) {
            // The reason is shown for a single node, and the shortlist lacks the types that it may have to name.
            Err(_) if is_estimate && removed.len() == 1 => self.plan_trial(key, removed, to_remove, false),
            trial => trial,
        };
        if let Err(stay) = trial.as_ref().map_err(Stay::clone).and_then(|trial| self.validate(trial)) {
            self.memory.note_failure(key, stay);
        }
        trial
    }

    pub fn trial_key(&self, removed: &[usize], to_remove: &[usize]) -> u64 {
        let each = removed.iter().map(|&at| {
            let (candidate, node) = (&self.review.candidates[at], self.node_of(at));
            FxBuildHasher.hash_one((&node.name, node.residents.requested(), candidate.tenants.len(), candidate.reason))
        });
        each.fold(to_remove.is_empty().into(), u64::wrapping_add)
    }

    pub fn plan_trial(
        &self,
        key: u64,
        removed: &[usize],
        to_remove: &[usize],
        is_estimate: bool,
    ) -> Result<Trial, Stay> {
        let candidates = &self.review.candidates;
        let (demands, tenants) = self.evictees(removed);
        let mut snapshot = Snapshot { demands, ..self.snapshot.clone() };
        if let Some(short) = self.short_pools.as_ref().filter(|_| is_estimate) {
            snapshot.pools.clone_from(short);
        }

        snapshot.closed.extend(to_remove.iter().filter(|&&at| !self.has_received[at]).map(|&at| candidates[at].node));
        for &at in removed {
            // A pod that surges is still there when its successor is scheduled.
            let moving = candidates[at].tenants.iter().filter(|tenant| tenant.interruption != Interruption::Surge);
            let moving: FxHashSet<usize> = moving.map(|tenant| tenant.resident).collect();
            let emptied = Node { departing: true, ..self.node_of(at).keeping(|resident| !moving.contains(&resident)) };
            snapshot.nodes[candidates[at].node] = Arc::new(emptied);
        }
        if is_estimate && self.must_not_launch_spot(removed) && !without_spot_launches(&mut snapshot) {
            return Err(Stay::SpotToSpot);
        }
        let freed = self.release(removed, &mut snapshot.billing);
        let reason = candidates[removed[0]].reason;
        if reason != Reason::Drifted && !snapshot.demands.is_empty() {
            snapshot.concentrated = self.concentrated();
        }
        let plan = self.place_tenants(&snapshot, &tenants, is_estimate, reason)?;
        let mut trial = Trial {
            key,
            reason,
            removed: removed.to_vec(),
            is_estimate,
            restores_share: false,
            added: self.added_by(&snapshot, &plan, reason),
            snapshot,
            tenants,
            plan,
            freed,
            disturbance: removed.iter().map(|&at| self.disturbance(at)).sum(),
        };
        trial.disturbance = [trial.disturbance, self.lost_headroom(&trial)].into_iter().sum();
        Ok(trial)
    }

    /// Takes these candidates off the bill.
    fn release(&self, candidates: &[usize], billing: &mut Billing) -> Cost {
        let (mut cost, covered) = (Cost::default(), billing.covered());
        for &at in candidates {
            let charges = &self.review.candidates[at].charges;
            cost.billed = cost.billed + (self.cost(at) - charges.premium);
            cost.add_premium(charges);
            billing.add(&charges.usage, -1);
        }
        cost.less(covered - billing.covered())
    }

    /// Of a candidate, before commitments.
    fn cost(&self, at: usize) -> Price {
        self.review.candidates[at].charges.cost(self.node_of(at).residents.requested().get(keys::CPU))
    }

    /// What keeping each candidate costs, on the scale of a fresh plan's values. One that a commitment covers is not
    /// free, if other machines could use that commitment.
    fn estimate_costs(&self) -> Vec<f64> {
        let (mut billing, mut discounts) = (self.snapshot.billing.clone(), FxHashMap::default());
        let covered = billing.covered();
        let each = self.review.candidates.iter().enumerate().map(|(at, candidate)| {
            let usage = &candidate.charges.usage;
            let discount = || {
                billing.add(usage, -1);
                let lost = covered - billing.covered();
                billing.add(usage, 1);
                lost.min(billing.discount(usage, &self.memory.rates))
            };
            let is_covered = !usage.covered_by.is_empty() && !self.is_removed[at];
            self.cost(at).dollars() - if is_covered { *discounts.entry(usage).or_insert_with(discount) } else { 0.0 }
        });
        each.collect()
    }

    /// What a fresh plan would pay for the pods of each of these candidates.
    ///
    /// A node with a pod that such a plan leaves out is taken to be worth its price.
    pub fn estimate_worth(&mut self, candidates: &[usize]) {
        let (demands, tenants) = self.evictees(candidates);
        let mut kinds = demands.iter().map(|demand| pod_kind(&demand.workload, &demand.shape)).collect_vec();
        let is_few = tenants.iter().map(Vec::len).sum::<usize>() <= FEW_PODS;
        if is_few {
            let mix = FxBuildHasher.hash_one((&kinds, tenants.iter().map(Vec::len).collect_vec()));
            for kind in &mut kinds {
                *kind ^= mix;
            }
        }
        let values = self.memory.values(&kinds).unwrap_or_else(|| {
            let (values, rates) = self.pod_values(candidates, demands, &tenants);
            self.memory.rates = rates;
            self.memory.note_values(&kinds, &values);
            values
        });
        self.worth = vec![0.0; self.review.candidates.len()];
        for (pods, value) in tenants.iter().zip(values) {
            for &(at, _) in pods {
                self.worth[at] += value;
            }
        }
        self.costs = self.estimate_costs();
        for (worth, cost) in self.worth.iter_mut().zip(&self.costs).filter(|(worth, _)| worth.is_infinite()) {
            *worth = *cost;
        }
    }

    /// Plans the demands from nothing, and shares that plan's price out by the LP's values. With the LP's rates.
    fn pod_values(
        &self,
        candidates: &[usize],
        demands: Vec<Demand>,
        tenants: &[Vec<(usize, usize)>],
    ) -> (Vec<f64>, Vec<f64>) {
        let candidate_nodes: FxHashSet<usize> = candidates.iter().map(|&at| self.review.candidates[at].node).collect();
        let others = self.snapshot.nodes.iter().enumerate().filter(|(node, _)| !candidate_nodes.contains(node));
        let nodes = others.map(|(_, node)| node.clone()).collect_vec();
        let pools = self.short_pools.as_ref().unwrap_or(&self.snapshot.pools).clone();
        let mut snapshot =
            Snapshot { demands, closed: (0..nodes.len()).collect(), nodes, pools, ..self.snapshot.clone() };
        self.release(candidates, &mut snapshot.billing);
        let snapshot = devices::relaxed(&snapshot);
        let problem = Problem::compile(&snapshot);
        let tuning = Tuning { spreading: Spreading::Off, ..tuning(tenants, self.short_pools.is_some()) };
        let (packing, _) = pack(&problem, tuning);

        let classes = || problem.classes.iter().zip(&packing.first_values).zip(&packing.remaining);
        let total: f64 =
            classes().map(|((class, value), left)| value.unwrap_or(0.0) * f64::from(class.count - left)).sum();
        let scale = packing.cost_at_first_rates() / total.max(1e-12);
        let mut values = vec![0.0; snapshot.demands.len()];
        for ((class, value), &left) in classes() {
            for &demand in &class.demands {
                values[demand] = if left > 0 { f64::INFINITY } else { value.unwrap_or(0.0) * scale };
            }
        }
        (values, packing.first_rates.clone().unwrap_or_default())
    }
}
