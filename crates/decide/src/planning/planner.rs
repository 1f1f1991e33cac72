//! One solve of a market: the expanders first if it is of groups, then the solver and its check.

use tonnage_model::{Plan, Pool};

use crate::action::SolverPanic;
use crate::api::ApiResult;
use crate::context::open_calls::Pending;
use crate::context::{Context, PendingSolve};
use crate::settings::groups::GroupRules;
use crate::state::State;
use crate::state::groups::group::NodeGroupState;
use crate::supply::expanders::Priorities;
use crate::supply::market::{Market, Source};
use crate::supply::spanning::ZonalPools;
use crate::supply::{balance, expanders};

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error("the solver failed: {0}")]
    Panic(#[from] SolverPanic),
    #[error("a plan failed its check: {0}")]
    Check(String),
}

pub struct Planned {
    pub market: Market,
    pub plan: Plan,
    /// The groups that span zones, for a second plan.
    pub zonal: ZonalPools,
}

/// What a plan may assume about the new nodes of a group that spans zones.
#[derive(Clone, Copy, PartialEq)]
pub enum Zones {
    Unknown,
    /// They come evenly. Only the pods that any of the zones suits are planned.
    Even,
}

pub enum Planner {
    ReadingPriorities { market: Option<Box<Market>>, zones: Zones, read: Pending<ApiResult> },
    Solving(PendingSolve<Result<Planned, PlanError>>),
}

impl Planner {
    pub fn start(context: &Context, state: &State, market: Market, zones: Zones) -> Self {
        if market.source != Source::Groups {
            return Self::solve(context, market, ZonalPools::default(), None);
        }
        match expanders::priorities_request(&context.settings.groups) {
            Some(request) => {
                Self::ReadingPriorities { market: Some(market.into()), zones, read: context.send(request) }
            }
            None => Self::solve_groups(context, state, market, zones, &Priorities::new()),
        }
    }

    fn solve_groups(
        context: &Context,
        state: &State,
        mut market: Market,
        zones: Zones,
        priorities: &Priorities,
    ) -> Self {
        let (rules, snapshot) = (&context.settings.groups, &mut market.view.snapshot);
        expanders::apply(context, &state.groups, snapshot, priorities);
        let zonal = ZonalPools::new(&snapshot.pools, state);
        if zones == Zones::Even {
            for demand in snapshot.demands.iter_mut().filter(|demand| !zonal.suit(&demand.shape)) {
                demand.count = 0;
            }
            snapshot.pools = zonal.into_pools();
            return Self::solve(context, market, ZonalPools::default(), None);
        }
        let size = |pool: &Pool| state.groups.by_id.get(&pool.name).map_or(0, NodeGroupState::target);
        let balancing =
            rules.balance_similar_node_groups.then(|| (snapshot.pools.iter().map(size).collect(), rules.clone()));
        Self::solve(context, market, zonal, balancing)
    }

    /// `balancing` has each pool's size.
    pub fn solve(
        context: &Context,
        market: Market,
        zonal: ZonalPools,
        balancing: Option<(Vec<u32>, GroupRules)>,
    ) -> Self {
        let snapshot = &market.view.snapshot;
        let size = snapshot.nodes.len() + snapshot.demands.iter().map(|demand| demand.count as usize).sum::<usize>();
        Self::Solving(context.solve(size, move || {
            let snapshot = &market.view.snapshot;
            let mut plan = tonnage_solver::solve_checked(snapshot).map_err(|fault| PlanError::Check(fault.message))?;
            for (pool, expected) in &market.expected {
                tonnage_solver::leave_room(snapshot, &mut plan, *pool, expected);
            }
            if let Some((sizes, rules)) = balancing {
                balance::balance(snapshot, &mut plan, sizes, &rules);
            }
            Ok(Planned { market, plan, zonal })
        }))
    }

    /// `None` until there is a result. A failure has been logged.
    pub fn poll(&mut self, context: &Context, state: &State) -> Option<Result<Planned, PlanError>> {
        match self {
            Self::ReadingPriorities { market, zones, read } => {
                let map = context.reply(read)?;
                let market = *market.take()?;
                let priorities = expanders::priorities(context, map, &market.view.snapshot.pools);
                *self = Self::solve_groups(context, state, market, *zones, &priorities);
                None
            }
            Self::Solving(solve) => {
                let result = context.solution(solve)?.unwrap_or_else(|panic| Err(panic.into()));
                if let Err(error) = &result {
                    tracing::error!(%error, "there is no plan, so nothing is launched");
                }
                Some(result)
            }
        }
    }
}
