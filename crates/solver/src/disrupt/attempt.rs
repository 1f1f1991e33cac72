//! One question to the packer: where would the pods of these nodes go, and at what price?

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tonnage_model::{Demand, Node, Plan, Reason, Snapshot, Stay};

use super::Reviewer;
use super::trial::Trial;
use crate::pack::{Tuning, pack};
use crate::problem::Problem;
use crate::{preemption, report};

/// From this many pods on, a quick plan is as good as a careful one to within a fraction of a percent.
const MANY_PODS: usize = 10_000;

fn tuning(tenants: &[Vec<(usize, usize)>]) -> Tuning {
    let is_few = tenants.iter().map(Vec::len).sum::<usize>() < MANY_PODS;
    Tuning { repacks: true, ..Tuning::for_effort(is_few.into())[0] }
}

impl Reviewer<'_> {
    /// The pods of these candidates as demands, and for each demand who they are.
    fn evictees(&self, candidates: &[usize]) -> (Vec<Demand>, Vec<Vec<(usize, usize)>>) {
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
        let candidates = &self.review.candidates;
        let (demands, tenants) = self.evictees(removed);
        let mut snapshot = Snapshot { demands, ..self.snapshot.clone() };
        snapshot.closed.extend(to_remove.iter().filter(|&&at| !self.has_received[at]).map(|&at| candidates[at].node));
        for &at in removed {
            let moving: FxHashSet<usize> = candidates[at].tenants.iter().map(|tenant| tenant.resident).collect();
            let emptied = Node { departing: true, ..self.node_of(at).keeping(|resident| !moving.contains(&resident)) };
            snapshot.nodes[candidates[at].node] = Arc::new(emptied);
        }
        let beside_daemons = |snapshot: &Snapshot| {
            let problem = Problem::compile(snapshot);
            let (packing, steps) = pack(&problem, tuning(&tenants));
            report::plan(&packing, &steps)
        };
        // Only the pods of a drifted node may preempt daemons. Consolidation never does.
        let mut plan = match candidates[removed[0]].reason {
            _ if snapshot.demands.is_empty() => Plan::default(),
            Reason::Drifted => preemption::plan(&snapshot, beside_daemons),
            Reason::Empty | Reason::Underutilized => beside_daemons(&snapshot),
        };
        if let Some(left) = plan.unplaced.pop() {
            let workload = snapshot.demands[left.demand].workload.clone();
            return Err(Stay::Unplaceable { workload, reason: left.reason });
        }
        Ok(Trial {
            reason: candidates[removed[0]].reason,
            removed: removed.to_vec(),
            snapshot,
            tenants,
            plan,
            removed_price: removed.iter().map(|&at| candidates[at].price).sum(),
            disturbance: removed.iter().map(|&at| self.disturbance(at)).sum(),
        })
    }

    /// Plans the pods of these candidates from nothing, and shares that plan's price out by the LP's values.
    ///
    /// A node with a pod that this leaves out is taken to be worth its price.
    pub fn estimate_worth(&mut self, candidates: &[usize]) {
        let (demands, tenants) = self.evictees(candidates);
        let candidate_nodes: FxHashSet<usize> = candidates.iter().map(|&at| self.review.candidates[at].node).collect();
        let others = self.snapshot.nodes.iter().enumerate().filter(|(node, _)| !candidate_nodes.contains(node));
        let nodes = others.map(|(_, node)| node.clone()).collect_vec();
        let snapshot = Snapshot { demands, closed: (0..nodes.len()).collect(), nodes, ..self.snapshot.clone() };
        let problem = Problem::compile(&snapshot);
        let (packing, _) = pack(&problem, tuning(&tenants));

        let classes = || problem.classes.iter().zip(&packing.first_values).zip(&packing.remaining);
        let total: f64 =
            classes().map(|((class, value), left)| value.unwrap_or(0.0) * f64::from(class.count - left)).sum();
        let scale = packing.price().dollars() / total.max(1e-12);
        self.worth = vec![0.0; self.review.candidates.len()];
        for ((class, value), &left) in classes() {
            let value = if left > 0 { f64::INFINITY } else { value.unwrap_or(0.0) * scale };
            for &(at, _) in class.demands.iter().flat_map(|&demand| &tenants[demand]) {
                self.worth[at] += value;
            }
        }
        for (worth, candidate) in self.worth.iter_mut().zip(&self.review.candidates).filter(|(w, _)| w.is_infinite()) {
            *worth = candidate.price.dollars();
        }
    }
}
