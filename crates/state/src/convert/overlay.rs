//! A NodeOverlay, checked.

use tonnage_api::crd::NodeOverlay;
use tonnage_api::field::{FieldError, Under, each, ensure};
use tonnage_api::objects::{Amount, name_of};
use tonnage_model::{Name, Operator, Price, Resources, Selector, keys};

use super::{resources, selector_of_requirements};

/// In dollars an hour, or percent. It keeps sums of prices in range.
const LARGEST: f64 = 1e6;

/// The new price is the old one times `factor`, plus `added`.
#[derive(Clone, Copy)]
pub struct Repricing {
    factor: f64,
    added: f64,
}

impl Repricing {
    /// Whether the old price does not matter.
    pub fn is_absolute(self) -> bool {
        self.factor == 0.0 && self.added > 0.0
    }
    pub fn apply(self, price: Price) -> Price {
        Price::from_dollars((price.dollars() * self.factor + self.added).clamp(0.0, LARGEST))
    }
}

pub struct Overlay {
    pub name: Name,
    pub weight: i32,
    pub requirements: Selector,
    pub price: Option<Repricing>,
    pub capacity: Resources,
}

fn number(field: &str, text: &str, example: &str) -> Result<f64, FieldError> {
    let found = text.parse::<f64>().ok().filter(|number| number.abs() <= LARGEST);
    found.ok_or_else(|| FieldError::new(field, format!("{text:?} is not a number up to a million; write {example}")))
}

fn repricing(price: Option<&Amount>, adjustment: Option<&Amount>) -> Result<Option<Repricing>, FieldError> {
    let (factor, added) = match (price, adjustment) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => return Err(FieldError::new("price", "set it or priceAdjustment, not both")),
        (Some(Amount(text)), None) => (0.0, number("price", text, "0.25")?),
        (None, Some(Amount(text))) => match text.strip_suffix('%') {
            Some(percent) => (1.0 + number("priceAdjustment", percent, "-10%")? / 100.0, 0.0),
            None => (1.0, number("priceAdjustment", text, "+0.05 or -10%")?),
        },
    };
    ensure(price.is_none() || added >= 0.0, "price", "it is negative")?;
    Ok(Some(Repricing { factor, added }))
}

pub fn overlay(object: &NodeOverlay) -> Result<Overlay, FieldError> {
    let spec = &object.spec;
    let requirements = selector_of_requirements(&spec.requirements).under("spec")?;
    each("spec.requirements", &requirements.0, |requirement| {
        ensure(!keys::is_restricted(&requirement.key), "key", format_args!("{} is restricted", requirement.key))?;
        let is_bare = matches!(&requirement.operator, Operator::In(all) | Operator::NotIn(all) if all.is_empty());
        ensure(!is_bare, "values", "In and NotIn need one")?;
        let is_unknown = |value: &Name| tonnage_model::CapacityType::from_name(value).is_none();
        let names_none = matches!(&requirement.operator, Operator::In(all) if all.iter().all(is_unknown));
        ensure(requirement.key != keys::CAPACITY_TYPE || !names_none, "values", "none is reserved, spot or on-demand")
    })?;
    let capacity = resources("spec.capacity", &spec.capacity)?;
    for fixed in [keys::CPU, keys::MEMORY, keys::PODS, keys::EPHEMERAL_STORAGE] {
        ensure(capacity.stated(fixed).is_none(), fixed, "an overlay adds only extended resources")
            .under("spec.capacity")?;
    }
    ensure(
        spec.weight.is_none_or(|weight| (1..=10_000).contains(&weight)),
        "spec.weight",
        "it must be from 1 to 10000",
    )?;
    let price = repricing(spec.price.as_ref(), spec.price_adjustment.as_ref()).under("spec")?;
    Ok(Overlay { name: name_of(&object.metadata), weight: spec.weight.unwrap_or(0), requirements, price, capacity })
}
