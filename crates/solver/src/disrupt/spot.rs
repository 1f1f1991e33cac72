//! What a move of spot nodes may launch, and where it may put a workload's only replica.

use std::borrow::Cow;
use std::sync::Arc;

use itertools::Itertools;
use tonnage_model::{CapacityType, Interruption, Name, Node, Operator, Pool, Requirement, Selector, Snapshot, keys};

use super::Reviewer;
use crate::on_demand::not_spot;

/// An only replica is not moved to a type whose interruption rate is more than this many times that of its own.
const RISKIER: f64 = 2.0;

fn launches_spot(pool: &Pool) -> bool {
    let spot = Name::from(CapacityType::Spot.as_str());
    let mut rules = pool.requirements.0.iter().filter(|rule| rule.key == keys::CAPACITY_TYPE);
    let mut offers = pool.catalog.types.iter().flat_map(|kind| &kind.offers);
    rules.all(|rule| rule.allows(Some(&spot))) && offers.any(|offer| offer.capacity_type == CapacityType::Spot)
}

/// Empties the pools that launch spot. Returns false if the demands then plainly cannot all be placed.
pub fn without_spot_launches(snapshot: &mut Snapshot) -> bool {
    for pool in snapshot.pools.iter_mut().filter(|pool| launches_spot(pool)) {
        pool.catalog = Arc::default();
    }
    let has_room = |name: &str| {
        let open = snapshot.nodes.iter().enumerate().filter(|(at, it)| !it.departing && !snapshot.closed.contains(at));
        let free = open.map(|(_, node)| (node.allocatable.get(name) - node.residents.requested().get(name)).max(0));
        let asked = snapshot.demands.iter().map(|demand| demand.shape.requests.get(name) * i64::from(demand.count));
        asked.sum::<i64>() <= free.sum()
    };
    snapshot.pools.iter().any(|pool| !pool.catalog.types.is_empty()) || (has_room(keys::CPU) && has_room(keys::MEMORY))
}

impl Reviewer<'_> {
    /// Such a set is planned without the pools that launch spot, so that the part of it that needs no new node is
    /// found. A single node is planned with them, to tell the user what the feature gate would change.
    pub fn must_not_launch_spot(&self, removed: &[usize]) -> bool {
        !self.review.savings.spot_to_spot && removed.len() > 1 && removed.iter().any(|&at| self.is_spot(at))
    }

    /// By the type of each spot node, the highest of their interruption rates.
    fn interruption_rates(&self) -> &[(Name, f64)] {
        let Snapshot { nodes, pools, .. } = &self.review.snapshot;
        self.interruption_rates.get_or_init(|| {
            let place = |node: &'_ Node| {
                [keys::NODE_POOL, keys::INSTANCE_TYPE, keys::ZONE].map(|key| Name::from(node.labels.text(key)))
            };
            let places = nodes.iter().filter(|node| node.is_spot()).map(|node| place(node)).unique();
            let rates = places.filter_map(|[pool, name, zone]| {
                let pool = pools.iter().find(|it| it.name == pool)?;
                let kind = pool.catalog.types.iter().find(|kind| kind.name == name)?;
                Some((name, pool.pricing.interruption_rate(kind, &zone)?))
            });
            rates
                .into_grouping_map()
                .reduce(|most, _, rate| most.max(rate))
                .into_iter()
                .sorted_by(|a, b| a.0.cmp(&b.0))
                .collect()
        })
    }

    /// The running spot types that a demand must stay off, if it is a workload's only replica.
    pub fn riskier_types(&self, tenants: &[(usize, usize)]) -> Vec<Name> {
        let &[(at, tenant)] = tenants else { return Vec::new() };
        let candidate = &self.review.candidates[at];
        let is_only = matches!(candidate.tenants[tenant].interruption, Interruption::Surge | Interruption::Outage);
        if !is_only || candidate.reason == tonnage_model::Reason::Drifted || !self.is_spot(at) {
            return Vec::new();
        }
        let (rates, kind) = (self.interruption_rates(), self.node_of(at).labels.text(keys::INSTANCE_TYPE));
        let own = rates.iter().find(|(name, _)| name == kind).map_or(f64::INFINITY, |(_, rate)| *rate);
        rates.iter().filter(|(_, rate)| *rate > RISKIER * own).map(|(name, _)| name.clone()).collect()
    }

    /// The rule is stated as a volume's, since a node selector would also narrow the nodes that a spread counts.
    pub fn off_riskier_types<'s>(&self, snapshot: &'s Snapshot, tenants: &[Vec<(usize, usize)>]) -> Cow<'s, Snapshot> {
        let mut snapshot = Cow::Borrowed(snapshot);
        for (demand, riskier) in tenants.iter().map(|tenants| self.riskier_types(tenants)).enumerate() {
            if !riskier.is_empty() {
                let other_type = Requirement { key: keys::INSTANCE_TYPE.into(), operator: Operator::NotIn(riskier) };
                let shape = Arc::make_mut(&mut snapshot.to_mut().demands[demand].shape);
                shape.node_rules.volume_terms.push(vec![Selector(vec![other_type]), not_spot()]);
            }
        }
        snapshot
    }
}
