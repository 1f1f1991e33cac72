//! Starts a Karpenter binary with the KWOK provider on the same machines and prices.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use itertools::Itertools;
use serde_json::{Value, json};
use tonnage_api::objects::Amount;
use tonnage_model::{Catalog, InstanceType, Offer, Pool, keys};
use tonnage_testbed::{ControlPlane, Process, free_ports};

/// What KWOK takes off every type.
const OVERHEAD: [(&str, i64); 2] = [(keys::CPU, 100), (keys::MEMORY, 10 << 20)];

/// Only the types and labels that the scenario uses, so that the peer spends no time on the rest.
fn instance_types(pools: &[Pool], manifests: &str) -> Value {
    let known = pools.iter().flat_map(|pool| &pool.catalog.label_keys).map(|key| key.as_str());
    let used_keys = known.filter(|key| manifests.contains(key));
    let used_keys = used_keys.chain([keys::ZONE, keys::CAPACITY_TYPE]).unique().collect_vec();
    let offering = |kind: &InstanceType, offer: &Offer| {
        let labels = kind.node_labels(offer);
        let stated = used_keys
            .iter()
            .filter_map(|key| Some(json!({"key": key, "operator": "In", "values": [labels.get(key)?]})));
        let is_allowed = pools.iter().any(|pool| pool.requirements.matches(&labels));
        is_allowed
            .then(|| json!({"Price": offer.price.dollars(), "Available": true, "Requirements": stated.collect_vec()}))
    };
    let types = pools.iter().take(1).flat_map(|pool| &pool.catalog.types).filter_map(|kind| {
        let offerings = kind.offers.iter().filter_map(|offer| offering(kind, offer)).collect_vec();
        let mut resources = kind.allocatable.clone();
        for (resource, amount) in OVERHEAD {
            resources.add(resource, amount);
        }
        (!offerings.is_empty()).then(|| {
            json!({"name": kind.name, "offerings": offerings, "resources": Amount::all_of(&resources),
                "architecture": kind.labels.get(keys::ARCH), "operatingSystems": [kind.labels.get(keys::OS)]})
        })
    });
    types.collect()
}

/// The process, and the address of its metrics.
pub fn start(
    plane: &ControlPlane,
    binary: &Path,
    objects: &[Value],
    catalog: &Arc<Catalog>,
) -> anyhow::Result<(Process, String)> {
    let pools = objects.iter().filter(|object| object["kind"] == "NodePool").cloned().map(serde_json::from_value);
    let pools: Vec<_> =
        pools.map(|pool| anyhow::Ok(tonnage_state::convert::pool(&pool?, catalog.clone())?)).try_collect()?;
    let (types, [metrics, health]) = (plane.path("instance-types.json"), free_ports()?);
    std::fs::write(&types, instance_types(&pools, &json!(objects).to_string()).to_string())?;
    let mut command = Command::new(std::path::absolute(binary)?);
    command.env_clear().env("INSTANCE_TYPES_FILE_PATH", types).env("DISABLE_LEADER_ELECTION", "true");
    command.env("METRICS_PORT", metrics.to_string()).env("HEALTH_PROBE_PORT", health.to_string());
    Ok((plane.spawn("karpenter", &mut command), format!("127.0.0.1:{metrics}")))
}
