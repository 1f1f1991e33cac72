//! Notes on input that is valid, and yet probably does not say what was meant.

use itertools::Itertools;
use tonnage_model::{Pool, Snapshot, keys};

/// Keys under these describe the machine, so a pool that requires one means to choose among machines.
const MACHINE_DOMAINS: [&str; 6] = [
    "karpenter.k8s.aws/",
    "eks.amazonaws.com/",
    "karpenter.azure.com/",
    "karpenter.kwok.sh/",
    "topology.kubernetes.io/",
    "tonnage.dev/",
];

fn of_pool(pool: &Pool) -> impl Iterator<Item = String> {
    let required = pool.requirements.0.iter().map(|requirement| &requirement.key).unique();
    let unknown = required
        .filter(|key| MACHINE_DOMAINS.iter().any(|domain| key.starts_with(domain)) && !pool.catalog.sets(key))
        .join(", ");
    let is_idle = |name: &&tonnage_model::Name| {
        *name != keys::NODES && pool.catalog.types.iter().all(|kind| kind.capacity.get(name) == 0)
    };
    let idle = pool.limits.iter().map(|(name, _)| name).filter(is_idle).join(", ");
    let notes = [
        (!unknown.is_empty()).then(|| {
            format!(
                "The catalog has no label {unknown}, so what NodePool {} requires of it rules out no type.",
                pool.name
            )
        }),
        (!idle.is_empty()).then(|| {
            format!("No type in the catalog has {idle}, so NodePool {}'s limit on it does nothing.", pool.name)
        }),
    ];
    notes.into_iter().flatten()
}

pub fn about(snapshot: &Snapshot) -> Vec<String> {
    let weightless =
        snapshot.demands.iter().filter(|demand| demand.shape.requests.iter().all(|(name, _)| name == keys::PODS));
    let weightless = weightless.map(|demand| &demand.workload).unique().collect_vec();
    let note = weightless.first().map(|first| {
        let others = if weightless.len() > 1 { format!(" and {} more", weightless.len() - 1) } else { String::new() };
        format!("Pods that request nothing take up only a pod slot: {first}{others}.")
    });
    snapshot.pools.iter().flat_map(of_pool).chain(note).collect()
}
