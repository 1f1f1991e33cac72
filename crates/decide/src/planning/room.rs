//! Plans room for some demand by itself, for those who want all of it or none.

use tonnage_model::{Demand, Name, Plan, Snapshot, Target};
use tonnage_state::Host;

use super::planner::{PlanError, Planned, Planner, Zones};
use super::purchase::Purchase;
use crate::context::Context;
use crate::state::State;
use crate::supply::market::{Market, Source};

/// The caller must have the turn to plan until it has reserved the room.
pub struct RoomSearch {
    planner: Planner,
    /// What the NodePools have room for, while the groups are tried for the rest.
    first: Option<Box<Room>>,
}

pub struct Room {
    pub plan: Plan,
    market: Market,
}

pub struct Reservation {
    /// They are yet to be ordered.
    pub claims: Vec<Name>,
    /// Each as a demand, a machine and a count.
    pub places: Vec<(usize, Host, u32)>,
}

impl RoomSearch {
    pub fn start(context: &Context, state: &mut State, demands: Vec<Demand>, may_buy: bool) -> Self {
        let source = if may_buy { Source::first(&context.suppliers) } else { Source::Nothing };
        let mut market = Market::of_nodes(context, state, source);
        market.view.snapshot.demands = demands;
        Self { planner: Planner::start(context, state, market, Zones::Unknown), first: None }
    }

    pub fn poll(&mut self, context: &Context, state: &mut State) -> Option<Result<Room, PlanError>> {
        let room = match self.planner.poll(context, state)? {
            Ok(Planned { market, plan, .. }) => Room { plan, market },
            Err(error) => return Some(Err(error)),
        };
        if let Some(first) = self.first.take() {
            return Some(Ok(first.joined_with(room)));
        }
        let Some(source) = room.market.source.next(&context.suppliers).filter(|_| !room.plan.unplaced.is_empty())
        else {
            return Some(Ok(room));
        };
        let mut market = Market::of_nodes(context, state, source);
        let (ours, theirs) = (&room.market.view.snapshot, market.view.snapshot);
        market.view.snapshot =
            Snapshot { pools: theirs.pools, quotas: theirs.quotas, ..tonnage_solver::left_by(ours, &room.plan) };
        *self = Self { planner: Planner::start(context, state, market, Zones::Unknown), first: Some(room.into()) };
        None
    }
}

impl Room {
    /// `rest` was planned on the cluster as this plan leaves it.
    fn joined_with(mut self, mut rest: Self) -> Self {
        let (snapshot, more) = (&mut self.market.view.snapshot, &mut rest.market.view.snapshot);
        for node in &mut rest.plan.new_nodes {
            node.pool += snapshot.pools.len();
        }
        snapshot.pools.append(&mut more.pools);
        snapshot.quotas.append(&mut more.quotas);
        self.plan.unplaced = std::mem::take(&mut rest.plan.unplaced);
        self.plan.append(rest.plan, 0, snapshot.nodes.len());
        self
    }

    /// What has no room, in numbers.
    pub fn shortfall(&self) -> Option<String> {
        let snapshot = &self.market.view.snapshot;
        let has_no_source = self.market.source != Source::Nothing && snapshot.pools.is_empty();
        let hint = if has_no_source { " No NodePool or node group is ready to add nodes." } else { "" };
        tonnage_solver::shortfall(snapshot, &self.plan).map(|text| text + hint)
    }

    /// Reserves all of the plan's claims or none.
    pub fn reserve(
        &self,
        context: &Context,
        state: &mut State,
        annotations: Vec<(&'static str, String)>,
    ) -> Option<Reservation> {
        let (plan, Market { view, objects, .. }) = (&self.plan, &self.market);
        let (demands, pools) = (&view.snapshot.demands, &view.snapshot.pools);
        let claims = Purchase { plan, demands, pools, objects, annotations }.reserve_all_or_none(context, state)?;
        state.promises += u64::from(!plan.placements.is_empty());
        let places = plan.placements.iter().map(|placement| {
            let host = match placement.target {
                Target::Existing(node) => view.hosts[node].clone(),
                Target::New(node) => Host::Claim(claims[node].clone()),
            };
            (placement.demand, host, placement.count)
        });
        Some(Reservation { places: places.collect(), claims })
    }
}
