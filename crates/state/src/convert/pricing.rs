//! The annotations by which a NodePool says what its nodes cost, and the caps of the cluster.

use itertools::Itertools;
use serde_json::{Value, json};
use tonnage_api::crd::NodePool;
use tonnage_api::field::FieldError;
use tonnage_api::marks;
use tonnage_api::objects::annotation;
use tonnage_model::{Cap, CapacityType, Catalog, Exclusion, Measure, Price, Pricing, Quantity, keys};

pub const IMPLICIT_POOL: &str = "default";
/// In dollars an hour. It keeps sums of prices in range.
const DEAREST: f64 = 1e6;

#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("{0:?} is not dollars from 0 to a million; write 0.25")]
    NotDollars(String),
    #[error("{0:?} is not a whole percentage; write 30%")]
    NotPercentage(String),
    #[error("{0:?} is not one of {all}", all = all_exclusions())]
    UnknownExclusion(String),
    #[error("write true or false")]
    NotBoolean,
    #[error("{0:?} is not cpu, memory, gpu or dollars with an amount; write cpu=1000")]
    NotLimit(String),
    #[error("{0}: it is negative")]
    Negative(String),
    #[error("{0}: {1}")]
    Quantity(String, <Quantity as std::str::FromStr>::Err),
    #[error("memory: it is in bytes without a unit; write 512Gi")]
    NoUnit,
}

/// An hourly price.
pub fn dollars(text: &str) -> Result<Price, ValueError> {
    let number = text.trim().trim_start_matches('$').parse::<f64>().ok();
    let number = number.filter(|number| (0.0..=DEAREST).contains(number));
    number.map(Price::from_dollars).ok_or_else(|| ValueError::NotDollars(text.into()))
}

/// The value of [`marks::LEAST_ON_DEMAND`].
pub fn percentage(text: &str) -> Result<u8, ValueError> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
    number.filter(|number| *number <= 100).ok_or_else(|| ValueError::NotPercentage(text.into()))
}

fn exclusions(text: &str) -> Result<Vec<Exclusion>, ValueError> {
    let sort = |word: &str| {
        let found = Exclusion::ALL.into_iter().find(|sort| sort.as_str().eq_ignore_ascii_case(word));
        found.ok_or_else(|| ValueError::UnknownExclusion(word.into()))
    };
    text.split([',', ' ']).filter(|word| !word.is_empty()).map(sort).collect()
}

fn all_exclusions() -> String {
    Exclusion::ALL.map(Exclusion::as_str).join(",")
}

/// The NodePool that Tonnage assumes where there is none, and a note that says so.
pub fn implicit_pool(catalog: &Catalog) -> (Value, String) {
    let rule = json!({"key": keys::CAPACITY_TYPE, "operator": "In", "values": [CapacityType::OnDemand.as_str()]});
    let requirements = Vec::from_iter(catalog.is_assumed_on_demand.then_some(rule));
    let class = json!({"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"});
    let pool = json!({
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodePool",
        "metadata": {"name": IMPLICIT_POOL, "annotations": {marks::EXCLUDED_TYPES: all_exclusions()}},
        "spec": {"template": {"spec": {"nodeClassRef": class, "requirements": requirements}}},
    });
    let pricing = Pricing { excluded: Exclusion::ALL.into(), ..Pricing::default() };
    let offered = match catalog.types.iter().filter(|kind| !pricing.allows(kind)).count() {
        0 => "the whole catalog".into(),
        count => format!(
            "the catalog{} without its burstable, confidential and previous-generation types ({count}). \
             To allow more, write a NodePool",
            if catalog.is_assumed_on_demand { " on demand," } else { "" }
        ),
    };
    (pool, format!("There is no NodePool, so an implicit one named {IMPLICIT_POOL} offers {offered}."))
}

fn switch(text: &str) -> Result<bool, ValueError> {
    text.trim().to_lowercase().parse().map_err(|_| ValueError::NotBoolean)
}

fn stated<T: Default>(
    pool: &NodePool,
    key: &str,
    parse: fn(&str) -> Result<T, ValueError>,
    fault: &mut Option<FieldError>,
) -> T {
    annotation(&pool.metadata, key).map_or(Ok(T::default()), parse).unwrap_or_else(|cause| {
        fault.get_or_insert(FieldError::new("", cause).under_key(key).under("metadata.annotations"));
        T::default()
    })
}

/// With the first annotation that is wrong. Such a one is left out, so that the pool's pods still get nodes.
pub fn pricing(pool: &NodePool, catalog: &Catalog) -> (Pricing, Option<FieldError>) {
    let mut fault = None;
    let pays_for_work = stated(pool, marks::PAY_FOR_WORK, switch, &mut fault);
    let speeds = catalog.types.iter().take_while(|_| pays_for_work).filter_map(|kind| kind.traits.speed);
    let pricing = Pricing {
        node_fee: stated(pool, marks::NODE_FEE, dollars, &mut fault),
        speeds: speeds.minmax().into_option().map(Into::into),
        excluded: stated(pool, marks::EXCLUDED_TYPES, exclusions, &mut fault),
        least_on_demand: stated(pool, marks::LEAST_ON_DEMAND, percentage, &mut fault),
        ..Pricing::default()
    };
    (pricing, fault)
}

/// One item of `--cluster-limits`, such as `cpu=1000`.
pub fn cap(text: &str) -> Result<Cap, ValueError> {
    let wrong = || ValueError::NotLimit(text.into());
    let (name, amount) = text.split_once('=').ok_or_else(wrong)?;
    let quantity = || match amount.trim().parse::<Quantity>() {
        Ok(quantity) if quantity.millis() >= 0 => Ok(quantity),
        Ok(_) => Err(ValueError::Negative(name.into())),
        Err(cause) => Err(ValueError::Quantity(name.into(), cause)),
    };
    let (measure, most) = match name.trim().to_lowercase().as_str() {
        "cpu" | "cores" => (Measure::Cpu, quantity()?.millis()),
        "memory" if (1..1 << 20).contains(&quantity()?.units()) => {
            return Err(ValueError::NoUnit);
        }
        "memory" => (Measure::Memory, quantity()?.units()),
        "gpu" | "gpus" => (Measure::Gpus, quantity()?.units()),
        "dollars" => (Measure::Dollars, dollars(amount)?.0 as i64),
        _ => return Err(wrong()),
    };
    Ok(Cap { measure, most, kept: 0 })
}
