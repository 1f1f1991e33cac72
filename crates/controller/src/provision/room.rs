//! Plans room for some demand by itself, for those who want all of it or none.

use std::sync::Arc;

use itertools::Itertools;
use kube::ResourceExt;
use tonnage_api::crd::{NodeClaim, NodePool};
use tonnage_model::{Demand, Plan, Target};
use tonnage_state::{Host, Key, Stored, View};

use super::Purchase;
use crate::state::State;
use crate::{Context, groups, lifecycle, pools};

pub struct Room {
    pub plan: Plan,
    view: Arc<View>,
    objects: Vec<NodePool>,
    may_buy: bool,
}

pub struct Reservation {
    /// They are yet to be created.
    pub claims: Vec<NodeClaim>,
    pub bought: Vec<Host>,
    /// Each as a demand, a machine and a count.
    pub places: Vec<(usize, Host, u32)>,
}

/// The nodes, and with `may_buy` all that is on offer, with the pools' objects and whether any group has a price.
pub fn market(context: &Context, state: &mut State, may_buy: bool) -> (View, Vec<NodePool>, bool) {
    lifecycle::discount_foreign_claims(context, state);
    let (mut pools, mut quotas, mut objects, mut is_priced) = Default::default();
    if may_buy && context.has_groups() {
        groups::Supply { pools, quotas, is_priced } = groups::supply(context, state);
    } else if may_buy {
        pools::Usable { objects, pools, .. } = pools::for_growth(context, state);
    }
    let mut view = state.inventory.view_of_nodes(pools, context.settings.policy);
    view.snapshot.quotas = quotas;
    (view, objects, is_priced)
}

/// `groups_are_priced` is `None` unless groups are on offer.
pub async fn plan(context: &Context, view: View, groups_are_priced: Option<bool>) -> Option<(Arc<View>, Plan)> {
    if let Some(is_priced) = groups_are_priced {
        return groups::plan(context, view, is_priced).await;
    }
    let view = Arc::new(view);
    Some((view.clone(), super::solve(view).await?))
}

impl Room {
    /// `None` if the solver has failed. The caller must have the turn to plan.
    pub async fn find(context: &Context, demands: Vec<Demand>, may_buy: bool) -> Option<Self> {
        let (mut view, objects, is_priced) = market(context, &mut context.state.lock(), may_buy);
        view.snapshot.demands = demands;
        let (view, plan) = plan(context, view, (may_buy && context.has_groups()).then_some(is_priced)).await?;
        Some(Self { plan, view, objects, may_buy })
    }

    /// What has no room, in numbers.
    pub fn shortfall(&self) -> Option<String> {
        let has_no_source = self.may_buy && self.view.snapshot.pools.is_empty();
        let hint = if has_no_source { " No NodePool or node group is ready to add nodes." } else { "" };
        tonnage_solver::shortfall(&self.view.snapshot, &self.plan).map(|text| text + hint)
    }

    /// Reserves all of the plan's claims or none.
    pub fn reserve(
        &self,
        context: &Context,
        state: &mut State,
        annotations: Vec<(&'static str, String)>,
    ) -> Option<Reservation> {
        let Self { plan, view, objects, .. } = self;
        let (demands, pools) = (&view.snapshot.demands, &view.snapshot.pools);
        let claims = super::reserve(context, state, Purchase { plan, demands, pools, objects, annotations });
        if claims.iter().any(Option::is_none) {
            unreserve(state, claims.iter().flatten());
            return None;
        }
        state.promises += u64::from(!plan.placements.is_empty());
        let claims = claims.into_iter().flatten().collect_vec();
        let bought = claims.iter().map(|claim| Host::Claim(claim.name_any().into())).collect_vec();
        let places = plan.placements.iter().map(|placement| {
            let host = match placement.target {
                Target::Existing(node) => &view.hosts[node],
                Target::New(node) => &bought[node],
            };
            (placement.demand, host.clone(), placement.count)
        });
        Some(Reservation { places: places.collect(), claims, bought })
    }
}

pub fn unreserve<'c>(state: &mut State, claims: impl Iterator<Item = &'c NodeClaim>) {
    claims.for_each(|claim| NodeClaim::forget(&mut state.inventory, &Key::of(&claim.metadata)));
}

/// `reason` is the label of the metric.
pub async fn create_all(context: &Arc<Context>, claims: Vec<NodeClaim>, reason: &str) {
    for claim in claims {
        let creation = super::create(context.clone(), claim, reason.into());
        // A group's machines are ordered in one go, so that they become one resize.
        if context.has_groups() { creation.await } else { context.tasks.spawn(creation) }
    }
}
