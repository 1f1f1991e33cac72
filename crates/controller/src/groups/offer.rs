//! The groups as the solver sees them: each is a pool of one offering, under quotas.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use tonnage_model::{CapacityType, Catalog, InstanceType, Name, Offer, Pool, Price, Quota, Resources, keys};
use tonnage_state::{ClusterState, Template};

use super::accelerators::gpu_of;
use super::account::Account;
use super::{claims, limits};
use crate::state::State;
use crate::{Context, pools};

/// In dollars an hour, for a core, a GiB and a GPU. Only their ratios matter.
const TYPICAL: [f64; 3] = [0.03, 0.004, 0.8];

pub struct Supply {
    pub pools: Vec<Pool>,
    pub quotas: Vec<Quota>,
    /// Whether any group has a real price.
    pub is_priced: bool,
}

pub fn machine(pool: &Pool) -> &InstanceType {
    &pool.catalog.types[0]
}

/// Cores, GiB and GPUs.
pub fn bulk(resources: &Resources) -> [f64; 3] {
    let gpus = gpu_of(resources).map_or(0, |gpu| resources.get(gpu));
    [resources.get(keys::CPU) as f64 / 1000.0, resources.get(keys::MEMORY) as f64 / f64::from(1 << 30), gpus as f64]
}

/// A catalog that the user has passed beats the provider.
fn known_price(account: &Account, inventory: &ClusterState) -> Option<Price> {
    let listed = account.learned.template.as_ref().and_then(|template| {
        let mut labels = template.labels.clone();
        labels.extend(account.group.is_spot.then_some((keys::CAPACITY_TYPE, CapacityType::Spot.as_str())));
        inventory.price_of(&labels)
    });
    listed.or(account.group.price)
}

/// A group without a price is taken to be as dear, for its size, as the dearest that has one.
pub fn note_prices(state: &mut State) {
    let size = |account: &Account| {
        Some(bulk(&account.learned.template.as_ref()?.capacity).iter().zip(TYPICAL).map(|(a, b)| a * b).sum::<f64>())
    };
    let all = state
        .groups
        .accounts
        .values()
        .map(|account| (account, known_price(account, &state.inventory), size(account)))
        .collect_vec();
    let rates = all.iter().filter_map(|(_, price, size)| Some((*price)?.dollars() / size.filter(|size| *size > 0.0)?));
    let rate = rates.reduce(f64::max);
    let guess = |size: Option<f64>| Some(Price::from_dollars(size? * rate.map_or(1.0, |rate| rate * 1.001)));
    let prices = all
        .iter()
        .filter_map(|(account, price, size)| Some((account.group.id.clone(), price.or_else(|| guess(*size))?)))
        .collect();
    (state.inventory.group_prices, state.groups.is_priced) = (prices, rate.is_some());
}

/// All are on demand to the solver, which would otherwise take spot whatever its price.
fn pool_of(account: &Account, inventory: &ClusterState, weight: i32) -> Pool {
    let Template { labels, taints, capacity, allocatable, attach_limits } = claims::blueprint(account, inventory);
    let (name, zone) = (account.group.id.clone(), labels.get(keys::ZONE).cloned().unwrap_or_default());
    let price = inventory.group_prices.get(&name).copied().unwrap_or_default();
    let offers = vec![Offer { zone, capacity_type: CapacityType::OnDemand, price, available: true }];
    let own = account.pool.iter().map(|pool| (keys::NODE_POOL, pool)).collect();
    let kind = InstanceType {
        name: name.clone(),
        labels,
        capacity,
        allocatable,
        attach_limits,
        offers,
        reserved_count: None,
        is_group: true,
    };
    Pool {
        name,
        weight,
        catalog: Arc::new(Catalog { types: vec![kind], ..Catalog::default() }),
        labels: own,
        taints,
        ..Pool::default()
    }
}

/// How many more machines the group may be asked for, and why no more.
fn headroom(context: &Context, inventory: &ClusterState, account: &Account) -> (u32, String) {
    let (group, rules) = (&account.group, &context.settings.groups);
    let why = match (&group.size, account.hold()) {
        (Err(cause), _) => format!("is left alone while its size is unknown: {cause}"),
        (_, Some(failure)) => format!("is in backoff after {failure}"),
        // Its target cannot be lowered again, so each try would add to the machines that come once the cloud has some.
        _ if group.keeps_machines.is_some() && account.written_off > 0 => {
            "has yet to deliver the machines that it was last asked for".into()
        }
        _ if !account.counts(inventory, rules).is_healthy(rules) => "has too many unready nodes".into(),
        _ if !rules.scale_up_from_zero && account.target() == 0 => "is empty, and --scale-up-from-zero is false".into(),
        _ => {
            return (
                group.max.saturating_sub(account.target()),
                format!("is at its maximum of {} nodes; raise that", group.max),
            );
        }
    };
    (0, why)
}

