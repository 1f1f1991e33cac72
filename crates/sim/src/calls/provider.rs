//! The cloud's answer to the autoscaler's calls.

use tonnage_api::marks;
use tonnage_api::objects::{Taint, name_of};
use tonnage_decide::{GroupChange, GroupChangeResult, LaunchOrder};
use tonnage_provider::groups::Grant;
use tonnage_provider::{Error, Launched, Machine};

use crate::cloud::{Cloud, MachineSpec, Machines, Origin, Shortage};
use crate::time::Time;

pub fn launch(machines: &mut Machines, supplier: usize, order: &LaunchOrder, now: Time) -> Result<Machine, Error> {
    let spec = MachineSpec {
        labels: order.labels.clone(),
        taints: vec![Taint::new(marks::UNREGISTERED, "NoExecute")],
        startup_taints: order.claim.spec.startup_taints.clone(),
        capacity: order.kind.capacity.clone(),
        allocatable: order.kind.allocatable.clone(),
        price: order.offer.price,
    };
    match machines.launch(Origin::Claim { name: name_of(&order.claim.metadata), supplier }, spec, now) {
        Ok(machine) => {
            let MachineSpec { labels, capacity, allocatable, .. } = machine.spec.clone();
            Ok(Machine { provider_id: machine.provider_id(), labels, capacity, allocatable })
        }
        Err(Shortage::StockOut) => Err(Error::OutOfStock),
        Err(quota @ Shortage::Quota) => Err(Error::Failed(quota.to_string())),
    }
}

pub fn terminate(machines: &mut Machines, claim: &str, provider_id: Option<&str>) {
    let machine = match provider_id {
        Some(id) => machines.with_provider_id(id),
        None => machines.of_claim(claim).next(),
    };
    if let Some(name) = machine.map(|machine| machine.name.clone()) {
        machines.terminate(&name);
    }
}

pub fn list_machines(machines: &Machines, of_supplier: usize) -> Vec<Launched> {
    let launched = machines.all().filter_map(|machine| match &machine.origin {
        Origin::Claim { name, supplier } if *supplier == of_supplier => {
            Some(Launched { claim: name.to_string(), provider_id: machine.provider_id() })
        }
        _ => None,
    });
    launched.collect()
}

pub fn change_group(cloud: &mut Cloud, group: &str, change: &GroupChange, now: Time) -> GroupChangeResult {
    let Cloud { machines, groups } = cloud;
    match change {
        GroupChange::Grow(count) => return groups.grow(machines, group, *count, now),
        GroupChange::Remove(members) => groups.remove(machines, group, members, false)?,
        GroupChange::RemoveUnregistered { members, ignores_minimum, .. } => {
            groups.remove(machines, group, members, *ignores_minimum)?;
        }
        GroupChange::Cancel(count) => groups.cancel(group, *count)?,
    }
    Ok(Grant { count: 0, shortfall: None })
}
