//! What a pod asks of a node, by kube-scheduler's arithmetic.

use std::collections::BTreeMap;

use tonnage_api::field::{FieldError, Under, each};
use tonnage_api::objects::{Amounts, Container, ContainerStatus, PodSpec, PodStatus, ResourceRequirements};
use tonnage_model::{Name, Quantity, Resources, keys};

/// Kept exact until the end: the scheduler rounds the sum, not its parts.
type Exact = BTreeMap<Name, Quantity>;

fn exact(field: &str, amounts: &Amounts) -> Result<Exact, FieldError> {
    let parsed = amounts.iter().map(|(name, amount)| match amount.0.parse::<Quantity>() {
        Ok(quantity) => Ok((name.clone(), quantity.stored())),
        Err(error) => Err(FieldError::new("", error).under_key(name).under(field)),
    });
    parsed.collect()
}

pub fn resources(field: &str, amounts: &Amounts) -> Result<Resources, FieldError> {
    Ok(exact(field, amounts)?.into_iter().collect())
}

fn combine(into: &mut Exact, other: &Exact, by: impl Fn(Quantity, Quantity) -> Quantity) {
    for (name, quantity) in other {
        let total = into.entry(name.clone()).or_default();
        *total = by(*total, *quantity);
    }
}

fn add(into: &mut Exact, other: &Exact) {
    combine(into, other, |total, other| total + other);
}

/// A limit stands in for a missing request.
fn stated(resources: &ResourceRequirements) -> Result<Exact, FieldError> {
    let mut all = exact("limits", &resources.limits)?;
    all.extend(exact("requests", &resources.requests)?);
    Ok(all)
}

/// While a container is resized in place, it holds the larger of what it has and what it asks for.
fn held(container: &Container, statuses: &[ContainerStatus], is_infeasible: bool) -> Result<Exact, FieldError> {
    let mut asked = stated(&container.resources).under("resources")?;
    let status = statuses.iter().find(|status| status.name == container.name);
    if let Some((status, running)) = status.and_then(|status| Some((status, status.resources.as_ref()?))) {
        if is_infeasible {
            asked.clear();
        }
        for granted in [&running.requests, &status.allocated_resources] {
            combine(&mut asked, &exact("", granted).unwrap_or_default(), Ord::max);
        }
    }
    Ok(asked)
}

pub fn pod_requests(spec: &PodSpec, status: &PodStatus) -> Result<Resources, FieldError> {
    let is_infeasible = status.condition("PodResizePending").is_some_and(|pending| pending.reason == "Infeasible");
    let main = each("containers", &spec.containers, |c| held(c, &status.container_statuses, is_infeasible))?;
    let init = each("initContainers", &spec.init_containers, |container| {
        held(container, if container.is_sidecar() { &status.init_container_statuses } else { &[] }, is_infeasible)
    })?;

    // An init container runs beside the sidecars before it. The main containers run beside all of them.
    let (mut total, mut peak) = (Exact::new(), Exact::new());
    for (container, mut asked) in spec.init_containers.iter().zip(init) {
        if container.is_sidecar() {
            add(&mut total, &asked);
        } else {
            add(&mut asked, &total);
            combine(&mut peak, &asked, Ord::max);
        }
    }
    for asked in &main {
        add(&mut total, asked);
    }
    combine(&mut total, &peak, Ord::max);

    if let Some(whole_pod) = &spec.resources {
        for (name, quantity) in stated(whole_pod).under("resources")? {
            let is_basic = name == keys::CPU || name == keys::MEMORY;
            let containers_decide = is_basic && !whole_pod.requests.contains_key(&name) && total.contains_key(&name);
            if (is_basic || name.starts_with("hugepages-")) && !containers_decide {
                total.insert(name, quantity);
            }
        }
    }
    add(&mut total, &exact("overhead", &spec.overhead)?);
    total.insert(keys::PODS.into(), Quantity::from_units(1));
    Ok(total.into_iter().filter(|(_, quantity)| *quantity > Quantity::ZERO).collect())
}
