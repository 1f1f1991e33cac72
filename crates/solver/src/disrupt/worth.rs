//! Whether a move saves more than it disturbs.

use itertools::Itertools;
use tonnage_model::{CapacityType, Name, NewNode, Price, Reason, Stay, Target, keys};

use super::Reviewer;
use super::trial::Trial;

/// In dollars an hour: what a pod's room is taken to cost, however little it asks for.
const CHEAPEST_POD: f64 = 0.0025;
/// A node that expires soon is disturbed anyway, but moving it early is never free.
const LEAST_LIFE: f64 = 0.25;
/// With fewer, each replacement would be a cheaper spot type that is more likely to be taken back.
const SPOT_TYPES: usize = 15;
/// The required saving is capped at this share of the node's price, so that deleting a node always qualifies.
const MOST_OF_PRICE: f64 = 0.9;
const LEAST_BALANCE: f64 = 0.5;

impl Reviewer<'_> {
    /// What removing a candidate must save: a share of the price of the room that its pods use.
    pub fn disturbance(&self, at: usize) -> Price {
        *self.disturbances[at].get_or_init(|| self.weigh_evictions(at))
    }

    fn weigh_evictions(&self, at: usize) -> Price {
        let (candidate, node) = (&self.review.candidates[at], self.node_of(at));
        let share = |resource: &str| {
            let asked = |resident: usize| node.residents[resident].shape.requests.get(resource) as f64;
            let weighted: f64 = candidate.tenants.iter().map(|tenant| tenant.cost * asked(tenant.resident)).sum();
            weighted / node.allocatable.get(resource).max(1) as f64
        };
        let used = node.residents.requested().iter().map(|(resource, _)| share(resource)).fold(0.0, f64::max);
        let pods: f64 = candidate.tenants.iter().map(|tenant| tenant.cost).sum();
        let price = candidate.price.dollars();
        let weight = self.review.savings.least_saving * (price * used).max(pods * CHEAPEST_POD);
        Price::from_dollars((weight * candidate.life_left.max(LEAST_LIFE)).min(MOST_OF_PRICE * price))
    }

    /// The scores of the `Balanced` pools, or why the move must not be made.
    pub fn validate(&self, trial: &Trial) -> Result<Vec<(Name, f64)>, Stay> {
        let (price, saving) = (trial.plan.price(), trial.removed_price - trial.plan.price());
        match trial.reason {
            Reason::Drifted => return Ok(Vec::new()),
            Reason::Empty if trial.plan.new_nodes.is_empty() => return Ok(Vec::new()),
            Reason::Empty => return Err(Stay::NoCheaper(price)),
            Reason::Underutilized => {}
        }
        if self.is_as_planned(trial) {
            return Err(Stay::AsPlanned);
        }
        if saving.0 == 0 {
            return Err(Stay::NoCheaper(price));
        }
        if saving <= trial.disturbance {
            return Err(Stay::TooSmall { saving, disturbance: trial.disturbance });
        }
        self.may_swap_spot(trial)?;

        let by_pool = trial.removed.iter().map(|&at| &self.review.candidates[at]).into_group_map_by(|c| &c.pool);
        let scores = by_pool.into_iter().sorted_by_key(|(pool, _)| *pool).filter_map(|(pool, removed)| {
            let (pool_price, pool_cost) = self.review.pools.get(pool)?.balance?;
            let price_in_pool = removed.iter().map(|candidate| candidate.price.dollars()).sum::<f64>();
            let saved = saving.dollars() * price_in_pool / trial.removed_price.dollars() / pool_price.dollars();
            let cost = removed.iter().map(|candidate| 1.0 + candidate.tenants.iter().map(|t| t.cost).sum::<f64>());
            Some((pool.clone(), saved / (cost.sum::<f64>() / pool_cost)))
        });
        let scores = scores.collect_vec();
        match scores.iter().find(|(_, score)| *score < LEAST_BALANCE) {
            Some((_, score)) => Err(Stay::Unbalanced(*score)),
            None => Ok(scores),
        }
    }

    /// Whether one plan chose these nodes for the same pods, room and prices. Planning again would only add churn.
    fn is_as_planned(&self, trial: &Trial) -> bool {
        let cohorts = trial.removed.iter().map(|&at| &self.standings[self.review.candidates[at].node].cohort);
        let Ok(Some(cohort)) =
            cohorts.map(Option::as_ref).dedup_by(|a, b| a.map(|c| &c.id) == b.map(|c| &c.id)).exactly_one()
        else {
            return false;
        };
        trial.plan.placements.iter().all(|placement| match placement.target {
            Target::New(_) => true,
            Target::Existing(node) => {
                let other = &self.standings[node];
                other.cohort.as_ref().is_some_and(|of_node| of_node.id == cohort.id)
                    || other.room_since <= cohort.planned
            }
        })
    }

    pub fn is_spot(&self, at: usize) -> bool {
        self.node_of(at).labels.text(keys::CAPACITY_TYPE) == CapacityType::Spot.as_str()
    }

    fn may_swap_spot(&self, trial: &Trial) -> Result<(), Stay> {
        let launches_spot = trial.plan.new_nodes.iter().any(|new| new.launch.capacity_type == CapacityType::Spot);
        if !launches_spot || !trial.removed.iter().any(|&at| self.is_spot(at)) {
            return Ok(());
        }
        if !self.review.savings.spot_to_spot {
            return Err(Stay::SpotToSpot);
        }
        let ([_], [new], false) = (&trial.removed[..], &trial.plan.new_nodes[..], trial.is_estimate) else {
            return Ok(());
        };
        let found = self.types_up_to(new, trial.removed_price - Price(1)).len();
        if found < SPOT_TYPES { Err(Stay::FewSpotTypes { found, needed: SPOT_TYPES }) } else { Ok(()) }
    }

    /// Those of the node's types that cost no more than this in any of its zones, and the planned one.
    fn types_up_to(&self, new: &NewNode, most: Price) -> Vec<u32> {
        let is_cheap = |position: &u32| {
            let kind = &self.snapshot.pools[new.pool].catalog.types[*position as usize];
            let mut offers = kind.offers.iter().filter(|offer| offer.capacity_type == new.launch.capacity_type);
            kind.name == new.launch.instance_type || offers.all(|o| o.price <= most || !new.zones.contains(&o.zone))
        };
        new.instance_types.iter().copied().filter(is_cheap).collect()
    }

    /// Drops the fallback types with which the move would no longer be worth it.
    pub fn keep_fallbacks_cheap(&self, trial: &mut Trial) {
        if trial.reason == Reason::Underutilized {
            let markup = 1.0 + trial.gain() / trial.plan.price().dollars().max(1e-9);
            for new in &mut trial.plan.new_nodes {
                new.instance_types =
                    self.types_up_to(new, Price::from_dollars(new.launch.price.dollars() * markup)).into();
            }
        }
    }
}
