//! Everything that launches use up: pool limits, quotas and reservations.

use rustc_hash::FxHashMap;
use tonnage_model::{CapacityType, Name, Node, Snapshot, keys};

use super::{Mask, Offerings, mask_of};

pub enum BudgetKind {
    Limit { resource: Name },
    Quota { reason: String },
    Reservation { instance_type: Name },
}

pub struct Budget {
    pub kind: BudgetKind,
    pub total: i64,
    /// After the existing nodes. Negative where a limit was lowered below its use.
    pub left: i64,
}

pub struct Budgets {
    pub list: Vec<Budget>,
    /// For each offering, the budgets that it draws on and by how much.
    pub charges: Vec<Vec<(usize, i64)>>,
    /// The offerings of which at least one can still be launched.
    pub affordable: Mask,
}

impl Budgets {
    pub fn new(snapshot: &Snapshot, offerings: &Offerings) -> Self {
        let staying = || snapshot.nodes.iter().filter(|node| !node.departing);
        let mut list = Vec::new();
        let mut charges = vec![Vec::new(); offerings.list.len()];
        for (pool, members) in snapshot.pools.iter().zip(&offerings.of_pool) {
            for (resource, total) in pool.limits.iter() {
                let nodes = staying().filter(|node| node.pool() == Some(&pool.name));
                let left = nodes.fold(total, |left, node| left.saturating_sub(node.capacity.charge(resource)));
                for offering in members.ones() {
                    charges[offering].push((list.len(), offerings.list[offering].kind.capacity.charge(resource)));
                }
                list.push(Budget { kind: BudgetKind::Limit { resource: resource.clone() }, total, left });
            }
        }

        for quota in &snapshot.quotas {
            for (offering, charges) in offerings.list.iter().zip(&mut charges) {
                let amount = quota.charge(&snapshot.pools[offering.pool]);
                charges.extend((amount > 0).then_some((list.len(), amount)));
            }
            list.push(Budget {
                kind: BudgetKind::Quota { reason: quota.reason.clone() },
                total: quota.left,
                left: quota.left,
            });
        }

        let mut reservations = FxHashMap::default();
        for (offering, charges) in offerings.list.iter().zip(&mut charges) {
            let reserved = offering.offer.capacity_type == CapacityType::Reserved;
            let Some(count) = offering.kind.reserved_count.filter(|_| reserved) else { continue };
            let name = &offering.kind.name;
            let budget = *reservations.entry(name).or_insert_with(|| {
                // A departing machine holds its reservation until it is gone.
                let taken = snapshot.nodes.iter().filter(|node| holds_reservation(node, name)).count() as i64;
                let kind = BudgetKind::Reservation { instance_type: name.clone() };
                list.push(Budget { kind, total: count.into(), left: i64::from(count) - taken });
                list.len() - 1
            });
            charges.push((budget, 1));
        }

        let mut budgets = Self { list, charges, affordable: Mask::new() };
        budgets.affordable = budgets.affordable_with(&budgets.opening_balance());
        budgets
    }

    pub fn opening_balance(&self) -> Vec<i64> {
        self.list.iter().map(|budget| budget.left).collect()
    }

    pub fn affords(&self, balance: &[i64], offering: usize) -> bool {
        self.charges[offering].iter().all(|&(budget, amount)| amount <= balance[budget])
    }

    pub fn affordable_with(&self, balance: &[i64]) -> Mask {
        mask_of(self.charges.len(), |offering| self.affords(balance, offering))
    }

    /// The largest share of what is left of a limit or quota that one such node takes.
    pub fn share_of_limits(&self, offering: usize) -> f64 {
        let limits = self.charges[offering]
            .iter()
            .filter(|(b, _)| !matches!(self.list[*b].kind, BudgetKind::Reservation { .. }));
        limits.map(|&(budget, amount)| amount as f64 / self.list[budget].left.max(1) as f64).fold(0.0, f64::max)
    }
}

fn holds_reservation(node: &Node, instance_type: &Name) -> bool {
    node.labels.get(keys::INSTANCE_TYPE) == Some(instance_type)
        && node.labels.get(keys::CAPACITY_TYPE).is_some_and(|kind| kind == CapacityType::Reserved.as_str())
}
