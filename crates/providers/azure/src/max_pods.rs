//! How many pods the kubelets of a set take. A set does not state it.

use std::ops::RangeInclusive;

use serde_json::Value;

use crate::sizes::DEFAULT_PODS;
use crate::wire::Set;

/// The least that AKS allows. Fewer addresses than this are not for pods.
const FEWEST: i64 = 10;
/// The default with an overlay network or a pod subnet.
const OVERLAY_PODS: i64 = 250;

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A template has room for the least, and reserves memory for the most, so that it promises too much of neither.
pub fn max_pods(set: &Set) -> RangeInclusive<i64> {
    let interfaces = &set.properties.virtual_machine_profile.network_profile["networkInterfaceConfigurations"];
    let is_ipv4 = |address: &&Value| address["properties"]["privateIPAddressVersion"] != "IPv6";
    let secondary =
        |interface: &Value| items(&interface["properties"]["ipConfigurations"]).filter(is_ipv4).skip(1).count();
    match items(interfaces).map(secondary).sum::<usize>() as i64 {
        // Azure CNI on the node's subnet gives the machine an address for each pod.
        count @ FEWEST.. => count..=count,
        // Nothing tells kubenet from an overlay.
        _ if set.tag("aks-managed-poolName").is_some() => DEFAULT_PODS..=OVERLAY_PODS,
        _ => DEFAULT_PODS..=DEFAULT_PODS,
    }
}
