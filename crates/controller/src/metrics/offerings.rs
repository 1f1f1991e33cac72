//! The instance types that a cloud offers to the pools, and the conditions of its classes.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tonnage_decide::State;
use tonnage_model::keys;
use tonnage_state::convert;

use crate::context::Context;
use crate::registry::Registry;

fn describe_classes(state: &State, all: &mut Registry) -> prometheus::Result<()> {
    let labels = ["name", "namespace", "type", "status", "reason"];
    let count = all.gauge("operator_ec2nodeclass_status_condition_count", "1 for each condition.", &labels)?;
    for (name, class) in state.classes.get("EC2NodeClass").into_iter().flatten() {
        for condition in class.data["status"]["conditions"].as_array().into_iter().flatten() {
            let [kind, status, reason] =
                ["type", "status", "reason"].map(|it| condition[it].as_str().unwrap_or_default());
            count.with_label_values(&[name, "", kind, status, reason]).set(1.0);
        }
    }
    Ok(())
}

/// Only those that some pool allows, since a region has tens of thousands of offerings.
pub fn describe(_: &Context, state: &mut State, all: &mut Registry) -> prometheus::Result<()> {
    describe_classes(state, all)?;
    let mut gauge = |name: &str, help, labels: &[&str]| {
        all.gauge(&format!("karpenter_cloudprovider_instance_type_{name}"), help, labels)
    };
    let (of_type, of_offering) = (["instance_type"], ["instance_type", "capacity_type", "zone"]);
    let cpu = gauge("cpu_cores", "The cores of a type that some pool allows.", &of_type)?;
    let memory = gauge("memory_bytes", "Its memory, as its kubelet will see it.", &of_type)?;
    let available = gauge("offering_available", "1 while some pool can launch it there.", &of_offering)?;
    let price = gauge("offering_price_estimate", "Its price for an hour.", &of_offering)?;
    let pools = state
        .cluster
        .pools()
        .iter()
        .filter_map(|(name, pool)| convert::pool(pool, state.cluster.catalog_of(name)).ok());
    let (pools, mut in_stock) = (pools.collect_vec(), FxHashSet::default());
    for pool in &pools {
        for kind in &pool.catalog.types {
            let label = |key: &str| if key == keys::INSTANCE_TYPE { Some(&kind.name) } else { kind.labels.get(key) };
            if !pool.requirements.0.iter().all(|rule| label(&rule.key).is_none_or(|value| rule.allows(Some(value)))) {
                continue;
            }
            cpu.with_label_values(&[&kind.name]).set(kind.capacity.get(keys::CPU) as f64 / 1000.0);
            memory.with_label_values(&[&kind.name]).set(kind.capacity.get(keys::MEMORY) as f64);
            for offer in kind.offers.iter().filter(|offer| !offer.lacks_price) {
                let labels = [kind.name.as_str(), offer.capacity_type.as_str(), &offer.zone];
                in_stock.extend(offer.available.then_some(labels));
                available.with_label_values(&labels).set(in_stock.contains(&labels).into());
                price.with_label_values(&labels).set(offer.price.dollars());
            }
        }
    }
    Ok(())
}
