//! The last check on a call, just before it is sent.

pub(crate) fn holds(context: &Context, state: &State, guard: &Guard) -> bool {
    let leads = context.now < state.lease_until && !context.settings.is_dry;
    match guard {
        Guard::Read => true,
        Guard::Leader => leads,
        Guard::Drain { pod, is_voluntary } => {
            leads && state.cluster.pod(pod).is_some_and(|pod| drain::may_evict(&state.cluster, pod, *is_voluntary))
        }
        Guard::Resize { evicts } => {
            let is_unprotected = |pod| state.cluster.pod(pod).is_some_and(|pod| !pod.is_protected(context.now));
            leads && state.may_resize() && evicts.as_ref().is_none_or(is_unprotected)
        }
        Guard::GroupRemoval { group, members } => leads && changes::are_still_unused(context, state, group, members),
    }
}
