//! The last check on a call, just before it is sent.

use crate::api::Guard;
use crate::context::Context;
use crate::groups::removal;
use crate::lifecycle::drain;
use crate::state::State;

pub(crate) fn holds(context: &Context, state: &State, guard: &Guard) -> bool {
    let leads = context.now < state.lease_until && !context.settings.is_dry;
    match guard {
        Guard::Read => true,
        Guard::Leader => leads,
        Guard::Bind { node } => leads && state.holds.active.contains_key(node),
        Guard::Drain { pod, is_voluntary, spares_last_replica } => {
            leads
                && state.cluster.pod(pod).is_some_and(|pod| {
                    drain::may_evict(&state.cluster, pod, *is_voluntary)
                        && !(*spares_last_replica && state.cluster.is_last_serving(pod))
                })
        }
        Guard::Resize { evicts } => {
            let is_unprotected = |pod| {
                state
                    .cluster
                    .pod(pod)
                    .is_some_and(|pod| !pod.is_protected(context.now) && !state.cluster.is_last_serving(pod))
            };
            leads && state.may_resize() && evicts.as_ref().is_none_or(is_unprotected)
        }
        Guard::GroupChange { group, removes } => leads && removal::are_still_unused(context, state, group, removes),
    }
}
