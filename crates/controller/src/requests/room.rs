//! Plans room for what a booking lacks, and books a plan.

use std::sync::Arc;

use itertools::Itertools;
use kube::ResourceExt;
use tonnage_api::crd::{NodeClaim, NodePool};
use tonnage_api::{Host, Key, Need, Stored, View, marks};
use tonnage_model::{Plan, Target};

use crate::provision::{self, Purchase};
use crate::state::State;
use crate::{Context, groups, lifecycle, pools};

pub struct Room {
    pub need: Need,
    pub plan: Plan,
    view: Arc<View>,
    objects: Vec<NodePool>,
    may_buy: bool,
}

/// `None` if the solver has failed.
pub async fn find(context: &Context, need: Need, may_buy: bool) -> Option<Room> {
    let (mut objects, mut is_priced) = Default::default();
    let view = {
        let state = &mut *context.state.lock();
        lifecycle::discount_foreign_claims(context, state);
        let (mut pools, mut quotas) = Default::default();
        if may_buy && context.has_groups() {
            groups::Supply { pools, quotas, is_priced } = groups::supply(context, state);
        } else if may_buy {
            pools::Usable { objects, pools, .. } = pools::usable(context, state, false);
        }
        let mut view = state.inventory.view_of_nodes(pools, context.settings.policy);
        (view.snapshot.quotas, view.snapshot.demands) = (quotas, need.demands.clone());
        view
    };
    let (view, plan) = if may_buy && context.has_groups() {
        groups::plan(context, view, is_priced).await?
    } else {
        let view = Arc::new(view);
        (view.clone(), provision::solve(view).await?)
    };
    Some(Room { need, plan, view, objects, may_buy })
}

impl Room {
    /// What has no room, in numbers.
    pub fn shortfall(&self) -> Option<String> {
        let has_no_source = self.may_buy && self.view.snapshot.pools.is_empty();
        let hint = if has_no_source { " No NodePool or node group is ready to add nodes." } else { "" };
        tonnage_solver::shortfall(&self.view.snapshot, &self.plan).map(|text| text + hint)
    }

    /// Books all of the plan or none. Returns its claims, which are yet to be created.
    pub fn book(&self, context: &Context, state: &mut State, request: &Key) -> Option<Vec<NodeClaim>> {
        let Self { need, plan, view, objects, .. } = self;
        let (demands, pools) = (&view.snapshot.demands, &view.snapshot.pools);
        let annotations = vec![(marks::REQUEST, request.to_string())];
        let claims = provision::reserve(context, state, Purchase { plan, demands, pools, objects, annotations });
        if claims.iter().any(Option::is_none) {
            unreserve(state, claims.iter().flatten());
            return None;
        }
        let claims = claims.into_iter().flatten().collect_vec();
        let bought = claims.iter().map(|claim| Host::Claim(claim.name_any().into())).collect_vec();
        let mut waiting = need.pods.iter().map(|pods| pods.iter()).collect_vec();
        for placement in &plan.placements {
            let host = match placement.target {
                Target::Existing(node) => &view.hosts[node],
                Target::New(node) => &bought[node],
            };
            if need.pods[placement.demand].is_empty() {
                state.inventory.add_seats(request, host, need.sets[placement.demand], placement.count);
            }
            for pod in waiting[placement.demand].by_ref().take(placement.count as usize) {
                state.inventory.nominate(pod, host);
                state.left_to_scheduler.remove(host);
                context.wake_placement.notify_one();
            }
        }
        state.inventory.note_bought(request, bought.into_iter());
        Some(claims)
    }
}

pub fn unreserve<'c>(state: &mut State, claims: impl Iterator<Item = &'c NodeClaim>) {
    claims.for_each(|claim| NodeClaim::forget(&mut state.inventory, &Key::of(&claim.metadata)));
}

pub async fn create(context: &Arc<Context>, claims: Vec<NodeClaim>) {
    for claim in claims {
        let creation = provision::create(context.clone(), claim, "provisioning_request".into());
        // A group's machines are ordered in one go, so that they become one resize.
        if context.has_groups() { creation.await } else { drop(tokio::spawn(creation)) }
    }
}