/// The quotas of the cloud, which groups share by name.
fn cloud_quotas<'a>(accounts: impl Iterator<Item = &'a Account>) -> impl Iterator<Item = Quota> {
    let mut shared: BTreeMap<&str, Quota> = BTreeMap::new();
    for (account, own) in accounts.flat_map(|account| account.group.quotas.iter().map(move |own| (account, own))) {
        let reason = format!("The cloud's quota {} is spent; ask for more.", own.name);
        let quota = shared.entry(&own.name).or_insert(Quota {
            reason,
            event: Some("QuotaReached"),
            left: own.left,
            ..Quota::default()
        });
        quota.left -= own.each * i64::from(account.pipeline.unsent());
        quota.charges.insert(account.group.id.clone(), own.each);
    }
    shared.into_values()
}

pub fn supply(context: &Context, state: &mut State) -> Supply {
    let (usable, rules) = (pools::usable(context, state, false), &context.settings.groups);
    let (limits, usage) = (limits::limits(&mut state.inventory, rules), state.inventory.usage());
    let (mut pools, mut quotas, inventory) = (Vec::new(), Vec::new(), &state.inventory);
    for account in state.groups.accounts.values().filter(|account| account.learned.template.is_some()) {
        let (id, of_pool) = (
            &account.group.id,
            account.pool.as_ref().map(|name| (name, usable.pools.iter().find(|pool| pool.name == *name))),
        );
        let (left, why) = match of_pool {
            Some((name, None)) => {
                let skipped = usable
                    .skipped
                    .iter()
                    .find(|(skipped, _)| *skipped == **name)
                    .map_or("it has replicas", |(_, cause)| cause);
                (0, format!("belongs to NodePool {name}, which cannot grow: {skipped}"))
            }
            _ => headroom(context, inventory, account),
        };
        quotas.push(Quota {
            reason: format!("NodeGroup {id} {}.", why.trim_end_matches('.')),
            event: None,
            left: left.into(),
            charges: [(id.clone(), 1)].into(),
        });
        pools.push(pool_of(account, inventory, of_pool.and_then(|(_, pool)| pool).map_or(0, |pool| pool.weight)));
    }
    let charged = |charge: &dyn Fn(&Pool) -> i64| {
        pools.iter().map(|pool| (pool.name.clone(), charge(pool))).collect::<BTreeMap<Name, i64>>()
    };
    quotas.extend(cloud_quotas(state.groups.accounts.values()));
    quotas.extend(limits.iter().map(|limit| Quota {
        reason: format!("Another node would pass {}, which allows {}; raise that.", limit.flag, limit.describe_max()),
        event: Some(if limit.flag == limits::NODES_FLAG { "MaxNodesTotalReached" } else { "ResourceLimitReached" }),
        left: limit.max.saturating_sub(limit.used),
        charges: charged(&|pool| limit.charge(&machine(pool).labels, &machine(pool).capacity)),
    }));
    for (owner, (resource, limit)) in
        usable.pools.iter().flat_map(|pool| pool.limits.iter().map(move |limit| (&pool.name, limit)))
    {
        quotas.push(Quota {
            reason: format!("NodePool {owner} would pass its limit on {resource}; raise limits.{resource}."),
            event: None,
            left: limit.saturating_sub(usage.get(owner).map_or(0, |used| used.get(resource))),
            charges: charged(&|pool| {
                if pool.labels.get(keys::NODE_POOL) == Some(owner) {
                    machine(pool).capacity.charge(resource)
                } else {
                    0
                }
            }),
        });
    }
    let counts = state.groups.counts(inventory, rules);
    let (left, reason) = match rules.max_nodes_per_scaleup {
        _ if !counts.is_healthy(rules) => {
            (0, format!("No group grows while {} of {} nodes are unready.", counts.unready(), counts.registered()))
        }
        most => (
            if most == 0 { i64::MAX } else { most.into() },
            format!("One decision adds at most {most} nodes, under --max-nodes-per-scaleup."),
        ),
    };
    quotas.push(Quota { reason, event: None, left, charges: charged(&|_| 1) });
    Supply { pools, quotas, is_priced: state.groups.is_priced }
}
